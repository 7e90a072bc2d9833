"""On-demand compaction, threshold compaction and context editing."""

import pytest
from helpers import (
    COMPACT,
    CONTROLS,
    INLINE,
    Chat,
    agreed_report,
    as_message,
    audit,
    lines,
    rules,
    text,
    tool,
    user,
    write_lines,
)

SUMMARIZE = {"type": "summarize"}
THRESHOLD, EDITING = "compact-2026-01-12", "context-management-2025-06-27"


@pytest.fixture
def chat(emulator):
    chat = Chat(emulator, betas=[CONTROLS, COMPACT, INLINE])
    chat.turn("One.")
    chat.turn("Two.")
    return chat


def summary_of(chat, count, **changes):
    return as_message(chat.ask(messages=chat.messages[:count], compaction=SUMMARIZE, **changes))


def assert_keeps_all(emulator, chat):
    assert chat.turn("Next.").input_transformations == []
    report = agreed_report(emulator)
    found = [each for each in report["findings"] if each["rule"] != "cache-unused"]  # it sets no marker
    assert (found, report["totals"]["blocks_unverifiable"]) == ([], 0)


def test_the_reply_is_one_signed_block(chat):
    reply = chat.ask(compaction=SUMMARIZE)
    assert (reply.stop_reason, reply.usage.input_tokens, reply.usage.output_tokens) == ("compaction", 0, 0)
    assert [(step.type, step.input_tokens > 0) for step in reply.usage.iterations] == [("compaction", True)]
    assert [set(block) for block in as_message(reply)["content"]] == [{"type", "content", "signature"}]
    events = list(chat.ask(compaction=SUMMARIZE, stream=True))
    assert "content_block_delta" not in [event.type for event in events]
    assert events[1].content_block.signature


@pytest.mark.parametrize("count", [1, 3, 6, 12])
def test_kept_turns_stay_valid(emulator, chat, count):
    chat.messages[:count] = [summary_of(chat, count)]
    assert_keeps_all(emulator, chat)


def test_the_block_may_open_the_first_kept_message(emulator, chat):
    chat.messages[:7] = [user([*summary_of(chat, 6)["content"], text("Two.")])]
    assert_keeps_all(emulator, chat)


def test_repeatedly_and_in_the_background(emulator, chat):
    for count in (3, 4, 7):
        summary = summary_of(chat, count)
        chat.turn("Meanwhile.")
        chat.messages[:count] = [summary]
        assert_keeps_all(emulator, chat)


@pytest.mark.parametrize(
    "changes", [{"model": "claude-opus-5"}, {"system": "Other."}, {"tools": [tool("x")]}]
)
def test_the_compaction_request_must_check_and_have_the_same_prefix(emulate, changes):
    emulator = emulate(old_account=True)
    chat = Chat(emulator, betas=[CONTROLS, COMPACT])
    chat.turn("One.")
    chat.turn("Two.")
    chat.messages[:6] = [summary_of(chat, 6, **changes)]
    chat.messages.append(user("Next."))
    assert chat.dropped() == [2, 4, 6]
    assert "history-summarized" in rules(agreed_report(emulator))


def test_one_compaction_without_the_check_spoils_the_later_ones(emulator, chat):
    chat.messages[:3] = [summary_of(chat, 3, model="claude-opus-5")]
    chat.messages[:4] = [
        summary_of(
            chat,
            4,
            thinking={"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
        )
    ]
    chat.messages.append(user("Next."))
    assert chat.dropped() == [2, 4, 6]


@pytest.mark.parametrize(
    ("kept", "invalid"), [(slice(0, None), [2, 4, 6, 8, 10, 12]), (slice(9, None), [1, 3])]
)
def test_kept_turns_must_follow_directly(emulator, chat, kept, invalid):
    chat.request["messages"] = [summary_of(chat, 6), *chat.messages[kept], user("Next.")]
    assert chat.dropped() == invalid
    assert len(rules(agreed_report(emulator))) == 1


@pytest.mark.parametrize("second", [user("Also."), {"role": "system", "content": "Be brief."}])
def test_the_first_kept_message_must_have_the_other_role(emulator, second):
    chat = Chat(emulator, tools=[], betas=[CONTROLS, COMPACT])
    chat.turn("One.", second)
    chat.request["messages"] = [summary_of(chat, 1), *chat.messages[1:], user("Next.")]
    assert chat.dropped() == [2]
    assert "first kept message" in agreed_report(emulator)["findings"][0]["detail"]


def test_thinking_made_behind_a_summary_needs_that_summary(chat):
    original = chat.messages[:6]
    chat.messages[:6] = [summary_of(chat, 6)]
    chat.turn("Three.")
    chat.request["messages"] = [*original, *chat.messages[1:], user("Next.")]
    assert chat.dropped() == [13, 15, 17]


def test_tool_changes_carry_over(emulator, chat):
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "weather"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("hotels")}},
    ]
    chat.turn("Three.", {"role": "system", "content": changes})
    chat.turn("Four.")
    chat.messages[:19] = [summary_of(chat, 19)]
    assert chat.messages[0]["content"][0]["tool_changes"] == changes
    assert_keeps_all(emulator, chat)
    assert {block["name"] for m in chat.messages[8::2] for block in m["content"] if "name" in block} == {
        "trains",
        "hotels",
    }
    chat.messages.append(user("Again."))
    chat.messages[0]["content"][0]["tool_changes"].pop()
    assert chat.refusal()["details"] == {"error_code": "compaction_tool_changes_mismatch"}


