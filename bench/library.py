"""What `Guard`, `Repair` and `Conversation` cost in the caller's process, beside the bare SDK.

Both clients hold the same conversation with an emulator in another process, and take turns request by
request, so that a slow moment of the machine falls on both alike.
"""

import logging
import random
import time
from functools import partial
from statistics import median
from uuid import uuid4

import anthropic
from processes import EMULATOR, server
from table import compared
from workloads import MODEL, agent, prose

import prefixkeep

_RESULT_SIZE = 3900  # as in the other benchmarks: 1 MB at turn 200
# For each turn that gets a row: how many conversations are held, and how many turns on each side of it count.
_SAMPLES = {10: (12, 2), 240: (1, 10)}
_TOOLS = agent(24, 200)["tools"]
_PROMPT = "".join(
    f"{n}. {' '.join(prose(random.Random(n).randrange(30, 110)).split())}\n" for n in range(199)
)


def _client(url, *middleware):
    return anthropic.Anthropic(base_url=url, api_key="bench", max_retries=0, middleware=middleware)


def _by_hand(client, *, edits):
    """Returns the `send` of a conversation that a program keeps in a list."""
    messages = []

    def send(content):
        messages.append({"role": "user", "content": content})
        last_line = f"The time is {time.time() if edits else 0:.6f}."
        reply = client.beta.messages.create(
            model=MODEL, max_tokens=4096, system=_PROMPT + last_line, tools=_TOOLS, messages=messages
        )
        messages.append({"role": "assistant", "content": reply.to_dict()["content"]})
        return reply

    return send


def _next_input(reply):
    calls = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": c.id, "content": prose(_RESULT_SIZE)} for c in calls]
    return results or prose(_RESULT_SIZE)


def _milliseconds(turn, starts):
    """Returns the median CPU time around `turn`, for each function that starts a conversation."""
    conversations, spread = _SAMPLES[turn]
    samples = [[] for _ in starts]
    for _ in range(conversations):
        sends, inputs = [start() for start in starts], [f"Task {uuid4()}: {prose(100)}" for _ in starts]
        for number in range(1, turn + spread + 1):
            for side, send in enumerate(sends):
                before = time.process_time()
                reply = send(inputs[side])
                if number >= turn - spread:
                    samples[side].append(time.process_time() - before)
                inputs[side] = _next_input(reply)
    return [1000 * median(each) for each in samples]


def _row(work, turn, start, *, edits):
    # An old account is told of no edit, so the clients that make one can go on.
    with server(*EMULATOR, "--old-account") as emulator:
        bare = partial(_by_hand, _client(emulator.url), edits=edits)
        ours, theirs = _milliseconds(turn, [start(emulator.url), bare])
    compared(f"{work}, turn {turn}, CPU", ours, "the bare SDK", theirs, "ms")


def _middleware_row(work, turn, middleware, state):
    logging.getLogger("prefixkeep").addHandler(logging.NullHandler())
    _row(work, turn, lambda url: partial(_by_hand, _client(url, middleware), edits=True), edits=True)
    found = {(each.rule, each.state) for each in middleware.report().findings if each.severity == "error"}
    if found != {("system-changed", state)}:
        raise RuntimeError(f"{work} did not do all of its work: it reports {found}")
    middleware.close()


def guard(turn, _):
    _middleware_row("`Guard`, an edit on every request", turn, prefixkeep.Guard(), "new")


def repair(turn, folder):
    middleware = prefixkeep.Repair(store=f"sqlite:///{folder}/repair.db")
    _middleware_row("`Repair` on SQLite, an edit on every request", turn, middleware, "repaired")


def send(turn, folder):
    setup = {"model": MODEL, "max_tokens": 4096, "system": _PROMPT, "tools": _TOOLS}

    def start(url):
        client = _client(url)
        return lambda: prefixkeep.Conversation(client, store=f"sqlite:///{folder}/chats.db", **setup).send

    _row("`Conversation.send` on SQLite", turn, start, edits=False)


PARTS = {
    f"library_{part.__name__}_{turn}": partial(part, turn)
    for part in (guard, repair, send)
    for turn in _SAMPLES
}
