"""An agent with a fault that no error shows: its tools come in another order on each request."""

import anthropic

client = anthropic.Anthropic()
schema = {"type": "object", "properties": {"city": {"type": "string"}}}
names = ("weather", "trains", "hotels", "boats", "museums", "walks", "cafes", "shops")
tools = [{"name": f"get_{name}", "input_schema": schema} for name in names]
system = "You are a travel assistant.\n" + "Check each connection before you suggest it.\n" * 1400
messages = []

for day in range(1, 11):
    messages.append({"role": "user", "content": f"Plan day {day} in Zurich."})
    while True:
        tools.append(tools.pop(0))
        reply = client.messages.create(
            model="claude-fable-5-1",
            max_tokens=1024,
            system=system,
            tools=tools,
            messages=messages,
            cache_control={"type": "ephemeral"},
        )
        messages.append(reply.to_param())
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            break
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Fine."} for call in calls]
        messages.append({"role": "user", "content": results})
