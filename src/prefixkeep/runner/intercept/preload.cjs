// Loaded into each Node process of the program, since most of Node's clients ignore HTTPS_PROXY.
// fetch, https and http2 all connect through TLSSocket, and still check the name that they asked for.
"use strict";

const { TLSSocket } = require("tls");

const [port, ...hosts] = (process.env.PREFIXKEEP_INTERCEPT || "").split(" ");
const connect = TLSSocket.prototype.connect;

TLSSocket.prototype.connect = function (options, ...rest) {
  const host = String((options && options.host) || "");
  if (hosts.includes(host.toLowerCase().replace(/\.$/, ""))) {
    options = { ...options, host: "127.0.0.1", port: Number(port), family: 4, localAddress: undefined };
  }
  return connect.call(this, options, ...rest);
};
