// Three turns on Bedrock. Arguments: the operation, and "edit" to change the system prompt at each turn.
import * as aws from "@aws-sdk/client-bedrock-runtime";

const [operation, flaw] = process.argv.slice(2);
const client = new aws.BedrockRuntimeClient({ maxAttempts: 1 });
const modelId = "global.anthropic.claude-fable-5-1";

const converse = (system, messages) => ({ modelId, system: [{ text: system }], messages });

const operations = {
  async InvokeModel(system, messages) {
    const body = JSON.stringify({ anthropic_version: "bedrock-2023-05-31", max_tokens: 1024, system, messages });
    const reply = await client.send(new aws.InvokeModelCommand({ modelId, body }));
    return JSON.parse(reply.body.transformToString()).content;
  },

  async Converse(system, messages) {
    const reply = await client.send(new aws.ConverseCommand(converse(system, messages)));
    return reply.output.message.content;
  },

  async ConverseStream(system, messages) {
    const reply = await client.send(new aws.ConverseStreamCommand(converse(system, messages)));
    const blocks = [];
    for await (const { contentBlockDelta: event } of reply.stream) {
      if (!event) continue;
      const { text, reasoningContent: thought } = event.delta;
      if (thought) {
        blocks[event.contentBlockIndex] ??= { reasoningContent: { reasoningText: { text: "", signature: "" } } };
        const whole = blocks[event.contentBlockIndex].reasoningContent.reasoningText;
        whole.text += thought.text ?? "";
        whole.signature += thought.signature ?? "";
      } else {
        (blocks[event.contentBlockIndex] ??= { text: "" }).text += text;
      }
    }
    return blocks;
  },
};

const messages = [];
for (const turn of [1, 2, 3]) {
  const text = `Question ${turn}. ${"Longer than one HTTP/2 window. ".repeat(3000)}`;
  messages.push({ role: "user", content: operation === "InvokeModel" ? text : [{ text }] });
  const system = flaw === "edit" ? `This is turn ${turn}.` : "Be brief.";
  messages.push({ role: "assistant", content: await operations[operation](system, messages) });
}
