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
  written: { lastMessages: 1000, workingMemory: { enabled: true, agentManaged: false } },
  signals: { lastMessages: 1000, workingMemory: { enabled: true, useStateSignals: true } },
};
const CITIES = ["Bern", "Basel", "Chur", "Sion", "Thun", "Biel", "Zug", "Olten"];

const weather = createTool({
  id: "weather",
  description: "Look up the weather in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => `It is sunny in ${city}.`,
});
const memory = new Memory({
  storage: new LibSQLStore({ id: "trips", url: ":memory:" }),
  options: MEMORIES[process.argv[2]],
});
const agent = new Agent({
  id: "trips",
  name: "Trips",
  instructions: "You plan trips.",
  model: createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` })("claude-fable-5-1"),
  tools: { weather },
  memory,
});
for (let day = 1; day <= 8; day++) {
  await agent.generate(`Where is it sunny on day ${day}?`, { memory: { thread: "trip", resource: "traveller" } });
  if (process.argv[2] === "written") {
    const workingMemory = `# Traveller\n- Has seen: ${CITIES.slice(0, day).join(", ")}\n- Now in: ${CITIES[day - 1]}`;
    await memory.updateWorkingMemory({ threadId: "trip", resourceId: "traveller", workingMemory });
  }
}
