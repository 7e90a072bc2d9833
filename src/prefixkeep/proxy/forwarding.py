"""One call's way to the upstream and back, piece by piece."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, suppress
from hashlib import sha256

import aiohttp
import msgspec
from starlette.responses import JSONResponse
from starlette.types import Receive, Send

from prefixkeep.history.body import MAX_REQUEST_BYTES
from prefixkeep.proxy.observer import Seen
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.betas import split_betas
from prefixkeep.wire.errors import ApiError

_HOP_BY_HOP = frozenset(
    {b"connection", b"expect", b"host", b"keep-alive", b"proxy-authorization", b"proxy-connection"}
    | {b"te", b"trailer", b"transfer-encoding", b"upgrade"}
)
Headers = list[tuple[str, str]]
# It sends the call to its address at the upstream, with the `data` and `headers` that it is given.
Upstream = Callable[..., AbstractAsyncContextManager[aiohttp.ClientResponse]]

_RESULTS_URL = lazy_regex(rb'("results_url"\s*:\s*)"[^"]*(/messages/batches/[\w-]+/results")')


class Forwarding:
    def __init__(self, receive: Receive, send: Send, seen: Seen) -> None:
        self.seen = seen
        self.own_url: str | None = None  # the proxy's address, to put into a batch's `results_url`
        self.change_body: Callable[[bytes], bytes] | None = None  # rewrites the whole body before sending
        self.whole_request = asyncio.Event()
        self.own_headers: Headers = []  # to add to the answer
        self._receive, self._send = receive, send
        self._started = self.answered = False

    async def cancel_when_client_leaves(self, forwarding: "asyncio.Future[None]") -> None:
        await self.whole_request.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self.answered:
            forwarding.cancel()

    async def forward(self, upstream: Upstream, headers: Headers) -> None:
        try:
            first = await self._next_piece()
            if self.change_body:
                first = await self.gather(first)
                if self.whole_request.is_set() and (changed := self.change_body(first)) != first:
                    first, headers, self.seen.request = changed, described(headers, changed), [changed]
            await self.exchange(upstream, headers, first)
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            if not self._started:  # otherwise the response stays unfinished, and the client sees the cut
                with suppress(ConnectionResetError):  # the observer gets only a request that was read whole
                    await self.gather(b"")
                self.answered, self.seen.status = True, 502
                message = f"prefixkeep's proxy got no answer from its upstream ({type(error).__name__})"
                failure = JSONResponse(ApiError(message, 502).body(), 502)
                await failure({"type": "http"}, self._receive, self._send)

    async def exchange(self, upstream: Upstream, headers: Headers, first: bytes) -> None:
        body = (first or None) if self.whole_request.is_set() else self._pieces(first)
        async with upstream(data=body, headers=headers) as response:
            self.note(response)
            if self.own_url and response.status == 200:
                batches = _with_results_at(self.own_url, await response.read())
                self.seen.keep(self.seen.response, batches)
                await self.answer_whole(response, batches)
                return
            await self.begin(response)
            while not self.answered:
                await self.pass_on(*await self.next_of_answer(response))

    async def settle(self) -> None:
        """Does what is left to do once the call has ended, whether it succeeded or not."""

    async def gather(self, first: bytes) -> bytes:
        """Reads the whole body, but stops early if it is too large for the API."""
        pieces, size = [first], len(first)
        while not self.whole_request.is_set() and size <= MAX_REQUEST_BYTES:
            pieces.append(await self._next_piece())
            size += len(pieces[-1])
        return b"".join(pieces)

    def note(self, response: aiohttp.ClientResponse) -> None:
        headers, self.seen.status = response.headers, response.status
        self.seen.response_encoding = headers.get("content-encoding", "")
        self.seen.request_id = headers.get("request-id") or headers.get("x-amzn-requestid")

    async def next_of_answer(self, response: aiohttp.ClientResponse) -> tuple[bytes, bool]:
        """Returns the next piece of the upstream's answer, and whether it is the last."""
        piece = await response.content.readany()
        self.seen.keep(self.seen.response, piece)
        return piece, response.content.at_eof()

    async def begin(
        self, response: aiohttp.ClientResponse, *, same_length: bool = True, length: int | None = None
    ) -> None:
        headers = end_to_end((name.lower(), value) for name, value in response.raw_headers)
        # The length of a 204 or a 304 is that of a body that does not follow.
        if not same_length or response.status in (204, 304):
            headers = [(name, value) for name, value in headers if name != b"content-length"]
        headers += [(b"content-length", b"%d" % length)] if length else []
        headers += [(name.encode(), value.encode()) for name, value in self.own_headers]
        status, self._started = response.status if response.status < 600 else 502, True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def pass_on(self, piece: bytes, is_last: bool) -> None:
        self.answered = is_last
        await self._send({"type": "http.response.body", "body": piece, "more_body": not is_last})

    async def answer_whole(self, response: aiohttp.ClientResponse, body: bytes) -> None:
        await self.begin(response, same_length=False, length=len(body))
        await self.pass_on(body, is_last=True)

    async def _next_piece(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ConnectionResetError
        piece: bytes = message.get("body", b"")
        if piece:
            self.seen.keep(self.seen.request, piece)
        if not message.get("more_body"):
            self.whole_request.set()
        return piece

    async def _pieces(self, first: bytes) -> AsyncIterator[bytes]:
        yield first
        while not self.whole_request.is_set():
            yield await self._next_piece()


def described(headers: Headers, body: bytes) -> Headers:
    """Returns the headers with the length and the hash of this body."""
    describing = {
        "content-length": lambda: str(len(body)),
        "x-amz-content-sha256": lambda: sha256(body).hexdigest(),
    }
    return [(name, describing[name]() if name in describing else value) for name, value in headers]


def _with_results_at(base: str, batches: bytes) -> bytes:
    """Points each `results_url` at the proxy, since clients fetch that address as it stands."""
    opening = msgspec.json.encode(base)[:-1]
    return _RESULTS_URL.sub(lambda match: match[1] + opening + match[2], batches)


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name not in _HOP_BY_HOP]


def with_beta(headers: Headers, beta: str) -> Headers:
    lines = [index for index, (name, _) in enumerate(headers) if name == "anthropic-beta"]
    if not lines:
        return [*headers, ("anthropic-beta", beta)]
    if beta in split_betas(headers[index][1] for index in lines):
        return headers
    # Added to the first line, since Vertex reads no other.
    first = ("anthropic-beta", ",".join(filter(None, [headers[lines[0]][1], beta])))
    return [first if index == lines[0] else header for index, header in enumerate(headers)]
