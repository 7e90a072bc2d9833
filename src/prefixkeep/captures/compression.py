"""gzip and zstd, recognised by their first bytes."""

import gzip
import io
import zlib
from typing import BinaryIO, cast

import zstandard

BUFFER_BYTES = 2**22
DAMAGED = (OSError, EOFError, zlib.error, zstandard.ZstdError)


class _Salvaging(io.RawIOBase):
    """Hands over all that can be decompressed before it reports a damaged or cut end."""

    def __init__(self, source: io.BufferedIOBase) -> None:
        self._source = source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        data = self._source.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def decompressed(file: io.BufferedReader) -> BinaryIO:
    magic = file.peek(4)[:4]
    if magic.startswith(b"\x1f\x8b"):
        source = cast(io.BufferedIOBase, gzip.GzipFile(fileobj=file))
    elif magic == zstandard.FRAME_HEADER:
        reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        source = cast(io.BufferedIOBase, reader)
    else:
        return file
    return io.BufferedReader(_Salvaging(source), 2**18)


def decompress_body(data: bytes, limit: int, content_encoding: str = "") -> bytes:
    """A body as it travelled. One that is damaged or longer than `limit` counts as not recorded."""
    try:
        if content_encoding in ("br", "deflate"):  # these have no first bytes to know them by
            return _decode_content(data, limit, content_encoding)
        compressed = data.startswith((b"\x1f\x8b", zstandard.FRAME_HEADER))
        body = decompressed(io.BufferedReader(io.BytesIO(data))).read(limit + 1) if compressed else data
    except DAMAGED:
        return b""
    return body if len(body) <= limit else b""


def _decode_content(data: bytes, limit: int, content_encoding: str) -> bytes:
    import urllib3

    response = urllib3.HTTPResponse(
        io.BytesIO(data), {"content-encoding": content_encoding}, preload_content=False
    )
    try:
        body = response.read(limit + 1)
    except urllib3.exceptions.HTTPError:
        return b""
    return body if len(body) <= limit else b""
