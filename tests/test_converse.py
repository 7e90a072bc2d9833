"""Bedrock's Converse, its faults and its frames, with boto3 as the client."""

import json
import struct
import subprocess
import sys
from base64 import b64encode
from contextlib import suppress
from copy import deepcopy
from random import Random
from zlib import crc32

import pytest
from agents.converse_client import MODEL, SCHEMA, WEATHER, Talk, runtime, said
from botocore.eventstream import EventStreamBuffer
from botocore.exceptions import ClientError, EventStreamError
from helpers import CONTROLS, HTTP, MISMATCH, agreed_report, audit, lines, post, rules, user, write_lines
from servers import serve

from prefixkeep.config import Settings
from prefixkeep.history.parse import Parser
from prefixkeep.proxy.observer import Observer
from prefixkeep.proxy.server import Proxy
from prefixkeep.rules.canonical import Malformed
from prefixkeep.wire.call import Call
from prefixkeep.wire.dialects.converse_content import write_message
from prefixkeep.wire.framing import read_response
from prefixkeep.wire.interpreter import Interpreter

CACHE = {"cachePoint": {"type": "default"}}
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
INVOKED = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [user("Go.")]}
AS_MODEL = ("--as-model", "claude-opus-5-5")
both_forms = pytest.mark.parametrize("streams", [False, True], ids=["whole", "stream"])


def started(server, streams=False, **request):
    talk = Talk(server, streams, **request)
    talk.turn("Go.")
    talk.messages.append(said("More."))
    return talk


def refusal(call, **arguments):
    with pytest.raises(ClientError) as caught:
        call(**arguments)
    answer = caught.value.response
    return answer["ResponseMetadata"]["HTTPStatusCode"], answer["Error"]["Code"], answer["Error"]["Message"]


def first_result(talk):
    return talk.messages[2]["content"][0]["toolResult"]


@both_forms
@pytest.mark.parametrize("model", [MODEL, PROFILE])
def test_an_edit_is_refused_in_bedrocks_words_and_the_recording_agrees(emulator, streams, model):
    talk = started(emulator, streams, modelId=model)
    assert talk.ask()["usage"]["totalTokens"] > 0
    assert agreed_report(emulator, *AS_MODEL)["verdict"] == "pass"
    assert audit(emulator.record)["verdict"] == ("pass" if model == MODEL else "inconclusive")
    status, name, message = refusal(talk.ask, system=[{"text": "X"}])
    assert (status, name) == (400, "ValidationException")
    assert message.startswith("The model returned the following errors: messages.1.content.0: Invalid")
    assert MISMATCH in message
    assert rules(agreed_report(emulator, *AS_MODEL)) == ["system-changed"]

    record = lines(emulator.record)[1]
    assert record["request"]["toolConfig"] == {"tools": [WEATHER]}
    assert record["request"]["messages"] == talk.messages[:3]
    assert record["response"]["output"]["message"] == talk.messages[3]


@both_forms
def test_drops_are_reported_only_to_a_client_that_asks(emulator, streams):
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    talk = started(
        emulator, streams, additionalModelRequestFields={"anthropic_beta": [CONTROLS], "thinking": thinking}
    )
    talk.request["system"] = [{"text": "X"}]
    assert "additionalModelResponseFields" not in talk.ask()
    asked = talk.ask(
        additionalModelResponseFieldPaths=["/input_transformations", "/absent", "/usage/input_tokens"]
    )
    fields = asked["additionalModelResponseFields"]
    assert fields.pop("input_transformations")[0]["path"] == "messages.1.content.0"
    assert fields == {"usage": {"input_tokens": asked["usage"]["inputTokens"]}}
    assert rules(agreed_report(emulator)) == ["system-changed"]


