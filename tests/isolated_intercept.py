"""Real clients through the interceptor. `test_intercept.py` runs these in a namespace with only loopback."""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler
from urllib.parse import urlsplit

import pytest
import trustme
from helpers import MODEL, ROOT, command, eventually, rules, user
from prerequisites import NODE

from prefixkeep.runner.intercept import Interceptor

HOST = "api.example.test"
URL = f"https://{HOST}"
KEY = "sk-ant-written-into-the-program"
PYTHON_AGENT = [sys.executable, ROOT / "tests/agents/fixed_url.py"]
NODE_AGENT = ["node", NODE / "fixed_url.mjs"]
REQUEST = {"model": MODEL, "max_tokens": 1024, "messages": [user("Hello.")]}
PLAIN = {"PATH": os.environ["PATH"]}


@pytest.fixture(autouse=True)
def only_loopback():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "run these tests through test_intercept.py"


@pytest.fixture
def intercept(cleanup, emulator):
    """Takes the user's variables. The interceptor gets a `run` for programs, and their `variables`."""

    def start(target=emulator, **own):
        own = PLAIN | {name: str(value) for name, value in own.items()}
        interceptor = cleanup.enter_context(Interceptor([HOST], target.url, own))
        changes = target.environment() | interceptor.variables
        variables = {name: value for name, value in (own | changes).items() if value is not None}
        interceptor.variables = variables
        interceptor.run = lambda *command: subprocess.run(
            command, env=variables, capture_output=True, text=True, timeout=120, check=False
        )
        return interceptor

    return start


@pytest.fixture
def site(cleanup, tmp_path):
    """Another HTTPS host, with an authority of its own. It answers with the head that it got."""

    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{self.requestline}\n{self.headers}".encode())

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost", "other.example.test").configure_cert(context)
    server = start_server(cleanup, Echo, context)
    server.url, server.authority = f"https://localhost:{server.server_port}", tmp_path / "own.pem"
    server.authority.write_bytes(authority.cert_pem.bytes() + authority.private_key_pem.bytes())
    return server


@pytest.fixture
def own_proxy(cleanup, site):
    """The user's proxy, which leads every tunnel to `site`."""
    asked = []

    def copy(source, sink):
        while data := source.recv(4096):
            sink.sendall(data)

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append((self.path, self.headers["proxy-authorization"]))
            with socket.create_connection(site.server_address) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=copy, args=(self.connection, far), daemon=True).start()
                copy(far, self.connection)
                self.connection.shutdown(socket.SHUT_RDWR)

    server = start_server(cleanup, Tunnel)
    server.url, server.asked = f"http://me:p%40ss@127.0.0.1:{server.server_port}", asked
    return server


def start_server(cleanup, handler, tls=None):
    server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    cleanup.callback(server.shutdown)
    return server


def curl(*arguments):
    return ["curl", "-qsS", *arguments]


def posting(body, path="/v1/messages"):
    return curl("-H", f"x-api-key: {KEY}", "--json", json.dumps(body), URL + path)


def python_fetching(url):
    return [sys.executable, "-c", f"import requests; print(requests.get({url!r}).text)"]


def login_of(interceptor):
    return b64encode(urlsplit(interceptor.variables["HTTPS_PROXY"]).netloc.split("@")[0].encode()).decode()


def send_to_proxy(interceptor, head):
    with socket.create_connection(("127.0.0.1", interceptor.listener.port), timeout=60) as connection:
        connection.sendall(head.encode())
        return connection.makefile().read()


@pytest.mark.parametrize(
    "agent",
    [
        *(pytest.param([*PYTHON_AGENT, c], id=f"python-{c}") for c in ("sdk", "requests", "urllib")),
        *(pytest.param([*NODE_AGENT, c], id=f"node-{c}") for c in ("sdk", "fetch", "https", "aws")),
    ],
)
def test_a_client_with_a_fixed_url_is_judged_and_its_key_is_not_kept(intercept, emulator, agent):
    result = intercept(NO_PROXY=".example.test").run(*agent, URL)
    assert result.returncode == 0, result.stderr
    report = emulator.report()
    assert (report.exit_code, len(report.requests)) == (0, 2)
    emulator.close()
    assert KEY not in emulator.record.read_text()


def report_of_run(*arguments):
    return json.loads(command("run", "--format", "json", "--intercept", HOST, *arguments, env=PLAIN).stdout)


def test_run_finds_an_edit_behind_a_fixed_url():
    report = report_of_run("--", *PYTHON_AGENT, "urllib", URL, "edit")
    assert (report["exit_code"], rules(report)) == (1, ["system-changed"])


def test_run_hands_a_fixed_url_to_the_upstream(emulator):
    report = report_of_run("--upstream", emulator.url, "--", *PYTHON_AGENT, "urllib", URL)
    assert (report["exit_code"], len(report["requests"]), len(emulator.report().requests)) == (0, 2, 2)


def test_each_emulator_gets_the_requests_of_its_own_pass(intercept, emulator, emulate):
    first, later = intercept(), intercept(second := emulate())
    first.run(*posting(REQUEST))
    later.run(*PYTHON_AGENT, "urllib", f"{URL}:8443", "edit")
    assert len(emulator.report().requests) == 1
    assert [finding.rule for finding in second.report().findings] == ["system-changed"]


