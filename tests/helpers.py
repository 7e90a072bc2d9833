import json
import os
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import anthropic
import pytest
import urllib3
from click.testing import CliRunner

from prefixkeep.cli import main

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
PREFIXKEEP = [sys.executable, "-m", "prefixkeep"]
MODEL = "claude-fable-5-1"
CONTROLS = "thinking-binding-controls-2026-08-01"
CLEAR_AT = "mid-conversation-system-clear-at-2026-08-21"
EFFORT = "mid-conversation-output-config-2026-07-01"
INLINE = "inline-tools-2026-09-15"
BY_REFERENCE = "mid-conversation-tool-changes-2026-07-01"
COMPACT = "compact-2026-09-04"
MISMATCH = "The block is bound to a different conversation"
THINKING = ("thinking", "redacted_thinking")
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the usual certificates takes longer than most tests
HTTP = urllib3.PoolManager(retries=False, timeout=60, maxsize=8)


def tool(name, **more):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    return {"name": name, "description": f"The {name} tool.", "input_schema": schema} | more


def text(value):
    return {"type": "text", "text": value}


def user(content):
    return {"role": "user", "content": content}


def behavior(value):
    return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": value}}


def strip_thinking(*messages):
    for message in messages:
        if not isinstance(message["content"], str):
            message["content"] = [block for block in message["content"] if block["type"] not in THINKING]


def as_message(reply):
    return {"role": "assistant", "content": reply.to_dict()["content"]}


def sdk(server, **options):
    defaults = {"base_url": server.url, "api_key": "test-key", "max_retries": 0}
    return anthropic.Anthropic(
        **defaults | {"http_client": anthropic.DefaultHttpxClient(verify=_TLS)} | options
    )


def post(url, body, betas=(), key="test-key", path="/v1/messages"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"x-api-key": key, "content-type": "application/json"}
    return HTTP.request("POST", url + path, body=data, headers=headers | {"anthropic-beta": ",".join(betas)})


class Chat:
    """A hand-kept history over the official SDK, which a test may edit as it likes."""

    def __init__(self, server, client=None, **request):
        self.client = client or sdk(server)
        self.request = {
            "model": MODEL,
            "max_tokens": 1024,
            "system": "You are a travel assistant.",
            "tools": [tool("weather"), tool("trains")],
            "betas": [CONTROLS],
            "messages": [],
        } | request

    @property
    def messages(self):
        return self.request["messages"]

    def ask(self, **changes):
        """Sends the history as it stands, and keeps nothing."""
        return self.client.beta.messages.create(**self.request | changes)

    def refusal(self, **changes):
        with pytest.raises(anthropic.APIStatusError) as caught:
            self.ask(**changes)
        return caught.value.body.get("error", caught.value.body) | {"status": caught.value.status_code}

    def step(self, **changes):
        reply = self.ask(**changes)
        self.messages.append(as_message(reply))
        return reply

    def answer_calls(self):
        calls = [block for block in self.messages[-1]["content"] if block["type"] == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "Sunny."} for call in calls]
        self.messages.append(user(results))

    def turn(self, *opening, **changes):
        """With tools: a user message, two tool rounds and an answer, which is six messages."""
        self.messages.extend(message if isinstance(message, dict) else user(message) for message in opening)
        while (reply := self.step(**changes)).stop_reason == "tool_use":
            self.answer_calls()
        return reply

    def dropped(self, **changes):
        entries = self.ask(thinking=behavior("drop_block"), **changes).input_transformations
        return [int(entry.path.split(".")[1]) for entry in entries]


def cli(*arguments, **options):
    return CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False, **options
    )


def command(*arguments, **options):
    arguments = [*PREFIXKEEP, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=180, check=False, **options)


@contextmanager
def serving(*arguments, log=None):
    """A `serve` or `proxy` process, with its address as `.url`."""
    arguments = [*PREFIXKEEP, *map(str, arguments), "--port", "0"]
    with open(log or os.devnull, "w") as errors:
        process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=errors, text=True)
    with process:
        try:
            process.url = process.stdout.readline().split("=")[1].split()[0]
            yield process
        finally:
            process.kill()


def audit(*arguments):
    result = cli("audit", "--format", "json", *arguments)
    report = json.loads(result.stdout)
    assert result.exit_code == report["exit_code"]
    return report


def rules(report, severity="error"):
    findings = report["findings"] if isinstance(report, dict) else report.findings
    pairs = [(f["rule"], f["severity"]) if isinstance(f, dict) else (f.rule, f.severity) for f in findings]
    return [rule for rule, own in pairs if own == severity]


def failing_requests(report):
    return [request["index"] for request in report["requests"] if request["failing"]]


def agreed_report(emulator, *options):
    """The audit of an emulator's capture, once it is shown to agree with the emulator's own report."""
    audited, own = audit(emulator.record, *options), emulator.report()
    by_ledger = {request["index"]: request["failing"] for request in audited["requests"]}
    assert {row.index: row.failing for row in own.requests}.items() <= by_ledger.items()
    assert rules(audited) == rules(own)
    assert audited["disagreements"] == []
    return audited


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