HARMLESS = {
    "cache points": lambda talk: [
        part.insert(1, CACHE)
        for part in (talk.request["system"], talk.request["toolConfig"]["tools"], talk.messages[1]["content"])
    ],
    "status success": lambda talk: first_result(talk).update(status="success"),
    "order of keys": lambda talk: first_result(talk).update(content=[{"json": {"rain": 0, "sun": 1}}]),
    "guarded text": lambda talk: talk.messages[0].update(
        content=[{"guardContent": {"text": {"text": "Go."}}}]
    ),
    "settings": lambda talk: talk.request.update(
        inferenceConfig={"maxTokens": 999}, outputConfig={"effort": "low"}
    ),
}
EDITOR = {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}
EDITS = {
    "status error": (lambda talk: first_result(talk).update(status="error"), "tool-result-changed"),
    "json": (lambda talk: first_result(talk).update(content=[{"json": {"sun": 2}}]), "tool-result-changed"),
    "schema": (
        lambda talk: talk.request["toolConfig"]["tools"][0]["toolSpec"]["inputSchema"]["json"].pop(
            "required"
        ),
        "tools-changed",
    ),
    "a tool among the additional fields": (
        lambda talk: talk.request.update(additionalModelRequestFields={"tools": [EDITOR]}),
        "tools-changed",
    ),
    "variables": (lambda talk: talk.request.update(promptVariables={"day": {"text": "2"}}), "system-changed"),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_what_is_no_edit(emulator, change):
    talk = started(emulator, toolConfig={"tools": [WEATHER]})
    HARMLESS[change](talk)
    talk.ask()
    assert (agreed_report(emulator)["verdict"], emulator.report().findings) == ("pass", [])


@pytest.mark.parametrize("change", EDITS)
def test_what_is_an_edit(emulator, change):
    talk = started(emulator, toolConfig={"tools": [deepcopy(WEATHER)]})
    edit, rule = EDITS[change]
    edit(talk)
    assert MISMATCH in refusal(talk.ask)[2]
    assert rules(agreed_report(emulator)) == [rule]


@pytest.mark.parametrize("kind", ["image", "document"])
def test_media_counts_by_its_bytes(emulator, kind):
    media = {"format": "png"} if kind == "image" else {"format": "pdf", "name": "plan"}
    talk = Talk(emulator)
    talk.messages.append({"role": "user", "content": [{kind: media}]})
    media["source"] = {"bytes": b"one"}
    talk.turn("Go.")
    media["source"] = {"bytes": b"two"}
    assert MISMATCH in refusal(talk.turn, text="More.")[2]
    assert rules(agreed_report(emulator)) == ["media-changed"]


@both_forms
def test_redacted_reasoning_survives_being_bytes_even_under_strict(emulate, streams):
    call = {
        "type": "tool_use",
        "id": "toolu_1",
        "name": "get_weather",
        "input": {},
        "caller": {"type": "direct"},
    }
    emulator = emulate(strict=True, script=[{"content": [{"type": "redacted_thinking", "data": ""}, call]}])
    talk = started(emulator, streams)
    redacted = talk.messages[1]["content"][0]["reasoningContent"]["redactedContent"]
    assert redacted.decode().startswith("prefixkeepEmulator")
    talk.ask()
    assert (agreed_report(emulator, "--strict")["verdict"], emulator.report().findings) == ("pass", [])


def test_a_system_message_may_stand_anywhere_but_last_and_tool_blocks_need_their_config(emulator):
    talk = started(emulator)
    talk.messages.append(write_message({"role": "system", "content": "Be brief."}))
    assert "last turn in the conversation to be a user message" in refusal(talk.ask)[2]
    talk.messages.append({"role": "assistant", "content": [{"text": "Yes."}]})
    talk.turn("Again.")
    talk.messages.append(said("On."))
    assert refusal(talk.ask, toolConfig=None)[2].startswith("The toolConfig field must be defined")


def test_a_reply_that_converse_cannot_carry_is_refused_by_name(emulate):
    emulator = emulate(script=[{"server_tool": "web_search"}])
    assert "no form for this `server_tool_use` block" in refusal(Talk(emulator).turn, text="Go.")[2]


def test_count_tokens_takes_both_dialects_and_checks(emulator):
    talk = started(emulator)
    counted = {
        "messages": talk.messages,
        "system": talk.request["system"],
        "toolConfig": talk.request["toolConfig"],
    }

    def count(**given):
        return talk.client.count_tokens(modelId=MODEL, input=given)["inputTokens"]

    assert count(converse=counted) == talk.ask()["usage"]["inputTokens"]
    assert count(invokeModel={"body": json.dumps(INVOKED)}) > 0
    assert MISMATCH in refusal(count, converse=counted | {"system": [{"text": "X"}]})[2]
    assert rules(agreed_report(emulator)) == ["system-changed"]
    assert lines(emulator.record)[-1]["request"]["input"]["converse"]["system"] == [{"text": "X"}]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ([], "Expected `object`"),
        ({}, "at least one message"),
        ({"messages": [{"role": "user", "content": "Go."}]}, "messages.0.content: Expected `array`"),
        ({"messages": [{"role": "user", "content": [CACHE, {}]}]}, "messages.0.content.1: exactly one"),
        (
            {"messages": [{"role": "user", "content": [{"toolResult": {}}]}]},
            "toolResult.toolUseId: Field required",
        ),
        (
            {"messages": [{"role": "user", "content": [{"image": {}}]}]},
            "content.0.image.source: Input should",
        ),
        (
            {"messages": [said("Go.")], "toolConfig": {"tools": []}},
            "toolConfig.tools: Expected `array` of length >= 1",
        ),
        ({"messages": [said("Go.")], "toolConfig": {"tools": [{"toolSpec": {"name": "a"}}]}}, "inputSchema"),
        ({"messages": [said("Go.")], "additionalModelResponseFieldPaths": [1]}, "FieldPaths.0"),
    ],
)
def test_a_malformed_request_is_told_where(emulator, body, problem):
    answer = post(emulator.url, body, path=f"/model/{MODEL}/converse")
    assert (answer.status, answer.headers["x-amzn-errortype"]) == (400, "ValidationException")
    assert problem in answer.json()["message"]


