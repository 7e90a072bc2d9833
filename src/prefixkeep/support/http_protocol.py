"""The protocol of one connection to our servers.

uvicorn offers HTTP/2 only together with zttp, a young parser that would then read all traffic. Here httptools
(Node's llhttp) reads HTTP/1.1, and zttp gets only a connection that begins with HTTP/2's preface.
"""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 2**17
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


class HttpProtocol(HttpToolsProtocol):
    """Adds HTTP/2, a limit on headers and bodies behind an `Upgrade` to uvicorn's class, and saves work."""

    _opening: bytes | None = b""  # the first bytes, until they show which version the client speaks
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.parser = _Parser(self)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def data_received(self, data: bytes) -> None:
        if self._opening is not None:
            data = self._opening + data
            if data.startswith(_PREFACE):
                self._switch_to_http2(data)
                return
            if _PREFACE.startswith(data):
                self._opening = data
                return
            self._opening = None
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        if not self._offers_upgrade():
            super().on_headers_complete()
            self.cycle.transport = _HeldHead(self.transport, self.loop)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._head_bytes, cycle = 0, self.cycle
        # uvicorn copies a piece into its buffer and out again. Where the buffer is b"", neither is a copy.
        if not cycle.body:
            cycle.body = b""  # type: ignore[assignment]
        elif isinstance(cycle.body, bytes):
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._offers_upgrade():
            self._head_bytes = 0
            super().on_message_complete()

    def head_without_upgrade(self) -> bytes:
        """Returns the request line and the headers that were read last, less the offer to upgrade."""
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])

    def _offers_upgrade(self) -> bool:
        return self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT"

    def _switch_to_http2(self, data: bytes) -> None:
        from uvicorn.protocols.http.zttp_h2_impl import ZttpH2Protocol

        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
        self.connections.discard(self)
        protocol = ZttpH2Protocol(self.config, self.server_state, self.app_state)
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        protocol.data_received(data)


class _HeldHead:
    """Holds a response's head for one turn of the loop, so that it can leave in one write with the body."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self.is_closing = transport, loop, transport.is_closing
        self._head: bytes | None = None  # empty once it has left

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            self._loop.call_soon(self._release)
        else:
            data, self._head = self._head + data, b""
            self._transport.write(data)

    def close(self) -> None:
        self._release()
        self._transport.close()

    def _release(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")


class _Parser(httptools.HttpRequestParser):
    """Reads a request that offers an upgrade a second time without the offer.

    httptools skips the body of such a request, and Java's client and `curl --http2` make the offer on a POST.
    """

    def __init__(self, protocol: HttpProtocol) -> None:
        super().__init__(protocol)
        self._protocol = protocol
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does

    def feed_data(self, data: bytes) -> None:  # type: ignore[override]
        protocol = self._protocol
        while True:
            try:
                return httptools.HttpRequestParser.feed_data(protocol.parser, data)
            except httptools.HttpParserUpgrade as offer:
                if protocol.parser.get_method() == b"CONNECT":
                    raise
                data = protocol.head_without_upgrade() + data[offer.args[0] :]
                protocol.parser = _Parser(protocol)  # after `Connection: close` the old one reads no more
