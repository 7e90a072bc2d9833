"""System messages, tool changes and the MCP connector: used rightly, and misused."""

import pytest
from helpers import (
    BY_REFERENCE,
    CLEAR_AT,
    CONTROLS,
    EFFORT,
    INLINE,
    Chat,
    agreed_report,
    as_message,
    audit,
    behavior,
    rules,
    text,
    tool,
    user,
)

MCP, OLD_MCP = "mcp-client-2026-09-15", "mcp-client-2025-11-20"
SERVERS = [
    {"type": "url", "name": "docs", "url": "https://docs.invalid/SECRET", "authorization_token": "SECRET"}
]
TOOLSET = {"type": "mcp_toolset", "mcp_server_name": "docs"}
ASSISTANT = {"role": "assistant", "content": "Yes."}
SCOPED = {"clear_at": "next_user_message"}
LOW = {"output_config": {"effort": "low"}}


def system(content="Be brief.", **more):
    return {"role": "system", "content": content} | more


def change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


def define(definition):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}


def called(chat, *opening):
    start = len(chat.messages)
    chat.turn(*opening)
    replies = [message for message in chat.messages[start:] if message["role"] == "assistant"]
    return {block["name"] for reply in replies for block in reply["content"] if block["type"] == "tool_use"}


def assert_clean(emulator):
    report = agreed_report(emulator)
    assert (report["verdict"], report["findings"]) == ("pass", [])


def test_system_messages_keep_every_block_and_a_cleared_one_is_free(emulator):
    chat = Chat(emulator, tools=[], betas=[CONTROLS, CLEAR_AT, EFFORT], thinking=behavior("error"))
    chat.turn(system([], **LOW), "Go.", system())
    live = chat.turn("More.", system("word " * 2000, **SCOPED)).usage.input_tokens
    cleared = chat.turn(system([], output_config={"effort": "max"}), "Again.").usage.input_tokens
    assert cleared < 500 < 2000 < live
    assert_clean(emulator)
    chat.messages[0]["output_config"] = {"effort": "high"}
    chat.messages.append(user("Thanks."))
    assert chat.dropped() == []
    assert chat.dropped(messages=chat.messages[1:]) == [2, 5, 8]


@pytest.mark.parametrize(
    ("messages", "changes", "error"),
    [
        (
            [system(), user("a")],
            {},
            "messages.0: use the top-level 'system' parameter for the initial system prompt; the "
            "directive-only",
        ),
        (
            [user("a"), ASSISTANT, system(), user("b")],
            {},
            "messages.2: role 'system' must follow a 'user' message or an 'assistant' message ending in a "
            "server tool result",
        ),
        (
            [user("a"), system(), user("b")],
            {},
            "messages.1: role 'system' must precede an 'assistant' message or end the array",
        ),
        ([user("a"), system([])], {}, "messages.1: system content must contain at least one block"),
        (
            [user("a"), system([{"type": "image", "source": {}}])],
            {},
            "messages.1: role 'system' supports text, tool_addition, and tool_removal blocks only",
        ),
        ([user("a"), system()], {"model": "claude-opus-4-7"}, "role 'system' is not supported on this model"),
        ([user("a"), system(**SCOPED)], {"betas": []}, "messages.1.clear_at: Extra inputs are not permitted"),
        (
            [user("a") | SCOPED],
            {},
            "messages.0.clear_at: clear_at is only permitted on role 'system' messages",
        ),
        (
            [user("a"), system(clear_at="soon")],
            {},
            "messages.1.clear_at: Input should be 'next_user_message' or 'never'",
        ),
        (
            [user("a"), system([change("removal", "trains")], **SCOPED)],
            {},
            "messages.1: a turn-scoped system message supports text blocks only",
        ),
        (
            [user("a"), system(**SCOPED, **LOW)],
            {},
            "messages.1: output_config is not permitted on a turn-scoped system message",
        ),
        (
            [user("a"), system([text("x") | {"cache_control": {"type": "ephemeral"}}], **SCOPED)],
            {},
            "messages.1.content.0: cache_control is not permitted",
        ),
        (
            [user("a"), system([], **LOW)],
            {"betas": []},
            "messages.1.output_config: Extra inputs are not permitted",
        ),
        (
            [user("a"), system([], **LOW)],
            {"model": "claude-opus-4-8"},
            "output_config.effort requires a model that supports per-turn effort",
        ),
        ([user("a"), system([change("removal", "trains")])], {"betas": []}, BY_REFERENCE),
        ([user("a"), system([define(tool("new"))])], {"betas": [BY_REFERENCE]}, INLINE),
        ([user("a"), system([change("addition", "nope")])], {}, "tool_reference_unresolved"),
        (
            [user("a"), system([define({"type": "bash_20250124", "name": "trains"})])],
            {},
            "tool_name_conflict",
        ),
        ([user("a"), system([define(TOOLSET)])], {"mcp_servers": SERVERS, "betas": [INLINE, OLD_MCP]}, MCP),
        (
            [user("a")],
            {"tools": [TOOLSET], "mcp_servers": SERVERS, "betas": [MCP]},
            "does not support contacting MCP servers",
        ),
    ],
)
def test_misuse(emulator, messages, changes, error):
    refusal = Chat(emulator, messages=messages, betas=[CLEAR_AT, EFFORT, INLINE]).refusal(**changes)
    assert refusal["status"] == 400
    assert error in refusal["message"] or refusal["details"] == {"error_code": error}


