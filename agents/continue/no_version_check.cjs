// Continue's CLI asks its makers for the newest version as it starts, and has no setting against that.
const send = globalThis.fetch;
globalThis.fetch = (url, ...rest) =>
  String(url).includes("continue.dev") ? Promise.reject(new Error("switched off")) : send(url, ...rest);
