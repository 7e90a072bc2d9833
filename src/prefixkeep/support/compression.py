"""Reads compressed files, known by their first bytes, and HTTP bodies, known by their header."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from prefixkeep.support.regex import lazy_regex

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

BUFFER_BYTES = 2**22  # `readline` is slow on what a line has beyond the end of the buffer
DAMAGED = (OSError, EOFError, zlib.error, zstd.ZstdError)
_ZSTD_MAGIC = lazy_regex(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or one to be skipped
_EMPTY_LAST_BLOCK = b"\x01\0\0"
OnDamage = Callable[[Exception], None]


def compression_of(data: bytes) -> str:
    """Returns the name that `Content-Encoding` has for the compression, or "" for plain data."""
    return "gzip" if data.startswith(b"\x1f\x8b") else "zstd" if _ZSTD_MAGIC.match(data) else ""


def decompressed(file: io.BufferedReader, on_damage: OnDamage | None = None) -> BinaryIO:
    """Returns the plain content. At a damaged end, reading calls `on_damage` or raises one of `DAMAGED`."""
    compression = compression_of(file.peek(4)[:4])
    return _frames(file, compression, on_damage) if compression else file


def decompress_body(data: bytes, limit: int, content_encoding: str = "") -> bytes:
    """Undoes an HTTP body's `Content-Encoding`. A body that is damaged or longer than `limit` is empty."""
    for coding in reversed(content_encoding.lower().split(",")):
        try:
            data = _decoded(data, coding.strip(), limit + 1)
        except DAMAGED:
            return b""
        if len(data) > limit:
            return b""
    return data


def _decoded(data: bytes, coding: str, most: int) -> bytes:
    """Stops after about `most` bytes. A body that is cut short gives what it holds."""
    if coding in ("gzip", "x-gzip", "zstd"):
        file = io.BufferedReader(io.BytesIO(data))
        frames, plain = _frames(file, coding, on_damage=_unless_cut), io.BytesIO()
        while plain.tell() < most and (piece := frames.read(2**18)):
            plain.write(piece)
        return plain.getvalue()
    if coding == "deflate":
        try:
            return zlib.decompressobj().decompress(data, most)
        except zlib.error:  # some servers leave out zlib's header
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, most)
    if coding == "br":
        import brotli

        try:
            return bytes(brotli.Decompressor().process(data, output_buffer_limit=most))
        except brotli.error as error:
            raise OSError(str(error)) from None
    return data


def _unless_cut(error: Exception) -> None:
    if not isinstance(error, EOFError):
        raise error


def _frames(file: "io.BufferedReader[Any]", compression: str, on_damage: OnDamage | None) -> BinaryIO:
    source = _ZstdFrames(file) if compression == "zstd" else gzip.GzipFile(fileobj=file)
    return io.BufferedReader(_Salvaging(source.read1, on_damage), 2**18)


class _Salvaging(io.RawIOBase):
    """Hands over all that can be decompressed before it reports a damaged or cut end."""

    def __init__(self, read_some: Callable[[int], bytes], on_damage: OnDamage | None) -> None:
        self._read_some, self._on_damage = read_some, on_damage
        self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        try:
            data = b"" if self._ended else self._read_some(min(len(buffer), 2**18))
        except DAMAGED as error:
            if self._on_damage is None:
                raise
            self._on_damage(error)
            data = b""
        self._ended = not data
        buffer[: len(data)] = data
        return len(data)


class _ZstdFrames:
    """Reads zstd frames. Unlike `zstd.ZstdFile`, it raises an error if other data follows a frame."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._frame = file, zstd.ZstdDecompressor()
        self._after_line = False

    def read1(self, size: int) -> bytes:
        data = b""
        while not data:
            packed = b""
            if self._frame.eof:
                if not (packed := self._frame.unused_data or self._file.read1(2**14)):
                    return b""
                self._frame, self._after_line = zstd.ZstdDecompressor(), False
            elif self._frame.needs_input and not (packed := self._file.read1(2**14)):
                self._close_frame()
                return b""
            data = self._frame.decompress(packed, size)
        self._after_line = data.endswith(b"\n")
        return data

    def _close_frame(self) -> None:
        """Accepts a frame that a killed writer has left open behind a whole line, and raises otherwise."""
        with suppress(zstd.ZstdError):  # only between two blocks does an empty last block end a frame
            nothing_more = self._after_line and not self._frame.decompress(_EMPTY_LAST_BLOCK)
            if nothing_more and self._frame.eof and not self._frame.unused_data:
                return
        raise EOFError("the compressed data is cut short")
