"""`Conversation` against the emulator."""

import asyncio
import json
import threading

import anthropic
import httpx2
import pydantic
import pytest
from helpers import (
    CLEAR_AT,
    CONTROLS,
    MODEL,
    Chat,
    agreed_report,
    behavior,
    lines,
    rules,
    sdk,
    text,
    tool,
)
from talking import results

from prefixkeep import AsyncConversation, ConflictError, Conversation, ConversationError

TOOLS = [tool("weather"), tool("trains")]
FAILURES = (anthropic.APIError, httpx2.HTTPError)


def start(emulator, client=None, **options):
    return Conversation(
        client or sdk(emulator),
        **{"model": MODEL, "system": "Plan.", "tools": TOOLS, "max_tokens": 999} | options,
    )


def talk(chat, content="Go."):
    """Returns the names of the tools that were called."""
    names, reply = set(), chat.send(content)
    while answers := results(reply):
        names |= {block.name for block in reply.content if block.type == "tool_use"}
        reply = chat.send(answers)
    return names


def last(emulator):
    return lines(emulator.record)[-1]


def assert_clean(emulator):
    report = agreed_report(emulator)
    assert (report["verdict"], rules(report), rules(report, "warning")) == ("pass", [], [])


def test_nothing_passed_in_or_handed_back_can_change_the_history(emulator):
    system, tools, blocks = [text("Plan.")], [tool("weather")], [text("Go.")]
    chat = start(emulator, system=system, tools=tools, metadata={"user_id": "u"})
    reply = chat.send(blocks)
    answers = results(reply)
    system[0]["text"] = tools[0]["description"] = blocks[0]["text"] = reply.content[1].text = "Changed."
    reply.content[2].input["city"] = chat.messages[0]["content"][0]["text"] = "Changed."
    talk(chat, answers)
    request = last(emulator)["request"]
    assert "Changed." not in json.dumps(request)
    assert (request["thinking"], request["metadata"]) == (behavior("error"), {"user_id": "u"})
    for frozen in ({"system": "X"}, {"tools": []}, {"extra_body": {"system": "X"}}):
        with pytest.raises(ConversationError, match="frozen"):
            chat.send("More.", **frozen)
    assert_clean(emulator)


def test_values_are_sent_as_the_sdk_would_send_them(emulator, tmp_path):
    class Markup(str):
        pass

    class Score(float):
        pass

    class Metadata(pydantic.BaseModel):
        user_id: str

    chat = start(
        emulator, system=Markup("Plan."), metadata=Metadata(user_id="u"), store=f"sqlite:///{tmp_path}/a.db"
    )
    chat.switch_model(Markup(MODEL))
    chat.instruct(Markup("Be brief."))
    chat.add_untrusted(Markup("A page."), tool=Markup("read"), input={"score": Score(0.5)})
    chat.send(Markup("Go."))
    request = last(emulator)["request"]
    said, call, result, instruction = (message["content"] for message in request["messages"])
    assert (request["system"], request["metadata"], said) == ("Plan.", {"user_id": "u"}, "Go.")
    assert (call[0]["input"], result[0]["content"]) == ({"score": 0.5}, "A page.")
    assert instruction == [text("Be brief.")]


@pytest.mark.parametrize("streamed", [False, True])
def test_unknown_blocks_go_back_as_they_came(emulator, streamed):
    unknown = {"type": "future_block", "payload": {"a": None}}
    emulator.script.add({"content": [unknown, {"type": "thinking"}, text("Hi.")]})
    chat = start(emulator)
    if streamed:
        with chat.stream("Go.") as stream:
            assert "".join(stream.text_stream) == "Hi."
    else:
        chat.send("Go.")
    chat.send("More.")
    assert (
        last(emulator)["request"]["messages"][1]["content"]
        == lines(emulator.record)[0]["response"]["content"]
    )
    assert_clean(emulator)


def test_changes_wait_for_the_tool_result_and_betas_are_merged(emulator):
    chat = start(emulator, sdk(emulator, default_headers={"anthropic-beta": "of-client"}), betas=["own"])
    reply = chat.send("Go.")
    chat.instruct("Use French.")
    chat.remind("Be quick.")
    chat.update_context("Branch: dev.")
    chat.add_tool(tool("hotels"))
    chat.remove_tool("weather")
    chat.set_effort("low")
    with pytest.raises(ConversationError, match="awaits a `tool_result`"):
        chat.send("Too early.")
    talk(chat, results(reply))
    assert [block["type"] for block in chat.messages[2]["content"]] == ["tool_result", "text"]
    assert [message["role"] for message in chat.messages[2:7]] == [
        "user",
        "system",
        "system",
        "system",
        "assistant",
    ]
    assert talk(chat) == {"trains", "hotels"}
    chat.send("Last.", extra_headers={"anthropic-beta": "of-call"})
    assert {"own", "of-client", "of-call", CLEAR_AT, CONTROLS} < set(
        last(emulator)["headers"]["anthropic-beta"].split(",")
    )
    assert_clean(emulator)


