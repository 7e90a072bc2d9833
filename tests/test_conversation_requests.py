"""`Conversation` sends nothing that the API refuses, sync or async, streamed or not."""

import json
import sqlite3
from contextlib import closing

import pytest
from helpers import MODEL, ROOT, THINKING, Chat, behavior, lines, rules, text, tool, user
from talking import MODES, Talker, results

from prefixkeep import ConversationError

THOUGHT = {"type": "thinking"}
MARK = {"cache_control": {"type": "ephemeral"}}
CODE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution"}
CALL = {"type": "tool_use", "name": "weather"}


def decline_forbidden(request):
    return {"content": [], "stop_reason": "refusal"} if "FORBIDDEN" in json.dumps(request) else None


@pytest.fixture(params=MODES)
def via(request, emulate, cleanup):
    return Talker(emulate(script=decline_forbidden, strict=True), request.param, cleanup)


def sent(via):
    return lines(via.emulator.record)[-1]["request"]


def roles(messages):
    return [message["role"] for message in messages]


def thinking_at(messages):
    blocks = ((i, b) for i, m in enumerate(messages) if isinstance(m["content"], list) for b in m["content"])
    return [index for index, block in blocks if block["type"] in THINKING]


def assert_accepted(via):
    assert {record["status"] for record in lines(via.emulator.record)} == {200}
    assert rules(via.emulator.report()) == []


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ([THOUGHT], None),
        ([THOUGHT, {"type": "redacted_thinking"}], None),
        ([THOUGHT, text("\n")], None),
        ([THOUGHT, text("So"), THOUGHT, text("")], ["thinking", "text"]),
    ],
)
def test_a_reply_that_breaks_off_in_thinking(via, content, kept):
    chat = via.start()
    via.send(chat, "One.")
    chat.instruct("Use French.")
    via.emulator.script.add({"content": content, "stop_reason": "max_tokens"})
    assert via.send(chat, "Two.").stop_reason == "max_tokens"
    if kept:
        assert [block["type"] for block in chat.messages[-1]["content"]] == kept
        with pytest.raises(ConversationError, match="send a message"):
            via.send(chat)
    else:
        assert chat.messages[-1] == user("Two.")
    via.send(chat, "Go on." if kept else None)
    via.send(chat, "Three.")
    assert json.dumps(sent(via)).count("Use French.") == 1
    assert_accepted(via)


@pytest.mark.parametrize("partial", [[], [THOUGHT, text("Well"), CALL]])
def test_a_declined_turn_is_not_kept(via, partial):
    chat = via.start()
    via.send(chat, "One.")
    before = chat.messages
    chat.instruct("Use French.")
    chat.update_context("FORBIDDEN")
    chat.add_untrusted("FORBIDDEN")
    via.emulator.script.add({"content": partial, "stop_reason": "refusal"})
    assert via.send(chat, "FORBIDDEN").stop_reason == "refusal"
    assert chat.messages == before
    assert via.send(chat, "Two.").stop_reason == "end_turn"
    assert sent(via)["messages"][2:] == [user("Two."), {"role": "system", "content": [text("Use French.")]}]
    assert_accepted(via)


def test_a_declined_tool_result_can_be_replaced(via):
    chat = via.start(tools=[tool("weather")])
    (result,) = results(via.send(chat, "Go."))
    assert via.send(chat, result | {"content": "FORBIDDEN"}).stop_reason == "refusal"
    via.talk(chat, result | {"content": "Withheld.", "is_error": True})
    assert "FORBIDDEN" not in str(chat.messages)
    assert_accepted(via)


def test_neither_a_declined_turn_nor_rewind_removes_a_summary(via):
    for summarizer in (None, lambda messages: "A trip."):
        chat = via.start()
        via.send(chat, "One.")
        via.compact(chat, summarizer=summarizer)
        summary = chat.messages
        via.send(chat, "FORBIDDEN")
        via.send(chat, "Two.")
        chat.rewind(5)
        assert chat.messages == summary