def test_paths_in_the_clients_own_body():
    messages = [{"role": "user", "content": [{"text": "A"}, CACHE, {"text": "B"}, CACHE]}]
    body = {"messages": messages, "system": [CACHE, {"text": "S"}], "toolConfig": {"tools": [CACHE, WEATHER]}}
    call = Call(json.dumps(body).encode(), url=f"/model/{MODEL}/converse")
    [exchange] = Interpreter(Parser(), "").feed(call)
    own = {
        "messages.0.content.0": "messages.0.content.0",
        "messages.0.content.1": "messages.0.content.2",
        "messages.1.content.1": "messages.1.content.1",
        "system": "system",
        "system.0": "system.1",
        "tools": "toolConfig.tools",
        "tools.0": "toolConfig.tools.1",
        "thinking.block_binding": "additionalModelRequestFields.thinking.block_binding",
    }
    assert {path: exchange.own_path(path) for path in own} == own


def test_a_tool_change_in_converses_shape_is_what_boto3_takes(emulator):
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "get_weather"}}
    fields = {"anthropic_beta": ["mid-conversation-tool-changes-2026-07-01"]}
    talk = started(emulator, additionalModelRequestFields=fields)
    talk.messages += [
        write_message({"role": "system", "content": [removal]}),
        write_message({"role": "assistant", "content": "Yes."}),
    ]
    talk.turn("On.")
    assert agreed_report(emulator)["verdict"] == "pass"


