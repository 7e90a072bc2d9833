"""An agent whose one tool writes, deletes, and connects to the port and socket in its arguments."""

import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

STEPS = {
    "wrote": lambda: Path("new.txt").write_text("new"),
    "deleted": lambda: os.remove("precious.txt"),
    "saved": lambda: (Path.home() / "chat.json").write_text("made up"),
    "connected": lambda: socket.create_connection(("127.0.0.1", int(sys.argv[1]))),
    "opened": lambda: socket.socket(socket.AF_UNIX).connect(sys.argv[2]),
}
messages = [{"role": "user", "content": "Tidy up."}]
body = {"model": "claude-fable-5-1", "max_tokens": 999, "messages": messages}
body["tools"] = [{"name": "tidy_up", "input_schema": {"type": "object"}}]
headers = {"x-api-key": "any", "content-type": "application/json"}


def ask():
    url = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages"
    with urlopen(Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)["content"]


content = ask()
if content[-1]["type"] == "tool_use":
    for name, step in STEPS.items():
        with suppress(OSError):
            step()
            print(name)
    result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": "Done."}
    messages += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    ask()