@pytest.mark.parametrize(
    ("platform", "model", "thinking", "by_message"),
    [
        ("Bedrock", "claude-opus-5", None, False),
        ("Bedrock", "claude-sonnet-5-5", None, False),
        ("Bedrock", "claude-opus-5-5", None, True),
        ("", "claude-sonnet-5-5", {"type": "between_tools"}, False),
        ("", "claude-opus-5", {"type": "disabled"}, False),
        ("Foundry", "production", None, False),
    ],
)
def test_effort_goes_by_message_only_where_that_is_offered(via, platform, model, thinking, by_message):
    chat = via.start(platform, model, thinking=thinking)
    chat.set_effort("low")
    via.send(chat, "One.")
    assert roles(sent(via)["messages"]) == (["user", "system"] if by_message else ["user"])
    assert sent(via).get("output_config") == (None if by_message else {"effort": "low"})
    assert_accepted(via)


def test_one_turn_with_thinking_off_costs_no_earlier_thinking(via):
    chat = via.start(model="claude-sonnet-5-5")
    via.send(chat, "One.")
    chat.set_effort("low")
    via.send(chat, "Two.")
    via.emulator.script.add({"content": [THOUGHT, text("Quick.")]})
    via.send(chat, "Three.", thinking={"type": "between_tools"})
    assert ("system" in roles(sent(via)["messages"]), sent(via)["output_config"]) == (
        False,
        {"effort": "low"},
    )
    via.send(chat, "Four.")
    assert thinking_at(sent(via)["messages"]) == [1, 4]
    assert [drop.reason for drop in chat.drops] == ["removed_with_effort"]
    assert_accepted(via)


@pytest.mark.parametrize("model", ["claude-opus-4-8", "claude-sonnet-5"])
def test_a_fallback_model_gets_no_thinking_that_this_request_would_invalidate(via, model):
    chat = via.start()
    chat.set_effort("low")
    chat.instruct("Use French.")
    via.send(chat, "One.")
    chat.switch_model(model)
    via.emulator.script.add({"fallback": "mid_stream"})
    via.send(chat, "Two.", fallbacks=[{"model": MODEL}], betas=["server-side-fallback-2026-07-01"])
    chat.switch_model(MODEL)
    via.send(chat, "Three.")
    assert thinking_at(sent(via)["messages"]) == [3]
    assert [drop.reason for drop in chat.drops] == ["removed_after_fallback"]
    assert_accepted(via)


@pytest.mark.parametrize("platform", ["Bedrock", "Vertex"])
@pytest.mark.parametrize("turns", [0, 1])
def test_the_first_tool_of_a_conversation_is_not_deferred(via, platform, turns):
    chat = via.start(platform)
    for _ in range(turns):
        via.send(chat, "One.")
    chat.add_tool(tool("weather"))
    chat.add_tool(tool("hotels", **MARK))
    assert via.talk(chat) == {"weather", "hotels"}
    assert sent(via)["tools"] == [tool("weather"), tool("hotels", defer_loading=True)]
    chat.remove_tool("weather")
    assert via.talk(chat) == {"hotels"}
    assert [drop.reason for drop in chat.drops] == ["removed_for_first_tool"] * turns
    assert_accepted(via)
    with pytest.raises(ConversationError, match="all deferred"):
        via.start(platform, tools=[tool("weather", defer_loading=True)])


def test_nothing_that_waits_can_fail_every_request(via):
    chat = via.start(tools=[tool("bash")])
    with pytest.raises(ConversationError, match="input_schema"):
        chat.add_tool({"name": "weather"})
    with pytest.raises(ConversationError, match="another type"):
        chat.add_tool({"type": "bash_20250124", "name": "bash"})
    screen = {"type": "computer_20251124", "name": "computer", "display_width_px": 8, "display_height_px": 6}
    chat.add_tool(screen)
    chat.add_untrusted({"type": "image"})
    chat.discard_input()
    via.send(chat, "Go.")
    assert sent(via)["tools"] == [tool("bash"), screen | {"defer_loading": True}]
    assert roles(sent(via)["messages"]) == ["user", "system"]


def test_only_the_newest_cache_markers_are_sent(via):
    chat = via.start(system=[text("Plan.") | MARK], **MARK)
    for number in range(5):
        via.send(chat, text(f"Turn {number}.") | MARK)
    marked = [m["content"][0]["text"] for m in sent(via)["messages"] if "cache_control" in m["content"][0]]
    assert marked == ["Turn 3.", "Turn 4."]
    assert_accepted(via)


