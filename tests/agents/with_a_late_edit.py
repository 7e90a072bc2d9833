"""An agent without dependencies. Each argument names a habit, most of which only one pass brings out.

It reads its questions from standard input, a line each.
"""

import json
import os
import sys
import time
from datetime import UTC, date, datetime
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

HABITS = set(sys.argv[1:])
NAMES = ("get_weather", "get_trains", "get_hotels", "get_museums", "get_prices", "get_maps", "delete_booking")
TOOLS = [{"name": name, "input_schema": {"type": "object", "properties": {}}} for name in NAMES]
called, messages, troubled = set(), [], False


def system():
    lines = {
        "always": f"There are {len(messages)} messages.",
        "date": f"Today is {date.today()}.",
        "utc-date": f"Today is {datetime.now(UTC).date()}.",
        "retry-note": "The service is busy, so be brief." if troubled else "",
    }
    return " ".join(["You plan trips.", *(line for habit, line in lines.items() if habit in HABITS)]).strip()


def ask():
    global troubled
    tools = TOOLS[:-1] if "unlock" in HABITS and len(called) >= 6 else TOOLS
    body = {"model": "claude-fable-5-1", "max_tokens": 64000, "system": system(), "tools": tools}
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
    data = json.dumps(body | {"messages": messages}).encode()
    try:
        with urlopen(Request(f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", data, headers)) as response:
            return json.load(response)
    except (OSError, HTTPException) as error:
        if "fragile" in HABITS or (isinstance(error, HTTPError) and error.code == 400):
            raise
    troubled = True
    time.sleep(0.01)
    return ask()


def turn(question):
    messages.append({"role": "user", "content": question})
    while True:
        reply = ask()
        content = reply["content"]
        if "sort" in HABITS:
            content.sort(key=lambda block: "thinking" not in block["type"])
        messages.append({"role": "assistant", "content": content})
        if "summary" in HABITS and reply["usage"]["input_tokens"] > 100_000:
            messages[0] = {"role": "user", "content": "We spoke of a trip."}
        if not (calls := [block for block in content if block["type"] == "tool_use"]):
            return
        for call in calls:
            print("called", call["name"])
            called.add(call["name"])
        results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "Fine."} for call in calls]
        messages.append({"role": "user", "content": results})
        if "prune" in HABITS and len(messages) > 40:
            messages[2]["content"][0]["content"] = "[cleared]"


if "title" in HABITS:
    messages.append({"role": "user", "content": "Give this chat a title."})
    ask()
    messages.clear()
for line in sys.stdin:
    turn(line.strip())
while "endless" in HABITS:
    turn("Go on.")
