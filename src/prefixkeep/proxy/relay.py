"""Forwards one HTTP call as it is, and hands a copy to the observer when it has ended."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from hashlib import sha256

import aiohttp
import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from yarl import URL

from prefixkeep.proxy.observer import Seen
from prefixkeep.rules.canonical import Malformed
from prefixkeep.support.egress import proxy_for
from prefixkeep.wire.betas import BINDING_CONTROLS, split_betas
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.request import MAX_REQUEST_BYTES
from prefixkeep.wire.routes import Route, batch_of_results, describes_batches, find_route, speaks_other_api

_HOP_BY_HOP = frozenset(
    {b"connection", b"expect", b"host", b"keep-alive", b"proxy-authorization", b"proxy-connection"}
    | {b"te", b"trailer", b"transfer-encoding", b"upgrade"}
)
_CONNECT_SECONDS = 30
_RESULTS_URL = re.compile(rb'("results_url"\s*:\s*)"[^"]*(/messages/batches/[\w-]+/results")')


class Relay:
    def __init__(self, upstream: str, add_beta: bool, observe: Callable[[Seen], None]) -> None:
        self._base = str(URL(upstream)).rstrip("/")
        self._egress = proxy_for(self._base)  # aiohttp's `trust_env` would also send what is in .netrc
        self._add_beta, self._observe = add_beta, observe
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = "/" + scope["raw_path"].decode("latin-1").removeprefix("/")
        query = scope["query_string"].decode("latin-1")
        headers = [
            (name.decode(), value.decode(errors="replace")) for name, value in _end_to_end(scope["headers"])
        ]
        route = find_route(self._base + path) if scope["method"] == "POST" else None
        if route and route.dialect.is_other_vendor(route.model or ""):
            route = None
        if route and self._add_beta and not route.dialect.betas_in_body:
            headers = _with_binding_controls(headers)
        watched = route or batch_of_results(path) or (scope["method"] == "POST" and speaks_other_api(path))
        call = _Call(
            receive, send, Seen(URL(self._base).raw_path.rstrip("/") + path, headers) if watched else None
        )
        if route and self._add_beta and route.dialect.betas_in_body:
            call.change_body = partial(_with_binding_controls_in_body, route)
        if describes_batches(path):
            headers = [(name, value) for name, value in headers if name != "accept-encoding"]
            call.own_url = _own_url(scope) + path[: path.rindex("/messages/batches")]
        url = URL(f"{self._base}{path}{'?' if query else ''}{query}", encoded=True)

        forwarding = asyncio.ensure_future(call.forward(self._connections(), scope["method"], url, headers))
        watching = asyncio.ensure_future(call.cancel_when_client_leaves(forwarding))
        try:
            await asyncio.wait([forwarding])
        finally:
            forwarding.cancel()
            watching.cancel()
            if call.seen and call.whole_request.is_set():
                self._observe(call.seen)
        if not forwarding.cancelled():
            forwarding.result()

    def _connections(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                proxy=self._egress,
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
                max_field_size=2**16,
                auto_decompress=False,
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            )
        return self._session


class _Call:
    def __init__(self, receive: Receive, send: Send, seen: Seen | None) -> None:
        self.seen = seen
        self.own_url: str | None = None  # what the address of a batch's results is to begin with
        self.change_body: Callable[[bytes], bytes] | None = None  # gets it whole, before any of it is sent
        self.whole_request = asyncio.Event()
        self._receive, self._send = receive, send
        self._answered = False

    async def cancel_when_client_leaves(self, forwarding: "asyncio.Future[None]") -> None:
        await self.whole_request.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self._answered:
            forwarding.cancel()

    async def forward(
        self, session: aiohttp.ClientSession, method: str, url: URL, headers: list[tuple[str, str]]
    ) -> None:
        started = False
        try:
            first = await self._next_piece()
            if self.change_body:
                first, headers = await self._changed(self.change_body, first, headers)
            body = (first or None) if self.whole_request.is_set() else self._pieces(first)
            async with session.request(
                method, url, data=body, headers=headers, allow_redirects=False
            ) as response:
                started = True
                await self._return(response)
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            if not started:  # otherwise the response stays unfinished, and the client sees the cut
                failure = ApiError(
                    f"prefixkeep's proxy got no answer from its upstream ({type(error).__name__})", 502
                )
                self._answered = True
                if self.seen:
                    self.seen.status = 502
                await Response(msgspec.json.encode(failure.body()), 502, None, "application/json")(
                    {"type": "http"}, self._receive, self._send
                )

    async def _changed(
        self, change: Callable[[bytes], bytes], first: bytes, headers: list[tuple[str, str]]
    ) -> tuple[bytes, list[tuple[str, str]]]:
        """A body that is too large for the API goes on as it came."""
        received = bytearray(first)
        while not self.whole_request.is_set():
            if len(received) > MAX_REQUEST_BYTES:
                return bytes(received), headers
            received += await self._next_piece()
        body = change(bytes(received))
        if body == received:
            return body, headers
        if self.seen:
            self.seen.request = [body]
        described = {"content-length": str(len(body)), "x-amz-content-sha256": sha256(body).hexdigest()}
        return body, [(name, described.get(name, value)) for name, value in headers]

    async def _next_piece(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ConnectionResetError
        piece: bytes = message.get("body", b"")
        if self.seen and piece:
            self.seen.keep(self.seen.request, piece)
        if not message.get("more_body"):
            self.whole_request.set()
        return piece

    async def _pieces(self, first: bytes) -> AsyncIterator[bytes]:
        yield first
        while not self.whole_request.is_set():
            yield await self._next_piece()

    async def _return(self, response: aiohttp.ClientResponse) -> None:
        seen = self.seen
        if seen:
            seen.status, seen.response_encoding = (
                response.status,
                response.headers.get("content-encoding", ""),
            )
        headers = _end_to_end((name.lower(), value) for name, value in response.raw_headers)
        if response.status in (204, 304):  # their length is that of a body that does not follow
            headers = [(name, value) for name, value in headers if name != b"content-length"]
        status = response.status if response.status < 600 else 502
        if self.own_url and status == 200:
            body = _with_results_at(self.own_url, await response.read())
            if seen:
                seen.keep(seen.response, body)
            headers = [(name, value) for name, value in headers if name != b"content-length"]
            self._answered = True
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            await self._send({"type": "http.response.body", "body": body})
            return
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        while not self._answered:
            piece = await response.content.readany()
            if seen:
                seen.keep(seen.response, piece)
            self._answered = response.content.at_eof()
            await self._send({"type": "http.response.body", "body": piece, "more_body": not self._answered})


def _own_url(scope: Scope) -> str:
    """As the client knows it, which may be through a load balancer."""
    request = Request(scope)
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
    return f"{scheme}://{request.url.netloc}"


def _with_results_at(base: str, batches: bytes) -> bytes:
    """Clients fetch `results_url` as it stands, and would pass the proxy by."""
    opening = msgspec.json.encode(base)[:-1]
    return _RESULTS_URL.sub(lambda match: match[1] + opening + match[2], batches)


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name not in _HOP_BY_HOP]


def _with_binding_controls_in_body(route: Route, body: bytes) -> bytes:
    try:
        return route.carrying(body).dialect.with_beta(body, route.kind, route.model or "", BINDING_CONTROLS)
    except Malformed:  # what is wrong with it is for the upstream to say
        return body


def _with_binding_controls(headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
    lines = [index for index, (name, _) in enumerate(headers) if name == "anthropic-beta"]
    if not lines:
        return [*headers, ("anthropic-beta", BINDING_CONTROLS)]
    if BINDING_CONTROLS not in split_betas(headers[index][1] for index in lines):
        # Added to the first line, since Vertex reads no other.
        headers[lines[0]] = (
            "anthropic-beta",
            ",".join(filter(None, [headers[lines[0]][1], BINDING_CONTROLS])),
        )
    return headers
