"""`Guard` as middleware of the official SDK."""

import asyncio
import gzip
import json
import logging
import subprocess
import sys

import anthropic
import httpx2
import pytest
from helpers import MODEL, Chat, audit, rules, sdk, tool, user
from servers import serve

from prefixkeep import Guard, PrefixEditError

REQUEST = {"model": MODEL, "max_tokens": 99}


def two_turns(client, streamed=False):
    messages = []
    for system in ("Before.", "After."):
        messages.append(user("Go."))
        if streamed:
            with client.messages.stream(**REQUEST, system=system, messages=messages) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**REQUEST, system=system, messages=messages)
        messages.append({"role": "assistant", "content": reply.content})


@pytest.mark.parametrize("streamed", [False, True])
def test_it_logs_the_edit_with_the_callers_line_and_changes_nothing(emulate, caplog, tmp_path, streamed):
    guarded, bare = emulate(old_account=True), emulate(old_account=True)
    two_turns(sdk(guarded, middleware=[Guard(record=tmp_path / "a.jsonl")]), streamed)
    two_turns(sdk(bare), streamed)
    [record] = [record for record in caplog.records if record.name == "prefixkeep"]
    assert record.message.startswith(f"{__file__}:")
    assert "error[system-changed]" in record.message
    requests = [
        [json.loads(line)["request"] for line in each.record.read_text().splitlines()]
        for each in (guarded, bare)
    ]
    assert requests[0] == requests[1]
    assert rules(audit(tmp_path / "a.jsonl")) == ["system-changed"]
    assert "test-key" not in (tmp_path / "a.jsonl").read_text()


def test_it_raises_before_the_request_leaves_each_time(emulator):
    chat = Chat(emulator, sdk(emulator, middleware=[Guard(raise_on_edit=True)], max_retries=2))
    chat.turn("Go.")
    chat.messages.append(user("More."))
    for _ in range(2):
        with pytest.raises(PrefixEditError, match="system-changed"):
            chat.ask(system="X")
    chat.turn()
    assert (emulator.report().totals.requests, emulator.report().verdict) == (6, "pass")


@pytest.mark.parametrize("streamed", [False, True])
def test_async(emulate, caplog, streamed):
    emulator, guard = emulate(old_account=True), Guard()

    async def main():
        async with anthropic.AsyncAnthropic(base_url=emulator.url, api_key="k", middleware=[guard]) as client:
            request = REQUEST | {"messages": [user("Go.")]}
            if streamed:
                async with client.messages.stream(**request) as stream:
                    reply = await stream.get_final_message()
            else:
                reply = await client.messages.create(**request)
            await client.messages.create(
                **REQUEST, messages=[user("Other."), reply.to_param(), user("More.")]
            )

    asyncio.run(main())
    assert rules(guard.report()) == ["first-message-changed"]
    assert f"{__file__}:" in caplog.text


def test_threads_and_bedrock_streams(emulate):
    emulator, guard = emulate(old_account=True), Guard()

    @anthropic.beta_tool
    def weather(city: str) -> str:
        """Look up the weather."""
        return city

    sdk(emulator, middleware=[guard]).beta.messages.tool_runner(
        **REQUEST, messages=[user("Go.")], tools=[weather]
    ).until_done()
    assert (guard.report().verdict, guard.report().totals.blocks_checked) == ("pass", 3)
    bedrock = anthropic.AnthropicBedrock(
        base_url=emulator.url, api_key="k", aws_region="us-east-1", middleware=[guard]
    )
    request = REQUEST | {"model": f"anthropic.{MODEL}", "messages": [user("Go.")]}
    with bedrock.messages.stream(**request) as stream:
        request["messages"] += [stream.get_final_message().to_param(), user("More.")]
    bedrock.messages.create(**request, system="X")
    assert rules(guard.report()) == ["system-changed"]


