"""The logs that teams have. Each sample is built here, from a conversation with the emulator."""

import base64
import copy
import gzip
import json
import logging

import anthropic
import pytest
from helpers import MISMATCH, MODEL, SHARED, Chat, audit, cli, lines, rules, strip_thinking, user, write_lines

from prefixkeep import Emulator
from prefixkeep.captures.reader import lines_stand_alone

CASES = SHARED / "corpus" / "cases"
REFUSAL = f"messages.1.content.0: Invalid `signature` in `thinking` block. {MISMATCH}."
DROP = {"type": "thinking_dropped", "path": "messages.1.content.0", "reason": "prefix_binding_mismatch"}


def outside_cases():
    index = CASES / "index.json"
    cases = json.loads(index.read_text()) if index.exists() else []
    return [pytest.param(case, id=case["file"]) for case in cases if case["topic"] == "logs"]


@pytest.mark.parametrize("case", outside_cases())
def test_outside_logs(case):
    report, expected = audit(CASES / case["file"]), case["expect"]
    assert report["exit_code"] in expected["exit"]
    assert rules(report) == expected.get("errors", [])
    for words in expected.get("mentions", ()):
        assert words in said(CASES / case["file"])


def record_conversation(folder, **options):
    with Emulator(record=folder / "capture.jsonl", **options) as server:
        chat = Chat(server)
        chat.turn("Plan a trip.")
        chat.turn("And back?")
    return lines(folder / "capture.jsonl")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record_conversation(tmp_path_factory.mktemp("recorded"))


@pytest.fixture
def calls(recorded):
    """Six calls, which replay 15 blocks."""
    return copy.deepcopy(recorded)


def edited(calls):
    calls[-1]["request"]["tools"].pop()
    return calls


def said(*arguments):
    return " ".join(cli("audit", *arguments).output.split())


def outcome(*arguments):
    report = audit(*arguments)
    return report["exit_code"], [each["rule"] for each in report["findings"] if each["severity"] != "note"]


def litellm(call, **changes):
    request, content = call["request"], call["response"]["content"]
    message = {
        "role": "assistant",
        "content": "".join(block["text"] for block in content if block["type"] == "text") or None,
        "thinking_blocks": [block for block in content if block["type"].endswith("thinking")],
        "tool_calls": [
            {
                "index": index,
                "id": block["id"],
                "function": {"name": block["name"], "arguments": json.dumps(block["input"])},
            }
            for index, block in enumerate(content)
            if block["type"] == "tool_use"
        ],
    }
    return {
        "call_type": "anthropic_messages",
        "status": "success",
        "model": MODEL,
        "messages": [{"role": "system", "content": request["system"]}, *request["messages"]],
        "model_parameters": {"max_tokens": 1024, "tools": request["tools"]},
        "response": {"choices": [{"message": message}]},
    } | changes


def bedrock(call, **changes):
    body = {key: value for key, value in call["request"].items() if key != "model"}
    return {
        "schemaType": "ModelInvocationLog",
        "requestId": call["response"]["id"],
        "operation": "InvokeModel",
        "modelId": f"global.anthropic.{MODEL}",
        "input": {"inputBodyJson": body | {"anthropic_version": "bedrock-2023-05-31"}},
        "output": {"outputBodyJson": call["response"]},
    } | changes


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def events(calls):
    texts = ["Permissions are correctly set for Amazon Bedrock logs.", *map(json.dumps, map(bedrock, calls))]
    return [{"timestamp": 1, "message": text} for text in texts]


def deliveries(calls):
    return [
        json.dumps({"messageType": "DATA_MESSAGE", "logEvents": [event]}).encode() for event in events(calls)
    ]


def lambda_event(calls):
    packed = gzip.compress(json.dumps({"logEvents": events(calls)}).encode())
    return json.dumps({"awslogs": {"data": base64.b64encode(packed).decode()}}).encode()


def debug_log(calls):
    text = "Starting up\n"
    for call in calls:
        text += (
            "[2026-01-01 10:00:00 - anthropic._base_client:1 - DEBUG] Request options: {'method': 'post', "
            "'url': '/v1/messages', 'headers': {'X-Secret': 'hunter2', 'X-Api-Key': <anthropic.Omit object "
            f"at 0x1>}}, 'timeout': Timeout(connect=5.0), 'json_data': {call['request']!r}}}\n"
            f'DEBUG:anthropic:HTTP Response: POST http://x/v1/messages "{call["status"]} X"\n'
        )
    return text.encode()


