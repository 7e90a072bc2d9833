"""What commit 3078e2c signed, and what its proxy wrote to Redis, under today's canonical form."""

import json
from base64 import b64decode
from pathlib import Path

import pytest
from helpers import COMPACT, CONTROLS, EFFORT, MISMATCH, Chat, text, user
from judging import History, restored

SAMPLES = Path(__file__).with_name("released_signatures.json").read_text()
NAMES = list(json.loads(SAMPLES))


def unchanged(case):
    pass


def other_attribution(case):
    case["system"][0] = text("x-anthropic-billing-header: cch=2;")


def other_level(case):
    for message in case["messages"]:
        if "output_config" in message:
            message["output_config"] = {"effort": "max"}


def effort_left_out(case):
    del case["messages"][2]


def other_question(case):
    case["messages"][0] = user("Stay.")


def other_system(case):
    case["system"][-1] = text("Plan meals.")


def summarized(case):
    case["messages"][:-2] = [case["summary"]]


CASES = [
    *[(name, [unchanged], "valid") for name in NAMES],
    *[(name, [summarized], "valid") for name in NAMES],
    *[(name, [other_question], "prefix") for name in NAMES],
    *[(name, [other_system], "prefix") for name in NAMES if name != "attribution"],
    *[(name, [other_level], "valid") for name in NAMES if "effort" in name],
    ("effort", [other_level, other_question], "prefix"),
    ("effort behind text", [effort_left_out], "valid"),
    ("attribution", [other_attribution], "unverifiable"),
    ("attribution", [other_attribution, summarized], "unverifiable"),
    ("attribution", [other_attribution, other_question], "prefix"),
]


def sample(name, changes=()):
    case = json.loads(SAMPLES)[name]
    replies = [m for m in (*case["messages"], case["summary"]) if m["role"] == "assistant"]
    signed = [block for reply in replies for block in reply["content"] if "signature" in block]
    case["known"] = {
        block["signature"]: restored(b64decode(entry), block["type"])
        for block, entry in zip(signed, case["ledger"], strict=True)
    }
    for change in changes:
        change(case)
    return case


def resumed(emulator, case):
    return Chat(
        emulator,
        system=case["system"],
        tools=[],
        messages=case["messages"],
        betas=[CONTROLS, EFFORT, COMPACT],
    )


@pytest.mark.parametrize(("name", "changes", "expected"), CASES)
def test_a_signature(emulator, name, changes, expected):
    chat = resumed(emulator, sample(name, changes))
    chat.messages.append(user("Go on."))
    if expected == "prefix":
        assert MISMATCH in chat.refusal()["message"]
        return
    assert chat.turn().input_transformations == []
    assert chat.turn("And on.").input_transformations == []
    assert emulator.report().verdict == ("pass" if expected == "valid" else "inconclusive")


@pytest.mark.parametrize(("name", "changes", "expected"), CASES)
def test_a_ledger_entry(name, changes, expected):
    case = sample(name, changes)
    history = History(*case["messages"], system=case["system"])
    history.known = case["known"]
    assert {state.split(":")[0] for state in history.blocks(knows_accounts=False).values()} == {expected}


@pytest.mark.parametrize("name", NAMES)
def test_old_blocks_hold_behind_a_new_summary(emulator, name):
    chat = resumed(emulator, sample(name))
    summary = chat.ask(messages=chat.messages[:-2], compaction={"type": "summarize"})
    chat.messages[:-2] = [{"role": "assistant", "content": summary.to_dict()["content"]}]
    assert chat.turn("Go on.").input_transformations == []
    assert emulator.report().verdict == "pass"


def test_a_new_block_behind_old_ones_is_checked_in_full(emulator):
    case = sample("attribution", [other_attribution])
    chat = resumed(emulator, case)
    chat.turn("Go on.")
    other_system(case)
    chat.messages.append(user("And on."))
    assert chat.dropped() == [5]
