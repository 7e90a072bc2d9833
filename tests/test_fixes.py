"""Each fix that a finding suggests is applied as it is worded, and the judge then passes."""

from copy import deepcopy

import pytest
from helpers import (
    COMPACT,
    CONTROLS,
    Chat,
    agreed_report,
    as_message,
    behavior,
    sdk,
    strip_thinking,
    text,
    tool,
    user,
)


def suggested(emulator, chat, edit):
    """The finding for an edit, which is made on a copy so that the history stays as first sent."""
    edited = Chat(emulator, chat.client, **deepcopy(chat.request))
    edit(edited.request)
    edited.messages.append(user("More."))
    assert edited.dropped()
    return emulator.report().findings[0]


def assert_passes(emulate, chat, *opening, **changes):
    """On a new emulator, so that the earlier edit is not in its report."""
    fresh = emulate()
    chat.client = sdk(fresh)
    chat.turn(*opening, thinking=behavior("error"), **changes)
    report = fresh.report()
    assert (report.verdict, report.findings) == ("pass", [])


def content(request, index):
    return request["messages"][index]["content"]


APPENDED = {
    "system-changed": (lambda r: r.update(system=r["system"] + " Answer in French."), "Answer in French."),
    "first-message-changed": (
        lambda r: content(r, 0)[0].update(text="Branch: main. Plan a day.\nBe quick."),
        "Be quick.",
    ),
    "message-changed": (lambda r: content(r, 6)[0].update(text="Take the train. Or a bus."), "Or a bus."),
    "content-inserted": (lambda r: content(r, 6).append(text("It is raining.")), "It is raining."),
    "tools-changed": (
        lambda r: r.update(tools=[tool("weather", description="New."), tool("hotels")]),
        "hotels",
    ),
}


@pytest.fixture
def chat(emulator):
    chat = Chat(emulator)
    chat.turn(user([text("Branch: main. Plan a day.")]))
    chat.turn(user([text("Take the train."), text("Remember the map.")]))
    return chat


@pytest.mark.parametrize("rule", APPENDED)
def test_the_suggested_message_is_made_of_the_users_values_and_passes(emulate, emulator, chat, rule):
    edit, value = APPENDED[rule]
    finding = suggested(emulator, chat, edit)
    assert finding.rule == rule
    assert value in str(finding.append)
    assert "and append {" in finding.fix
    assert_passes(emulate, chat, "More.", finding.append, betas=[CONTROLS, *finding.betas])


def test_the_suggested_tool_changes_offer_the_new_list(emulator, chat):
    finding = suggested(emulator, chat, lambda r: r.update(tools=[tool("hotels")]))
    chat.turn("More.", finding.append, betas=finding.betas)
    assert {block["name"] for m in chat.messages[14:] for block in m["content"] if "name" in block} == {
        "hotels"
    }


def test_forbidding_tools(emulate, emulator, chat):
    assert '`tool_choice: {"type": "none"}`' in suggested(emulator, chat, lambda r: r.pop("tools")).fix
    assert_passes(emulate, chat, "More.", tool_choice={"type": "none"})


def test_letting_the_api_clear_results(emulate, emulator, chat):
    fix = suggested(emulator, chat, lambda r: content(r, 2)[0].update(content="[cleared]")).fix
    strategy, beta = "clear_tool_uses_20250919", "context-management-2025-06-27"
    assert strategy in fix
    assert beta in fix
    edits = [{"type": strategy, "trigger": {"type": "tool_uses", "value": 1}}]
    assert_passes(emulate, chat, "More.", context_management={"edits": edits}, betas=[CONTROLS, beta])


@pytest.mark.parametrize("start", [[], [user("Summary.")]], ids=["history-trimmed", "history-summarized"])
def test_both_ways_to_shorten_a_history(emulate, emulator, chat, start):
    finding = suggested(emulator, chat, lambda r: r.update(messages=start + r["messages"][6:]))
    assert COMPACT in finding.fix
    assert any("remove the thinking" in remedy.fix for remedy in finding.remedies)
    stripped = Chat(emulator, messages=start + deepcopy(chat.messages[6:]))
    strip_thinking(*stripped.messages)
    assert_passes(emulate, stripped, "More.")

    chat.request["betas"].append(COMPACT)
    chat.messages[:6] = [as_message(chat.ask(messages=chat.messages[:6], compaction={"type": "summarize"}))]
    assert_passes(emulate, chat, "More.")


def test_closing_a_gap_by_removing_the_older_thinking(emulate, emulator, chat):
    fix = suggested(emulator, chat, lambda r: strip_thinking(r["messages"][5])).fix
    assert "remove all thinking before it" in fix
    strip_thinking(*chat.messages[:6])
    assert_passes(emulate, chat, "More.")


def test_keeping_a_removed_block_out(emulate, chat):
    strip_thinking(chat.messages[1])
    chat.turn("More.")
    assert_passes(emulate, chat, "Again.")


def test_carrying_a_turn_over_without_its_thinking(emulate, emulator, chat):
    other = Chat(emulator, messages=[user("Another topic."), deepcopy(chat.messages[5])])
    strip_thinking(*other.messages)
    assert_passes(emulate, other, "More.")


@pytest.mark.parametrize("keep", [True, False], ids=["as returned", "none of a run"])
def test_sending_a_turn_of_many_blocks_back(emulate, keep):
    emulator = emulate(multi_block=True)
    chat = Chat(emulator)
    chat.turn("Go.", {"role": "system", "content": "Left in place."})
    if not keep:
        strip_thinking(chat.messages[2])
    chat.turn("More.")
    assert agreed_report(emulator)["verdict"] == "pass"


def test_stating_the_time_in_the_newest_message(emulate):
    volatile, steady = emulate(), emulate()
    Chat(volatile, system="It is 09:41:07.").turn("Go.")
    assert [finding.rule for finding in volatile.report().findings] == ["volatile-prefix"]
    chat = Chat(steady)
    chat.turn("Go.")
    chat.turn("It is 09:41:07.")
    assert steady.report().findings == []
