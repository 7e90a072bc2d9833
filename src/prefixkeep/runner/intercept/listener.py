"""The proxy that the program talks to. It reads the head of a request, and then only copies bytes."""

import asyncio
import secrets
import socket
import ssl
import threading
from base64 import b64encode
from collections.abc import Awaitable, Callable, Collection
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPS_PORT
from urllib.parse import urlsplit

from prefixkeep.runner.intercept.outside import Outside, Streams
from prefixkeep.support.hosting import LOOPBACK

_Handler = Callable[[Streams], Awaitable[None]]

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_DNS_HEADER = 12  # bytes
_NO_SUCH_NAME = bytes.fromhex("8183 0001 0000 0000 0000")  # the header after its id: one question, no answer
_FOR_THIS_HOP = ("connection", "host", "keep-alive", "proxy-authorization", "proxy-connection")


@dataclass
class _Head:
    method: str
    target: str
    headers: list[tuple[str, str]]

    @classmethod
    async def read(cls, reader: asyncio.StreamReader) -> "_Head":
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        method, target, _ = first.split(" ")
        return cls(method, target, [line.partition(":")[::2] for line in lines])

    def value(self, wanted: str) -> str:
        return next((value.strip() for name, value in self.headers if name.lower() == wanted), "")

    def sent_to(self, host: str) -> bytes:
        """Writes the head as that of a connection's only request, so that no later head passes unread."""
        path = self.target
        if not path.startswith("/"):
            path = urlsplit(path)._replace(scheme="", netloc="").geturl() or "/"
        kept = [f"{name}:{value}" for name, value in self.headers if name.lower() not in _FOR_THIS_HOP]
        lines = [f"{self.method} {path} HTTP/1.1", f"Host: {host}", "Connection: close", *kept, "", ""]
        return "\r\n".join(lines).encode("latin-1")


