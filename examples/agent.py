"""An agent on the official SDK with a common fault: it keeps a counter in its system prompt."""

import anthropic

client = anthropic.Anthropic()
tools = [
    {"name": "get_weather", "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}}}
]
messages = []

for number, question in enumerate(["Plan a day in Zurich.", "And the day after?", "Thanks."]):
    system = f"You are a travel assistant. The user has {3 - number} questions left."
    messages.append({"role": "user", "content": question})
    while True:
        reply = client.messages.create(
            model="claude-fable-5-1", max_tokens=1024, system=system, tools=tools, messages=messages
        )
        messages.append(reply.to_param())
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            break
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sunny."} for call in calls]
        messages.append({"role": "user", "content": results})
