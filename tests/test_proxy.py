"""`prefixkeep proxy` as a process, in front of the emulator and of plain servers."""

import gzip
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import zlib

import anthropic
import brotli
import httpx2
import pytest
import redis
from helpers import (
    CONTROLS,
    HTTP,
    MODEL,
    ROOT,
    Chat,
    audit,
    command,
    eventually,
    lines,
    post,
    rules,
    sdk,
    tool,
    user,
)
from proxies import metric, own
from servers import serve

BODY = {"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}


@pytest.mark.parametrize("ending", ["jsonl", "jsonl.zst"])
def test_a_silent_edit_shows_in_the_log_the_metrics_and_the_capture(emulate, proxy, tmp_path, ending):
    capture = tmp_path / f"capture.{ending}"
    emulator = emulate(old_account=True)
    watched = proxy(emulator, "--record", capture)
    chat = Chat(watched, betas=[])
    chat.turn("Go.")
    chat.turn("More.", system="PRIVATE")
    eventually(lambda: metric(watched, "affected_requests", rule="system-changed", model=MODEL) == 3)
    assert metric(watched, "findings", rule="system-changed", model=MODEL) == 1
    assert watched.log.read_text().count("error[system-changed]") == 1
    page = own(watched, "report").data.decode()
    assert "system-changed" in page
    assert "PRIVATE" not in page + watched.log.read_text()
    assert own(watched, "report", headers={"host": "rebound.example"}).status == 403
    assert own(watched, "health").status == 200

    watched.kill()
    watched.wait()
    report = audit(capture)
    assert (rules(report), report["totals"]["requests"], report["problems"]) == (["system-changed"], 6, [])
    assert capture.stat().st_mode & 0o077 == 0
    restarted = proxy(emulator, "--record", capture)
    post(restarted.url, BODY)
    eventually(lambda: audit(capture)["totals"]["requests"] == 7)


def test_bodies_headers_and_any_path_pass_unchanged(cleanup, proxy):
    seen = []

    def handle(request, body):
        seen.append(
            (
                request.command,
                request.path,
                body,
                {name.lower(): value for name, value in request.headers.items()},
            )
        )
        request.answer(
            307, b"\xff" + body, [("location", "/elsewhere"), ("set-cookie", "a=1"), ("set-cookie", "b=2")]
        )

    upstream = serve(cleanup, handle)
    plain, adding = proxy(f"{upstream.url}/base/"), proxy(upstream, "--add-beta")
    odd = b'{ "messages" :\t[1.0, "\xff"] }' + b" " * 3_000_000
    for method, path, body in (
        ("POST", "/v1/messages?beta=true", odd),
        ("PUT", "/a%2Fb//c?x=%20", b"x"),
        ("GET", "/v1/models", None),
    ):
        headers = {"anthropic-beta": "x", "x-api-key": "k"}
        response = HTTP.request(method, plain.url + path, body=body, headers=headers, redirect=False)
        HTTP.request(method, f"{upstream.url}/base{path}", body=body, headers=headers, redirect=False)
        assert seen[-2] == seen[-1]
        assert (response.status, response.data, response.headers.getlist("set-cookie")) == (
            307,
            b"\xff" + (body or b""),
            ["a=1", "b=2"],
        )
    eventually(lambda: metric(plain, "observer_faults", kind="unreadable") == 1)
    post(adding.url, odd, ["x"])
    assert (seen[-1][2], seen[-1][3]["anthropic-beta"]) == (odd, f"x,{CONTROLS}")


def test_a_stream_is_not_buffered_and_leaving_cancels_upstream(cleanup, proxy):
    closed = threading.Event()

    def handle(request, body):
        request.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nfirst\r\n")
        request.close_connection = request.rfile.read(1) == b""
        closed.set()

    watched = proxy(serve(cleanup, handle))
    with httpx2.stream("POST", f"{watched.url}/v1/messages", json=BODY) as response:
        pieces = response.iter_raw()
        assert next(pieces) == b"first"
        assert not closed.is_set()
    assert closed.wait(20)


def test_errors_cuts_and_the_apis_own_verdicts(emulate, proxy, free_port):
    emulator = emulate(old_account=True)
    watched = proxy(emulator, "--add-beta", "--show-content")
    chat = Chat(watched, betas=[], tools=[])
    chat.turn("Go.")
    chat.messages.append(user("More."))
    chat.ask(system="PRIVATE")
    assert chat.refusal(system="PRIVATE", model="claude-fable-5-2")["status"] == 400
    emulator.script.add({"cut_after": 4})
    with pytest.raises((anthropic.APIConnectionError, httpx2.RemoteProtocolError)):
        list(chat.ask(stream=True))
    eventually(lambda: metric(watched, "requests") == 4)
    assert (
        metric(watched, "api_transformations", type="thinking_mismatch_allowed"),
        metric(watched, "api_prefix_errors"),
    ) == (1, 1)
    assert b"PRIVATE" in own(watched, "report").data
    assert post(proxy(f"http://127.0.0.1:{free_port()}").url, BODY).status == 502


@pytest.mark.parametrize("size", [10, 2_000_000])
def test_a_request_that_cannot_be_forwarded_is_judged_whatever_its_size(cleanup, proxy, size):
    deaf = cleanup.enter_context(socket.socket())
    deaf.bind(("127.0.0.1", 0))
    watched = proxy(f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert post(watched.url, BODY | {"system": "x" * size}).status == 502
    eventually(lambda: metric(watched, "requests") == 1)


@pytest.mark.parametrize(
    ("name", "compress"), [("gzip", gzip.compress), ("br", brotli.compress), ("deflate", zlib.compress)]
)
def test_compressed_responses_are_judged(cleanup, emulator, proxy, name, compress):
    def handle(request, body):
        headers = [("content-encoding", name), ("content-type", "application/json")]
        request.answer(200, compress(post(emulator.url, body).data), headers)

    watched = proxy(serve(cleanup, handle))
    Chat(watched).turn("Go.")
    eventually(lambda: metric(watched, "blocks", state="valid") == 3)


def test_the_capture_holds_no_credentials_and_a_full_disk_fails_no_request(emulator, proxy, tmp_path):
    watched = proxy(emulator, "--record", tmp_path / "a.jsonl")
    body = BODY | {
        "mcp_servers": [
            {"name": "a", "url": "https://u:SECRET@a.invalid/?k=SECRET", "authorization_token": "SECRET"}
        ]
    }
    post(watched.url, body, key="SECRET", path="/v1/messages?key=SECRET")
    post(
        watched.url,
        {"requests": [{"custom_id": "a", "params": body}]},
        key="SECRET",
        path="/v1/messages/batches",
    )
    eventually(lambda: (tmp_path / "a.jsonl").read_text().count("\n") == 2)
    assert "SECRET" not in (tmp_path / "a.jsonl").read_text()
    full = proxy(emulator, "--record", "/dev/full")
    Chat(full).turn("Go.")
    eventually(lambda: (metric(full, "observer_faults", kind="record"), metric(full, "requests")) == (3, 3))


def test_sigterm_drains_an_open_stream(emulator, proxy, tmp_path):
    emulator.script.add({"delay": 0.1})
    watched = proxy(emulator, "--record", tmp_path / "a.jsonl")
    with sdk(watched).messages.stream(**BODY) as stream:
        watched.send_signal(signal.SIGTERM)
        assert stream.get_final_message().stop_reason == "end_turn"
    assert watched.wait(20) == 0
    assert lines(tmp_path / "a.jsonl")[0]["response"]["stop_reason"] == "end_turn"


@pytest.fixture
def redis_server(free_port, tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    port = free_port()
    arguments = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", tmp_path]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as server:
        next(line for line in server.stdout if b"Ready to accept" in line)
        server.url = f"redis://127.0.0.1:{port}"
        yield server
        server.kill()


def test_two_replicas_share_a_ledger_and_outlive_it(emulate, proxy, redis_server, tmp_path):
    emulator = emulate(old_account=True)
    one, two = (
        proxy(emulator, "--ledger", redis_server.url, "--show-content", "--record", tmp_path / f"{n}.jsonl")
        for n in "ab"
    )
    chat = Chat(one, betas=[], tools=[tool("PRIVATE")], system="PRIVATE", tool_choice={"type": "none"})
    chat.turn("PRIVATE")
    chat.client = sdk(two)
    chat.turn("More.", system="Changed.")
    eventually(lambda: metric(two, "findings", rule="system-changed") == 1)
    eventually(lambda: "there is no diff" in two.log.read_text())  # the metric moves before the log does
    assert rules(audit(tmp_path / "a.jsonl", tmp_path / "b.jsonl")) == ["system-changed"]
    with redis.Redis.from_url(redis_server.url) as store:
        eventually(lambda: len(store.keys()) == 2)
        assert all(store.ttl(key) > 0 and b"PRIVATE" not in store.get(key) for key in store.scan_iter())

    assert own(two, "ready").json() == {"ready": True, "ledger": "ok"}
    redis_server.kill()
    eventually(lambda: metric(two, "backend_up", backend="ledger") == 0)
    assert (own(two, "ready").status, own(two, "ready").json()["ledger"]) == (200, "unreachable")
    other = Chat(one, tools=[])
    other.turn("Go.")
    other.client = sdk(two)
    other.turn("More.")
    eventually(lambda: metric(two, "blocks", state="unverifiable") == 1)
    assert metric(two, "observer_faults", kind="ledger") > 0


def test_a_ledger_that_hangs_delays_no_request(emulator, proxy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}?socket_timeout=600"
        chat = Chat(watched := proxy(emulator, "--ledger", url), timeout=30)
        chat.turn("Go.")
        # The first connection is the check for `ready`. From the second on, the observer is known to wait.
        with silent.accept()[0], silent.accept()[0] as waiting:
            assert waiting.recv(1)
            chat.turn("More.")
            assert (len(chat.messages), metric(watched, "requests")) == (12, 0)
            silent.close()
    eventually(lambda: metric(watched, "requests") == 6)


def test_requests_are_still_judged_while_the_ledger_hangs(emulator, proxy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        watched = proxy(emulator, "--ledger", f"redis://127.0.0.1:{silent.getsockname()[1]}")
        Chat(watched).turn("Go.")
        eventually(lambda: metric(watched, "requests") == 3)


def test_run_against_an_upstream_with_the_users_key(emulate, monkeypatch):
    emulator = emulate(old_account=True)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "own-key")
    agent = [sys.executable, ROOT / "src/prefixkeep/cli/demo_agent.py"]
    result = command("run", "--upstream", emulator.url, "--format", "json", "--", *agent)
    assert (result.returncode, rules(json.loads(result.stdout))) == (1, ["system-changed"])
    assert command("run", "--upstream", emulator.url, "--seed", 1, "--", *agent).returncode == 2
    assert command("proxy").returncode == 2