class Listener:
    """A proxy at `url`, and for Node's preload the intercepted hosts themselves at `tls_port`."""

    def __init__(
        self,
        hosts: Collection[str],
        target: str,
        tls: ssl.SSLContext,
        outside: Outside,
        on_distrust: Callable[[str], None],
        on_refusal: Callable[[str], None],
    ) -> None:
        self._hosts, self._target, self._tls, self._outside = hosts, urlsplit(target), tls, outside
        self._on_distrust, self._on_refusal = on_distrust, on_refusal
        proxy_socket = socket.create_server((LOOPBACK, 0))
        tls_socket = socket.create_server((LOOPBACK, 0))
        self.port: int = proxy_socket.getsockname()[1]
        self.tls_port: int = tls_socket.getsockname()[1]
        # Without a password, any user of this machine could borrow the user's own proxy.
        login = f"prefixkeep:{secrets.token_hex(16)}"
        self._login = b64encode(login.encode())
        self.url = f"http://{login}@{LOOPBACK}:{self.port}"
        self._connections: set[asyncio.Task[None]] = set()
        self._servers = ExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self._serve(proxy_socket, self._as_proxy)
        self._serve(tls_socket, self._as_host, tls)

    def forward(self, server: socket.socket, host: str, port: int) -> None:
        """Takes over a port of a sandbox that stands for this address."""

        async def relay(client: Streams) -> None:
            if host in self._hosts and port == HTTPS_PORT:
                await self._decrypt(client, host)
            else:
                await _join(client, await asyncio.open_connection(host, port))

        self._serve(server, relay)

    def refuse_names(self, server: socket.socket) -> None:
        """Takes over the port of a sandbox's name server."""

        def refuse() -> None:
            with suppress(OSError):
                query, sender = server.recvfrom(512)
                name, answer = _no_such_name(query)
                if name and not name.endswith(".arpa"):
                    self._on_refusal(name)
                server.sendto(answer, sender)

        server.setblocking(False)
        self._loop.call_soon_threadsafe(self._loop.add_reader, self._servers.enter_context(server), refuse)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(1)  # a name lookup cannot be broken off

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop), self._servers:  # it ends the open connections
            self._loop.run_forever()

    def _serve(self, listening: socket.socket, handle: _Handler, tls: ssl.SSLContext | None = None) -> None:
        async def connection(client: Streams) -> None:
            # A client that leaves, or speaks no HTTP, sees the connection close.
            with closing(client[1]), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
                await handle(client)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            task = asyncio.create_task(connection((reader, writer)))
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)

        starting = asyncio.start_server(accept, sock=listening, ssl=tls, backlog=socket.SOMAXCONN)
        self._servers.callback(asyncio.run_coroutine_threadsafe(starting, self._loop).result().close)

    async def _as_proxy(self, client: Streams) -> None:
        reader, writer = client
        head = await _Head.read(reader)
        # Some clients, such as axios, send the whole URL and leave the encryption to their proxy.
        tunnel = head.method == "CONNECT"
        url = urlsplit(f"https://{head.target}" if tunnel else head.target)
        host = (url.hostname or "").removesuffix(".")
        secure = url.scheme == "https"
        login = head.value("proxy-authorization").rpartition(" ")[2].encode()
        if host in self._hosts and tunnel:
            writer.write(_ESTABLISHED)
            await self._decrypt(client, host)
        elif host in self._hosts:
            await self._hand_over(client, head)
        elif not secrets.compare_digest(login, self._login):
            _refuse(writer, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "use the password in HTTPS_PROXY")
        elif not self._outside.allows(host, port := url.port or (HTTPS_PORT if secure else 80)):
            self._on_refusal(f"{host}:{port}")
            _refuse(writer, HTTPStatus.FORBIDDEN, f"the program is confined; add --allow {host}:{port}")
        else:
            try:
                server = await self._outside.connect(host, port, encrypt=secure and not tunnel)
            except (OSError, ValueError) as error:
                _refuse(writer, HTTPStatus.BAD_GATEWAY, f"no way to {host}: {error}")
                return
            if tunnel:
                writer.write(_ESTABLISHED)
            else:
                server[1].write(head.sent_to(url.netloc))
            await _join(client, server)

    async def _decrypt(self, client: Streams, host: str) -> None:
        try:
            await client[1].start_tls(self._tls)
        except ssl.SSLError:
            self._on_distrust(host)
            return
        await self._as_host(client)

    async def _as_host(self, client: Streams) -> None:
        reader, writer = client
        is_http2 = writer.get_extra_info("ssl_object").selected_alpn_protocol() == "h2"
        await self._hand_over(client, None if is_http2 else await _Head.read(reader))

    async def _hand_over(self, client: Streams, head: _Head | None) -> None:
        server = await asyncio.open_connection(self._target.hostname, self._target.port)
        if head:
            # Our server builds links, such as a batch's `results_url`, from the Host. They must lead to it.
            server[1].write(head.sent_to(self._target.netloc))
        await _join(client, server)


def _refuse(writer: asyncio.StreamWriter, status: HTTPStatus, reason: str) -> None:
    body = f"prefixkeep: {reason}\n".encode()
    head = [f"HTTP/1.1 {status.value} {status.phrase}", f"Content-Length: {len(body)}", "Connection: close"]
    if status is HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        head.append('Proxy-Authenticate: Basic realm="prefixkeep"')
    writer.write("\r\n".join([*head, "", ""]).encode() + body)


def _no_such_name(query: bytes) -> tuple[str, bytes]:
    """Returns the name in a DNS query, and the answer that it does not exist."""
    labels, at = [], _DNS_HEADER
    while at < len(query) and query[at]:
        labels.append(query[at + 1 : at + 1 + query[at]].decode(errors="replace"))
        at += 1 + query[at]
    return ".".join(labels).lower(), query[:2] + _NO_SUCH_NAME + query[_DNS_HEADER : at + 5]


async def _join(client: Streams, server: Streams) -> None:
    with closing(server[1]):
        await asyncio.gather(_copy(client[0], server[1]), _copy(server[0], client[1]))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
        if not writer.is_closing() and writer.can_write_eof():
            writer.write_eof()
            return
    writer.close()