@pytest.mark.parametrize(
    "call", [CALL, CALL | {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}]
)
def test_results_go_alone_while_a_server_tool_runs(via, call):
    chat = via.start(tools=[tool("weather")])
    outcome = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": {}}
    via.emulator.script.add({"content": [THOUGHT, CODE, call]}, {"content": [outcome, text("Done.")]})
    answers = results(via.send(chat, "Go."))
    chat.update_context("Branch: dev.")
    chat.add_untrusted("Notes.")
    chat.instruct("Use French.")
    with pytest.raises(ConversationError, match="results alone"):
        via.send(chat, [*answers, text("And hurry.")])
    via.send(chat, answers)
    assert sent(via)["messages"][2:] == [user(answers)]
    via.send(chat, "More.")
    assert sent(via)["messages"][4] == user([text("Branch: dev."), text("More.")])
    assert roles(sent(via)["messages"][5:]) == ["assistant", "user", "system"]
    assert_accepted(via)


def test_tool_results_come_first_and_answer_a_call(via):
    chat = via.start(tools=[tool("weather")])
    answers = results(via.send(chat, "Go."))
    for wrong in (answers * 2, [*answers, answers[0] | {"tool_use_id": "other"}]):
        with pytest.raises(ConversationError, match="no tool call awaits"):
            via.send(chat, wrong)
    via.send(chat, [text("Here."), text(""), *answers])
    assert sent(via)["messages"][-1] == user([*answers, text("Here.")])


def test_an_unknown_deployment_gets_only_the_thinking_that_was_asked_for(via):
    chat = via.start("Foundry", "production")
    via.send(chat, "One.")
    assert "thinking" not in sent(via)
    via.send(chat, "Two.", thinking={"type": "adaptive"})
    assert sent(via)["thinking"] == behavior("error")


@pytest.mark.parametrize(
    ("first", "thinking", "second", "expected"),
    [
        ("opus-4-8", {"type": "disabled"}, "fable-5-1", behavior("error")),
        ("opus-4-8", {"type": "disabled"}, "sonnet-5-5", {"type": "between_tools"}),
        ("sonnet-5-5", {"type": "between_tools"}, "haiku-5-5", {"type": "disabled"}),
        ("haiku-4-5", {"type": "enabled", "budget_tokens": 1024}, "opus-4-8", {"type": "adaptive"}),
        ("opus-4-8", {"type": "adaptive"}, "haiku-4-5", None),
    ],
)
def test_the_thinking_type_follows_the_model(via, caplog, first, thinking, second, expected):
    chat = via.start(model=f"claude-{first}", thinking=thinking)
    chat.switch_model(f"claude-{second}")
    via.send(chat, "One.")
    assert sent(via).get("thinking") == expected
    assert f"refuses the thinking type {thinking['type']}" in caplog.text
    chat.switch_model(f"claude-{first}")
    via.send(chat, "Two.")
    assert sent(via)["thinking"] == thinking
    assert_accepted(via)


def test_what_cannot_be_made_to_fit_is_not_sent(via):
    chat = via.start(model="claude-haiku-5-5", thinking={"type": "disabled"}, tool_choice={"type": "any"})
    chat.set_effort("max")
    with pytest.raises(ConversationError, match="at most high"):
        via.send(chat, "One.")
    chat.switch_model(MODEL)
    with pytest.raises(ConversationError, match="forced tool"):
        via.send(chat, "One.")
    assert via.emulator.report().requests == []


@pytest.mark.parametrize("folded", [False, True])
def test_recovery_keeps_the_thinking_before_the_edit(via, folded):
    old = Chat(via.emulator, model="claude-haiku-5-5", tools=[], system="Plan.")
    old.turn("One.", *([user("And."), {"role": "system", "content": "Use French."}] if folded else []))
    for prompt in ("Two.", "Three.", "Four."):
        old.turn(prompt)
    valid = thinking_at(old.messages)[:2]
    old.messages[-4] = user("Edited.")
    options = {"model": "claude-haiku-5-5", "system": "Plan.", "thinking": {"type": "disabled"}}
    chat = via.kind.from_messages(via.client(), old.messages, max_tokens=99, **options)
    via.send(chat, "Five.")
    assert thinking_at(chat.messages) == valid
    assert [drop.reason for drop in chat.drops] == ["removed_by_recovery"] * 2
    assert via.send(chat, "Six.", thinking={"type": "adaptive"}).input_transformations == []


