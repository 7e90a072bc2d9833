"""Seeded properties of the judge, over random histories."""

import random
from copy import deepcopy

import pytest
from helpers import CONTROLS, THINKING, Chat, agreed_report, behavior, post, strip_thinking, text, tool, user

MODELS = ["claude-fable-5-1", "claude-opus-5-5", "claude-opus-5", "claude-fable-5-2", "claude-sonnet-5-5"]


def grow(chat, rng, models=MODELS[:1]):
    for number in range(rng.randint(2, 4)):
        opening = [user(rng.choice([f"Question {number}", [text("Go on"), text("ünïcode \u2028 text")]]))]
        opening += [{"role": "system", "content": f"Rule {number}"}] * rng.randint(0, 1)
        if rng.random() < 0.3:
            chat.request["tools"].append(tool(f"deferred{len(chat.messages)}", defer_loading=True))
        rng.shuffle(chat.request["tools"])
        chat.turn(*opening, model=rng.choice(models))


def mutate(messages, rng):
    """Changes one block of content, and returns its place."""
    places = [
        (i, j)
        for i, message in enumerate(messages)
        for j, block in enumerate(message["content"] if isinstance(message["content"], list) else [text("")])
        if block["type"] not in THINKING
    ]
    i, j = rng.choice(places)
    if isinstance(messages[i]["content"], str):
        messages[i]["content"] += "!"
    else:
        block = messages[i]["content"][j]
        field = {"text": "text", "tool_result": "content", "tool_use": "name"}[block["type"]]
        block[rng.choice([field, "extra"])] = block[field] + "x"
    return i, j


@pytest.mark.parametrize("seed", range(12))
def test_no_append_only_history_fails(emulate, seed):
    rng = random.Random(seed)
    emulator = emulate(seed=seed, multi_block=rng.random() < 0.5, tool_rounds=rng.randint(0, 3))
    chat = Chat(emulator, thinking=behavior("error"))
    grow(chat, rng, MODELS)
    grow(chat, rng)
    report = agreed_report(emulator)
    assert report["verdict"] == "pass"
    assert not any(request["failing"] for request in report["requests"])


@pytest.mark.parametrize("seed", range(25))
def test_any_change_fails_exactly_the_blocks_after_it(emulate, seed):
    rng = random.Random(seed)
    emulator = emulate(seed=seed, multi_block=rng.random() < 0.5, tool_rounds=rng.randint(0, 2))
    chat = Chat(emulator)
    grow(chat, rng)
    place = mutate(chat.messages, rng)
    later = [
        f"messages.{i}.content.{j}"
        for i, message in enumerate(chat.messages)
        for j, block in enumerate(message["content"] if message["role"] == "assistant" else [])
        if block["type"] in THINKING and (i, j) > place
    ]
    chat.messages.append(user("Thanks."))
    assert [entry.path for entry in chat.ask(thinking=behavior("drop_block")).input_transformations] == later


@pytest.mark.parametrize("seed", range(20))
def test_signer_and_ledger_agree_on_traffic_full_of_edits(emulate, seed):
    rng = random.Random(seed)
    emulator = emulate(seed=seed, old_account=True, multi_block=rng.random() < 0.3, tool_rounds=1)
    chat = Chat(emulator)
    chat.turn("Go.")
    for number in range(6):
        rng.choice(
            [
                lambda: mutate(chat.messages, rng),
                lambda: chat.request.update(system=rng.choice(["A.", "B."])),
                lambda: strip_thinking(rng.choice(chat.messages)),
                lambda: None,
            ]
        )()
        thinking = rng.choice([{"type": "adaptive"}, behavior("drop_block")])
        chat.turn(f"Question {number}", thinking=thinking, model=rng.choice(MODELS[:3]))
    assert agreed_report(emulator)["totals"]["blocks_checked"] == emulator.report().totals.blocks_checked


@pytest.mark.parametrize("decoy", [False, True])
def test_skipping_the_shared_bytes_of_large_requests_hides_no_edit(emulator, decoy):
    chat = Chat(emulator, tools=[])
    for number in range(8):
        chat.turn(f"{number} " + "word " * 4000)
    chat.messages.append(user("Thanks."))
    original = deepcopy(chat.messages)
    for index in range(0, 16, 2):
        edited = deepcopy(original)
        edited[index]["content"] = edited[index]["content"][:-2] + "x "
        for messages, invalid in ((original, []), (edited, list(range(index + 1, 16, 2)))):
            body = {"unknown": {"messages": original}} if decoy else {}
            body |= chat.request | {"thinking": behavior("drop_block"), "messages": messages}
            entries = post(emulator.url, body, [CONTROLS]).json()["input_transformations"]
            assert [int(entry["path"].split(".")[1]) for entry in entries] == invalid
    agreed_report(emulator)
