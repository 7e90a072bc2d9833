"""What a recording holds, and that making one loses nothing."""

import json
import os
import random
import re
import socket
import subprocess
import sys
from contextlib import suppress

import anthropic
import pytest
from helpers import MISMATCH, MODEL, ROOT, audit, lines, sdk, user
from servers import serve

from prefixkeep import Conversation, Emulator, Guard
from prefixkeep.captures.record import record_of
from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.support.compression import decompressed, zstd
from prefixkeep.wire import errors
from prefixkeep.wire.call import Call
from prefixkeep.wire.routes import batch_of_results, find_route, speaks_other_api
from prefixkeep.wire.safe_errors import safe_error_text

SECRET = "Zq81hunter"
REQUEST = {"model": MODEL, "max_tokens": 100, "messages": [user("Go.")]}
NAMES = ["a.jsonl", "a.jsonl.zst"]
WRITER = """
import json, os, sys
from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.wire.call import Call
writer = CaptureWriter(sys.argv[1], append=True)
def write(text):
    return writer.write(Call(json.dumps({"messages": [{"role": "user", "content": text}]}).encode()))
"""


def call(text):
    return Call(json.dumps(REQUEST | {"messages": [user(text)]}).encode(), url="/v1/messages")


def record(path, *texts, append=True):
    writer = CaptureWriter(path, append=append)
    assert all(writer.write(call(text)) for text in texts)
    writer.close()


def texts_in(path):
    with path.open("rb") as file:
        return [json.loads(line)["request"]["messages"][0]["content"] for line in decompressed(file)]


def in_another_process(path, code):
    command = [sys.executable, "-c", WRITER + code, path]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def noise(size):
    return random.Random(size).randbytes(size).hex()


@pytest.fixture
def stored(tmp_path):
    def store(request=REQUEST, response=None, status=200, url="/v1/messages", headers=()):
        writer = CaptureWriter(tmp_path / "a.jsonl", append=False)
        body = request if isinstance(request, bytes) else json.dumps(request).encode()
        assert writer.write(Call(body, response, status, url, headers=headers))
        writer.close()
        assert SECRET not in (tmp_path / "a.jsonl").read_text()
        [line] = lines(tmp_path / "a.jsonl")
        return line

    return store


@pytest.mark.parametrize("name", NAMES)
def test_an_older_file_stays_until_there_is_an_exchange(tmp_path, name, caplog):
    path = tmp_path / name
    record(path, "old")
    before = path.read_bytes()
    Emulator(record=path).close()
    assert "nothing was recorded" in caplog.text
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        Emulator(record=path, port=taken.getsockname()[1])
    assert path.read_bytes() == before
    path.chmod(0o644)
    with Emulator(record=path) as emulator:
        sdk(emulator).messages.create(**REQUEST)
    assert (texts_in(path), path.stat().st_mode & 0o777) == (["Go."], 0o600)


def test_no_exchange_leaves_no_file_and_a_bad_path_is_refused_at_once(tmp_path):
    Emulator(record=tmp_path / "a.jsonl").close()
    assert not list(tmp_path.iterdir())
    for path in (tmp_path, tmp_path / "missing/a.jsonl"):
        with pytest.raises(OSError, match=tmp_path.name):
            Emulator(record=path)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True), (False, False)])
def test_a_file_is_not_replaced_under_a_writer(tmp_path, name, first, second):
    writer = CaptureWriter(tmp_path / name, append=first)
    with pytest.raises(OSError, match="another writer"):
        CaptureWriter(tmp_path / name, append=second)
    writer.write(call("one"))
    writer.close()
    assert texts_in(tmp_path / name) == ["one"]


@pytest.mark.parametrize(("name", "expected"), [("a.jsonl", ["1", "2", "3"]), ("a.jsonl.zst", ["1", "3"])])
def test_processes_share_a_plain_file_but_not_a_compressed_one(tmp_path, name, expected):
    writer = CaptureWriter(tmp_path / name, append=True)
    writer.write(call("1"))
    other = in_another_process(tmp_path / name, "write('2')")
    writer.write(call("3"))
    writer.close()
    assert (texts_in(tmp_path / name), "another writer" in other.stderr) == (expected, "2" not in expected)


