// Three turns, a resume, then a changed rules file and another resume. Read-only tools alone.
import { query } from "@anthropic-ai/claude-agent-sdk";
import { writeFileSync } from "node:fs";

const options = {
  model: "claude-opus-5-5",
  cwd: process.cwd(),
  systemPrompt: { type: "preset", preset: "claude_code" },
  settingSources: ["project"],
  tools: ["Glob"],
  allowedTools: ["Glob"],
  permissionMode: "dontAsk",
  maxTurns: 50,
};

async function converse(texts, more = {}) {
  let answered, session;
  async function* prompts() {
    for (const content of texts) {
      const done = new Promise((resolve) => (answered = resolve));
      yield { type: "user", message: { role: "user", content }, parent_tool_use_id: null };
      await done;
    }
  }
  for await (const message of query({ prompt: prompts(), options: { ...options, ...more } })) {
    session = message.session_id ?? session;
    if (message.type === "result") {
      console.log(message.subtype, JSON.stringify(message.result ?? "").slice(0, 200));
      if (message.is_error) process.exitCode = 1;
      answered();
    }
  }
  return session;
}

writeFileSync("CLAUDE.md", "Answer in English.\n");
const resume = await converse(["Which files are here?", "And which are notes?", "Thanks."]);
await converse(["Look again."], { resume });
writeFileSync("CLAUDE.md", "Answer in French.\n");
await converse(["Once more.", "And again."], { resume, effort: "low" });
