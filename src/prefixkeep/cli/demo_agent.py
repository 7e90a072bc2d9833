"""A travel agent with one tool and no dependencies. With `--fixed` it leaves its system prompt alone."""

import json
import os
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

TOOLS = [
    {
        "name": "get_weather",
        "description": "Look up the weather in a city.",
        "input_schema": {
            "type": "object",
            "properties": {"city": {"enum": ["Zurich", "Bern"]}},
            "required": ["city"],
        },
    }
]


def ask(system: str, messages: list[dict[str, Any]]) -> Any:
    body = {
        "model": "claude-fable-5-1",
        "max_tokens": 1024,
        "system": system,
        "tools": TOOLS,
        "messages": messages,
    }
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
    with urlopen(
        Request(f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", json.dumps(body).encode(), headers)
    ) as response:
        return json.load(response)["content"]


def main(fixed: bool) -> None:
    messages: list[dict[str, Any]] = []
    system = ""
    for today, question in (("2026-12-30", "Plan a day in Zurich."), ("2026-12-31", "And the day after?")):
        print(f"   user: {question}")
        messages.append({"role": "user", "content": question})
        if fixed and system:
            messages.append({"role": "system", "content": f"Today is {today}."})
        else:
            system = f"You are a travel assistant. Today is {today}."
        while True:
            content = ask(system, messages)
            messages.append({"role": "assistant", "content": content})
            calls = [block for block in content if block["type"] == "tool_use"]
            if not calls:
                print(f"  agent: {content[-1]['text']}")
                break
            results = [
                {"type": "tool_result", "tool_use_id": call["id"], "content": "Sunny."} for call in calls
            ]
            messages.append({"role": "user", "content": results})


if __name__ == "__main__":
    try:
        main("--fixed" in sys.argv)
    except HTTPError as error:
        print(f"  agent: gives up after a {error.code}")
