// An agent with a tool and a memory, over eight user turns. The argument says which memory.
import { createAnthropic } from "@ai-sdk/anthropic";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { LibSQLStore } from "@mastra/libsql";
import { Memory } from "@mastra/memory";
import { z } from "zod";

const MEMORIES = {
  whole: { lastMessages: 1000 },
  window: { lastMessages: 4 },
  working: { lastMessages: 1000, workingMemory: { enabled: true } },
  signals: { lastMessages: 1000, workingMemory: { enabled: true, useStateSignals: true } },
};

const weather = createTool({
  id: "weather",
  description: "Look up the weather in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => `It is sunny in ${city}.`,
});
const agent = new Agent({
  id: "trips",
  name: "Trips",
  instructions: "You plan trips.",
  model: createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` })("claude-fable-5-1"),
  tools: { weather },
  memory: new Memory({
    storage: new LibSQLStore({ id: "trips", url: ":memory:" }),
    options: MEMORIES[process.argv[2]],
  }),
});
for (let day = 1; day <= 8; day++) {
  await agent.generate(`Where is it sunny on day ${day}?`, { memory: { thread: "trip", resource: "traveller" } });
}
