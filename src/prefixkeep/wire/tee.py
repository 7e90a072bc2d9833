"""A copy of a response that the SDK is reading. Needs `httpx2`, which comes with the SDK."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import anyio.to_thread
import httpx2

from prefixkeep.history.body import MAX_REQUEST_BYTES
from prefixkeep.wire.framing import StreamEnd

Done = Callable[[bytes, str], None]  # takes the body and its content encoding
Rewrite = Callable[[bytes, bool], bytes]  # takes a piece, and whether it is the last


def copy_body(
    response: httpx2.Response, done: Done, rewrite: Rewrite | None = None, *, slow: bool = False
) -> None:
    """Calls `done` once, before the reader sees the end. If it is `slow`, async code runs it in a thread."""
    if response.is_closed:
        done(response.content, "")
    else:
        response.stream = _Tee(response, done, rewrite, slow)


async def run_shielded(work: Callable[..., Any], *arguments: Any) -> Any:
    """Runs work in a thread, also where the caller has been cancelled, so that its request is reported."""
    with anyio.CancelScope(shield=True):
        return await anyio.to_thread.run_sync(work, *arguments)


class _Tee(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, done: Done, rewrite: Rewrite | None, slow: bool) -> None:
        self._source: Any = response.stream
        self._done: Done | None = done
        self._encoding = response.headers.get("content-encoding", "")
        self._rewrite, self._slow = rewrite or (lambda piece, _: piece), slow
        self._copy, self._end = bytearray(), StreamEnd()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)  # httpx2 reads `elapsed` from here

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._source:
            if self._ends_with(piece):
                self._finish()
            yield self._rewrite(piece, False)
        self._finish()
        yield self._rewrite(b"", True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._source:
            if self._ends_with(piece):
                await self._finish_async()
            yield self._rewrite(piece, False)
        await self._finish_async()
        yield self._rewrite(b"", True)

    def close(self) -> None:
        self._source.close()
        self._finish()

    async def aclose(self) -> None:
        try:
            await self._source.aclose()
        finally:
            await self._finish_async()

    def _ends_with(self, piece: bytes) -> bool:
        if len(self._copy) <= 4 * MAX_REQUEST_BYTES:
            self._copy += piece
        return self._end.is_in(piece)

    async def _finish_async(self) -> None:
        if self._slow and self._done:
            await run_shielded(self._finish)
        self._finish()

    def _finish(self) -> None:
        done, self._done = self._done, None
        if done:
            done(bytes(self._copy), self._encoding)
