// Two turns at a URL and with a key that ignore the environment. Arguments: the client, the URL.
import { request } from "node:https";
import { json } from "node:stream/consumers";

const [client, baseURL] = process.argv.slice(2);
const apiKey = "sk-ant-written-into-the-program";
const url = `${baseURL}/v1/messages`;
const options = { method: "POST", headers: { "x-api-key": apiKey, "anthropic-version": "2023-06-01" } };

const clients = {
  fetch: async (body) => (await fetch(url, { ...options, body: JSON.stringify(body) })).json(),

  https: (body) => new Promise((resolve) => request(url, options, resolve).end(JSON.stringify(body))).then(json),

  async sdk(body) {
    const { default: Anthropic } = await import("@anthropic-ai/sdk");
    return new Anthropic({ baseURL, apiKey, maxRetries: 0 }).messages.stream(body).finalMessage();
  },

  async aws(body) {
    const aws = await import("@aws-sdk/client-bedrock-runtime");
    const { model, ...rest } = body;
    const command = new aws.InvokeModelCommand({
      modelId: `global.anthropic.${model}`,
      body: JSON.stringify({ ...rest, anthropic_version: "bedrock-2023-05-31" }),
    });
    const reply = await new aws.BedrockRuntimeClient({ endpoint: baseURL }).send(command);
    return JSON.parse(reply.body.transformToString());
  },
};

const messages = [];
for (const turn of [1, 2]) {
  messages.push({ role: "user", content: `Question ${turn}.` });
  const reply = await clients[client]({ model: "claude-fable-5-1", max_tokens: 1024, messages });
  messages.push({ role: "assistant", content: reply.content });
}