def wrapped(calls, record):
    return as_lines(map(record, debug_log(calls).decode().splitlines()))


def alternating(calls):
    return [{side: call[side]} for call in calls for side in ("request", "response")]


WRITERS = {
    "litellm": lambda calls: as_lines(map(litellm, calls)),
    "litellm array": lambda calls: json.dumps([litellm(call) for call in calls], indent=1).encode(),
    "bedrock batch": lambda calls: gzip.compress(as_lines(map(bedrock, calls))),
    "bedrock converse": lambda calls: as_lines(converse(call) for call in calls),
    "get-log-events": lambda calls: json.dumps({"events": events(calls)}, indent=4).encode(),
    "events a line": lambda calls: as_lines(events(calls)),
    "export": lambda calls: "".join(
        f"2026-01-01T10:00:00.000Z {e['message']}\n" for e in events(calls)
    ).encode(),
    "subscription": lambda calls: b"\n".join(deliveries(calls)),
    "firehose": lambda calls: b"".join(map(gzip.compress, deliveries(calls))),
    "lambda": lambda_event,
    "debug log": debug_log,
    "debug log, CRLF": lambda calls: b"\xef\xbb\xbf" + debug_log(calls).replace(b"\n", b"\r\n"),
    "debug log, CR": lambda calls: debug_log(calls).replace(b"\n", b"\r"),
    "debug log, JSON logger": lambda calls: wrapped(calls, lambda line: {"level": "DEBUG", "message": line}),
    "debug log, Docker": lambda calls: wrapped(calls, lambda line: {"log": f"{line}\n", "stream": "stderr"}),
    "debug log, twice a record": lambda calls: wrapped(
        calls, lambda line: {"text": line, "r": {"msg": line}}
    ),
    "debug log, CloudWatch": lambda calls: wrapped(calls, lambda line: {"timestamp": 1, "message": line}),
    "debug log, JSON logger in Docker": lambda calls: wrapped(
        calls, lambda line: {"log": json.dumps({"m": line})}
    ),
    "debug log, JSON logger behind a prefix": lambda calls: b"".join(
        b"web-1 | " + line for line in wrapped(calls, lambda line: {"m": line}).splitlines(keepends=True)
    ),
    "debug log, with a web request's context": lambda calls: wrapped(
        calls, lambda line: {"message": line, "request": {"method": "GET", "url": "/chat"}}
    ),
    "debug log, journal": lambda calls: wrapped(
        calls, lambda line: {"MESSAGE": [*f"\x1b[36m{line}".encode()]}
    ),
    "debug log, amid noise": lambda calls: (
        b'{"message": "Ready."}\n' * 1100 + wrapped(calls, lambda line: {"m": line}) + b"A warning\n"
    ),
    "alternate lines": lambda calls: as_lines(alternating(calls)),
    "alternate bodies": lambda calls: as_lines(c[side] for c in calls for side in ("request", "response")),
    "annotated bodies": lambda calls: as_lines(call["request"] | {"user": "a"} for call in calls),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_log_gives_the_verdict_of_its_traffic(name, calls, tmp_path):
    path = tmp_path / "log"
    path.write_bytes(WRITERS[name](calls))
    totals = audit(path)["totals"]
    assert (outcome(path), totals["requests"], totals["blocks_checked"]) == ((0, []), 6, 15)
    assert totals["blocks_inferred"] == (15 if name.startswith(("debug", "annotated")) else 0)
    path.write_bytes(WRITERS[name](edited(calls)))
    assert outcome(tmp_path) == (1, ["tools-changed"])


@pytest.mark.parametrize("name", WRITERS)
def test_only_logs_without_state_may_be_read_in_parts(name, calls):
    data = WRITERS[name](calls)
    data = gzip.decompress(data) if data.startswith(b"\x1f") else data
    whole = name.startswith(("debug", "alternate", "litellm array", "get-log", "firehose"))
    assert lines_stand_alone(data) is not whole


def test_a_broken_record_in_an_envelope_is_named(calls, tmp_path):
    listed = events(calls)
    listed[-1]["message"] = listed[-1]["message"][:200]
    assert outcome(write_lines(tmp_path / "log", [{"events": listed}])) == (2, [])


def test_litellm_replies_of_several_blocks_raise_no_alarm(tmp_path):
    calls = record_conversation(tmp_path, multi_block=True)
    assert outcome(write_lines(tmp_path / "log", map(litellm, calls))) == (0, [])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"call_type": "acompletion"}, "OpenAI's chat format"),
        ({"messages": [user("redacted-by-litellm")]}, "redacted"),
        ({"messages": "[{'role': 'user'...truncated by litellm"}, "shortened"),
        ({"model_parameters": None}, "left out"),
        ({"messages": [user("Hello.")]}, "has no system prompt"),
    ],
)
def test_what_litellm_does_not_show_is_no_pass(changes, words, calls, tmp_path):
    path = write_lines(tmp_path / "log", [*map(litellm, calls), litellm(calls[-1], **changes)])
    assert outcome(path) == (3, [])
    assert words in said(path)


