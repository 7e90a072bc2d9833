"""The emulator and the proxy as HTTP servers: protocol versions, cuts and stopping."""

import json
import logging
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import urllib3
from helpers import MODEL, post, serving, user
from prerequisites import need_program
from servers import serve

from prefixkeep.config import Settings
from prefixkeep.proxy.observer import Observer
from prefixkeep.proxy.server import Proxy
from prefixkeep.support.http_protocol import MAX_HEAD_BYTES

REQUEST = {"model": MODEL, "max_tokens": 1024, "messages": [user("Hello.")]}
PRIOR_KNOWLEDGE = "--http2-prior-knowledge"


@pytest.fixture(params=["emulator", "proxy"])
def start(request, emulate, cleanup):
    def url(**options):
        emulator = emulate(**options)
        if request.param == "emulator":
            return emulator.url
        proxy = Proxy(emulator.url, Observer(Settings()))
        cleanup.callback(proxy.close)
        return proxy.url

    return url


def curl(url, version, body):
    need_program("curl")
    options = ["-qsS", version, "-H", "x-api-key: k", "--json", "@-", "-w", "\n%{http_version}"]
    result = subprocess.run(
        ["curl", *options, f"{url}/v1/messages"],
        input=json.dumps(body),
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    answer, _, spoken = result.stdout.rpartition("\n")
    return result.returncode, spoken, answer


@pytest.mark.parametrize(("version", "spoken"), [("--http2", "1.1"), (PRIOR_KNOWLEDGE, "2")])
def test_large_bodies_pass_both_ways_with_an_offer_of_http2_and_with_http2_itself(start, version, spoken):
    long = "word " * 60_000
    body = REQUEST | {"max_tokens": 128_000, "messages": [user(long)]}
    code, used, answer = curl(start(script=[{"text": long}]), version, body)
    assert (code, used) == (0, spoken)
    assert json.loads(answer)["content"][-1]["text"] == long


@pytest.mark.parametrize("version", ["--http1.1", PRIOR_KNOWLEDGE])
def test_a_stream_ends_well_unless_the_script_cuts_it(start, version, caplog):
    caplog.set_level(logging.INFO)
    url = start(script=[{"cut_after": 3}])
    code, _, _ = curl(url, version, REQUEST | {"stream": True})
    assert code in (18, 92)  # curl's codes for a partial body and for a stream that was reset
    code, _, events = curl(url, version, REQUEST | {"stream": True})
    assert (code, "event: message_stop" in events) == (0, True)
    assert caplog.records == []


def raw_request(*headers, body=REQUEST):
    encoded = json.dumps(body)
    lines = ["POST /v1/messages HTTP/1.1", "host: localhost", "x-api-key: k", *headers]
    return "\r\n".join([*lines, f"content-length: {len(encoded)}", "", encoded]).encode()


def statuses(url, *pieces):
    """Sends the pieces on one connection, and reads until the server closes it."""
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            connection.sendall(piece)
            time.sleep(0.01)
        return re.findall(rb"HTTP/1.1 (\d+) ", connection.makefile("rb").read())


def test_any_request_of_a_connection_may_offer_an_upgrade(start):
    offer = raw_request("connection: upgrade", "upgrade: h2c")
    last = raw_request("connection: close, upgrade", "upgrade: h2c")
    # "P" may also begin the preface of HTTP/2.
    pieces = [b"P", raw_request()[1:], offer[:-20], offer[-20:] + offer, last]
    assert statuses(start(), *pieces) == [b"200"] * 4


@pytest.mark.parametrize(
    "sent",
    [
        b"POST /v1/messages HTTP/1.1\r\nx-endless: " + b"a" * (MAX_HEAD_BYTES - 38),
        b"CONNECT localhost:1 HTTP/1.1\r\n\r\n",
        b"PRI * HTTP/9\r\n\r\n",
        raw_request("transfer-encoding: chunked"),
    ],
    ids=["endless header", "tunnel", "no preface", "two lengths"],
)
def test_what_is_no_usable_request_gets_a_400(emulate, sent):
    assert statuses(emulate().url, sent) == [b"400"]


def test_a_server_whose_clients_speak_http1_never_loads_zttp():
    program = f"""
import json, sys, urllib.request, prefixkeep
with prefixkeep.Emulator() as emulator:
    body = json.dumps({REQUEST}).encode()
    urllib.request.urlopen(urllib.request.Request(emulator.url + "/v1/messages", body, {{"x-api-key": "k"}}))
sys.exit("zttp" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_closing_frees_the_port_and_ends_idle_connections_and_open_responses(emulate):
    emulator = emulate(script=[{"delay": 600}])
    address = ("127.0.0.1", urlsplit(emulator.url).port)
    with socket.create_connection(address, timeout=60) as idle:
        stream = open_stream(emulator.url)
        emulator.close()
        assert idle.recv(1) == b""
    with pytest.raises(urllib3.exceptions.ProtocolError):
        stream.read()
    assert post(emulate(port=address[1]).url, REQUEST).status == 200


def test_a_request_that_outlasts_the_grace_gets_a_503(cleanup):
    arrived, released = threading.Event(), threading.Event()
    upstream = serve(cleanup, lambda request, body: (arrived.set(), released.wait()))
    cleanup.callback(released.set)
    proxy = Proxy(upstream.url, Observer(Settings()))
    with ThreadPoolExecutor() as pool:
        response = pool.submit(post, proxy.url, REQUEST)
        assert arrived.wait(60)
        proxy.close(grace=0.05)
        assert response.result().status == 503


def test_sigterm_lets_the_proxy_finish_an_open_stream(emulate):
    with serving("proxy", "--upstream", emulate(script=[{"delay": 0.1}]).url) as proxy:
        stream = open_stream(proxy.url)
        proxy.terminate()
        assert b"event: message_stop" in stream.read()
        assert proxy.wait(60) == 0


def open_stream(url):
    options = {"json": REQUEST | {"stream": True}, "headers": {"x-api-key": "k"}, "timeout": 60}
    return urllib3.request("POST", f"{url}/v1/messages", preload_content=False, **options)
