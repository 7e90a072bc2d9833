"""`check-gateway` on a sound relay, and on a faulty one for each check."""

import json
import time

import pytest
from helpers import MODEL, cli, post, serving, strip_thinking
from servers import serve


def assistant_turns(body):
    return [
        m["content"] for m in body["messages"] if m["role"] == "assistant" and isinstance(m["content"], list)
    ]


def dropping(unwanted):
    def fault(body, betas):
        for content in assistant_turns(body):
            content[:] = [block for block in content if not unwanted(block)]

    return fault


def hoist(body, betas):
    for message in [message for message in body["messages"] if message["role"] == "system"]:
        body["messages"].remove(message)
        body["system"] += message["content"]


def only_known_fields(body, betas):
    for name in body.keys() - {
        "model",
        "max_tokens",
        "system",
        "thinking",
        "messages",
        "stream",
        "tools",
        "tool_choice",
    }:
        del body[name]


REQUEST_FAULTS = {
    "beta-header": lambda body, betas: betas.clear(),
    "block-binding": lambda body, betas: body["thinking"].pop("block_binding", None),
    "unknown-fields": only_known_fields,
    "unknown-blocks": dropping(lambda block: block["type"].startswith("future")),
    "empty-thinking": dropping(lambda block: block.get("thinking") == ""),
    "redacted-thinking": dropping(lambda block: block["type"] == "redacted_thinking"),
    "signatures": lambda body, betas: [
        b.update(signature="") for c in assistant_turns(body) for b in c if "signature" in b
    ],
    "block-order": lambda body, betas: [
        c.sort(key=lambda b: b["type"] == "tool_use") for c in assistant_turns(body)
    ],
    "system-message": hoist,
    "tools-kept": lambda body, betas: body.get("tool_choice") == {"type": "none"} and body.pop("tools"),
    "stable-additions": lambda body, betas: body.update(system=f"{body['system']} It is {int(time.time())}."),
    "model-switch": lambda body, betas: body["model"] != MODEL and strip_thinking(*body["messages"]),
}
RESPONSE_FAULTS = {
    "input-transformations": lambda data: data.replace(b"input_transformations", b"ignored"),
    "signatures": lambda data: data.replace(b'"signature":"prefixkeep', b'"signature":"'),
}


@pytest.fixture
def check(cleanup, free_port):
    def check(on_request=lambda body, betas: None, on_response=lambda data: data, retry=False):
        port = free_port()

        def handle(request, data):
            if request.path != "/v1/messages":
                request.answer(404, b"")
                return
            body, betas = json.loads(data), request.headers.get("anthropic-beta", "").split(",")
            on_request(body, betas)
            response = post(f"http://127.0.0.1:{port}", body, betas)
            if retry and response.status == 400:
                strip_thinking(*body["messages"])
                response = post(f"http://127.0.0.1:{port}", body, betas)
            request.answer(response.status, on_response(response.data))

        result = cli("check-gateway", "--url", serve(cleanup, handle).url, "--port", port, "--format", "json")
        return result.exit_code, {
            c["name"] for c in json.loads(result.stdout)["checks"] if c["outcome"] == "fail"
        }

    return check


def both(name):
    return 1, {f"{name} (json)", f"{name} (stream)"}


def test_a_relay_that_always_adds_the_same_is_sound(check):
    assert check(lambda body, betas: body.update(system=f"Policy. {body['system']}")) == (0, set())


@pytest.mark.parametrize("name", REQUEST_FAULTS)
def test_each_fault_in_a_request_fails_its_own_check_alone(check, name):
    assert check(on_request=REQUEST_FAULTS[name]) == both(name)


@pytest.mark.parametrize("name", RESPONSE_FAULTS)
def test_each_fault_in_a_response_fails_its_own_check_alone(check, name):
    assert check(on_response=RESPONSE_FAULTS[name]) == both(name)


def test_a_retry_that_hides_the_400(check):
    assert check(retry=True) == both("error-visible")


def test_our_own_proxy_passes(free_port):
    port = free_port()
    with serving("proxy", "--upstream", f"http://127.0.0.1:{port}") as proxy:
        result = cli("check-gateway", "--url", proxy.url, "--port", port)
        assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "PASS  28 pass, 2 skipped")
        assert "skipped  /v1/responses " in result.stdout
        astray = cli("check-gateway", "--url", proxy.url, "--port", free_port())
        assert (astray.exit_code, "Point the gateway's upstream at --port" in astray.stderr) == (2, True)


def test_keeping_only_the_last_turns_thinking_or_a_messages_known_fields(check):
    assert "signatures (json)" in check(lambda body, betas: strip_thinking(*body["messages"][:-2]))[1]
    assert check(lambda body, betas: body["messages"][0].pop("future_message", None)) == both(
        "unknown-fields"
    )