@pytest.mark.parametrize("beta", [INLINE, BY_REFERENCE])
def test_tools_by_reference_bind_from_their_first_reference(emulator, beta):
    chat = Chat(emulator, betas=[CONTROLS, beta], tools=[tool("weather"), tool("deploy", defer_loading=True)])
    assert called(chat, "Go.") == {"weather"}
    chat.request["tools"][1]["description"] = "Changed while unreferenced."
    assert called(chat, "More.", system([change("addition", "deploy"), change("removal", "weather")])) == {
        "deploy"
    }
    assert_clean(emulator)
    chat.request["tools"][1]["description"] = "Changed once referenced."
    chat.messages.append(user("Thanks."))
    assert chat.dropped() == [8, 10, 12]
    assert rules(agreed_report(emulator)) == ["tools-changed"]


def test_tools_by_definition_add_and_replace(emulator):
    chat = Chat(emulator, betas=[CONTROLS, INLINE], tools=[tool("weather")])
    chat.turn("Go.")
    new = {
        "name": "weather",
        "input_schema": {"type": "object", "properties": {"zip": {"const": 1}}, "required": ["zip"]},
    }
    assert "hotels" in called(chat, "More.", system([define(tool("hotels")), define(new)]))
    assert called(chat, "Again.", system([change("removal", "hotels")])) == {"weather"}
    assert '"input":{"zip":1}' in emulator.record.read_text()
    assert_clean(emulator)


def test_a_tool_search_result_is_a_reference(emulator):
    chat = Chat(emulator, tools=[tool("search"), tool("found", defer_loading=True)], messages=[user("Go.")])
    chat.step()
    chat.answer_calls()
    chat.messages[-1]["content"][0]["content"] = [{"type": "tool_reference", "tool_name": "found"}]
    assert called(chat) | called(chat, "More.") == {"search", "found"}
    chat.request["tools"][1]["description"] = "Changed."
    chat.messages.append(user("Thanks."))
    assert chat.dropped() == [3, 5, 7, 9, 11]


@pytest.fixture
def mcp(emulator):
    emulator.script.mcp_servers["docs"] = [tool("search")]
    return emulator


@pytest.mark.parametrize("late", [False, True])
def test_a_listing_pins_the_servers_tools(mcp, late):
    chat = Chat(mcp, tools=[] if late else [TOOLSET], mcp_servers=SERVERS, betas=[CONTROLS, MCP, INLINE])
    reply = chat.turn("Go.")
    if late:
        reply = chat.turn("Connect.", system([define(TOOLSET)]))
    assert reply.content[0].to_dict() == {
        "type": "mcp_tool_listing",
        "mcp_server_name": "docs",
        "tools": [tool("search")],
    }
    mcp.script.mcp_servers["docs"] = [tool("other")]
    assert chat.turn("More.", thinking=behavior("error")).content[0].type == "thinking"
    assert_clean(mcp)
    assert "SECRET" not in mcp.record.read_text()
    chat.messages.append(user("Thanks."))
    assert MCP in chat.refusal(betas=[OLD_MCP, INLINE])["message"]
    del chat.messages[-4]["content"][0]
    assert chat.dropped()


def test_an_unpinned_list_that_changes_is_an_edit_that_no_observer_can_see(mcp):
    chat = Chat(mcp, tools=[TOOLSET], mcp_servers=SERVERS, betas=[CONTROLS, OLD_MCP])
    chat.turn("Go.")
    mcp.script.add({"mcp_servers": {"docs": [tool("other")]}})
    chat.turn("More.")
    assert (mcp.report().verdict, audit(mcp.record)["verdict"]) == ("pass", "inconclusive")
    chat.messages.append(user("Thanks."))
    assert chat.refusal()["message"].endswith(
        "The `tools` list differs from the one this block was created with."
    )
    assert MCP in mcp.report().findings[0].fix
    assert (rules(mcp.report()), rules(audit(mcp.record))) == (["tools-changed"], ["unexplained-mismatch"])


@pytest.mark.parametrize("streamed", [False, True])
def test_a_client_that_rebuilds_a_server_tool_turn_is_caught(emulator, streamed):
    emulator.script.add({"server_tool": "web_search"})
    chat = Chat(
        emulator, tools=[{"type": "web_search_20250305", "name": "web_search"}], messages=[user("Go.")]
    )
    if streamed:
        with chat.client.beta.messages.stream(**chat.request) as stream:
            chat.messages.append(as_message(stream.get_final_message()))
    else:
        chat.step()
    chat.messages.append(user("More."))
    assert chat.dropped() == []
    assert_clean(emulator)
    cited = next(block for block in chat.messages[1]["content"] if block.get("citations"))
    del cited["citations"]
    assert [entry.path for entry in chat.ask(thinking=behavior("drop_block")).input_transformations] == [
        "messages.1.content.4"
    ]
    assert rules(agreed_report(emulator)) == ["assistant-turn-changed"]
