"""Agents on the official SDK. The first argument picks how the history is kept."""

import json
import sys
from pathlib import Path

import anthropic

MODE = sys.argv[1]
client = anthropic.Anthropic()


@anthropic.beta_tool
def get_weather(city: str) -> str:
    """Look up the weather."""
    print("tool ran")
    return f"Sunny in {city}."


def reply_to(request):
    if MODE == "stream":
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()
    return client.messages.create(**request)


def kept(reply):
    if MODE == "skip-empty":
        return [block for block in reply.content if block.type != "thinking" or block.thinking]
    return reply.content if MODE in ("plain", "stream") else reply.model_dump()["content"]


request = {"model": "claude-fable-5-1", "max_tokens": 1024, "system": "You are a travel assistant."}
messages = []
if MODE == "resume":
    saved = Path(sys.argv[2])
    request["system"] += f" Today is {sys.argv[3]}."
    messages = json.loads(saved.read_text()) if saved.exists() else []
for question in ("Plan a day.", "And the day after?"):
    messages.append({"role": "user", "content": question})
    if MODE == "runner":
        client.beta.messages.tool_runner(**request, messages=messages[-1:], tools=[get_weather]).until_done()
        continue
    while True:
        reply = reply_to(request | {"messages": messages, "tools": [get_weather.to_dict()]})
        messages.append({"role": "assistant", "content": kept(reply)})
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            break
        results = [
            {"type": "tool_result", "tool_use_id": c.id, "content": get_weather.call(c.input)} for c in calls
        ]
        messages.append({"role": "user", "content": results})
if MODE == "resume":
    saved.write_text(json.dumps(messages))
