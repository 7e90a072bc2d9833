"""Reads what reached the emulator from behind the repair, as the model would."""

import json

from helpers import THINKING, lines
from prompts import in_force


def blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def signatures(messages):
    return [
        block.get("signature") or block["data"]
        for message in messages
        for block in blocks(message)
        if block["type"] in THINKING
    ]


def system_blocks(request):
    return [
        block for message in request["messages"] if message["role"] == "system" for block in blocks(message)
    ]


def instructions(request):
    return [block["text"] for block in system_blocks(request) if block["type"] == "text"]


def prompt_read(request):
    """For a request without rules, and without system messages of the client's own."""
    system = "\n".join(block["text"] for block in blocks({"content": request.get("system", [])}))
    return in_force(system, instructions(request))


def tools_in_force(request):
    def plain(tool):
        return {key: value for key, value in tool.items() if key not in ("defer_loading", "cache_control")}

    known = {tool["name"]: tool for tool in request.get("tools", ())}
    offered = {name: plain(tool) for name, tool in known.items() if not tool.get("defer_loading")}
    for block in system_blocks(request):
        if block["type"] == "tool_removal":
            del offered[block["tool"]["name"]]
        elif block["type"] == "tool_addition":
            tool = block["tool"].get("definition") or known[block["tool"]["name"]]
            known[tool["name"]], offered[tool["name"]] = tool, plain(tool)
    return offered


class Upstream:
    """The calls that an emulator has recorded from now on."""

    def __init__(self, emulator):
        self.emulator, self._start = emulator, len(lines(emulator.record))

    @property
    def calls(self):
        return lines(self.emulator.record)[self._start :]

    @property
    def last(self):
        return self.calls[-1]["request"]

    def holds(self, text):
        return text in json.dumps(self.last)

    def assert_all_thinking_kept(self):
        """For one conversation without forks: every request was answered, and holds all earlier thinking."""
        made = []
        for call in self.calls:
            assert call["status"] == 200
            assert not call["response"].get("input_transformations")
            assert signatures(call["request"]["messages"]) == made
            made += signatures([call["response"]])
        assert made


PLACEHOLDER = "(A part of this prompt belongs here. If it has text now, the newest system messages give it.)"
IN_FULL = "\nThe part, in full:\n"


def lines_read(request):
    """The lines of the prompt that the model reads, with each moved part where its message says it stands."""
    messages, lasting, parts = request["messages"], [], []
    last_user = max(at for at, message in enumerate(messages) if message["role"] == "user")
    for at, message in enumerate(messages):
        texts = instructions({"messages": [message]})
        if message.get("clear_at") != "next_user_message":
            lasting += texts
        elif at > last_user:
            parts += texts
    system = in_force("\n".join(block["text"] for block in blocks({"content": request["system"]})), lasting)
    read = [line for line in system.split("\n") if line and line != PLACEHOLDER]
    for part in parts:
        place, _, body = part.partition(IN_FULL)
        above = [
            line[1:-1] for line in place.partition("It stands before:")[0].split("\n") if line[0:1] == '"'
        ]
        [at] = [at for at in range(len(read) + 1) if read[max(at - 3, 0) : at] == above]
        read[at:at] = filter(None, body.split("\n"))
    return read
