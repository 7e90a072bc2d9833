"""Turns that stop early, with the SDK's own middleware."""

import anthropic
import httpx2
import pytest
from helpers import CONTROLS, Chat, agreed_report, as_message, lines, sdk, text, user

RESUMPTION = "resumption-2026-10-08"
ENABLED = {"type": "enabled"}
THOUGHT = {"type": "thinking", "thinking": ""}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}


def resuming(emulator, **request):
    client = sdk(emulator, middleware=[anthropic.BetaAutoResumeMiddleware(max_resumes=3)])
    return Chat(emulator, client, messages=[user("Go.")], **request)


def streamed(chat):
    with chat.client.beta.messages.stream(**chat.request) as stream:
        return stream.get_final_message()


def assert_passes(emulator):
    assert {line["status"] for line in lines(emulator.record)} == {200}
    report = agreed_report(emulator)
    assert (report["verdict"], report["findings"]) == ("pass", [])


def test_a_turn_that_does_not_stop_early(emulator):
    assert resuming(emulator).turn().stop_details is None
    assert [line["request"]["resumption"] for line in lines(emulator.record)] == [ENABLED] * 3
    assert_passes(emulator)


@pytest.mark.parametrize("ask", [Chat.ask, streamed])
@pytest.mark.parametrize(
    ("stop_reason", "content"),
    [
        ("max_tokens", [THOUGHT, text("Half")]),
        ("max_tokens", [THOUGHT]),
        ("max_tokens", []),
        ("server_timeout", [THOUGHT, text("Half")]),
        ("pause_turn", [THOUGHT, SEARCH]),
    ],
)
def test_a_stopped_turn_is_resumed_and_replayed_whole(emulate, ask, stop_reason, content):
    stop = {"content": content, "stop_reason": stop_reason}
    emulator = emulate(script=[stop, {"content": [THOUGHT, text("Done.")]}])
    chat = resuming(emulator, tools=[])
    reply = ask(chat)
    assert (reply.stop_reason, len(reply.content)) == ("end_turn", len(content) + 2)
    chat.messages.append(reply.to_param())
    assert chat.turn("More.").input_transformations == []
    assert_passes(emulator)


def test_a_cut_stream_gives_no_token_and_is_asked_again(emulate):
    emulator = emulate(script=[{"cut_after": 7}])
    chat = resuming(emulator, tools=[])
    with pytest.raises((anthropic.APIError, httpx2.TransportError)):
        streamed(chat)
    chat.messages.append(streamed(chat).to_param())
    chat.turn("More.")
    assert_passes(emulator)


def test_a_token_continues_only_its_own_turn(emulate):
    emulator = emulate(script=[{"content": [THOUGHT, SEARCH], "stop_reason": "pause_turn"}])
    chat = Chat(emulator, messages=[user("Go.")], betas=[CONTROLS, RESUMPTION])
    paused = chat.ask(resumption=ENABLED)
    chat.messages.append(as_message(paused))
    resume = ENABLED | {"token": paused.stop_details.resumption.token}

    def code(**changes):
        return chat.refusal(**changes)["details"]["error_code"]

    assert code(resumption=ENABLED) == "resumption_token_required"
    assert code(resumption=ENABLED | {"token": "made up"}) == "resumption_token_invalid"
    assert code(resumption=resume, system="Changed.") == "resumption_request_changed"
    assert code(resumption=resume, messages=chat.messages[:1]) == "resumption_request_changed"
    assert chat.ask(resumption=resume).content
    assert chat.ask(resumption={"type": "disabled"}).content