@pytest.mark.parametrize(("name", "expected"), [("a.jsonl", ["1", "2", "3"]), ("a.jsonl.zst", ["1", "3"])])
def test_a_forked_child_is_another_writer(tmp_path, name, expected):
    code = "write('1')\nif not os.fork():\n    write('2')\n    sys.exit()\nos.wait()\nwrite('3')"
    result = in_another_process(tmp_path / name, code)
    assert (texts_in(tmp_path / name), "another writer" in result.stderr) == (expected, "2" not in expected)


@pytest.mark.parametrize("name", NAMES)
def test_guards_in_one_process_share_a_file(emulator, tmp_path, name):
    (tmp_path / "link").symlink_to(tmp_path)
    guards = [Guard(record=tmp_path / name), Guard(record=tmp_path / "link" / name)]
    for guard in (*guards, *guards):
        sdk(emulator, middleware=[guard]).messages.create(**REQUEST)
    guards[0].close()
    sdk(emulator, middleware=[guards[1]]).messages.create(**REQUEST)
    assert texts_in(tmp_path / name) == ["Go."] * 5
    guards[1].close()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "sys.exit()"])
def test_a_writer_that_is_never_closed_loses_no_line(tmp_path, name, end):
    path, expected = tmp_path / name, []
    for _ in range(2):
        in_another_process(path, f"write('a' * 300_000); write('b'); {end}")
        expected += ["a" * 300_000, "b"]
        assert texts_in(path) == expected
    record(path, "c")
    assert texts_in(path) == [*expected, "c"]
    if name.endswith("zst"):
        assert zstd.decompress(path.read_bytes()).count(b"\n") == 5


@pytest.mark.parametrize("cut", [0, 1, 3, 30, 5000])
def test_appending_after_an_open_or_torn_frame_keeps_every_whole_line(tmp_path, cut):
    path, compressor, texts = (
        tmp_path / "a.jsonl.zst",
        zstd.ZstdCompressor(),
        ["a", noise(200_000), noise(9000)],
    )
    data = b"".join(
        compressor.compress(b'{"request": %s}\n' % call(text).request, compressor.FLUSH_BLOCK)
        for text in texts
    )
    path.write_bytes(data[: len(data) - cut])
    record(path, "new")
    assert texts_in(path) == [*texts[: 2 if cut else 3], "new"]
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_appending_would_spoil_is_refused(tmp_path):
    for name, data in (("a.jsonl", zstd.compress(b"{}\n")), ("a.zst", zstd.compress(b"{}\n") + b"rubbish!")):
        (tmp_path / name).write_bytes(data)
        with pytest.raises(OSError, match="cannot record"):
            Guard(record=tmp_path / name)
        assert (tmp_path / name).read_bytes() == data


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("earlier", [[], ["one"]])
def test_a_failed_write_spoils_no_other(tmp_path, name, earlier):
    code = f"""
import random, resource
big = random.Random(1).randbytes(50_000).hex()
[write(text) for text in {earlier}]
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, usual[1]))
print(write(big), write(big))
resource.setrlimit(resource.RLIMIT_FSIZE, usual)
print(write(big), writer.failures, writer.error)
"""
    result = in_another_process(tmp_path / name, code)
    assert result.stdout == "False False\nTrue 2 File too large\n"
    assert result.stderr.count("could not be recorded") == 1
    assert texts_in(tmp_path / name) == [*earlier, random.Random(1).randbytes(50_000).hex()]


@pytest.mark.parametrize("name", NAMES)
def test_a_file_that_log_rotation_empties_starts_afresh(tmp_path, name):
    writer = CaptureWriter(tmp_path / name, append=True)
    writer.write(call("one"))
    os.truncate(tmp_path / name, 0)
    writer.write(call("two"))
    writer.close()
    assert texts_in(tmp_path / name) == ["two"]


def test_what_requests_repeat_is_stored_once(tmp_path):
    record(tmp_path / "a.zst", *[noise(10_000)] * 50)
    assert (tmp_path / "a.zst").stat().st_size < 20_000


@pytest.mark.parametrize("body", [b"", b'{"api_key": "%s' % SECRET.encode(), b'"%s"' % SECRET.encode()])
@pytest.mark.parametrize("status", [200, 400])
def test_an_unreadable_request_leaves_a_line(stored, tmp_path, body, status):
    line = stored(body, status=status)
    assert (line["request"], line["status"]) == ({}, status)
    assert audit(tmp_path / "a.jsonl")["totals"]["requests_not_checked"] == 1


