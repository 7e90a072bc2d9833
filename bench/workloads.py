"""Synthetic agent traffic."""

import base64
import json
import random
from collections import deque
from functools import cache
from http.client import HTTPConnection
from itertools import islice
from typing import NamedTuple
from urllib.parse import urlsplit

from processes import EMULATOR, server

MODEL = "claude-fable-5-1"
COMPACT, SPACED = (",", ":"), (", ", ": ")
HEADERS = {"content-type": "application/json", "x-api-key": "bench", "anthropic-version": "2023-06-01"}
_WORDS = [
    "def",
    "return",
    "self",
    "value",
    "path",
    "error",
    "test",
    "import",
    "class",
    "None",
    '"name"',
    "=",
    "\n",
]
_random = random.Random(0)


def prose(size):
    return " ".join(_random.choices(_WORDS, k=size // 5 + 1))[:size]


@cache
def agent(tool_count, system_size):
    """What all conversations of one agent share."""
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    tools = [
        {"name": f"tool_{n}", "description": prose(300), "input_schema": schema} for n in range(tool_count)
    ]
    return {"model": MODEL, "max_tokens": 4096, "system": prose(system_size), "tools": tools}


class History:
    """Keeps its messages encoded, so that a long conversation is quick to write out."""

    def __init__(self, tool_count, separators=COMPACT, system_size=200):
        self._separators = separators
        self.head = agent(tool_count, system_size)
        self.messages = [self.encode({"role": "user", "content": prose(100)})]

    def encode(self, value):
        return json.dumps(value, separators=self._separators).encode()

    def body(self):
        return self.encode(self.head)[:-1] + b',"messages":[%s]}' % self._separators[0].encode().join(
            self.messages
        )

    def add_round(self, content, result_size):
        results = [
            {"type": "tool_result", "tool_use_id": block["id"], "content": prose(result_size)}
            for block in content
            if block["type"] == "tool_use"
        ]
        self.messages.append(self.encode({"role": "assistant", "content": content}))
        self.messages.append(self.encode({"role": "user", "content": results or prose(result_size)}))


class Client:
    def __init__(self, url):
        self._connection = HTTPConnection(urlsplit(url).netloc)
        self._path = f"{urlsplit(url).path}/v1/messages"

    def post(self, body, **headers):
        self._connection.request("POST", self._path, body, HEADERS | headers)
        response = self._connection.getresponse()
        data = response.read()
        if response.status != 200:
            raise RuntimeError(f"{response.status}: {data[:300]}")
        return data


def exchanges(emulator_url, tool_count, turns, result_size):
    """The requests and responses of one conversation, with signatures that any emulator verifies."""
    history, client = History(tool_count), Client(emulator_url)
    for _ in range(turns):
        body = history.body()
        yield body, (response := client.post(body))
        history.add_round(json.loads(response)["content"], result_size)


def large_conversation(result_size=3900, turns=240, last=None):
    """At its 200th turn a request has 401 messages, 24 tools and 1 MB."""
    with server(*EMULATOR) as emulator:
        return list(deque(exchanges(emulator.url, 24, turns, result_size), last))


def small_conversations(count):
    """The second request of each has 2 KB, and replays a block."""
    with server(*EMULATOR) as emulator:
        return [pair for _ in range(count) for pair in exchanges(emulator.url, 1, 2, 500)]


def with_clock(body, second):
    """The request of a client that writes the time into its system prompt."""
    return body.replace(b'"system":"', b'"system":"The time is 09:%02d:%02d.\\n' % divmod(second, 60), 1)


def reply(signature_size=300, calls=True):
    signature = base64.b64encode(_random.randbytes(signature_size)).decode()
    content = [
        {"type": "thinking", "thinking": "", "signature": signature},
        {"type": "text", "text": prose(9)},
    ]
    if calls:
        call_id = f"toolu_{_random.randbytes(12).hex()}"
        content.append({"type": "tool_use", "id": call_id, "name": "tool_0", "input": {"path": prose(20)}})
    return {"type": "message", "model": MODEL, "content": content, "stop_reason": "tool_use"}


def write_capture(file, *, turns, result_size, separators=COMPACT, edited=False):
    """One growing conversation. `edited` changes its first message on every request."""
    small = result_size < 100
    history = History(1 if small else 24, separators)
    for turn in range(turns):
        if edited:
            history.messages[0] = history.encode({"role": "user", "content": f"Budget left: {turn}."})
        response = reply(24, calls=False) if small else reply()
        file.write(b'{"request":%s,"response":%s}\n' % (history.body(), history.encode(response)))
        history.add_round(response["content"], result_size)


class Fleet(NamedTuple):
    """Many conversations of one agent, interleaved as in a gateway's log."""

    conversations: int
    turns: int
    at_once: int
    result_size: int

    def write(self, file):
        waiting = (self._lines() for _ in range(self.conversations))
        running = list(islice(waiting, self.at_once))
        while running:
            chosen = _random.randrange(len(running))
            if line := next(running[chosen], None):
                file.write(line)
            else:
                running[chosen : chosen + 1] = islice(waiting, 1)

    def _lines(self):
        history = History(24, system_size=12_000)
        history.messages = [
            history.encode({"role": "user", "content": [{"type": "text", "text": prose(100)}]})
        ]
        for _ in range(self.turns):
            newest, response = history.messages[-1], reply()
            marked = json.loads(newest)
            marked["content"][-1]["cache_control"] = {"type": "ephemeral"}
            history.messages[-1] = history.encode(marked)
            yield b'{"request":%s,"response":%s}\n' % (history.body(), history.encode(response))
            history.messages[-1] = newest
            history.add_round(response["content"], self.result_size)


FLEETS = (Fleet(5000, 3, 50, 300), Fleet(600, 12, 200, 2000), Fleet(100, 50, 100, 3000))