def test_litellm_hides_a_refusal_behind_its_retry(calls, tmp_path):
    strip_thinking(*calls[-1]["request"]["messages"])
    assert audit(write_lines(tmp_path / "log", map(litellm, calls)))["verdict"] == "inconclusive"


def test_a_refusal_that_litellm_logs_is_an_error(calls, tmp_path):
    failure = {"status": "failure", "error_str": REFUSAL, "error_information": {"error_code": "400"}}
    path = write_lines(tmp_path / "log", [litellm(calls[1], call_type="acompletion", **failure)])
    assert outcome(path) == (1, ["unexplained-mismatch"])


def bucket(calls, folder):
    """As `aws s3 sync` leaves it."""
    (folder / "10" / "data").mkdir(parents=True)
    records = list(map(bedrock, calls))
    for record in records[2:]:
        for side in ("input", "output"):
            key = f"10/data/{record['requestId']}_{side}.json.gz"
            (folder / key).write_bytes(gzip.compress(json.dumps(record[side][f"{side}BodyJson"]).encode()))
            record[side] = {f"{side}BodyS3Path": f"s3://logs/AWSLogs/01/{key}"}
    return write_lines(folder / "10" / "batch.json", records)


@pytest.mark.parametrize("jobs", [1, 2])
def test_large_bedrock_bodies_are_read_once(jobs, calls, tmp_path):
    log = bucket(edited(calls), tmp_path)
    for path in (tmp_path, log):
        report = audit(path, "--jobs", jobs)
        assert (rules(report), report["totals"]["requests"], report["problems"]) == (["tools-changed"], 6, [])


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_missing_bedrock_body_is_no_pass(side, calls, tmp_path):
    bucket(calls, tmp_path)
    (tmp_path / f"10/data/{calls[-1]['response']['id']}_{side}.json.gz").unlink()
    assert outcome(tmp_path) == (3, [])
    assert "S3 object" in said(tmp_path)


@pytest.mark.parametrize("address", ["s3://b/../body.json", "s3://b/link.json", "{}/body.json", "s3://b/\0"])
def test_no_body_is_read_from_outside_the_audited_folder(address, calls, tmp_path):
    (tmp_path / "body.json").write_text(json.dumps(calls[0]["request"]))
    (folder := tmp_path / "logs").mkdir()
    (folder / "link.json").symlink_to(tmp_path / "body.json")
    record = bedrock(calls[0], input={"inputBodyS3Path": address.format(tmp_path)})
    totals = audit(write_lines(folder / "log", [record]))["totals"]
    assert (totals["requests"], totals["requests_not_checked"]) == (0, 1)


