"""A request that would have succeeded, succeeds behind the repair, and its caller hears what that cost."""

import json
import logging
from contextlib import closing

import pytest
from agents.converse_client import Talk, said
from helpers import HTTP, INLINE, MODEL, Chat, behavior, lines, sdk, serving, strip_thinking, tool, user
from repairing import Upstream, instructions, signatures
from servers import serve
from test_platforms import CLIENTS, PREFIXES

from prefixkeep import Repair

OFF = {"x-prefixkeep-repair": "off"}
JSON = [("content-type", "application/json")]


def dated(day):
    return f"You are a travel assistant.\nToday is day {day}."


@pytest.fixture
def refusing(cleanup, emulator):
    """A stand-in for the API that refuses some requests, and passes the rest to the emulator."""

    def start(is_refused, reason, status=400):
        def relay(request, body):
            refused = is_refused(json.loads(body))
            server.refusals += refused
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": reason}}
            if refused:
                return request.answer(status, json.dumps(error).encode(), JSON)
            answer = HTTP.request(
                "POST", emulator.url + request.path, body=body, headers=dict(request.headers)
            )
            return request.answer(answer.status, answer.data, JSON)

        server = serve(cleanup, relay)
        server.refusals = 0
        return server

    return start


@pytest.mark.parametrize("status", [400, 413])
def test_a_prompt_that_restored_thinking_makes_too_long_is_sent_as_the_client_wrote_it(
    emulator, refusing, status
):
    api = refusing(lambda body: len(signatures(body["messages"])) > 2, "prompt is too long", status)
    upstream, chat = Upstream(emulator), Chat(None, sdk(api, middleware=[Repair(store=None)]), tools=[])
    for _ in range(6):
        chat.turn("Go.")
        strip_thinking(*chat.messages)
    assert [len(signatures(call["request"]["messages"])) for call in upstream.calls] == [0, 1, 2, 0, 1, 2]
    assert api.refusals == 1


def test_appends_stay_under_a_twentieth_of_the_window(emulator):
    upstream, chat = Upstream(emulator), Chat(None, sdk(emulator, middleware=[Repair(store=None)]), tools=[])
    system, counts = "Know this well. " * 4000, []  # 16,000 tokens of a million
    for number in range(6):
        chat.turn("Go.", system=(system := f"{system}\nAnd fact {'abcdef'[number]}."))
        counts.append(len(instructions(upstream.last)))
    assert counts == [0, 1, 2, 3, 0, 1]


def test_the_apis_reason_is_logged_and_the_same_append_is_not_tried_again(emulator, refusing, caplog):
    api = refusing(
        lambda body: bool(instructions(body)), "messages.3.role: system messages are not supported"
    )
    upstream, chat = Upstream(emulator), Chat(None, sdk(api, middleware=[Repair(store=None)]), tools=[])
    with caplog.at_level(logging.WARNING, "prefixkeep"):
        for day in range(1, 6):
            chat.turn("Go.", system=dated(day))
            assert upstream.last["system"] == dated(day)
    assert api.refusals == 1
    assert "system messages are not supported" in caplog.text


def test_a_rewritten_conversation_goes_on_under_off_and_nothing_of_it_is_stored(emulator, tmp_path):
    with closing(Repair(store=f"sqlite:///{tmp_path}/r.db")) as repair:
        upstream, chat = Upstream(emulator), Chat(None, sdk(emulator, middleware=[repair]), tools=[])
        for day in (1, 2, 3):
            chat.turn("Go.", system=dated(day))
        for _ in range(3):
            chat.turn("More.", system=f"{dated(3)}\nThe code is hunter2.", extra_headers=OFF)
        assert signatures(upstream.last["messages"]) == signatures(chat.messages[6:-1])
        Chat(None, chat.client).turn("Go.", system="The code is swordfish.", extra_headers=OFF)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"hunter2" not in stored and b"swordfish" not in stored


def test_under_off_the_clients_own_edit_gets_its_400(emulator):
    chat = Chat(None, sdk(emulator, middleware=[Repair(store=None)]), tools=[], extra_headers=OFF)
    chat.turn("Go.", system=dated(1))
    chat.messages.append(user("More."))
    assert chat.refusal(system=dated(2))["status"] == 400


@pytest.fixture
def proxy(emulator, tmp_path):
    with serving(
        "proxy", "--upstream", emulator.url, "--repair", "--store", f"sqlite:///{tmp_path}/r"
    ) as own:
        yield own


