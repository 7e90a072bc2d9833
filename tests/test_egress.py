"""The proxy and the probe go through the HTTP proxy that the environment names."""

import os
from base64 import b64encode
from contextlib import suppress

import httpx2
import pytest
from helpers import MODEL, cli, post, user
from servers import serve

from prefixkeep.config import Settings
from prefixkeep.conformance.endpoint import Endpoint, EndpointError
from prefixkeep.proxy.observer import Observer
from prefixkeep.proxy.server import Proxy

BODY = {"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def listener(cleanup):
    """Starts servers that answer every request themselves, and refuse every tunnel."""

    def start():
        def handle(request, body):
            server.seen.append((request.command, request.path, request.headers))
            request.answer(403 if request.command == "CONNECT" else 200, b"{}")

        server = serve(cleanup, handle)
        server.seen = []
        server.RequestHandlerClass.do_CONNECT = server.RequestHandlerClass.do_POST
        return server

    return start


def by_proxy(url):
    proxy = Proxy(url, Observer(Settings()))
    try:
        post(proxy.url, BODY)
    finally:
        proxy.close()


def by_endpoint(url):
    with suppress(EndpointError):
        Endpoint(url, {"x-api-key": "test-key"}, 20).post(BODY)


senders = pytest.mark.parametrize("send", [by_proxy, by_endpoint])


@senders
@pytest.mark.parametrize(
    ("scheme", "name"), [("http", "HTTP_PROXY"), ("https", "HTTPS_PROXY"), ("https", "all_proxy")]
)
def test_it_goes_through_with_the_proxys_login_and_reads_no_netrc(
    send, scheme, name, listener, monkeypatch, tmp_path
):
    upstream, between = listener(), listener()
    (tmp_path / ".netrc").write_text("default login me password private\n")
    monkeypatch.setenv("NETRC", str(tmp_path / ".netrc"))
    monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{between.server_port}")
    address = f"127.0.0.1:{upstream.server_port}"
    send(f"{scheme}://{address}")
    [(method, target, headers)] = between.seen
    assert (method, target) == (
        ("CONNECT", address) if scheme == "https" else ("POST", f"{upstream.url}/v1/messages")
    )
    assert headers["proxy-authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"
    assert headers["authorization"] is None
    assert headers["x-api-key"] == (None if scheme == "https" else "test-key")
    assert upstream.seen == []


@senders
@pytest.mark.parametrize(
    ("host", "no_proxy"),
    [
        *(
            ("127.0.0.1", entry)
            for entry in ("", "a.test, *", "127.0.0.1", "127.0.0.0/8", "10.0.0.0/8", "::1,[")
        ),
        *(
            ("127.0.0.1", entry)
            for entry in ("127.0.0.1:{port}", "127.0.0.1:1", "https://127.0.0.1", "http://")
        ),
        *(("localhost", entry) for entry in ("LOCALHOST", ".localhost", "host", "127.0.0.1")),
    ],
)
def test_no_proxy_is_read_as_the_sdks_http_client_reads_it(send, host, no_proxy, listener, monkeypatch):
    upstream, between = listener(), listener()
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{between.server_port}")
    monkeypatch.setenv("NO_PROXY", no_proxy.format(port=upstream.server_port))
    url = f"http://{host}:{upstream.server_port}"
    httpx2.post(url, verify=False)
    send(url)
    assert sorted([len(upstream.seen), len(between.seen)]) == [0, 2]


@pytest.mark.parametrize("arguments", [("proxy", "--port", 0, "--upstream"), ("probe", "--yes", "--url")])
def test_a_proxy_that_cannot_be_used_is_named_and_not_bypassed(arguments, listener, monkeypatch):
    upstream = listener()
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
    monkeypatch.setenv("HTTP_PROXY", "socks5://me:private@127.0.0.1:1")
    result = cli(*arguments, upstream.url)
    assert (result.exit_code, upstream.seen) == (2, [])
    assert "HTTP_PROXY must be" in result.output
    assert "private" not in result.output