@pytest.mark.parametrize(
    "path",
    [
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/v1/messages/batches",
        "/v1/messages/batches/msgbatch_01/results",
        "/anthropic/v1/messages",
        "/bedrock-mantle/anthropic/v1/messages",
        "/foundry/anthropic/v1/messages/count_tokens",
        "/model/us.anthropic.claude-fable-5-1-v1:0/invoke",
        "/model/arn:aws:bedrock:us-east-1:1:inference-profile%2Fx/invoke-with-response-stream",
        "/model/anthropic.claude-fable-5-1/count-tokens",
        "/model/anthropic.claude-fable-5-1/converse-stream",
        "/v1/projects/p/locations/l/publishers/anthropic/models/claude-fable-5-1@1:streamRawPredict",
        "/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict",
        "/v1/chat/completions",
        "/v1/responses",
        "/api/chat",
        "/unknown",
    ],
)
def test_a_path_keeps_its_meaning_and_nothing_else(stored, path):
    kept = stored(url=f"/{SECRET}{path}?key={SECRET}")["path"]
    for meaning in (find_route, batch_of_results, speaks_other_api):
        assert meaning(kept) == meaning(path)


def test_a_body_loses_its_credentials_and_nothing_else(stored):
    schema = {"type": "object", "properties": {"api_key": {"type": "string"}}}
    use = {"type": "tool_use", "id": "a", "name": "t", "input": {"password": "p", "url": "https://a.test/b"}}
    plain = REQUEST | {
        "messages": [{"role": "assistant", "content": [use]}],
        "tools": [{"name": "t", "input_schema": schema}],
        "output_config": {"format": {"schema": schema}},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "novel": {"cache_key": "k"},
    }
    names = ["api_key", "apiKey", "aws_secret_access_key", "aws_access_key_id", "aws_session_token"]
    sent = plain | dict.fromkeys([*names, "vertex_credentials"], SECRET)
    sent |= {
        "extra_headers": {"x-anything": SECRET},
        "novel": {"cache_key": "k", "client_secret": SECRET},
        "api_base": f"https://u:{SECRET}@a.test/{SECRET}",
        "mcp_servers": [{"name": "m", "url": f"https://m.test?k={SECRET}", "authorization_token": SECRET}],
    }
    kept = plain | {"api_base": "https://a.test", "mcp_servers": [{"name": "m", "url": "https://m.test"}]}
    assert stored(sent)["request"] == kept
    batch = stored({"requests": [{"custom_id": "a", "params": sent}]}, url="/v1/messages/batches")
    assert batch["request"] == {"requests": [{"custom_id": "a", "params": kept}]}


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize(
    "quote",
    ["POST https://a.test/v1?key={}", "x-goog-api-key: {}", "{{'x-litellm-api-key': 'bearer {}'}}", "{}"],
)
def test_no_error_keeps_a_key(stored, status, quote):
    text = quote.format(SECRET)
    error = {"type": "error", "error": {"type": "authentication_error", "message": text, SECRET: text}}
    kept = stored(response=error, status=status)["response"]
    assert (kept["type"], kept["error"]["type"]) == ("error", "authentication_error")
    assert kept["error"]["message"]
    result = {"custom_id": "a", "result": {"type": "errored", "error": error}}
    assert stored(response=[result])["response"][0]["result"] == {"type": "errored", "error": kept}
    batch = {"type": "message_batch", "id": "b", "results_url": text}
    for other in ({"detail": text}, [{"error": text}], text, {"content": [], "error": text}, batch):
        stored(response=other, status=status)


@pytest.mark.parametrize("key", ["sk-1234", "123456", "swordfish", "a/b+c==", "sk-ant-api03-key", "пароль"])
def test_a_key_may_look_like_anything(key):
    assert safe_error_text(f"invalid key {key}.").rstrip("=.") == "invalid key …"


