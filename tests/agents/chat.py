"""A chat program without dependencies. Each argument names a habit that has kept `run` from its edits."""

import json
import os
import sys
import termios
import tty
from contextlib import suppress
from datetime import date
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

HABITS = set(sys.argv[1:])
NAMES = [] if "no-tools" in HABITS else ["get_maps", *(["get_out"] * ("exit" in HABITS)), "get_trains"]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [{"name": name, "input_schema": SCHEMA} for name in NAMES]
SAVED = Path("session.json")
messages = json.loads(SAVED.read_text()) if "resume" in HABITS else []


def ask():
    while "short-cap" in HABITS:
        with suppress(OSError, HTTPException):
            return send()
    return send()


def send():
    facts = {"listing": sorted(os.listdir()), "date": date.today()}
    system = " ".join(["You plan trips.", *(str(fact) for habit, fact in facts.items() if habit in HABITS)])
    sent = messages[-21:] if "window" in HABITS else messages
    body = {"model": "claude-fable-5-1", "max_tokens": 64000, "system": system, "tools": TOOLS}
    headers = {"x-api-key": "any", "content-type": "application/json"}
    data = json.dumps(body | {"messages": sent}).encode()
    with urlopen(Request(f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", data, headers)) as response:
        return json.load(response)["content"]


def use(call):
    if call["name"] == "get_out":
        sys.exit(0)
    if "confirm" in HABITS and input("Allow? ") != "y":
        return "Refused."
    print("ran", call["name"])
    return Path(call["input"]["path"]).read_text() if "read" in HABITS else "Fine."


def turn(question):
    print("asked", question)
    messages.append({"role": "user", "content": question})
    for _ in range(3 if "short-cap" in HABITS else 5 if HABITS & {"cap", "soft-cap"} else 1000):
        content = ask()
        messages.append({"role": "assistant", "content": content})
        if not (calls := [block for block in content if block["type"] == "tool_use"]):
            return
        results = [{"type": "tool_result", "tool_use_id": call["id"], "content": use(call)} for call in calls]
        messages.append({"role": "user", "content": results})
        if "read" in HABITS and len(json.dumps(messages)) > 500_000:
            messages[2]["content"][0]["content"] = "[cleared]"
    if "cap" in HABITS:
        sys.exit("Too many steps.")


def full_screen():
    """Wants to know where the cursor is, takes a quick Enter for pasted text, and never leaves."""
    with open("/dev/tty", "r+b", buffering=0) as terminal:
        tty.setraw(terminal, termios.TCSAFLUSH)
        terminal.write(b"\x1b[?1049h\x1b[>4;2m\x1b[6n")
        while not terminal.read(99).endswith(b"R"):
            pass
        typed = b""
        while keys := terminal.read(99):
            if keys != b"\r":
                typed += keys
            elif typed:
                terminal.write(b"\x1b[2J\x1b[H")
                turn(typed.decode())
                typed = b""


if "cache" in HABITS:
    Path("done").touch(exist_ok=False)
if "greeting" in HABITS:
    while input("Add a file? [Y/n] ") not in ("", "y", "n"):
        print("Please answer y or n.")
if "once" in HABITS:
    turn("Plan a day.")
    SAVED.write_text(json.dumps(messages))
elif "whole-input" in HABITS:
    turn(sys.stdin.read())
elif "full-screen" in HABITS:
    full_screen()
else:
    while True:
        line = input("> ")
        if "deaf" not in HABITS or len(messages) < 2:
            turn(line)