def test_a_compressed_stream(emulate):
    emulator, guard = emulate(old_account=True), Guard()

    def compress(request):
        answer = httpx2.post(f"{emulator.url}/v1/messages", content=request.content)
        headers = {"content-encoding": "gzip", "content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=iter([gzip.compress(answer.content)]))

    two_turns(
        sdk(
            emulator, middleware=[guard], http_client=httpx2.Client(transport=httpx2.MockTransport(compress))
        ),
        True,
    )
    assert rules(guard.report()) == ["system-changed"]


def test_a_fault_of_its_own_never_breaks_the_call(emulator, caplog):
    client = sdk(emulator, middleware=[guard := Guard(record="/dev/full", raise_on_edit=True)])
    assert client.messages.create(**REQUEST, messages=[user("Go.")]).stop_reason == "end_turn"
    with pytest.raises(anthropic.BadRequestError):
        client.messages.create(**REQUEST, messages=[{"role": "nobody"}])
    assert "could not be recorded" in caplog.text
    assert guard.report().totals.requests_not_checked == 1


def test_a_reply_is_known_by_its_last_event(emulator):
    client = sdk(emulator, middleware=[Guard(raise_on_edit=True)])
    with client.messages.stream(**REQUEST, messages=[user("Go.")]) as stream:
        reply = next(event.message for event in stream if event.type == "message_stop")
        with pytest.raises(PrefixEditError):
            client.messages.create(**REQUEST, messages=[user("Other."), reply.to_param(), user("More.")])


def test_a_key_that_an_error_quotes_is_not_recorded(cleanup, tmp_path):
    server = serve(
        cleanup, lambda request, _: request.answer(401, b'{"error": {"message": "bad key test-key"}}')
    )
    with pytest.raises(anthropic.AuthenticationError):
        sdk(server, middleware=[Guard(record=tmp_path / "a.jsonl")]).messages.create(
            **REQUEST, messages=[user("Go.")]
        )
    assert "bad key [key]" in (tmp_path / "a.jsonl").read_text()


SECRET = "4111-1111-1111-1111"
REDACTIONS = {
    "system": lambda chat: chat.request.update(system="The card is [redacted]."),
    "tool": lambda chat: chat.request["tools"][0].update(description="Pays."),
    "tool's name": lambda chat: chat.request["tools"].pop(),
    "message": lambda chat: chat.messages[0].update(content="Pay with [redacted]."),
    "result": lambda chat: chat.messages[2]["content"][0].update(content="Paid."),
}


@pytest.mark.parametrize("place", REDACTIONS)
@pytest.mark.parametrize("options", [{}, {"raise_on_edit": True}, {"content": True}], ids=str)
def test_what_the_client_took_out_reaches_no_log_unless_asked(emulate, caplog, place, options):
    caplog.set_level("DEBUG", "prefixkeep")
    emulator = emulate(old_account=True)
    tools = [tool("weather", description=f"Pays with {SECRET}."), tool(f"get_{SECRET}")]
    client = sdk(emulator, middleware=[Guard(**options)])
    chat = Chat(emulator, client, system=f"The card is {SECRET}.", tools=tools)
    chat.messages.append(user(f"Pay with {SECRET}."))
    chat.step()
    chat.answer_calls()
    chat.messages[2]["content"][0]["content"] = f"Paid with {SECRET}."
    chat.turn()
    REDACTIONS[place](chat)
    try:
        chat.turn("More.")
    except PrefixEditError:
        logging.getLogger("prefixkeep.application").exception("The request failed.")
    assert "error[" in caplog.text
    assert (SECRET in caplog.text) == ("content" in options)


@pytest.mark.parametrize("name", ["Guard", "Repair"])
@pytest.mark.parametrize(
    ("sdk_source", "found"),
    [
        ("__version__ = '0.125.0'", "0.125.0 is installed"),
        ("__version__ = '2.17.0'", "2.17.0 is installed"),
        ("raise ModuleNotFoundError('No module named anthropic')", "No module named anthropic"),
    ],
)
def test_an_sdk_that_is_too_old_or_missing_is_named_on_import(tmp_path, name, sdk_source, found):
    (tmp_path / "anthropic.py").write_text(sdk_source)
    program = [sys.executable, "-c", f"from prefixkeep import {name}"]
    error = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True).stderr.splitlines()[-1]
    assert "need anthropic 2.18 or newer" in error and found in error
