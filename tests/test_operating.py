"""What an operator relies on: readiness, the admin port, the environment, the JSON log and the alerts."""

import json
import re
import signal
import socket
import subprocess
import threading
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import psutil
import pytest
from helpers import HTTP, MODEL, PREFIXKEEP, ROOT, Chat, cli, eventually, post, sdk, strip_thinking, user
from proxies import metric, own
from servers import serve

from prefixkeep.cli import main
from prefixkeep.config import Settings
from prefixkeep.proxy.observer import Observer
from prefixkeep.proxy.server import Proxy

BODY = {"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}


@pytest.mark.parametrize("has_admin_port", [False, True])
def test_ready_gives_503_from_sigterm_on_while_requests_are_still_served(
    cleanup, proxy, free_port, has_admin_port
):
    arrived, may_answer, port = threading.Event(), threading.Event(), free_port()

    def handle(request, body):
        if request.path == "/slow":
            arrived.set()
            may_answer.wait(60)
        request.answer(200, b"done")

    watched = proxy(serve(cleanup, handle), *["--admin-port", port] * has_admin_port)
    admin = SimpleNamespace(url=f"http://127.0.0.1:{port}") if has_admin_port else watched
    assert (own(admin, "ready").status, own(admin, "ready").json()) == (200, {"ready": True})
    answers = []
    slow = threading.Thread(target=lambda: answers.append(HTTP.request("GET", f"{watched.url}/slow").data))
    slow.start()
    arrived.wait(60)
    watched.send_signal(signal.SIGTERM)
    eventually(lambda: own(admin, "ready").status == 503)
    late = HTTP.request("GET", f"{watched.url}/late")
    assert (own(admin, "health").status, late.data, late.headers["connection"]) == (200, b"done", "close")
    may_answer.set()
    slow.join()
    assert (answers, watched.wait(20)) == ([b"done"], 0)


def test_the_admin_port_has_our_routes_and_no_others(cleanup, proxy, free_port):
    forwarded, port = [], free_port()
    upstream = serve(cleanup, lambda request, _: (forwarded.append(request.path), request.answer(200, b"")))
    watched = proxy(upstream, "--admin-port", port)
    admin = SimpleNamespace(url=f"http://127.0.0.1:{port}")
    for route in ("health", "ready", "metrics", "report"):
        assert (own(admin, route).status, own(watched, route).status) == (200, 404)
    assert (post(admin.url, BODY).status, forwarded) == (404, [])


def test_a_store_that_cannot_be_reached_shows_and_fails_nothing(emulator, proxy, free_port, tmp_path):
    away = f"postgresql://app:hunter2@127.0.0.1:{free_port()}/db"
    for store, state in ((f"sqlite:///{tmp_path}/r.db", "ok"), (away, "unreachable")):
        watched = proxy(emulator, "--repair", "--store", store, "--log-format", "json")
        ready = own(watched, "ready")
        assert (ready.status, ready.json()) == (200, {"ready": True, "store": state})
        assert (
            f'prefixkeep_backend_up{{backend="store"}} {state == "ok":.1f}'
            in own(watched, "metrics").data.decode()
        )
    log = watched.log.read_text()
    assert {json.loads(line)["level"] for line in log.splitlines()} == {"warning"} and "hunter2" not in log


def test_every_option_can_come_from_the_environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").touch()
    special = {"upstream": "http://127.0.0.1:1", "log-format": "json", "repair-keep": "It is .*"}
    typed, command = [], main.commands["proxy"]
    for option in command.params:
        name = option.opts[0].removeprefix("--")
        is_number = option.type.name in ("integer range", "seconds", "percent")
        value = "true" if option.is_flag else special.get(name, "7" if is_number else "a")
        typed += [f"--{name}"] if option.is_flag else [f"--{name}", value]
        monkeypatch.setenv(f"PREFIXKEEP_{name.upper().replace('-', '_')}", value)
    assert command.make_context("proxy", []).params == command.make_context("proxy", typed).params

    monkeypatch.setenv("PREFIXKEEP_REPAIR", "false")
    monkeypatch.setenv("PREFIXKEEP_REPAIR_KEEP", "It is .*\nMode: .*")
    monkeypatch.setenv("PREFIXKEEP_PORT", "tcp://10.0.0.7:8766")  # as Kubernetes sets it
    given = command.make_context("proxy", ["--drain", "1"]).params
    assert [given[name] for name in ("repair", "repair_keep", "port", "drain")] == [
        *(False, ("It is .*", "Mode: .*"), 8766, 1)
    ]
    monkeypatch.setenv("PREFIXKEEP_REPAIR_SHARE", "ten")
    assert "PREFIXKEEP_REPAIR_SHARE" in cli("proxy").stderr


def test_the_json_log_has_one_object_a_line_on_both_streams(emulate, tmp_path):
    emulator = emulate(old_account=True)
    options = ["--upstream", emulator.url, "--port", "0", "--log-format", "json", "--app-header", "x-app"]
    options += ["--baseline", tmp_path / "known.json", "--update-baseline"]
    with subprocess.Popen(
        [*PREFIXKEEP, "proxy", *options], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            started = json.loads(process.stdout.readline())
            server = SimpleNamespace(url=started["message"].split("=")[1].split()[0])
            chat = Chat(None, sdk(server, default_headers={"x-app": 'a"b'}), betas=[], tools=[])
            chat.turn("Go.")
            request_id = chat.turn("More.", system="PRIVATE")._request_id
            post(server.url, b"{")
        finally:
            process.terminate()
        log = process.stdout.read()
    entries = [started, *map(json.loads, log.splitlines())]
    assert all(datetime.fromisoformat(entry["time"]).tzinfo and entry["message"] for entry in entries)
    [found] = [entry for entry in entries if entry.get("rule") == "system-changed"]
    assert (found["level"], found["app"], found["request_id"]) == ("error", 'a"b', request_id)
    assert len(entries) >= 3 and "PRIVATE" not in log
    page = (ROOT / "docs/reference/proxy.md").read_text()
    assert [name for name in found if f"`{name}`" not in page] == []


def test_a_failure_to_start_is_in_the_json_log_too():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ["--log-format", "json", "--port", taken.getsockname()[1]]
        result = cli("proxy", "--upstream", "http://127.0.0.1:1", *options)
    assert (result.exit_code, json.loads(result.stderr)["level"]) == (2, "error")


@pytest.mark.parametrize(
    ("filters", "edits", "repair", "lost"),
    [(0, 0, 0, 0), (1, 0, 0, 3), (0, 1, 0, 3), (1, 1, 0, 3), (1, 0, 1, 0), (0, 1, 1, 3)],
)
def test_each_lost_block_is_counted_once(emulate, proxy, tmp_path, filters, edits, repair, lost):
    options = ["--repair", "--store", f"sqlite:///{tmp_path}/r.db"] * repair
    watched = proxy(emulate(old_account=True), "--app-header", "x-app", *options)
    chat = Chat(None, sdk(watched, default_headers={"x-app": "shop"}), betas=[], tools=[])
    for word in ("red", "green", "blue", "grey"):
        chat.turn("Go.", system=f"Say {word if edits else 'it'}.")
        strip_thinking(*chat.messages * filters)
    eventually(lambda: metric(watched, "requests") == 4)
    assert (metric(watched, "lost_blocks", app="shop"), metric(watched, "lost_blocks")) == (lost, lost)


def test_the_documented_alerts_and_metrics_are_the_proxys(emulator, proxy, tmp_path):
    watched = proxy(emulator, "--repair", "--store", f"sqlite:///{tmp_path}/r.db")
    offered = set(re.findall(r"^# TYPE (\w+)(?<!_created) ", own(watched, "metrics").data.decode(), re.M))
    alerts, reference = (
        (ROOT / name).read_text() for name in ("docs/production.md", "docs/reference/proxy.md")
    )
    assert {"prefixkeep_lost_blocks_total"} <= set(re.findall(r"\bprefixkeep_\w+", alerts)) <= offered
    assert set(re.findall(r"\bprefixkeep_\w+", reference)) == offered
    assert [
        each.opts[0] for each in main.commands["proxy"].params if f"`{each.opts[0]}" not in reference
    ] == []


@pytest.mark.skipif(not hasattr(socket, "TCP_KEEPIDLE"), reason="needs Linux")
def test_an_upstream_connection_has_the_sdks_keep_alive(cleanup):
    upstream = serve(cleanup, lambda request, _: request.answer(200, b""))
    post(cleanup.enter_context(closing(Proxy(upstream.url, Observer(Settings())))).url, BODY)
    [ours] = [each for each in psutil.Process().net_connections() if upstream.server_port in each.raddr]
    with socket.fromfd(ours.fd, socket.AF_INET, socket.SOCK_STREAM) as connection:
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
        assert [connection.getsockopt(socket.IPPROTO_TCP, name) for name in names] == [60, 60, 5]
