"""`check-gateway` on gateways that speak OpenAI's formats, and with `--header`."""

import base64
import json

import pytest
from helpers import THINKING, cli, post
from servers import serve

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
REPLIES = ("answer", "tool-call", "empty-thinking", "redacted-thinking", "block-order")


def to_messages(body, rebuild):
    """This gateway hands the client each turn whole, as one opaque text."""
    messages = []
    for item in body.get("messages") or body["input"]:
        if packed := item.get("encrypted_content") or item.get("reasoning_details", [{}])[0].get("data"):
            messages.append({"role": "assistant", "content": rebuild(json.loads(packed))})
        elif item.get("role") == "tool" or item.get("type") == "function_call_output":
            result = {"type": "tool_result", "tool_use_id": item.get("tool_call_id") or item["call_id"]}
            messages.append({"role": "user", "content": [result]})
        elif item.get("role") == "user":
            messages.append(item)
    system = body.get("instructions") or body["messages"][0]["content"]
    tools = [{"name": "lookup", "input_schema": {"type": "object"}}]
    return {"model": body["model"], "max_tokens": 99, "system": system, "tools": tools, "messages": messages}


def from_messages(path, content, stream):
    packed, calls = json.dumps(content), [block["id"] for block in content if block["type"] == "tool_use"]
    if path == RESPONSES:
        output = [{"type": "function_call", "call_id": each} for each in calls]
        whole = {"output": [{"type": "reasoning", "encrypted_content": packed}, *output]}
        events = [{"type": "response.created"}, {"type": "response.completed", "response": whole}]
    else:
        calls = [{"index": index, "id": each} for index, each in enumerate(calls)]
        whole = {"choices": [{"message": {"reasoning_details": [{"data": packed}], "tool_calls": calls}}]}
        deltas = [{"reasoning_details": [{"index": 0, "data": part}]} for part in (packed[:9], packed[9:])]
        deltas += [{"tool_calls": [call]} for call in calls]
        events = [{"choices": [{"delta": delta}]} for delta in deltas]
    lines = [f"data: {json.dumps(event)}\n\n" for event in events]
    return ("".join([*lines, "data: [DONE]\n\n"]) if stream else json.dumps(whole)).encode()


@pytest.fixture
def check(cleanup, free_port):
    def check(*options, rebuild=list, routes=(CHAT, RESPONSES), refuse=lambda request: None, env=None):
        port = free_port()

        def handle(request, data):
            if refusal := refuse(request) or (request.path not in routes and (404, "")):
                request.answer(refusal[0], json.dumps({"error": {"message": refusal[1]}}).encode())
                return
            body = json.loads(data)
            answer = post(f"http://127.0.0.1:{port}", to_messages(body, rebuild))
            if answer.status == 200:
                request.answer(200, from_messages(request.path, answer.json()["content"], body["stream"]))
            else:
                request.answer(answer.status, answer.data)

        url = serve(cleanup, handle).url
        return cli("check-gateway", "--url", url, "--port", port, "--format", "json", *options, env=env)

    return check


def named(result, outcome):
    return {each["name"] for each in json.loads(result.stdout)["checks"] if each["outcome"] == outcome}


def rows(replies, routes=("chat", "responses")):
    return {f"{route}-{name} ({how})" for route in routes for name in replies for how in ("json", "stream")}


def without_thinking(blocks):
    return [block for block in blocks if block["type"] not in THINKING]


@pytest.mark.parametrize(
    ("rebuild", "failing"),
    [
        (list, ()),
        (lambda blocks: sorted(blocks, key=lambda block: block["type"] not in THINKING), ["block-order"]),
        (without_thinking, REPLIES),
        (lambda blocks: blocks if blocks[-1]["type"] == "tool_use" else blocks[1:], ["answer"]),
        (lambda blocks: [block for block in blocks if block.get("thinking") != ""], ["empty-thinking"]),
        (lambda blocks: [block for block in blocks if "data" not in block], ["redacted-thinking"]),
    ],
)
def test_each_way_to_rebuild_a_turn_fails_its_own_checks(check, rebuild, failing):
    result = check(rebuild=rebuild)
    assert (result.exit_code, named(result, "fail")) == (1 if failing else 0, rows(failing))
    assert named(result, "pass") == rows(REPLIES) - rows(failing)


def test_a_missing_route_fails_nothing_and_a_broken_one_is_no_pass(check):
    result = check(routes=[CHAT])
    assert (result.exit_code, named(result, "skipped")) == (0, {"/v1/messages", RESPONSES})
    result = check(refuse=lambda request: request.path == RESPONSES and (500, "internal error"))
    assert (result.exit_code, named(result, "unknown")) == (3, {RESPONSES})
    assert check(routes=[]).exit_code == 2


def test_headers_are_sent_and_never_printed(check):
    config = json.dumps({"provider": "anthropic", "api_key": "s3cr3t-inner"})

    def refuse(request):
        sent = [request.headers.get_all(name) for name in ("x-config", "x-pin", "authorization")]
        if sent != [[config], ["hunter2"], ["Basic Zm9v"]]:
            return 401, "unauthorized"
        quoted = f"{config} s3cr3t-inner hunter2 Zm9v {base64.b64encode(b'hunter2').decode()}"
        return request.path == RESPONSES and (403, quoted)

    headers = [f"X-Config: {config}", "x-pin:hunter2", "Authorization: Basic Zm9v"]
    typed = check(*(word for header in headers for word in ("--header", header)), refuse=refuse)
    assert (named(typed, "pass"), named(typed, "unknown")) == (rows(REPLIES, ["chat"]), {RESPONSES})
    assert check(refuse=refuse, env={"PREFIXKEEP_GATEWAY_HEADERS": "\n".join(headers)}).exit_code == 3
    assert check(refuse=refuse).exit_code == 2
    mistakes = (["x-pin:", "hunter2"], ["x-pin hunter2"], ["x-pin: hunter2\nx: y"], ["hunter2"])
    refused = [check("--header", *words) for words in mistakes]
    assert all(each.exit_code == 2 and "NAME: VALUE" in each.stderr for each in refused)
    printed = "".join(each.output for each in (typed, *refused))
    assert [secret for secret in ("s3cr3t", "hunter2", "Zm9v", "aHVudGVy") if secret in printed] == []