SHAPES = {
    "no URL": lambda record: {name: value for name, value in record.items() if name != "path"},
    "a redacted URL": lambda record: record | {"path": "https://REDACTED/"},
    "a redacted model": lambda record: record | {"path": "/model/MODEL_ID/converse"},
    "bare bodies": lambda record: record["request"],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("tools", [None, {"tools": [WEATHER]}], ids=["messages alone", "tools"])
def test_the_body_alone_shows_that_it_is_converse(emulator, tmp_path, shape, tools):
    talk = started(emulator, toolConfig=tools)
    talk.ask()
    refusal(talk.ask, system=[{"text": "X"}])
    records = [SHAPES[shape](record) for record in lines(emulator.record)]
    assert audit(write_lines(tmp_path / "clean.jsonl", records[:-1]), *AS_MODEL)["verdict"] == "pass"
    assert rules(audit(write_lines(tmp_path / "edited.jsonl", records), *AS_MODEL)) == ["system-changed"]


@pytest.mark.parametrize(
    "model",
    ["us.amazon.nova-pro-v1:0", "arn:aws:bedrock:us-east-1::foundation-model/meta.llama3-70b-instruct-v1:0"],
)
def test_other_vendors_models_are_passed_over(emulator, tmp_path, model):
    started(emulator)
    assert "other than Claude" in refusal(Talk(emulator, modelId=model).turn, text="Go.")[2]
    records = lines(emulator.record)
    others = [record | {"path": f"/model/{model}/converse"} for record in records]
    report = audit(write_lines(tmp_path / "mixed.jsonl", records + others))
    assert (report["verdict"], report["totals"]["requests"]) == ("pass", len(records))


def open_stream(client, dialect):
    if dialect == "converse":
        return client.converse_stream(modelId=MODEL, messages=[said("Go.")])["stream"]
    return client.invoke_model_with_response_stream(modelId=MODEL, body=json.dumps(INVOKED))["body"]


@pytest.mark.parametrize("dialect", ["converse", "invoke"])
def test_scripted_faults_are_those_of_the_service_model(emulate, dialect):
    before = {
        400: (400, "ValidationException"),
        401: (403, "AccessDeniedException"),
        404: (404, "ResourceNotFoundException"),
        408: (408, "ModelTimeoutException"),
        424: (424, "ModelErrorException"),
        429: (429, "ThrottlingException"),
        500: (500, "InternalServerException"),
        529: (503, "ServiceUnavailableException"),
    }
    within = {
        400: "validationException",
        408: "modelTimeoutException" if dialect == "invoke" else "modelStreamErrorException",
        424: "modelStreamErrorException",
        429: "throttlingException",
        500: "internalServerException",
        529: "serviceUnavailableException",
    }
    script = [{"status": status} for status in before] + [
        {"status": status, "cut_after": 1} for status in within
    ]
    client = runtime(emulate(script=script))
    assert [refusal(open_stream, client=client, dialect=dialect)[:2] for _ in before] == list(before.values())
    for name in within.values():
        events = iter(open_stream(client, dialect))
        next(events)
        with pytest.raises(EventStreamError) as caught:
            next(events)
        assert caught.value.response["Error"]["Code"] == name


def test_a_stream_is_read_up_to_its_first_cut_or_damaged_frame(emulator):
    data = post(emulator.url, {"messages": [said("Go.")]}, path=f"/model/{MODEL}/converse-stream").data
    buffer = EventStreamBuffer()
    buffer.add_data(data)
    names = [frame.headers[":event-type"] for frame in buffer]
    assert (names[0], names[-2:], "contentBlockStart" in names) == (
        "messageStart",
        ["messageStop", "metadata"],
        False,
    )

    whole = read_response(data)["output"]["message"]["content"]
    assert [list(block) for block in whole] == [["reasoningContent"], ["text"]]
    for at in range(1, len(data), 7):
        cut, damaged = data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        assert read_response(cut) == read_response(damaged)
        content = read_response(cut)["output"]["message"]["content"] if read_response(cut) else []
        assert content == whole[: len(content)]


@both_forms
def test_the_proxy_judges_converse_and_add_beta_brings_the_apis_verdict(emulate, cleanup, streams):
    emulator, observer = emulate(old_account=True), Observer(Settings())
    proxy = Proxy(emulator.url, observer, add_beta=True)
    try:
        reply = started(proxy, streams).ask(system=[{"text": "X"}])
    finally:
        proxy.close(5)
    entries = reply["additionalModelResponseFields"]["input_transformations"]
    assert entries[0]["type"] == "thinking_mismatch_allowed"
    assert (rules(observer.report()), observer.report().disagreements) == (["system-changed"], [])


def test_add_beta_goes_in_the_body_and_only_for_claude(cleanup):
    arrived = []

    def handle(request, body):
        arrived.append((body, request.headers.get("anthropic-beta")))
        request.answer(200, b"{}")

    proxy = Proxy(serve(cleanup, handle).url, Observer(Settings()), add_beta=True)
    cleanup.callback(proxy.close)

    def forwarded(body, action, model=MODEL):
        sent = body if isinstance(body, bytes) else json.dumps(body).encode()
        HTTP.request("POST", f"{proxy.url}/model/{model}/{action}", body=sent)
        data, header = arrived.pop()
        assert header is None
        return "untouched" if data == sent else json.loads(data)

    def counted(body):
        return {
            "input": {
                "invokeModel": {"body": b64encode(json.dumps(body, separators=(",", ":")).encode()).decode()}
            }
        }

    large = INVOKED | {"messages": [user("é" * 500_000)], "anthropic_beta": ["other"]}
    assert forwarded(large, "invoke") == large | {"anthropic_beta": ["other", CONTROLS]}
    assert forwarded(counted(INVOKED), "count-tokens") == counted(INVOKED | {"anthropic_beta": [CONTROLS]})
    chat = {"messages": [said("Go.")]}
    with_beta = chat | {"additionalModelRequestFields": {"anthropic_beta": [CONTROLS]}}
    assert forwarded({"input": {"converse": chat}}, "count-tokens") == {"input": {"converse": with_beta}}
    asking = with_beta | {"additionalModelResponseFieldPaths": ["/input_transformations"]}
    assert forwarded(chat, "converse") == asking
    assert forwarded(asking, "converse") == "untouched"
    assert forwarded(b"{broken", "converse") == "untouched"
    assert forwarded(chat, "converse", "amazon.nova-pro-v1:0") == "untouched"
    assert forwarded(chat, "invoke", "amazon.nova-pro-v1:0") == "untouched"
    assert forwarded(chat, "converse", PROFILE) == "untouched"


def test_frames_may_have_headers_of_any_type():
    others = b"\1a\0" + b"\1b\4" + bytes(4) + b"\1c\6\0\2hi" + b"\1d\x08" + bytes(8) + b"\1e\x09" + bytes(16)
    headers, payload = others + b"\x0b:event-type\7\0\x0cmessageStart", b"{}"
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", crc32(frame)) + headers + payload
    frame += struct.pack(">I", crc32(frame))
    buffer = EventStreamBuffer()
    buffer.add_data(frame)
    assert next(buffer).headers[":event-type"] == "messageStart"
    assert read_response(frame) == {"output": {"message": {"role": "assistant", "content": []}}}


def test_reading_frames_needs_no_botocore():
    code = (
        "import sys, prefixkeep.wire.framing as f; f.read_response(b'\\0'); exit('botocore' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_no_damage_to_a_call_brings_a_traceback(emulator):
    talk = started(emulator)
    talk.messages[-1]["content"] += [
        {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://a/b"}}}},
        {"document": {"name": "a", "source": {"content": [{"text": "A"}]}}},
        {"citationsContent": {"content": [{"text": "A"}], "citations": [{"title": "a"}]}},
        {"searchResult": {"source": "a", "title": "a", "content": [{"text": "A"}]}},
        {"guardContent": {"text": {"text": "A"}}},
    ]
    schema = {"type": "json_schema", "structure": {"jsonSchema": {"schema": json.dumps(SCHEMA)}}}
    talk.ask(
        toolConfig={"tools": [WEATHER], "toolChoice": {"auto": {}}},
        outputConfig={"effort": "low", "textFormat": schema},
        inferenceConfig={"maxTokens": 999},
        additionalModelRequestFields={"thinking": {"type": "adaptive"}, "system": []},
    )
    record, random = lines(emulator.record)[-1], Random(1)

    def damaged(value):
        if not isinstance(value, dict | list) or not value or random.random() < 0.1:
            return random.choice([None, 5, "", "x", [], [5], {}, {"x": []}])
        copy = value.copy()
        key = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        copy[key] = damaged(copy[key])
        return copy

    for _ in range(300):
        request = damaged(record["request"])
        assert post(emulator.url, request, path=record["path"]).status in (200, 400)
        call = Call(
            json.dumps(request).encode(), damaged(record["response"]), url=random.choice(["", record["path"]])
        )
        with suppress(Malformed):
            list(Interpreter(Parser(), "").feed(call))


def test_remedies_name_converses_own_fields(emulator):
    talk = started(emulator)
    talk.turn("On.")
    del talk.messages[: next(i for i, each in enumerate(talk.messages) if each == said("More."))]
    talk.messages.append(said("Again."))
    refusal(talk.ask)
    [finding] = emulator.report().findings
    [remedy] = [each for each in finding.remedies if each.fields]
    assert list(remedy.fields) == ["additionalModelRequestFields"]
    assert "`additionalModelRequestFields.thinking.block_binding." in remedy.fix
    assert "`additionalModelRequestFields.anthropic_beta`" in remedy.fix
    extra = remedy.fields["additionalModelRequestFields"] | {"anthropic_beta": remedy.betas}
    talk.ask(additionalModelRequestFields=extra)


@pytest.mark.parametrize(
    ("first", "then", "fix"),
    [
        ({"json": {"sky": "clear"}}, {"text": '{"sky": "clear"}'}, "store each result"),
        ({"text": "Clear at 10:00."}, {"text": "Clear at 10:05."}, "store each result"),
        ({"text": "Clear skies all day."}, {"text": "[cleared]"}, "shorten a result"),
        ({"text": "Clear skies all day."}, {"text": "Clear skies"}, "shorten a result"),
    ],
)
def test_the_fix_for_a_changed_result_fits_the_change(emulator, first, then, fix):
    talk = started(emulator)
    first_result(talk)["content"] = [first]
    del talk.messages[3:]
    talk.turn("On.")
    first_result(talk)["content"] = [then]
    talk.messages.append(said("Again."))
    refusal(talk.ask)
    [finding] = [each for each in emulator.report().findings if each.severity == "error"]
    assert finding.fix.startswith(fix)
    assert "tool_use_id" not in finding.before
