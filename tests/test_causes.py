"""The true cause, once, under a name that stays the same from run to run."""

from copy import deepcopy

import pytest
from helpers import Chat, agreed_report, as_message, audit, rules, strip_thinking, text, tool, user


@pytest.fixture
def emulator(emulate):
    return emulate(keep_going=True)


def errors(emulator):
    return [finding for finding in agreed_report(emulator)["findings"] if finding["severity"] == "error"]


SUMMARISERS = {
    "with its own prompt": lambda chat: {
        "system": "You condense text.",
        "tools": [],
        "messages": [user("A: hi. B: hello.")],
    },
    "with the same prompt": lambda chat: {
        "tool_choice": {"type": "none"},
        "messages": [*chat.messages, user("Summarize this conversation.")],
    },
}


@pytest.mark.parametrize("kind", SUMMARISERS)
def test_a_summarisers_block_in_the_main_conversation(emulator, kind):
    chat = Chat(emulator)
    chat.turn("Go.")
    chat.messages[:] = [user("What did we do?"), as_message(chat.ask(**SUMMARISERS[kind](chat)))]
    chat.turn("Go on.")
    [finding] = errors(emulator)
    assert (finding["rule"], finding["remedies"][0]["action"]) == ("foreign-block", "leave-out")


def test_a_new_date_in_the_prompt_and_the_first_message_is_no_foreign_block(emulator):
    chat = Chat(emulator, system="You plan trips. Today is 1 May.")
    chat.turn("It is 1 May. Plan a day.")
    chat.request["system"], chat.messages[0]["content"] = (
        "You plan trips. Today is 2 May.",
        "It is 2 May. Plan a day.",
    )
    chat.turn("Go on.")
    assert rules(agreed_report(emulator)) == ["system-changed", "first-message-changed"]


@pytest.mark.parametrize(
    ("opening", "named"),
    [("Summary: {}", ["history-summarized"]), ("Context: {}", ["first-message-changed", "history-trimmed"])],
)
def test_a_second_summary_replaces_the_first_and_the_oldest_turns(emulator, opening, named):
    chat = Chat(emulator, tools=[])
    chat.turn(opening.format("Rome is booked."), {"role": "system", "content": "Be brief."})
    for question in "ab":
        chat.turn(question)
    chat.messages[0] = user(opening.format("Oslo is next."))
    del chat.messages[2:4]
    chat.turn("c")
    assert rules(agreed_report(emulator)) == named


def test_merged_turns(emulator):
    chat = Chat(emulator)
    chat.turn("Go.")
    for kept, merged in ((2, 4), (1, 3)):
        chat.messages[kept]["content"] += chat.messages[merged]["content"]
    del chat.messages[3:5]
    chat.turn("Go on.")
    [finding] = errors(emulator)
    assert (finding["rule"], "merged" in finding["detail"]) == ("assistant-turn-changed", True)


def test_a_split_turn_has_lost_nothing(emulate):
    chat = Chat(emulator := emulate(keep_going=True, multi_block=True, tool_rounds=1), messages=[user("Go.")])
    chat.step()
    chat.answer_calls()
    (_, reply, results), cut = deepcopy(chat.messages), -2
    chat.messages[1:] = [
        {"role": "assistant", "content": reply["content"][:cut]},
        user(results["content"][:1]),
        {"role": "assistant", "content": reply["content"][cut:]},
        user(results["content"][1:]),
    ]
    chat.turn()
    [finding] = agreed_report(emulator)["findings"]
    assert (finding["rule"], "split" in finding["detail"]) == ("assistant-turn-changed", True)


def test_context_that_moves_to_the_newest_message(emulator):
    chat = Chat(emulator, tools=[])
    for question in "abc":
        chat.turn(user([text(question), text("The page is open.")]))
        chat.messages[-2]["content"].pop()
    [finding] = errors(emulator)
    assert (finding["rule"], finding["detail"].split()[0]) == ("content-removed", "moved")


def test_a_gap_is_where_the_block_is_missing(emulator):
    chat = Chat(emulator)
    chat.turn("Go.")
    strip_thinking(chat.messages[3])
    chat.turn("Go on.")
    assert [(finding["rule"], finding["path"]) for finding in errors(emulator)] == [
        ("thinking-gap", "messages.3")
    ]


@pytest.mark.parametrize("kept_turns", [0, 1])
def test_removed_tool_rounds_are_one_finding_in_every_turn(emulator, kept_turns):
    chat = Chat(emulator)
    for number in range(4):
        chat.turn(f"Question {number}")
        if (start := 2 * (number - kept_turns) + 1) > 0:
            del chat.messages[start : start + 4]
    [finding] = errors(emulator)
    assert kept_turns or finding["rule"] == "content-removed"


def test_one_cause_in_many_conversations_has_its_counts(emulator):
    for name in ("Kim", "Lee", "Sam"):
        chat = Chat(emulator, tools=[])
        for minute in range(3):
            chat.turn("Go.", system=f"You help.\nUser: {name}\nThe time is 10:0{minute}.")
    [finding] = errors(emulator)
    assert (finding["conversations"], len(finding["requests"]), finding["blocks"]) == (3, 6, 6)


