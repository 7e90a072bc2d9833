"""An agent whose fault takes a repair rule to cure: it keeps a task list in its system prompt."""

import anthropic

PROMPT = """You plan trips.
## Tasks
{tasks}
## Style
Be brief."""
TASKS = ["Book the train", "Find a hotel", "Pick a museum"]

client = anthropic.Anthropic()
messages = []

for done in range(len(TASKS) + 1):
    tasks = [f"[{'x' if number < done else ' '}] {task}" for number, task in enumerate(TASKS)]
    system = PROMPT.format(tasks="\n".join(tasks))
    messages.append({"role": "user", "content": "Go on."})
    reply = client.messages.create(
        model="claude-fable-5-1", max_tokens=1024, system=system, messages=messages
    )
    messages.append(reply.to_param())