@pytest.mark.parametrize(
    "text",
    [
        *(
            value.format("messages.2.content.10")
            for name, value in vars(errors).items()
            if name.isupper() and isinstance(value, str)
        ),
        "messages.1.content.0.thinking.signature: Field required",
        "messages.0.content.0: Invalid `signature` in `compaction` block",
        "`compaction` block `content` does not match its `signature`",
        "prompt is too long: 250000 tokens > 200000 maximum",
        "messages.3: `tool_use` ids were found without `tool_result` blocks immediately after",
        "model: claude-fable-5-1",
        "compaction_tool_changes_mismatch",
    ],
)
def test_the_apis_own_words_stay(text):
    assert safe_error_text(text) == text


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(
    "message",
    [
        f"messages.1.content.0: {errors.PREFIX_MISMATCH}",
        f"messages.1.content.0: {errors.BAD_SIGNATURE}",
        f"messages.1.content.0: {errors.CANNOT_BE_MODIFIED}",
        "messages.1.content.0: Invalid `data` in `redacted_thinking` block",
        "messages.1.content.0.thinking.signature: Field required",
        "something else",
    ],
)
def test_a_stored_error_means_what_it_meant(stored, status, message):
    inner = errors.ApiError(message).body()
    for body in (
        inner,
        [inner],
        {"message": message},
        {"error": {"novel": f"reason={message}"}},
        {"error": {"type": "overloaded_error", "message": f"{SECRET}/{message}"}},
        {"error": {"message": f"litellm.BadRequestError: {json.dumps(inner).encode()!r}", "code": "400"}},
    ):
        kept = stored(response=body, status=status, headers=[("x-api-key", "a")])["response"]
        assert errors.about_thinking(kept) == errors.about_thinking(body)
        assert errors.status_of(status, kept) == errors.status_of(status, body)


def test_the_documented_line_is_a_capture(tmp_path):
    [line] = re.findall(r'^{"version.*', (ROOT / "docs/reference/captures.md").read_text(), re.M)
    (tmp_path / "a.jsonl").write_text(line)
    assert audit(tmp_path / "a.jsonl")["totals"]["requests"] == 1


def test_a_wrapped_error_about_thinking_is_still_found(cleanup, tmp_path):
    inner = errors.ApiError(f"messages.1.content.0: {errors.PREFIX_MISMATCH}").body()
    wrapped = {"error": {"message": "Provider failed", "metadata": {"raw": f"{SECRET}\n{json.dumps(inner)}"}}}
    server = serve(cleanup, lambda request, _: request.answer(400, json.dumps(wrapped).encode()))
    guard = Guard(record=tmp_path / "a.jsonl")
    with suppress(anthropic.BadRequestError):
        sdk(server, middleware=[guard]).messages.create(**REQUEST)
    text = (tmp_path / "a.jsonl").read_text()
    assert (MISMATCH in text, "messages.1.content.0: " in text, SECRET in text) == (True, True, False)
    assert audit(tmp_path / "a.jsonl")["verdict"] == guard.report().verdict == "fail"


def test_the_store_holds_no_key_and_takes_it_again(cleanup, tmp_path):
    bodies = []

    def answer(request, body):
        bodies.append(json.loads(body))
        reply = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hi."}]}
        request.answer(200, json.dumps(reply).encode(), [("content-type", "application/json")])

    client, store = sdk(serve(cleanup, answer)), f"sqlite:///{tmp_path}/a.db"
    extra = {"api_key": SECRET, "team": "a"}
    Conversation(client, model=MODEL, max_tokens=9, store=store, id="a", extra_body=extra).send("One.")
    Conversation.resume(client, store=store, id="a", extra_body={"api_key": SECRET}).send("Two.")
    assert [(body["api_key"], body["team"]) for body in bodies] == [(SECRET, "a")] * 2
    assert SECRET.encode() not in (tmp_path / "a.db").read_bytes()


def test_a_gateways_settings_beside_an_answer_lose_their_credentials():
    content = [{"type": "tool_use", "id": "a", "name": "log_in", "input": {"api_key": "made up"}}]
    answer = {"type": "message", "content": content, "usage": {"input_tokens": 3}}
    hidden = {
        "api_key": "canary",
        "headers": {"authorization": "canary"},
        "api_base": "https://a.test/canary",
    }
    stored = record_of(Call(b"{}", answer | {"_hidden_params": hidden}, 200))["response"]
    assert stored == answer | {"_hidden_params": {"api_base": "https://a.test"}}