def converse(call):
    def block(part):
        match part["type"]:
            case "thinking":
                reasoning = {"text": part["thinking"], "signature": part["signature"]}
                return {"reasoningContent": {"reasoningText": reasoning}}
            case "tool_use":
                return {"toolUse": {"toolUseId": part["id"], "name": part["name"], "input": part["input"]}}
            case "tool_result":
                return {
                    "toolResult": {"toolUseId": part["tool_use_id"], "content": [{"text": part["content"]}]}
                }
        return {"text": part["text"]}

    def message(sent):
        content = sent["content"]
        blocks = [{"text": content}] if isinstance(content, str) else list(map(block, content))
        return {"role": sent["role"], "content": blocks}

    request = call["request"]
    tools = [
        {"toolSpec": {"name": t["name"], "inputSchema": {"json": t["input_schema"]}}}
        for t in request["tools"]
    ]
    body = {"messages": list(map(message, request["messages"])), "toolConfig": {"tools": tools}}
    reply = {"output": {"message": message(call["response"])}, "stopReason": call["response"]["stop_reason"]}
    return bedrock(
        call, operation="Converse", input={"inputBodyJson": body}, output={"outputBodyJson": reply}
    )


def test_other_models_on_bedrock_are_left_out(calls, tmp_path):
    other = bedrock(calls[0], modelId="amazon.titan-embed-text-v2:0", input={})
    assert outcome(write_lines(tmp_path / "log", [other, *map(bedrock, calls)])) == (0, [])


def test_the_debug_log_of_the_installed_sdk(tmp_path, caplog):
    with Emulator() as server, caplog.at_level(logging.DEBUG, "anthropic"):
        chat = Chat(server, timeout=30, extra_headers={"x-secret": "hunter2"})
        chat.turn('It\'s <b>"here"</b>, \\ é\n\U0001f600')
        (tmp_path / "clean.log").write_text(caplog.text)
        chat.messages.append(user("More."))
        with pytest.raises(anthropic.BadRequestError):
            chat.ask(extra_body={"system": "Another."})
    (tmp_path / "edited.log").write_text(caplog.text)
    assert outcome(tmp_path / "clean.log") == (0, [])
    assert outcome(tmp_path / "edited.log") == (1, ["system-changed"])
    assert "hunter2" in caplog.text
    assert "hunter2" not in said(tmp_path, "--format", "json")


@pytest.mark.parametrize("value", ["open({marker!r}, 'w')", "<object at 0x1>", "[" * 5000, "'cut"])
def test_a_debug_log_is_never_evaluated(value, calls, tmp_path):
    marker = tmp_path / "marker"
    last = debug_log(calls[-1:]).replace(b"1024", value.format(marker=str(marker)).encode(), 1)
    (path := tmp_path / "log").write_bytes(debug_log(calls) + last)
    assert (outcome(path), marker.exists()) == ((3, []), False)
    assert "hunter2" not in said(path)


def test_a_capture_behind_a_debug_log_is_read_too(calls, emulate, tmp_path):
    capture = write_lines(tmp_path / "capture", edited_calls(emulate))
    (path := tmp_path / "both").write_bytes(debug_log(calls[:1]) + capture.read_bytes())
    assert outcome(path) == (1, ["system-changed"])


def test_so_is_a_gateways_record_among_wrapped_lines(calls, emulate, tmp_path):
    data = WRITERS["debug log, Docker"](calls[:1]) + WRITERS["litellm"](edited_calls(emulate))
    (tmp_path / "both.log").write_bytes(data)
    assert outcome(tmp_path) == (1, ["system-changed"])


def test_and_a_refusal_on_a_line_of_its_own(calls, tmp_path):
    refused = [{"request": calls[1]["request"]}, {"response": REFUSAL, "status": 400}]
    (tmp_path / "both.log").write_bytes(WRITERS["debug log, Docker"](calls) + as_lines(refused))
    assert outcome(tmp_path) == (1, ["unexplained-mismatch"])


def test_a_request_that_the_journal_left_out_is_not_checked(calls, tmp_path):
    records = [{"MESSAGE": line} for line in debug_log(calls).decode().splitlines()]
    records[-2]["MESSAGE"] = None
    report = audit(write_lines(tmp_path / "journal.json", records))
    assert (report["verdict"], report["totals"]["requests_not_checked"]) == ("inconclusive", 1)


@pytest.mark.parametrize("form", ["query", "unknown key"])
def test_a_debug_logs_file_hides_nothing_that_cannot_be_read(form, calls, tmp_path):
    write_lines(tmp_path / "clean.jsonl", calls)
    rows = [[{"field": "@message", "value": line}] for line in debug_log(calls).decode().splitlines()]
    unknown = WRITERS["debug log, Docker"](calls) + as_lines([{"sent": calls[0]["request"]}])
    (tmp_path / "app.log").write_bytes(json.dumps({"results": rows}).encode() if form == "query" else unknown)
    assert outcome(tmp_path) == (2, [])


