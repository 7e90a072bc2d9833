"""A copy of a response that the SDK is reading. Needs `httpx2`, which comes with the SDK."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import httpx2

from prefixkeep.history.body import MAX_REQUEST_BYTES

_LAST_EVENT = b"\nevent: message_stop"


def copy_body(response: httpx2.Response, done: Callable[[bytes, str], None]) -> None:
    """Calls `done` once, with the body and its content encoding, before the reader sees its end."""
    if response.is_closed:
        done(response.content, "")
    else:
        encoding = response.headers.get("content-encoding", "")
        response.stream = _Tee(response.stream, lambda body: done(body, encoding))


class _Tee(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, source: Any, done: Callable[[bytes], None]) -> None:
        self._source = source
        self._done: Callable[[bytes], None] | None = done
        self._copy = bytearray()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)  # httpx2 reads `elapsed` from here

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._source:
            yield self._kept(chunk)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._source:
            yield self._kept(chunk)

    def close(self) -> None:
        self._finish()
        self._source.close()

    async def aclose(self) -> None:
        self._finish()
        await self._source.aclose()

    def _kept(self, chunk: bytes) -> bytes:
        if len(self._copy) <= 4 * MAX_REQUEST_BYTES:
            self._copy += chunk
        if (
            _LAST_EVENT in self._copy[-len(chunk) - len(_LAST_EVENT) :]
        ):  # a client may act on that event at once
            self._finish()
        return chunk

    def _finish(self) -> None:
        done, self._done = self._done, None
        if done:
            done(bytes(self._copy))