def test_a_model_without_system_messages(emulator):
    chat = start(emulator)
    chat.instruct("Use French.")
    chat.remove_tool("weather")
    chat.set_effort("low")
    talk(chat)
    chat.switch_model("claude-sonnet-5")
    with pytest.raises(ConversationError, match="needs system messages"):
        chat.instruct("More.")
    assert talk(chat) == {"trains"}
    request = last(emulator)["request"]
    assert (request["system"][-1]["text"], request["output_config"]) == ("Use French.", {"effort": "low"})
    assert {drop.reason for drop in chat.drops} == {"model_binding_mismatch"}
    chat.switch_model(MODEL)
    talk(chat)
    assert last(emulator)["response"]["input_transformations"] == []
    assert len(chat.drops) == 3
    assert_clean(emulator)


def test_bedrock_gets_deferred_tools_and_a_clear_error_for_compaction(emulator):
    client = anthropic.AnthropicBedrock(base_url=emulator.url, api_key="k", aws_region="us-east-1")
    chat = start(emulator, client, model=f"us.anthropic.{MODEL}", tools=TOOLS[:1])
    talk(chat)
    chat.add_tool(tool("hotels"))
    assert talk(chat) | talk(chat) == {"weather", "hotels"}
    with pytest.raises(ConversationError, match="pass a summarizer"):
        chat.compact()
    chat.compact(summarizer=lambda messages: "A trip.")
    assert talk(chat) == {"weather", "hotels"}
    assert_clean(emulator)


def test_an_mcp_server_that_connects_late(emulator, tmp_path):
    emulator.script.mcp_servers["docs"] = [tool("search")]
    chat = start(emulator, store=f"sqlite:///{tmp_path}/a.db", extra_headers={"x-token": "SECRET"})
    talk(chat)
    server = {"url": "https://docs.invalid", "authorization_token": "SECRET"}
    chat.add_tool({"type": "mcp_toolset", "mcp_server_name": "docs"}, server=server)
    talk(chat)
    emulator.script.mcp_servers["docs"] = []
    talk(chat)
    assert b"SECRET" not in (tmp_path / "a.db").read_bytes()
    assert_clean(emulator)


@pytest.mark.parametrize("own", [False, True], ids=["on demand", "own summary"])
@pytest.mark.parametrize("keep_turns", [0, 1, 2, 3])
def test_compaction_keeps_rounds_whole_and_changes_in_force(emulator, keep_turns, own):
    chat = start(emulator)
    chat.instruct("Use French.")
    chat.add_tool(tool("hotels"))
    chat.remove_tool("weather")
    talk(chat)
    talk(chat)
    reply = chat.send("A round stays open.")
    assert chat.compact(
        keep_turns, summarizer=(lambda messages: f"{len(messages)} messages.") if own else None
    )
    kept = [message for message in chat.messages[1:] if message["role"] == "assistant"]
    assert len(kept) == max(keep_turns, 1)
    assert all((message["content"][0]["type"] == "thinking") != own for message in kept)
    talk(chat, results(reply))
    assert talk(chat) == {"trains", "hotels"}
    assert "Use French." in json.dumps(last(emulator)["request"])
    assert chat.drops == ()
    assert_clean(emulator)


def test_compaction_in_the_background_while_turns_go_on(emulator):
    chat = start(emulator)
    assert chat.compact() is False
    talk(chat)
    emulator.script.add({"when": "", "delay": 0.1})
    compaction = chat.compact(background=True)
    while emulator.script.steps:
        threading.Event().wait(0.005)
    talk(chat, "Meanwhile.")
    assert compaction.result() is True
    assert [chat.messages[0]["content"][0]["type"], chat.messages[1]["content"]] == [
        "compaction",
        "Meanwhile.",
    ]
    talk(chat)
    assert_clean(emulator)


def test_a_summary_of_a_history_that_was_redacted_meanwhile_is_discarded(emulator):
    chat, go_on = start(emulator), threading.Event()
    talk(chat, "The key is hunter2.")
    compaction = chat.compact(summarizer=lambda messages: go_on.wait() and str(messages), background=True)
    chat.redact("hunter2")
    go_on.set()
    with pytest.raises(ConversationError, match="rewritten"):
        compaction.result()
    assert "hunter2" not in str(chat.messages)