def test_another_programs_talk_of_responses_is_no_debug_log(calls, tmp_path):
    other = {"timestamp": 1, "message": "[INFO] HTTP Response: 200 from payments"}
    assert outcome(write_lines(tmp_path / "export.json", [*events(calls), other])) == (0, [])


@pytest.mark.parametrize("banner", ["Starting up\nListening on 8080\n", "[INFO] one\n[INFO] two: three\n"])
def test_lines_behind_a_banner_are_judged_and_the_banner_is_named(banner, emulate, tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(banner.encode() + as_lines(edited_calls(emulate)))
    report = audit(path)
    assert (rules(report), [problem["line"] for problem in report["problems"]]) == (
        ["system-changed"],
        [1, 2],
    )


@pytest.mark.parametrize("name", ["test_agent.py", "agent.ts", "README.md"])
def test_source_code_that_spells_out_a_request_does_not_spoil_its_folder(name, calls, tmp_path):
    write_lines(tmp_path / "a.jsonl", calls)
    (tmp_path / name).write_text('def f():\n    return {"messages": [a, *b], "model": c}: d\n')
    assert outcome(tmp_path) == (0, [])
    assert name in said(tmp_path)


def test_a_refusal_printed_in_a_debug_log_is_an_error(calls, tmp_path):
    data = (
        debug_log([calls[1] | {"status": 400}]) + f"BadRequestError: Error code: 400 - {REFUSAL}\n".encode()
    )
    (path := tmp_path / "log").write_bytes(data)
    assert outcome(path) == (1, ["unexplained-mismatch"])


def test_overlapping_calls_are_paired_by_id_or_not_at_all(calls, tmp_path):
    records = [{"id": n, side: c[side]} for side in ("request", "response") for n, c in enumerate(calls)]
    records[6:] = records[:5:-1]
    report = audit(write_lines(tmp_path / "log", records))
    assert (report["verdict"], report["totals"]["blocks_inferred"]) == ("pass", 0)
    for record in records:
        del record["id"]
    assert outcome(write_lines(tmp_path / "log", records)) == (3, [])


class PiSession:
    def __init__(self):
        self.entries = [{"type": "session", "version": 3, "id": "s", "cwd": "project"}]
        self.leaf = None
        tool = {"name": "ls", "description": "List.", "parameters": {"type": "object"}}
        self.say("system", "", sections={"intro": "You help."}, toolsAdded=[tool])

    def add(self, kind, **fields):
        self.entries.append({"type": kind, "id": f"e{len(self.entries)}", "parentId": self.leaf} | fields)
        self.leaf = self.entries[-1]["id"]
        return self.leaf

    def say(self, role, content, **fields):
        return self.add("message", message={"role": role, "content": content} | fields)

    def turn(self, **fields):
        number = len(self.entries)
        asked = self.say("user", f"Question {number}")
        source = {"api": "anthropic-messages", "provider": "anthropic", "model": MODEL}
        source |= {"providerThinkingLevel": "high"} | fields
        for step, block in enumerate(
            [{"type": "toolCall", "id": f"c{number}", "name": "ls"}, {"type": "text", "text": f"A{number}"}]
        ):
            thinking = {"type": "thinking", "thinking": "", "thinkingSignature": f"s{number}.{step}"}
            self.say("assistant", [thinking, block], **source)
            if step == 0:
                self.say("toolResult", [{"type": "text", "text": "a.txt"}], toolCallId=f"c{number}")
        return asked

    def outcome(self, folder):
        return outcome(write_lines(folder / "session.jsonl", self.entries))


def test_pi_appends_its_changes_and_may_branch(tmp_path):
    session = PiSession()
    session.turn()
    fork = session.leaf
    session.say("system", "", sections={"intro": "Be brief."}, toolsRemoved=[{"name": "ls"}])
    session.turn(providerThinkingLevel="low")
    session.leaf = fork
    session.add("branch_summary", summary="We tried brevity.")
    session.say("assistant", [], stopReason="aborted", api="anthropic-messages", model=MODEL)
    session.turn()
    assert session.outcome(tmp_path) == (0, [])


def test_pi_compaction_that_keeps_thinking_is_an_edit(tmp_path):
    session = PiSession()
    session.turn()
    kept = session.turn()
    session.add(
        "compaction", summary="So far.", firstKeptEntryId=kept, systemMessage=session.entries[1]["message"]
    )
    session.turn()
    assert session.outcome(tmp_path) == (1, ["history-summarized", "error-hidden"])


def test_pi_context_edit(tmp_path):
    session = PiSession()
    asked = session.turn()
    session.add("context_edit", targetId=asked, replacement={"content": "Another question"})
    session.turn()
    assert session.outcome(tmp_path) == (1, ["first-message-changed", "error-hidden"])


def test_a_drop_in_a_pi_session_is_an_error(tmp_path):
    session = PiSession()
    session.turn()
    session.turn(
        diagnostics=[{"type": "anthropic_input_transformations", "details": {"transformations": [DROP]}}]
    )
    assert session.outcome(tmp_path) == (1, ["unexplained-mismatch"])


@pytest.mark.parametrize("gap", ["provider", "api", "parent", "system"])
def test_what_a_pi_session_does_not_show_is_no_pass(gap, tmp_path):
    session = PiSession()
    session.turn()
    session.say("system", "Be brief.")
    session.leaf = {"parent": "lost", "system": None}.get(gap, session.leaf)
    session.turn(**{gap: "other"})
    assert session.outcome(tmp_path) == (3, [])


def transcript(calls, **more):
    rows = [{"type": "queue-operation", "sessionId": "s"}]
    for call in calls:
        for block in call["response"]["content"]:
            message = call["response"] | {"content": [block]} | more
            rows.append({"type": "assistant", "sessionId": "s", "isSidechain": False, "message": message})
    return rows


def test_a_claude_code_transcript_shows_only_drops(calls, tmp_path):
    path = write_lines(tmp_path / "log", transcript(calls))
    assert (outcome(path), audit(path)["totals"]["requests_not_checked"]) == ((3, []), 6)
    assert "Claude Code" in said(path)
    write_lines(path, transcript(calls[1:2], input_transformations=[DROP]))
    assert outcome(path) == (1, ["unexplained-mismatch"])


CHAT = [user("Hello."), {"role": "assistant", "content": "Hi.", "thinking_blocks": []}, user("More.")]
UNUSABLE = {
    "HAR": b"30:9:websocket;0:~4:type;4:http;}",
    "TypeScript": b"[log_0a1b2c] sending request {\n  body: { messages: [ [Object] ] }\n}\n",
    "OpenAI's chat format": as_lines([{"model": MODEL, "max_tokens": 9, "messages": CHAT}]),
    "as OpenAI's": as_lines(
        [{"request": {"model": MODEL, "messages": CHAT[:1]}, "response": {"choices": []}}]
    ),
    "only messages": as_lines([{"id": 1, "model": MODEL, "messages": [user("Hello.")]}]),
    "has only messages": as_lines([user("Hello."), {"role": "assistant", "content": "Hi."}]),
    "store that": json.dumps({"messages": [{"info": {"role": "user"}, "parts": []}]}, indent=1).encode(),
    "--request-field": as_lines(
        [{"model": MODEL, "max_tokens": 9, "messages": [user("Hello.")], "options": {"tools": []}}]
    ),
}


@pytest.mark.parametrize("words", UNUSABLE)
def test_what_cannot_be_judged_is_named_and_spoils_a_folders_pass(words, calls, tmp_path):
    write_lines(tmp_path / "clean.jsonl", calls)
    (tmp_path / "other").write_bytes(UNUSABLE[words])
    for path in (tmp_path, tmp_path / "other"):
        assert outcome(path) in ((2, []), (3, []))
        assert words in said(path)


def test_files_about_other_things_leave_a_folders_pass(calls, tmp_path):
    write_lines(tmp_path / "clean.jsonl", calls)
    write_lines(tmp_path / "lint.json", [{"messages": [{"ruleId": "a", "line": 1}]}])
    write_lines(tmp_path / "reply.json", [calls[0]["response"]])
    write_lines(tmp_path / "gpt.jsonl", [{"model": "gpt-5", "messages": CHAT}])
    assert outcome(tmp_path) == (0, [])
    assert "OpenAI's format" in said(tmp_path / "gpt.jsonl")


FIELDS = ("--request-field", "llm.http.sent", "--response-field", "llm.got.0")


def own_log(calls, path, store=lambda body: body):
    records = [{"llm": {"http.sent": store(c["request"]), "got": [store(c["response"])]}} for c in calls]
    return write_lines(path, [{"event": "started"}, *records])


@pytest.mark.parametrize("store", [lambda body: body, json.dumps])
def test_a_teams_own_log(store, calls, tmp_path):
    report = audit(own_log(calls, tmp_path / "log", store), *FIELDS)
    assert (report["exit_code"], report["totals"]["blocks_inferred"]) == (0, 0)
    assert outcome(own_log(edited(calls), tmp_path / "log", store), *FIELDS) == (1, ["tools-changed"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), "--request-field"),
        (("--request-field", "llm.typo"), "no record has anything at 'llm.typo'"),
        ((*FIELDS[:3], "llm.typo"), "--response-field: no record"),
        (("--request-field", "llm.http.sent.messages"), "is no request body"),
        (FIELDS[2:], "needs --request-field"),
    ],
)
def test_a_wrong_field_is_an_error(options, words, calls, tmp_path):
    path = own_log(calls, tmp_path / "log")
    assert cli("audit", path, *options).exit_code == 2
    assert words in said(path, *options)