def test_a_scripted_cut_reaches_the_client(intercept, emulate):
    result = intercept(emulate(script=[{"cut_after": 3}])).run(*posting(REQUEST | {"stream": True}))
    assert (result.returncode, "message_start" in result.stdout) == (18, True)  # curl: a partial body


def test_the_link_to_a_batchs_results_leads_to_the_emulator(intercept, emulator):
    interceptor = intercept()
    batch = {"requests": [{"custom_id": "a", "params": REQUEST}]}
    created = json.loads(interceptor.run(*posting(batch, "/v1/messages/batches")).stdout)
    asking = curl("-H", f"x-api-key: {KEY}", f"{URL}/v1/messages/batches/{created['id']}")
    link = eventually(lambda: json.loads(interceptor.run(*asking).stdout)["results_url"])
    assert link.startswith(emulator.url)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_another_host_is_tunnelled_and_the_users_authority_is_still_trusted(intercept, site, variable):
    interceptor = intercept(**{variable: site.authority})
    assert "GET / HTTP/1.1" in interceptor.run(*python_fetching(site.url)).stdout
    # With only the site's authority to go by, curl would refuse a certificate of ours.
    assert "GET / HTTP/1.1" in interceptor.run(*curl("--cacert", site.authority, site.url)).stdout


def test_no_key_is_written_and_the_usual_authorities_stay(intercept, site):
    interceptor = intercept(SSL_CERT_FILE=site.authority, NODE_EXTRA_CA_CERTS=site.authority)
    bundle = Path(interceptor.variables["SSL_CERT_FILE"])
    assert not any(b"PRIVATE KEY" in file.read_bytes() for file in bundle.parent.iterdir())
    assert len(ssl.create_default_context(cafile=bundle).get_ca_certs()) > 50
    interceptor.close()
    assert not bundle.parent.exists()


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"])
def test_only_other_hosts_go_through_the_users_proxy(intercept, site, own_proxy, variable):
    interceptor = intercept(**{variable: own_proxy.url}, SSL_CERT_FILE=site.authority)
    assert "GET / HTTP/1.1" in interceptor.run(*curl("https://other.example.test")).stdout
    assert json.loads(interceptor.run(*posting(REQUEST)).stdout)["type"] == "message"
    assert own_proxy.asked == [("other.example.test:443", f"Basic {b64encode(b'me:p@ss').decode()}")]


def test_the_users_proxy_may_speak_socks(intercept, cleanup):
    asked = []

    class Socks(StreamRequestHandler):
        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\5\0")
            asked.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2])
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            self.wfile.write(self.rfile.readline().upper())

    interceptor = intercept(ALL_PROXY=f"socks5h://127.0.0.1:{start_server(cleanup, Socks).server_port}")
    head = f"CONNECT other.example.test:443 HTTP/1.1\r\nProxy-Authorization: Basic {login_of(interceptor)}"
    assert send_to_proxy(interceptor, f"{head}\r\n\r\nhello\n").endswith("HELLO\n")
    assert asked == [b"other.example.test"]


@pytest.mark.parametrize("entry", ["*", ".example.test"])
def test_the_users_no_proxy_still_holds_for_other_hosts(intercept, own_proxy, entry):
    result = intercept(HTTPS_PROXY=own_proxy.url, NO_PROXY=entry).run(*curl("https://other.example.test"))
    assert ("502" in result.stderr, own_proxy.asked) == (True, [])  # the name has no address here


def test_without_the_password_there_is_no_tunnel(intercept, site):
    answer = send_to_proxy(intercept(), f"CONNECT localhost:{site.server_port} HTTP/1.1\r\n\r\n")
    assert answer.startswith("HTTP/1.1 407 ")


def test_a_client_may_leave_the_encryption_to_its_proxy(intercept, site):
    interceptor = intercept(SSL_CERT_FILE=site.authority)
    login = login_of(interceptor)
    rest = f"HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\nx-api-key: k\r\n\r\n"
    assert MODEL in send_to_proxy(interceptor, f"GET {URL}/v1/models {rest}")
    echoed = send_to_proxy(interceptor, f"GET {site.url}/page?q=1 {rest}")
    assert ("GET /page?q=1 HTTP/1.1" in echoed, login in echoed) == (True, False)


def test_a_client_that_trusts_only_its_own_authority_sends_nothing_and_is_noted(intercept, emulator, site):
    interceptor = intercept()
    assert interceptor.run(*posting(REQUEST), "--cacert", site.authority).returncode == 60
    assert eventually(lambda: interceptor.distrusted) == {HOST}
    assert not emulator.report().requests


def test_node_keeps_the_users_options_and_authorities(intercept, site):
    interceptor = intercept(NODE_OPTIONS="--title=mine", NODE_EXTRA_CA_CERTS=site.authority)
    program = f"fetch('{site.url}').then((response) => console.log(process.title, response.status))"
    assert interceptor.run("node", "-e", program).stdout == "mine 200\n"