@pytest.mark.parametrize("summarised", [False, True])
def test_redaction_reaches_the_database_file(emulator, tmp_path, summarised):
    chat = start(emulator, store=f"sqlite:///{tmp_path}/a.db")
    talk(chat)
    talk(chat, "The key is hunter2. " * 500)
    if summarised:
        emulator.script.add({"text": "They said hunter2."})
        chat.compact(keep_turns=1)
    assert chat.redact("hunter2") == (1 if summarised else 500)
    assert json.dumps(chat.messages).count('"type": "thinking"') == (0 if summarised else 3)
    assert all(b"hunter2" not in file.read_bytes() for file in tmp_path.iterdir())
    talk(chat)
    assert (chat.drops, rules(agreed_report(emulator))) == ((), [])


def stale(emulator, **options):
    old = Chat(emulator, model=options.get("model", MODEL))
    old.turn("Go.")
    return Conversation.from_messages(
        sdk(emulator), old.messages, **{"model": MODEL, "system": "Edited.", "max_tokens": 99} | options
    )


def test_recovery_stores_drop_block_for_this_conversation_alone(emulator, tmp_path, caplog):
    store = f"sqlite:///{tmp_path}/a.db"
    chat = stale(emulator, store=store)
    with chat.stream("More.") as stream:
        stream.until_done()
    assert "different conversation" in caplog.text
    resumed = Conversation.resume(sdk(emulator), store=store, id=chat.id)
    resumed.send("Again.")
    start(emulator, store=store).send("Other.")
    sent = [
        (r["request"]["thinking"]["block_binding"]["prefix_mismatch_behavior"], r["status"])
        for r in lines(emulator.record)[3:]
    ]
    assert sent == [("error", 400), ("drop_block", 200), ("drop_block", 200), ("error", 200)]
    assert [drop.reason for drop in resumed.drops] == ["prefix_binding_mismatch"] * 3


def test_recovery_strips_thinking_where_the_setting_cannot_be_sent(emulator):
    chat = stale(emulator, model="claude-haiku-5-5", thinking={"type": "disabled"})
    chat.send("More.")
    assert (len(chat.drops), "thinking" in str(chat.messages)) == (3, False)


def test_recovery_behind_a_gateway_that_strips_the_beta(emulator):
    def strip_beta(request, call_next):
        return call_next(request.copy(headers={**request.headers, "anthropic-beta": "other"}))

    old = Chat(emulator)
    old.turn("Go.")
    chat = Conversation.from_messages(
        sdk(emulator, middleware=[strip_beta]), old.messages, model=MODEL, max_tokens=99
    )
    assert chat.send("More.").stop_reason == "end_turn"
    assert len(chat.drops) == 3


def test_a_failed_or_interrupted_send_leaves_no_trace(emulator):
    chat = start(emulator)
    talk(chat)
    chat.remind("Still due.")
    before = chat.messages
    emulator.script.add({"status": 529}, {"cut_after": 5})
    with pytest.raises(FAILURES):
        chat.send("More.")
    with pytest.raises(FAILURES), chat.stream("More.") as stream:
        stream.until_done()
    with chat.stream("More.") as stream:
        next(iter(stream))
        with pytest.raises(ConflictError):
            chat.send("At the same time.")
    assert chat.messages == before
    chat.send("More.")
    assert last(emulator)["request"]["messages"][-1]["content"] == "Still due."


def test_paused_empty_and_fallback_turns(emulator):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search"}
    emulator.script.add(
        {"content": [{"type": "thinking"}, search], "stop_reason": "pause_turn"},
        {"text": "Done."},
        {"content": []},
        {"fallback": "mid_stream"},
    )
    chat = start(
        emulator, fallbacks=[{"model": "claude-opus-5-5"}], betas=["server-side-fallback-2026-07-01"]
    )
    chat.send("Go.")
    chat.instruct("Use French.")
    chat.send()
    assert chat.send("Say nothing.").content == []
    talk(chat, "Fall back.")
    assert "Use French." in str(chat.messages)
    assert_clean(emulator)


def test_a_fallback_from_a_model_without_system_messages_leaves_no_stale_thinking(emulator):
    chat = start(emulator)
    chat.instruct("Use French.")
    chat.switch_model("claude-sonnet-5")
    emulator.script.add({"fallback": "mid_stream", "text": "Bon."})
    chat.send("One.", fallbacks=[{"model": MODEL}], betas=["server-side-fallback-2026-07-01"])
    chat.switch_model(MODEL)
    talk(chat, "Two.")
    talk(chat, "Three.")
    assert [drop.reason for drop in chat.drops] == ["removed_after_fallback"]
    assert emulator.report().verdict == "pass"


