"""gzip and zstd, recognised by their first bytes."""

import gzip
import io
import sys
import zlib
from contextlib import suppress
from typing import BinaryIO

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

BUFFER_BYTES = 2**22
DAMAGED = (OSError, EOFError, zlib.error, zstd.ZstdError)
_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_EMPTY_LAST_BLOCK = b"\x01\0\0"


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


class _ZstdFrames(io.RawIOBase):
    """Unlike `zstd.ZstdFile`, it does not pass in silence over whatever else follows a frame."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._frame = file, zstd.ZstdDecompressor()
        self._after_line = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        data = b""
        while not data:
            packed = b""
            if self._frame.eof:
                if not (packed := self._frame.unused_data or self._file.read1(2**14)):
                    return 0
                self._frame = zstd.ZstdDecompressor()
            elif self._frame.needs_input and not (packed := self._file.read1(2**14)):
                self._close_frame()
                return 0
            data = self._frame.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        self._after_line = data.endswith(b"\n")
        return len(data)

    def _close_frame(self) -> None:
        """A writer that flushes each line and is killed leaves its frame open, with nothing missing."""
        with suppress(zstd.ZstdError):  # only between two blocks does an empty last block end a frame
            nothing_more = self._after_line and not self._frame.decompress(_EMPTY_LAST_BLOCK)
            if nothing_more and self._frame.eof and not self._frame.unused_data:
                return
        raise EOFError("the compressed data is cut short")


def decompressed(file: io.BufferedReader) -> BinaryIO:
    """Reading raises one of `DAMAGED` at a damaged or cut end, after all that came before it."""
    magic = file.peek(4)[:4]
    if magic.startswith(_GZIP_MAGIC):
        return io.BufferedReader(_Salvaging(gzip.GzipFile(fileobj=file)), 2**18)
    if magic == _ZSTD_MAGIC:
        return io.BufferedReader(_ZstdFrames(file), 2**18)
    return file


def decompress_body(data: bytes, limit: int, content_encoding: str = "") -> bytes:
    """A body as it travelled. One that is damaged or longer than `limit` counts as not recorded."""
    try:
        if content_encoding in ("br", "deflate"):  # these have no first bytes to know them by
            return _decode_content(data, limit, content_encoding)
        compressed = data.startswith((_GZIP_MAGIC, _ZSTD_MAGIC))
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
