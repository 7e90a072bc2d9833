"""What a transcript holds besides its digests: reports quote it, and memories weigh it."""

import json

import pytest
from judging import History, assistant, call, system, text, thinking, tool, user

THRESHOLD = {"type": "compaction", "content": "So far."}


def size(value):
    return len(json.dumps(value, separators=(",", ":")))


def test_the_system_prompt_and_the_tools_are_kept_as_sent_and_as_compared():
    prompt, tools = [text("One. "), text("Two.")], [tool(strict=False)]
    read = History(system=prompt, tools=tools).transcript()
    assert (read.system.declared, read.system.text) == (prompt, "One.\nTwo.")
    assert read.system.size == size([text("One."), text("Two.")])
    assert (read.tools.declared, read.tools.size) == (tools, size({"weather": tool()}))


def test_a_block_is_kept_as_sent_with_its_place_and_size():
    sent = [text(" "), thinking("a", "Hm."), call()]
    read = History(user("Go."), assistant(*sent)).transcript()
    blocks = [(block.index, block.data, block.size) for block in read.tail.message.blocks]
    assert blocks == [(1, sent[1], 3), (2, sent[2], size(call()))]
    assert [slot.message for slot in read.slots] == [1]
    assert read.tail.message.data == assistant(*sent)


def test_a_system_message_with_only_settings_has_a_block_to_point_at():
    [block] = History(system(clear_at="next_user_message")).transcript().tail.message.blocks
    assert (block.index, block.type, block.size) == (0, "settings", 0)
    assert block.data == {"clear_at": "next_user_message"}


def test_a_turn_knows_its_prompt_and_its_thinking_across_neighbouring_messages():
    turn = assistant(thinking("a"), "One."), assistant(thinking("b"), "Two.")
    prompt, first, second, after = History(user("Go."), *turn, user("More.")).transcript().nodes
    assert first.turn_start == second.turn_start == prompt.digest
    assert [link.turn_thinking for link in (prompt, first, second, after)] == [0, 1, 2, 0]
    assert after.turn_start == second.digest


def test_a_transcript_starts_at_its_last_threshold_block():
    history = History().turn("a")
    assert history.transcript().start == 0
    assert history.add(user("Go."), assistant(THRESHOLD)).transcript().start == 3


@pytest.mark.parametrize(
    "between",
    [text("So."), text("So.", content="x"), THRESHOLD | {"content": None}, THRESHOLD | {"signature": "s"}],
)
def test_each_block_of_a_reply_is_bound_once(between):
    history = History(user("Go.")).reply(thinking("a"), "One.", between, thinking("b"), "Two.")
    assert [origin.slot.signature for origin in history.bound.origins] == ["a", "b"]
    assert history.bound.node.digest == history.transcript().tail.digest


def test_an_empty_reply_binds_nothing():
    assert History(user("Go.")).reply().bound.origins == []


SUMMARY = THRESHOLD | {"signature": "s"}


@pytest.mark.parametrize(
    ("first", "turn"), [(assistant("So."), 0), (assistant(SUMMARY, "So."), 0), (assistant(SUMMARY), 1)]
)
def test_a_message_that_is_only_a_summary_is_not_part_of_the_next_turn(first, turn):
    assert History(first, assistant(thinking("a"))).transcript().slots[0].turn == turn