def test_the_async_conversation(emulator, tmp_path):
    async def main():
        async with anthropic.AsyncAnthropic(base_url=emulator.url, api_key="k", max_retries=0) as client:
            chat = AsyncConversation(client, model=MODEL, max_tokens=99, store=f"sqlite:///{tmp_path}/a.db")
            await chat.send("One.")
            chat.instruct("Use French.")
            compaction = await chat.compact(background=True)
            async with chat.stream("Two.") as stream:
                await stream.until_done()
            assert await compaction
            emulator.script.add({"delay": 5})
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(chat.send("Never."), 0.2)
            await chat.fork().send("Three.")
            return AsyncConversation.resume(client, store=f"sqlite:///{tmp_path}/a.db", id=chat.id).messages

    assert [message["role"] for message in asyncio.run(main())] == [
        "assistant",
        "user",
        "system",
        "assistant",
    ]
    assert_clean(emulator)


def test_changing_a_streamed_message_does_not_change_the_history(emulator):
    chat = start(emulator, tools=[])
    with chat.stream("Go.") as stream:
        stream.get_final_message().content[1].text = "Changed."
    assert chat.messages[1]["content"] == last(emulator)["response"]["content"]


def test_betas_headers_and_servers_add_up_on_resume_and_send(emulator, tmp_path):
    store, seen = f"sqlite:///{tmp_path}/a.db", []
    client = sdk(emulator, middleware=[lambda request, call_next: seen.append(request) or call_next(request)])
    servers = [{"type": "url", "name": name, "url": "https://a.invalid"} for name in "ab"]
    name = start(emulator, store=store, betas=["own"], mcp_servers=servers).id
    with_token = [servers[0] | {"authorization_token": "t"}]
    chat = Conversation.resume(
        client, store=store, id=name, extra_headers={"x-a": "1"}, mcp_servers=with_token
    )
    chat.send("Go.", extra_headers={"x-b": "2"})
    assert {"x-a", "x-b"} <= set(seen[0].headers)
    assert "own" in last(emulator)["headers"]["anthropic-beta"].split(",")
    assert seen[0].json["mcp_servers"] == [*with_token, servers[1]]


@pytest.mark.parametrize(
    "then",
    [
        lambda chat: chat.compact(),
        lambda chat: chat.compact(summarizer=lambda messages: "A trip."),
        lambda chat: chat.switch_model("claude-sonnet-5"),
    ],
)
def test_a_removed_deferred_tool_stays_out_of_reach_of_a_search(emulator, then):
    searcher = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    chat = start(emulator, tools=[searcher, tool("weather"), tool("danger", defer_loading=True)])
    chat.remove_tool("danger")
    talk(chat)
    then(chat)
    assert talk(chat) == {"weather"}


def test_redaction_looks_into_schemas_and_numbers_and_notices_another_writer(emulator, tmp_path):
    store = f"sqlite:///{tmp_path}/a.db"
    emulator.script.add({"tool": "a", "input": {"pin": 12345678}})
    chat = start(
        emulator, store=store, tools=[tool("a", input_schema={"properties": {"id": {"const": "12345678"}}})]
    )
    behind = Conversation.resume(sdk(emulator), store=store, id=chat.id)
    chat.send("Go.")
    with pytest.raises(ConflictError):
        behind.redact("added elsewhere")
    assert chat.redact("12345678") == 2
    assert b"12345678" not in (tmp_path / "a.db").read_bytes()


def test_instructions_outlast_a_pause_and_a_threshold_summary(emulator):
    paused = start(emulator, tools=[])
    paused.instruct("Use French.")
    paused.send("One.")
    emulator.script.add({"stop_reason": "pause_turn"})
    paused.send("Two.")
    with pytest.raises(ConversationError, match="paused"):
        paused.compact(1)

    chat = start(emulator, tools=[], context_management={"edits": [{"type": "compact_20260112"}]})
    chat.instruct("Use French.")
    assert chat.send("word " * 130_000).content[0].type == "compaction"
    chat.send("More.")
    assert chat.messages[-2] == {"role": "system", "content": [text("Use French.")]}


@pytest.mark.parametrize(
    "bad", [{"betas": "own"}, {"thinking": "adaptive"}, {"output_format": dict}, {"metadata": object()}]
)
def test_bad_parameters_get_a_clear_error(emulator, bad):
    with pytest.raises(ConversationError):
        start(emulator, **bad)
