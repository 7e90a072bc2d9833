"""The documented table of edits. Each case goes through the signer, and its capture through the ledger."""

import pytest
from helpers import CLEAR_AT, CONTROLS, Chat, agreed_report, behavior, rules, strip_thinking, text, tool, user

PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
EPHEMERAL = {"type": "ephemeral"}
ALL = [1, 3, 5, 8, 10, 12]


@pytest.fixture
def chat(emulator):
    """Thinking is in ALL; results in 2, 4, 9 and 11; users speak in 0, 6 and 13, the system in 7."""
    chat = Chat(emulator, betas=[CONTROLS, CLEAR_AT])
    chat.turn(user([text("Branch: main. Plan a day."), PNG]))
    reminder = {"role": "system", "clear_at": "next_user_message", "content": "Be brief."}
    chat.turn(user([text("And the day after?"), text("<reminder>Use tools.</reminder>")]), reminder)
    chat.messages.append(user("Thanks."))
    return chat


def block(request, message, index=0):
    return request["messages"][message]["content"][index]


def swap(items, a, b):
    items[a], items[b] = items[b], items[a]


def replace(request, start, end, *new):
    request["messages"][start:end] = new


def rename_call(request):
    block(request, 3, 2)["id"] = block(request, 4)["tool_use_id"] = "toolu_other"


def hoist(request):
    request["system"] += "\n" + request["messages"].pop(7)["content"]


def split_first(request):
    replace(request, 0, 1, *(user([part]) for part in request["messages"][0]["content"]))