@pytest.mark.parametrize("name", ["system_prompt", "odd\\", "note"])
def test_a_later_body_is_judged_by_its_own_fields(name, calls, tmp_path):
    bodies = [call["request"] | {"note": "fine", "odd\\": 1} for call in calls[:3]]
    bodies += [call["request"] | {"note": "fine"} for call in calls[3:]]
    assert outcome(write_lines(tmp_path / "log", bodies)) == (0, [])
    bodies[-1][name] = {"system": "Another."}
    assert outcome(write_lines(tmp_path / "log", bodies)) == (2, [])


def edited_calls(emulate):
    emulator = emulate(keep_going=True)
    chat = Chat(emulator)
    chat.turn("Go.")
    chat.turn("More.", system="Changed.")
    return lines(emulator.record)


OWN_FIELDS = ("--request-field", "llm.req", "--response-field", "llm.res")


def test_calls_are_found_behind_thousands_of_other_records(emulate, tmp_path):
    calls, noise = edited_calls(emulate), [{"level": "info"}] * 1200
    own = [{"llm": {"req": call["request"], "res": call["response"]}} for call in calls]
    report = audit(write_lines(tmp_path / "own.jsonl", [*noise, *own[:2], *noise, *own[2:]]), *OWN_FIELDS)
    assert (report["exit_code"], report["problems"]) == (1, [])

    (tmp_path / "folder").mkdir()
    write_lines(tmp_path / "folder/good.jsonl", calls[:3])
    write_lines(tmp_path / "folder/late.jsonl", [*noise, *calls])
    assert audit(tmp_path / "folder")["exit_code"] in (1, 2)


def test_a_reply_whose_request_the_logger_left_out_is_not_checked(emulate, tmp_path):
    own = [
        {"llm": {"req": call["request"] if number < 3 else None, "res": call["response"]}}
        for number, call in enumerate(edited_calls(emulate))
    ]
    report = audit(write_lines(tmp_path / "own.jsonl", own), *OWN_FIELDS)
    assert (report["exit_code"], report["totals"]["requests_not_checked"]) == (3, 3)


def test_a_history_that_is_cut_between_two_files_without_responses_is_no_pass(emulate, tmp_path):
    emulator = emulate(keep_going=True)
    chat = Chat(emulator)
    chat.turn("Go.")
    chat.turn("More.")
    chat.request["messages"] = [{"role": "user", "content": "A summary."}, *chat.messages[-3:]]
    chat.turn("And?")
    bodies = [call["request"] for call in lines(emulator.record)]
    (tmp_path / "logs").mkdir()
    write_lines(tmp_path / "logs/1.jsonl", bodies[:6])
    write_lines(tmp_path / "logs/2.jsonl", bodies[6:])
    assert audit(tmp_path / "logs")["exit_code"] in (1, 3)