def test_error_codes(emulator, chat):
    summary = summary_of(chat, 6)
    block = summary["content"][0]

    def code(messages, **changes):
        return chat.refusal(messages=messages, **changes)["details"]["error_code"].removeprefix("compaction_")

    assert code([user("a"), summary, user("b")]) == "block_misplaced"
    assert code([summary, user("a"), summary, user("b")]) == "block_ambiguous"
    assert code([user([block | {"signature": "x"}])]) == "signature_invalid"
    assert code([user([block | {"content": "Other."}])]) == "content_mismatch"
    assert code(chat.messages[:2], compaction=SUMMARIZE) == "incomplete_turn"
    assert code([summary], compaction=SUMMARIZE) == "nothing_to_summarize"
    emulator.script.add(
        {"status": 529}, {"status": 400, "error_code": "compaction_too_many_tool_references"}, {"content": []}
    )
    assert code(chat.messages, compaction=SUMMARIZE) == "unavailable"
    assert code(chat.messages, compaction=SUMMARIZE) == "too_many_tool_references"
    assert chat.ask(compaction=SUMMARIZE).content == []
    assert (
        f"requires anthropic-beta: {COMPACT}"
        in chat.refusal(messages=[summary, user("a")], betas=[])["message"]
    )
    assert "`stop_sequences`" in chat.refusal(compaction=SUMMARIZE, stop_sequences=["x"])["message"]
    assert "different conversation" in chat.refusal(compaction=SUMMARIZE, system="X")["message"]
    message = chat.refusal(messages=[user([block | {"citations": None}])])["message"]
    assert message == "messages.0.content.0.compaction.citations: Extra inputs are not permitted"


def test_a_capture_without_the_compaction_request_is_unverifiable_there(emulator, chat, tmp_path):
    chat.messages[:6] = [summary_of(chat, 6)]
    chat.turn("Next.")
    partial = write_lines(
        tmp_path / "a.jsonl", [r for r in lines(emulator.record) if "compaction" not in r["request"]]
    )
    report = audit(partial)
    assert (report["findings"], report["totals"]["blocks_unverifiable"]) == ([], 9)


def threshold_chat(emulator, **more):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}} | more
    chat = Chat(emulator, tools=[], betas=[CONTROLS, THRESHOLD], context_management={"edits": [edit]})
    chat.turn("One.")
    chat.messages.append(user("word " * 50_000))
    return chat


def test_the_check_restarts_at_a_threshold_block(emulator):
    chat = threshold_chat(emulator)
    with chat.client.beta.messages.stream(**chat.request) as stream:
        chat.messages.append(as_message(stream.get_final_message()))
    assert [block["type"] for block in chat.messages[3]["content"]] == ["compaction", "thinking", "text"]
    assert chat.turn("Three.").usage.input_tokens < 1000
    chat.messages[0] = user("Edited before the block.")
    assert_keeps_all(emulator, chat)
    del chat.messages[:3]
    assert_keeps_all(emulator, chat)
    chat.messages.append(user("Again."))
    assert chat.dropped(system="X") == [0, 2, 4, 6]
    assert chat.refusal(context_management={"edits": []})["message"] == (
        "`compaction` blocks require a `compact_20260112` strategy in `context_management.edits`."
    )


def test_turns_put_back_after_a_pause_fail(emulator):
    chat = threshold_chat(emulator, pause_after_compaction=True)
    assert chat.step().stop_reason == "compaction"
    assert chat.ask().stop_reason == "end_turn"
    assert chat.dropped(messages=[chat.messages[3], *chat.messages[:2], user("Next.")]) == [2]
    assert rules(agreed_report(emulator))
    low = {"edits": [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 49_999}}]}
    assert "trigger.value must be at least 50000" in chat.refusal(context_management=low)["message"]


def test_context_editing_is_no_edit(emulator, chat):
    chat.messages.append(user("Three."))
    whole = chat.ask().usage.input_tokens
    edits = [
        {"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 2}},
        {
            "type": "clear_tool_uses_20250919",
            "trigger": {"type": "tool_uses", "value": 3},
            "keep": {"type": "tool_uses", "value": 1},
            "exclude_tools": ["trains"],
        },
    ]
    chat.request |= {"context_management": {"edits": edits}}
    assert EDITING in chat.refusal()["message"]
    chat.request["betas"].append(EDITING)
    reply = chat.ask()
    thinking, tools = reply.context_management.applied_edits
    assert (thinking.cleared_thinking_turns, tools.cleared_tool_uses) == (4, 2)
    assert reply.usage.input_tokens == whole - thinking.cleared_input_tokens - tools.cleared_input_tokens
    assert len(list(chat.ask(stream=True))[-2].context_management.applied_edits) == 2
    assert_keeps_all(emulator, chat)
