"""Seeded mutation of valid input. Whatever comes, nothing crashes. `make fuzz` runs many more cases."""

import json
import os
import random
from copy import deepcopy

import pytest
import yaml
from helpers import (
    CLEAR_AT,
    COMPACT,
    CONTROLS,
    EFFORT,
    INLINE,
    MODEL,
    Chat,
    as_message,
    behavior,
    cli,
    lines,
    post,
    text,
    tool,
    user,
)

from prefixkeep import Emulator

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "400"))
BETAS = [
    CONTROLS,
    CLEAR_AT,
    EFFORT,
    INLINE,
    COMPACT,
    "mcp-client-2026-09-15",
    "context-management-2025-06-27",
    "server-side-fallback-2026-07-01",
    "compact-2026-01-12",
    "message-threads-2026-08-12",
]
TYPES = [
    "text",
    "thinking",
    "redacted_thinking",
    "tool_use",
    "tool_result",
    "compaction",
    "fallback",
    "image",
    "tool_addition",
    "tool_definition",
    "tool_reference",
    "mcp_toolset",
    "mcp_tool_listing",
    "url",
    "settings",
    "system",
    "assistant",
    "continue",
]
ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    "x",
    [],
    [None],
    [[]],
    [{}],
    ["x"],
    {},
    {"type": None},
    {"type": []},
    {"a": {}},
    *TYPES,
    *({"type": t} for t in TYPES),
    *([{"type": t}] for t in TYPES),
]


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


def mutated(value, rng):
    value = deepcopy(value)
    for _ in range(rng.choice([1, 1, 2, 3])):
        if not (everywhere := list(places(value))):
            break
        (parent, key), (other, other_key) = rng.choice(everywhere), rng.choice(everywhere)
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = deepcopy(rng.choice(ODD) if rng.random() < 0.8 else other[other_key])
    return value


