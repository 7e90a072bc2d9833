"""Logs that do not show the requests. Each is named, with what to do, and none lets its folder pass."""

import csv
import io
import json

import pytest
from helpers import MODEL, audit, cli, rules, text, user, write_lines

from prefixkeep.wire import errors

THOUGHT = {"type": "thinking", "thinking": "", "signature": "c2lnbmF0dXJlIG9mIHRoZSBmaXJzdCByZXBseQ"}
REPLY = {"type": "message", "role": "assistant", "model": MODEL, "content": [THOUGHT, text("Hi.")]}
FIRST = {"model": MODEL, "max_tokens": 99, "system": "A", "messages": [user("One.")]}
SECOND = FIRST | {
    "messages": [user("One."), {"role": "assistant", "content": REPLY["content"]}, user("Two.")]
}
CALLS = [(FIRST, REPLY), (SECOND | {"system": "B"}, REPLY | {"content": [text("Done.")]})]
SAID = [{"role": "system", "content": "A"}, user("One.")]
RECORD = "prefixkeep proxy --record"


def generation(model=MODEL, **more):
    return {
        "id": "o",
        "traceId": "t",
        "type": "GENERATION",
        "model": model,
        "input": SAID,
        "output": "Hi.",
    } | more


def span(model=MODEL, **more):
    attributes = {"gen_ai.request.model": model, "gen_ai.input.messages": json.dumps(SAID)} | more
    return {"name": "chat", "context": {"trace_id": "0x1", "span_id": "0x2"}, "attributes": attributes}


def otlp(model=MODEL):
    pairs = [
        {"key": key, "value": {"stringValue": value}} for key, value in span(model)["attributes"].items()
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "1", "attributes": pairs}]}]}]}


def table(model=MODEL):
    writer = csv.DictWriter(out := io.StringIO(), list(generation()), quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerow(generation(model))
    return out.getvalue()


def as_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


LOGS = {
    "Langfuse lines": lambda model: as_lines(generation(type="SPAN", model=None), generation(model)),
    "Langfuse array": lambda model: json.dumps([generation(model)], indent=2),
    "Langfuse page": lambda model: json.dumps({"data": [generation(model)], "meta": {"page": 1}}),
    "Langfuse trace": lambda model: json.dumps(
        {"id": "t", "input": None, "observations": [generation(model)]}
    ),
    "Langfuse table": table,
    "OpenTelemetry collector": lambda model: as_lines(otlp(model), otlp(model)),
    "OpenTelemetry console": lambda model: f"{json.dumps(span(model), indent=4)}\n" * 2,
    "OpenTelemetry Jaeger": lambda model: json.dumps({"data": [{"traceID": "1", "spans": [span(model)]}]}),
    "OpenAI chat": lambda model: as_lines({"model": model, "messages": SAID}),
    "OpenAI chat without a prompt": lambda model: as_lines(
        {"request": {"model": model, "messages": SAID[1:]}, "response": {"choices": []}}
    ),
    "OpenAI batch": lambda model: as_lines(
        {"custom_id": "1", "url": "/v1/chat/completions", "body": {"model": model, "messages": SAID[1:]}}
    ),
    "OpenAI responses": lambda model: as_lines(
        {"request": {"model": model, "instructions": "A", "input": SAID[1:]}, "response": {"output": []}}
    ),
    "OpenAI responses alone": lambda model: as_lines({"model": model, "input": SAID}),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_of_calls_to_claude_is_named_and_one_of_other_calls_is_passed_over(tmp_path, name):
    write_lines(tmp_path / "good.jsonl", [{"request": FIRST, "response": REPLY}, {"request": SECOND}])
    (log := tmp_path / "log").write_text(LOGS[name](MODEL))
    for target in (log, tmp_path):
        result = cli("audit", target)
        assert result.exit_code in (2, 3)
        assert name.split()[0] in result.output and RECORD in result.output
        assert "no request could be judged" not in result.output
    log.write_text(LOGS[name]("gpt-5"))
    assert audit(tmp_path)["verdict"] == "pass"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda request, reply: generation(input=request, output=reply),
        lambda request, reply: span(
            **{"input.value": json.dumps(request), "output.value": json.dumps(reply)}
        ),
    ],
)
def test_an_export_with_whole_bodies_names_the_options_that_read_it(tmp_path, wrap):
    log = write_lines(tmp_path / "spans.jsonl", [wrap(*call) for call in CALLS])
    [problem] = audit(log)["problems"]
    assert rules(audit(log, *problem["message"].split("`")[1].split())) == ["system-changed"]


@pytest.mark.parametrize("is_tree", [False, True])
def test_an_old_pi_session_says_that_it_lacks_the_system_prompt(tmp_path, is_tree):
    reply = {"role": "assistant", "content": [text("Hi.")], "api": "anthropic-messages", "model": MODEL}
    entries = [
        {"type": "message", "message": message} | ({"id": own, "parentId": parent} if is_tree else {})
        for message, own, parent in ((user("One."), "a", None), (reply, "b", "a"))
    ]
    result = cli("audit", write_lines(tmp_path / "a", [{"type": "session", "id": "s", "cwd": "/"}, *entries]))
    assert (result.exit_code, "lacks their system prompt" in result.output) == (3, True)


DROP = {"type": "thinking_dropped", "path": "messages.1.content.0", "reason": "prefix_binding_mismatch"}
REFUSAL = f"API Error: 400 messages.1.content.0: {errors.PREFIX_MISMATCH} {errors.TOOLS_DIFFER}"


@pytest.mark.parametrize(
    ("last", "code", "said"),
    [
        ({"input_transformations": []}, 3, "stream-json"),
        ({"input_transformations": [DROP]}, 1, "1 thinking block invalid; dropped"),
        ({"model": "<synthetic>", "content": [text(REFUSAL)]}, 1, "The `tools` list differs"),
    ],
)
def test_stream_json_gives_what_the_api_said(tmp_path, last, code, said):
    own = {"session_id": "s", "parent_tool_use_id": None}
    records = [
        {"type": "system", "subtype": "init", "session_id": "s", "tools": ["Read"]},
        {"type": "assistant", "message": REPLY | {"id": "1"}} | own,
        {"type": "user", "message": user("Two.")} | own,
        {"type": "assistant", "message": REPLY | {"id": "2"} | last} | own,
        {"type": "result", "session_id": "s"},
    ]
    result = cli("audit", write_lines(tmp_path / "out.jsonl", records))
    assert (result.exit_code, said in result.output) == (code, True)
    assert ("request 2, messages.1.content.0" in result.output) == (code == 1)