def test_every_changed_place_is_shown_with_its_line_breaks(emulator):
    chat, filler = Chat(emulator, tools=[]), "Stay polite.\n" * 40
    chat.turn("Go.", system=f"Mode: plan\n{filler}Count: 1\n{filler}")
    chat.turn("Go.", system=f"Mode: act\n{filler}Count: 2\n{filler}First new line\nSecond new line")
    [finding] = errors(emulator)
    assert [change["after"] for change in finding["changes"]] == [
        "Mode: act",
        "Count: 2",
        "First new line\nSecond new line",
    ]


def fingerprints(emulate, render, turns=2, question="Plan a day in Bern"):
    chat = Chat(emulator := emulate(keep_going=True), tools=[])
    for turn in range(turns):
        chat.turn(
            said := f"{question} ({'abcdef'[turn] * 3})", system=f"You help.\n{render(turn, said)}\nBe brief."
        )
    return [finding["fingerprint"] for finding in errors(emulator)]


RENDERINGS = {
    "a date": lambda start: lambda turn, said: f"Today is 2026-0{start}-1{turn}.",
    "a count": lambda start: lambda turn, said: f"You have {start + turn} credits.",
    "an id": lambda start: lambda turn, said: f"Request id: req_{start}x{turn}f",
    "the question": lambda start: lambda turn, said: f"The user asked this just now, {said}",
    "a late line": lambda start: lambda turn, said: "You may refund." * bool(turn),
    "another late line": lambda start: lambda turn, said: "You may send gifts." * bool(turn),
}


def test_a_fingerprint_is_that_of_the_line_and_not_of_its_values(emulate):
    seen = []
    for name, render in RENDERINGS.items():
        one = fingerprints(emulate, render(1))
        assert one == fingerprints(emulate, render(5), turns=4, question="Bake a cake"), name
        seen += one
    assert len(set(seen)) == len(RENDERINGS)


def test_a_request_refused_for_another_reason_is_not_blamed_for_its_edit(emulate):
    chat = Chat(emulator := emulate(), tools=[])
    for question in "ab":
        chat.turn(question)
    chat.messages.append(user("c"))
    chat.refusal(system="Other.", max_tokens=-1)
    assert (agreed_report(emulator)["findings"], emulator.report().verdict) == ([], "inconclusive")
    chat.turn()
    assert agreed_report(emulator)["verdict"] == "pass"


def test_two_whole_rewrites_of_prompts_that_begin_alike_have_different_fingerprints(emulate):
    def fingerprint(first, second):
        emulator = emulate(keep_going=True)
        chat = Chat(emulator, system=f"You are a {first} assistant.", tools=[])
        chat.turn("Go.")
        chat.turn("More.", system=f"You are a {second} assistant.")
        [finding] = emulator.report().findings
        return finding.fingerprint

    assert fingerprint("travel", "billing") == fingerprint("travel", "billing")
    assert fingerprint("travel", "billing") != fingerprint("coding", "reviewing")


def offered(*names):
    return lambda chat: chat.request.update(tools=[tool(name) for name in names])


def with_result(place, change):
    def edit(chat):
        result = chat.messages[place]["content"][0]
        result["content"] = change(result["content"])

    return edit


def in_schema(**more):
    return lambda chat: chat.request["tools"][0]["input_schema"].update(more)


@pytest.mark.parametrize(
    ("known", "new"),
    [
        (
            [offered("weather", "trains", "a"), offered("weather", "trains", "a", "b")],
            offered("trains", "a", "b"),
        ),
        ([offered("weather"), offered()], offered("boats")),
        ([with_result(2, lambda _: "[cleared]")], with_result(4, lambda text: f"{text} (3 s ago)")),
        ([in_schema(title="Weather")], in_schema(required=[])),
    ],
)
def test_a_baseline_of_some_edits_does_not_accept_another_of_their_rule(emulate, tmp_path, known, new):
    def capture(edits):
        emulator = emulate(keep_going=True)
        chat = Chat(emulator)
        chat.turn("Go.")
        for edit in edits:
            edit(chat)
            chat.turn("More.")
        return emulator.record

    baseline = ("--baseline", tmp_path / "baseline.json")
    assert audit(capture(known), *baseline, "--update-baseline")["exit_code"] == 0
    assert audit(capture(known), *baseline)["exit_code"] == 0
    assert audit(capture([*known, new]), *baseline)["exit_code"] == 1


def test_stripping_once_for_a_new_prompt_is_no_finding_but_doing_so_again_and_again_is(emulator):
    chat = Chat(emulator, system="You may pay.")
    chat.turn("Go.")
    for system, warnings in (("You may not pay.", []), ("Ask first.", ["thinking-lost"])):
        strip_thinking(*chat.messages)
        chat.turn("More.", system=system)
        report = agreed_report(emulator)
        assert (rules(report), rules(report, "warning")) == ([], warnings)