def damaged(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        patch = rng.choice(
            [b"", rng.randbytes(2), b"\n", b'"', b"}", b"\\ud800", b"&a ", b"*a", b"!!", b"\0", b"\n\n"]
        )
        data = data[:at] + patch + (data[at + rng.choice([0, 1, 30]) :] if rng.random() < 0.9 else b"")
    return data


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """An emulator, and the capture of a conversation that uses nearly every feature."""
    with Emulator(
        seed=1, multi_block=True, tool_rounds=1, record=tmp_path_factory.mktemp("fuzz") / "a.jsonl"
    ) as emulator:
        emulator.script.mcp_servers["docs"] = [tool("search")]
        tools = [tool("a"), tool("b", defer_loading=True), {"type": "mcp_toolset", "mcp_server_name": "docs"}]
        chat = Chat(
            emulator,
            betas=BETAS,
            tools=tools,
            mcp_servers=[{"name": "docs"}],
            thinking=behavior("drop_block"),
            system=[text("S")],
        )
        changes = [
            {"type": "tool_addition", "tool": target}
            for target in (
                {"type": "tool_reference", "name": "b"},
                {"type": "tool_definition", "definition": tool("c")},
            )
        ]
        chat.turn("One.", {"role": "system", "content": changes, "output_config": {"effort": "low"}})
        chat.messages[:2] = [
            as_message(chat.ask(messages=chat.messages[:2], compaction={"type": "summarize"}))
        ]
        emulator.script.add({"fallback": "before_output", "server_tool": "web_search"})
        chat.request |= {"fallbacks": [{"model": "claude-fable-5-2"}], "tool_choice": {"type": "auto"}}
        chat.request["context_management"] = {
            "edits": [{"type": "clear_tool_uses_20250919", "trigger": {"type": "tool_uses", "value": 1}}]
        }
        image = {"type": "image", "source": {"type": "url", "url": "https://a.invalid/"}}
        chat.turn(
            user([text("Two."), image]),
            {"role": "system", "content": "Now.", "clear_at": "next_user_message"},
        )
        chat.turn(
            "Three.",
            system="Edited.",
            output_config={"format": {"type": "json_schema", "schema": tool("x")["input_schema"]}},
        )
        yield emulator, lines(emulator.record)


def audit_survives(path, data, rng):
    path.write_bytes(data)
    result = cli(
        "audit",
        path,
        "--format",
        rng.choice(["text", "json", "junit"] * 5 + ["html"]),
        *rng.choice([[], ["--strict"]]),
    )
    assert result.exit_code in (0, 1, 2, 3)


def test_requests(rich):
    emulator, records = rich
    for seed in range(EXAMPLES * 3):
        rng = random.Random(seed)
        request = rng.choice(records)["request"] | {"stream": rng.random() < 0.3}
        body = (
            json.dumps(mutated(request, rng)).encode()
            if seed % 5
            else damaged(json.dumps(request).encode(), rng)
        )
        response = post(emulator.url, body, BETAS)
        assert response.status == 200 or (
            response.status in (400, 404) and response.json()["error"]["message"]
        ), seed


def test_signatures(rich):
    emulator, records = rich
    for seed in range(EXAMPLES):
        request = deepcopy(records[1]["request"])
        block = next(block for block in request["messages"][2]["content"] if "signature" in block)
        original = block["signature"]
        block["signature"] = damaged(original.encode(), random.Random(seed)).decode(errors="replace")
        assert post(emulator.url, request, BETAS).status == (200 if block["signature"] == original else 400)


def test_captures(rich, tmp_path):
    for seed in range(EXAMPLES):
        rng = random.Random(seed)
        records = [record["request"] if seed % 4 == 0 else record for record in rich[1]]
        for index in rng.sample(range(len(records)), 3):
            records[index] = mutated(records[index], rng)
        data = "\n".join(map(json.dumps, records[:: rng.choice([1, -1])])).encode()
        audit_survives(tmp_path / "a", data if seed % 3 else damaged(data, rng), rng)


def test_streams_and_cassettes(emulator, tmp_path):
    request = {
        "model": MODEL,
        "max_tokens": 9,
        "messages": [user("Go.")],
        "tools": [tool("a")],
        "stream": True,
    }
    sse = post(emulator.url, request).data
    frames = post(
        emulator.url,
        request | {"anthropic_version": "1"},
        path=f"/model/anthropic.{MODEL}/invoke-with-response-stream",
    ).data
    events = [json.loads(line[5:]) for line in sse.splitlines() if line.startswith(b"data:")]
    for seed in range(EXAMPLES):
        rng = random.Random(seed)
        odd_events = "".join(f"data: {json.dumps(event)}\n\n" for event in mutated(events, rng)).encode()
        body = rng.choice([odd_events, odd_events, damaged(sse, rng), damaged(frames, rng)])
        entry = {
            "request": {"uri": "/v1/messages", "body": json.dumps(request)},
            "response": {"status": {"code": 200}, "body": {"string": body}},
        }
        cassette = {"interactions": [entry]}
        data = yaml.safe_dump(mutated(cassette, rng) if seed % 4 == 0 else cassette).encode()
        audit_survives(tmp_path / "a", damaged(data, rng) if seed % 4 == 1 else data, rng)


def test_scripts_and_batches(emulate, rich, tmp_path):
    step = {
        "content": [
            {"type": "thinking"},
            text("x"),
            {"type": "tool_use", "name": "a", "input": {}},
            {"type": "fallback", "from": {}, "to": {}},
        ],
        "cut_after": None,
    }
    emulator = emulate()
    request = {"model": MODEL, "max_tokens": 9, "messages": [user("Go.")], "tools": [tool("a")]}
    for seed in range(EXAMPLES):
        rng = random.Random(seed)
        batch = mutated({"requests": [{"custom_id": "a", "params": request}]}, rng)
        assert post(emulator.url, batch, path="/v1/messages/batches").status in (200, 400), seed
        try:
            emulator.script.add(mutated(step, rng) | {"cut_after": None})
        except ValueError:
            continue
        assert post(emulator.url, request | {"stream": seed % 2 == 0}).status in (200, 400), seed