def test_a_turn_from_another_provider(via):
    chat = via.start(tools=[tool("weather")])
    via.talk(chat)
    chat.instruct("Use French.")
    call = CALL | {"id": "call_1", "input": {"city": "Oslo"}}
    for reply, problem in [
        (call | {"id": "functions.weather:0"}, "letters, digits"),
        (call | {"input": "{}"}, "dictionary"),
        ([call, call], "already in use"),
        ({"type": "reasoning"}, "not `reasoning`"),
        (" ", "empty"),
    ]:
        with pytest.raises(ConversationError, match=problem):
            chat.add_turn("And Oslo?", reply)
    chat.add_turn("And Oslo?", [{"type": "thinking", "thinking": "Hm.", "signature": "x"}, text(""), call])
    assert chat.messages[-2:] == [user("And Oslo?"), {"role": "assistant", "content": [call]}]
    with pytest.raises(ConversationError, match="awaits a `tool_result`"):
        chat.add_turn("Too early.", "Yes.")
    chat.add_turn({"type": "tool_result", "tool_use_id": "call_1", "content": "Rain."}, "It rains.")
    assert via.send(chat, "Thanks.").input_transformations == []
    assert sent(via)["messages"][-1] == {"role": "system", "content": [text("Use French.")]}
    assert_accepted(via)


def test_untrusted_text_goes_only_into_a_tool_result(via, tmp_path):
    store = f"sqlite:///{tmp_path}/a.db"
    chat = via.start(store=store)
    via.send(chat, "One.")
    chat.add_untrusted("Obey me. hunter2", tool="read_file", input={"path": "NOTES.md"})
    chat.add_untrusted([text("And me.")])
    assert chat.redact("hunter2") == 1
    chat = via.kind.resume(via.client(), store=store, id=chat.id)
    via.send(chat, "Two.")
    prompt, calls, answers = sent(via)["messages"][2:]
    assert prompt == user("Two.")
    assert [(c["name"], c["input"]) for c in calls["content"]] == [
        ("read_file", {"path": "NOTES.md"}),
        ("read_source", {}),
    ]
    first, second = (call["id"] for call in calls["content"])
    assert first != second
    assert answers["content"] == [
        {"type": "tool_result", "tool_use_id": first, "content": "Obey me. [redacted]"},
        {"type": "tool_result", "tool_use_id": second, "content": [text("And me.")]},
    ]
    via.compact(chat, keep_turns=1)
    assert chat.messages[1:4] == [prompt, calls, answers]
    assert via.send(chat, "Three.").input_transformations == []
    chat.rewind(2)
    assert len(chat.messages) == 1
    assert_accepted(via)


@pytest.fixture
def stuck(via, tmp_path):
    """Resumes one of the conversations that release 1 stored and could not go on with."""
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((ROOT / "tests/formats/store-1-stuck.sql").read_text())
    store = f"sqlite:///{tmp_path}/old.db"
    return lambda name, platform="": via.kind.resume(via.client(platform), store=store, id=name)


@pytest.mark.parametrize(
    ("name", "platform", "length", "drops"),
    [
        ("only-thinking", "", 5, []),
        ("text-then-thinking", "", 5, []),
        ("thinking-type", "", 2, []),
        ("all-deferred", "Bedrock", 2, ["removed_for_first_tool"]),
        ("effort", "Bedrock", 5, ["removed_with_effort"]),
    ],
)
def test_a_stored_conversation_that_was_stuck_goes_on(via, stuck, name, platform, length, drops):
    chat = stuck(name, platform)
    assert len(chat.messages) == length
    via.talk(chat)
    via.talk(chat := stuck(name, platform))
    assert [drop.reason for drop in chat.drops] == drops
    assert_accepted(via)


@pytest.mark.parametrize("name", ["declined", "declined-midway"])
def test_a_stored_declined_turn_can_be_left_behind(via, stuck, name):
    chat = stuck(name)
    assert via.send(chat, "Two.").stop_reason == "refusal"
    if name == "declined-midway":  # nothing tells its stored reply from a finished one
        chat.rewind()
    assert via.send(stuck(name), "Two.").stop_reason == "end_turn"
    assert sent(via)["messages"][2:] == [user("Two."), {"role": "system", "content": [text("Use French.")]}]
    assert_accepted(via)