HARMLESS = {
    "append": lambda r: r["messages"].append(user("More.")),
    "unreferenced deferred tool": lambda r: r["tools"].append(tool("late", defer_loading=True)),
    "oldest thinking removed": lambda r: strip_thinking(*r["messages"][:4]),
    "newest thinking removed": lambda r: strip_thinking(*r["messages"][10:]),
    "all thinking removed": lambda r: strip_thinking(*r["messages"]),
    "other parameters": lambda r: r.update(
        max_tokens=99,
        output_config={"effort": "low"},
        tool_choice={"type": "none"},
        metadata={"user_id": "u"},
    ),
    "cache markers": lambda r: [
        part.update(cache_control=EPHEMERAL) for part in (block(r, 2), r["tools"][0])
    ],
    "system as a block": lambda r: r.update(system=[text(r["system"]) | {"cache_control": EPHEMERAL}]),
    "result as a block": lambda r: block(r, 2).update(content=[text("Sunny.")]),
    "edge whitespace": lambda r: block(r, 1, 1).update(text=f"\n{block(r, 1, 1)['text']} "),
    "blank block": lambda r: r["messages"][0]["content"].append(text(" \n")),
    "tool order": lambda r: r["tools"].reverse(),
    "key order": lambda r: r["tools"].__setitem__(0, dict(reversed(r["tools"][0].items()))),
    "block defaults": lambda r: (block(r, 2).update(is_error=False), block(r, 1, 1).update(citations=None)),
    "tool defaults": lambda r: r["tools"][0].update(type="custom", strict=False, allowed_callers=["direct"]),
    "caller left out": lambda r: block(r, 1, 2).pop("caller"),
    "messages split": split_first,
    "text put into omitted thinking": lambda r: block(r, 1).update(thinking="Made up."),
    "newest message changed": lambda r: replace(r, 13, 14, user("Something else.")),
}
EDITS = {
    "system text": (lambda r: r.update(system="You are a travel agent."), "system-changed", ALL),
    "system removed": (lambda r: r.pop("system"), "system-changed", ALL),
    "system split": (
        lambda r: r.update(system=[text("You are a"), text("travel assistant.")]),
        "system-changed",
        ALL,
    ),
    "inner whitespace": (lambda r: r.update(system="You are a  travel assistant."), "system-changed", ALL),
    "tool added": (lambda r: r["tools"].append(tool("late")), "tools-changed", ALL),
    "tool removed": (lambda r: r["tools"].pop(), "tools-changed", ALL),
    "tool renamed": (lambda r: r["tools"][0].update(name="forecast"), "tools-changed", ALL),
    "tool reworded": (lambda r: r["tools"][0].update(description="Other."), "tools-changed", ALL),
    "tool made strict": (lambda r: r["tools"][0].update(strict=True), "tools-changed", ALL),
    "tool deferred": (lambda r: r["tools"][0].update(defer_loading=True), "tools-changed", ALL),
    "null in a schema": (lambda r: r["tools"][0]["input_schema"].update(default=None), "tools-changed", ALL),
    "context rendered anew": (
        lambda r: block(r, 0).update(text="Branch: dev. Plan a day."),
        "first-message-changed",
        ALL,
    ),
    "image re-encoded": (
        lambda r: block(r, 0, 1).update(source=PNG["source"] | {"data": "BBBB"}),
        "media-changed",
        ALL,
    ),
    "image removed": (lambda r: r["messages"][0]["content"].pop(), "media-changed", ALL),
    "result shortened": (lambda r: block(r, 4).update(content="[cleared]"), "tool-result-changed", ALL[2:]),
    "result made an error": (lambda r: block(r, 4).update(is_error=True), "tool-result-changed", ALL[2:]),
    "call input": (lambda r: block(r, 3, 2).update(input={"city": "X"}), "assistant-turn-changed", ALL[2:]),
    "cache_control in input": (
        lambda r: block(r, 3, 2)["input"].update(cache_control=EPHEMERAL),
        "assistant-turn-changed",
        ALL[2:],
    ),
    "null in input": (lambda r: block(r, 3, 2)["input"].update(day=None), "assistant-turn-changed", ALL[2:]),
    "call id": (rename_call, "assistant-turn-changed", ALL[2:]),
    "text left out of a turn": (
        lambda r: r["messages"][3]["content"].pop(1),
        "assistant-turn-changed",
        ALL[2:],
    ),
    "text moved before thinking": (
        lambda r: swap(r["messages"][10]["content"], 0, 1),
        "assistant-turn-changed",
        [10, 12],
    ),
    "call moved before text": (
        lambda r: swap(r["messages"][3]["content"], 1, 2),
        "assistant-turn-changed",
        ALL[2:],
    ),
    "user text": (lambda r: block(r, 6).update(text="And later?"), "message-changed", ALL[3:]),
    "unknown field": (lambda r: block(r, 6).update(future=1), "message-changed", ALL[3:]),
    "user blocks reordered": (lambda r: r["messages"][6]["content"].reverse(), "message-changed", ALL[3:]),
    "text added to a user turn": (
        lambda r: r["messages"][6]["content"].append(text("New.")),
        "content-inserted",
        ALL[3:],
    ),
    "reminder removed": (lambda r: r["messages"][6]["content"].pop(), "content-removed", ALL[3:]),
    "middle round removed": (lambda r: replace(r, 3, 5), "content-removed", [3, 6, 8, 10]),
    "turn-scoped message deleted": (lambda r: r["messages"].pop(7), "content-removed", [7, 9, 11]),
    "turn-scoped message reworded": (
        lambda r: r["messages"][7].update(content="Be terse."),
        "message-changed",
        ALL[3:],
    ),
    "clear_at removed": (lambda r: r["messages"][7].pop("clear_at"), "message-changed", ALL[3:]),
    "system message hoisted": (hoist, "system-message-moved", [1, 3, 5, 7, 9, 11]),
    "system message moved": (
        lambda r: r["messages"].insert(9, r["messages"].pop(7)),
        "system-message-moved",
        [7, 10, 12],
    ),
    "oldest turns cut": (lambda r: replace(r, 0, 6), "history-trimmed", [2, 4, 6]),
    "window that keeps the first message": (lambda r: replace(r, 1, 3), "history-trimmed", [1, 3, 6, 8, 10]),
    "tool calls pruned": (lambda r: replace(r, 1, 5), "content-removed", [1, 4, 6, 8]),
    "own summary": (
        lambda r: replace(r, 0, 6, user("Summary: a day was planned.")),
        "history-summarized",
        [3, 5, 7],
    ),
    "thinking gap": (lambda r: strip_thinking(r["messages"][5]), "thinking-gap", ALL[3:]),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_no_edit(emulator, chat, name):
    HARMLESS[name](chat.request)
    assert chat.ask(thinking=behavior("error")).input_transformations == []
    report = agreed_report(emulator)
    assert (report["verdict"], rules(report)) == ("pass", [])


@pytest.mark.parametrize("name", EDITS)
def test_each_edit_fails_the_later_blocks_and_is_named(emulator, chat, name):
    edit, rule, invalid = EDITS[name]
    edit(chat.request)
    assert chat.dropped() == invalid
    report = agreed_report(emulator)
    assert (report["verdict"], rules(report)) == ("fail", [rule])
    assert report["findings"][0]["requests"] == [7]


@pytest.mark.parametrize("name", ["caller left out", "messages split"])
def test_strict_counts_what_is_only_assumed_harmless(emulate, name):
    lenient, strict = emulate(), emulate(strict=True)
    chat = Chat(lenient)
    chat.turn(user([text("One."), text("Two.")]))
    chat.messages.append(user("Thanks."))
    HARMLESS[name](chat.request)
    assert chat.dropped() == []
    assert Chat(strict, **chat.request).dropped() != []
    assert strict.report().verdict == "fail"


def test_one_is_one_point_zero_but_not_true(emulator):
    chat = Chat(emulator)
    schema = chat.request["tools"][0]["input_schema"]
    schema["minProperties"] = 1
    chat.turn("Go.")
    chat.messages.append(user("More."))
    schema["minProperties"] = 1.0
    assert chat.dropped() == []
    schema["minProperties"] = True
    assert chat.dropped() == [1, 3, 5]


@pytest.mark.parametrize("absent", [(1,), (5,), (1, 3, 5)])
def test_a_block_put_back_fails_those_made_without_it(emulator, absent):
    chat = Chat(emulator)
    chat.turn("Go.")
    removed = {index: chat.messages[index]["content"].pop(0) for index in absent}
    chat.turn("More.")
    for index, thinking in removed.items():
        chat.messages[index]["content"].insert(0, thinking)
    chat.messages.append(user("Thanks."))
    assert chat.dropped() == [7, 9, 11]
    assert rules(agreed_report(emulator)) == ["thinking-restored"]


def test_blocks_made_during_a_drop_stay_valid_until_the_edit_is_undone(emulator):
    chat = Chat(emulator)
    chat.turn("Go.")
    original, chat.request["system"] = chat.request["system"], "Changed."
    chat.turn("More.", thinking=behavior("drop_block"))
    chat.messages.append(user("Thanks."))
    assert chat.dropped() == [1, 3, 5]
    assert chat.dropped(system=original) == [7, 9, 11]
    strip_thinking(*chat.messages[:6])
    assert chat.ask(thinking=behavior("error")).input_transformations == []
    report = agreed_report(emulator)
    assert (set(rules(report)), rules(report, "warning")) == ({"system-changed"}, ["error-hidden"])


def test_letting_through_judges_each_block_alone(emulate):
    emulator = emulate(old_account=True)
    chat = Chat(emulator)
    chat.turn("Go.")
    chat.turn("More.")
    strip_thinking(chat.messages[3])
    chat.messages.append(user("Thanks."))
    entries = chat.ask().input_transformations
    assert [(entry.type, entry.path) for entry in entries] == [
        ("thinking_mismatch_allowed", "messages.5.content.0")
    ]
    assert chat.dropped() == [5, 7, 9, 11]
    agreed_report(emulator)


def test_two_independent_edits_give_two_findings(emulator, chat):
    for name in ("system text", "result shortened", "user text"):
        EDITS[name][0](chat.request)
    chat.dropped()
    assert rules(agreed_report(emulator)) == ["system-changed", "tool-result-changed", "message-changed"]


def test_a_block_from_another_conversation(emulator):
    first, second = Chat(emulator), Chat(emulator, system="You are a chef.")
    first.turn("Plan a trip.")
    second.turn("Bake a cake.")
    second.messages[1]["content"][0] = first.messages[1]["content"][0]
    second.messages.append(user("More."))
    assert second.dropped() == [1]
    assert rules(agreed_report(emulator)) == ["foreign-block"]


def test_forks_retries_and_interleaving_need_no_ids(emulator):
    one, other = Chat(emulator), Chat(emulator, system="You are a chef.")
    for chat in (one, other, one):
        chat.turn("Go.")
    fork = Chat(emulator, messages=one.messages[:6])
    fork.turn("Another way.")
    for chat in (other, one, fork):
        chat.turn("More.")
    report = agreed_report(emulator)
    assert (report["verdict"], report["findings"]) == ("pass", [])


@pytest.mark.parametrize("index", [0, 1])
def test_part_of_a_run_is_refused_even_under_drop_block(emulate, index):
    emulator = emulate(multi_block=True)
    chat = Chat(emulator)
    chat.turn("Go.")
    assert [block["type"] for block in chat.messages[1]["content"][:2]] == ["thinking", "redacted_thinking"]
    del chat.messages[1]["content"][index]
    chat.messages.append(user("More."))
    assert chat.refusal(thinking=behavior("drop_block"))["message"] == (
        "messages.1.content.0: `thinking` or `redacted_thinking` blocks in the latest assistant message "
        "cannot be "
        "modified. These blocks must remain as they were in the original response."
    )
    report = agreed_report(emulator)
    assert (rules(report), rules(report, "warning")) == (["thinking-run-broken"], [])


def test_edited_thinking_text_warns_and_is_refused_only_when_strict(emulate):
    emulator = emulate()
    chat = Chat(emulator, thinking={"type": "adaptive", "display": "summarized"})
    chat.turn("Go.")
    chat.messages[1]["content"][0]["thinking"] += " Edited."
    chat.turn("More.")
    assert rules(agreed_report(emulator), "warning") == ["replay-altered"]
    chat.messages.append(user("Thanks."))
    assert "cannot be modified" in Chat(emulate(strict=True), **chat.request).refusal()["message"]