def test_a_caller_is_told_of_the_thinking_that_was_stripped(emulator, proxy):
    for client in (sdk(proxy), sdk(emulator, middleware=[Repair(store=None)])):
        chat = Chat(None, client, tools=[], thinking=behavior("error"))
        chat.turn("Go.", system="Mode: plan")
        chat.turn("More.", system="Mode: plan")
        chat.messages.append(user("And?"))
        request = chat.request | {"system": "Mode: build"}
        answer = client.beta.messages.with_raw_response.create(**request)
        assert answer.headers["x-prefixkeep-repair"] == "stripped=2, sent=0"
        with client.beta.messages.stream(**request) as stream:
            replies = [answer.parse(), stream.get_final_message()]
        for reply in replies:
            assert [(entry.type, entry.path) for entry in reply.input_transformations] == [
                ("thinking_dropped", "messages.1.content.0"),
                ("thinking_dropped", "messages.3.content.0"),
            ]
        plain = {name: value for name, value in request.items() if name not in ("betas", "thinking")}
        assert "input_transformations" not in client.messages.create(**plain).to_dict()


def test_a_block_that_the_api_itself_drops_keeps_its_path(emulator, proxy):
    for client in (sdk(proxy), sdk(emulator, middleware=[Repair(store=None)])):
        chat = Chat(emulator, tools=[], thinking=behavior("drop_block"))
        chat.turn("Go.", system="Mode: plan")
        chat.messages.append(user("And?"))
        reply = client.beta.messages.create(**chat.request | {"system": "Mode: build"})
        assert [entry.path for entry in reply.input_transformations] == ["messages.1.content.0"]


def test_on_converse_turns_are_restored_and_the_rest_is_stripped_or_retried(emulator, proxy):
    def thinking_sent():
        return json.dumps(lines(emulator.record)[-1]["request"]).count('"signature"')

    for streams in (False, True):
        talk = Talk(proxy, streams)
        talk.turn("Go.")
        made = json.dumps(talk.messages).count('"signature"')
        for message in talk.messages:
            message["content"] = [block for block in message["content"] if "reasoningContent" not in block]
        talk.messages.append(said("More."))
        talk.ask()
        assert thinking_sent() == made > 0
        talk.ask(system=[{"text": dated(2)}])
        assert thinking_sent() == 0

        unknown = Talk(emulator, streams)
        unknown.turn("Hello.")
        talk.messages[:] = [*unknown.messages, said("More.")]
        talk.ask(system=[{"text": dated(2)}])
        assert [call["status"] for call in lines(emulator.record)[-2:]] == [400, 200]


def test_a_sliding_window_keeps_no_block_and_says_so(emulator):
    repair = Repair(store=None)
    chat = Chat(None, sdk(emulator, middleware=[repair]), tools=[], model=MODEL)
    for number in range(8):
        del chat.messages[:-4]
        chat.turn(f"Question {number}.")
    report = repair.report()
    assert (report.exit_code, report.repairs.blocks_kept) == (1, 0)


@pytest.mark.parametrize("platform", ["vertex", "bedrock"])
def test_the_platform_is_the_clients_whatever_its_user_agent(emulator, platform):
    client = CLIENTS[platform](emulator.url).with_options(
        middleware=[Repair(store=None)], default_headers={"User-Agent": "pydantic-ai/2.85"}
    )
    upstream, chat = Upstream(emulator), Chat(None, client, model=PREFIXES[platform] + MODEL)
    chat.turn("Go.", tools=[tool("weather")])
    chat.turn("More.", tools=[tool("weather"), tool("trains")])
    upstream.assert_all_thinking_kept()
    assert INLINE not in json.dumps(upstream.calls)


def test_a_request_that_the_audit_cannot_read_keeps_the_report_from_passing(cleanup, emulator):
    chat = Chat(None, sdk(emulator, middleware=[repair := Repair(store=None)]), tools=[])
    chat.turn("Go.")
    chat.turn("More.")
    assert repair.report().verdict == "pass"
    lenient = serve(cleanup, lambda request, _: request.answer(200, b'{"content": []}', JSON))
    messages = [*chat.messages, {"role": "nobody", "content": "And?"}]
    sdk(lenient, middleware=[repair]).messages.create(model=MODEL, max_tokens=9, messages=messages)
    assert (repair.report().verdict, repair.report().totals.requests_not_checked) == ("inconclusive", 1)
