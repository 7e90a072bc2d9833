"""Cuts a large file of independent lines into parts. Several processes can then read it at once."""

import io
import os
from typing import NamedTuple, cast

from prefixkeep.captures.formats.base import Fields
from prefixkeep.captures.reader import MAX_LINE_BYTES, lines_stand_alone
from prefixkeep.logs.inputs import Input
from prefixkeep.logs.storage import open_input
from prefixkeep.logs.urls import is_url
from prefixkeep.support.compression import BUFFER_BYTES, compression_of

_SMALLEST_BYTES = 64 * 2**20
_LARGEST_BYTES = 256 * 2**20
_PARTS = 8  # each has to store every history anew, so more would cost time
_SAMPLE_BYTES = 2**17
_GLANCE_BYTES = 2**16


class FilePart(NamedTuple):
    """The lines that begin at `start` or later, and before `end`."""

    file: Input
    fields: Fields
    start: int = 0
    end: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end is None

    @property
    def size(self) -> int:
        return (self.end or self.file.size) - self.start

    def anywhere(self) -> "FilePart":
        """Returns the part with an absolute path, for a process with another working folder."""
        path = self.file.path
        return self if is_url(path) else self._replace(file=self.file._replace(path=os.path.abspath(path)))


def parts_of(file: Input, fields: Fields, fair_share: float) -> list[FilePart]:
    """Leaves a file whole if one job can take it, since a cut sends conversations to the second pass."""
    step = min(max(file.size // _PARTS, _SMALLEST_BYTES), _LARGEST_BYTES)
    is_small = file.size < 2 * step or file.size <= fair_share
    if is_small or file.obstacle or file.passed_over or not _may_be_cut(file, fields):
        return [FilePart(file, fields)]
    starts = list(range(0, file.size - step + 1, step))
    ends: list[int | None] = [*starts[1:], None]
    return [FilePart(file, fields, start, end) for start, end in zip(starts, ends, strict=True)]


def lines_of(part: FilePart, file: io.BufferedReader) -> io.BufferedReader:
    if part.is_whole:
        return file
    if file.seek(0, io.SEEK_END) < part.file.size:
        raise OSError(None, "it became shorter while it was read")
    raw = cast(io.RawIOBase, file.raw)  # through both buffers, every byte would be copied twice
    end = None if part.end is None else _next_line(raw, part.end)
    start = _next_line(raw, part.start)
    if end is None:
        file.seek(start)
        return file
    raw.seek(start)
    return io.BufferedReader(_Window(raw, end - start), BUFFER_BYTES)


class _Window(io.RawIOBase):
    """The next `size` bytes of a stream."""

    def __init__(self, stream: io.RawIOBase, size: int) -> None:
        self._stream, self._left = stream, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        count = self._stream.readinto(memoryview(buffer)[: self._left]) or 0
        if self._left and not count:
            raise OSError(None, "it became shorter while it was read")
        self._left -= count
        return count


def _next_line(raw: io.RawIOBase, position: int) -> int:
    if position == 0:
        return 0
    position = raw.seek(position - 1)
    while (text := raw.read(_GLANCE_BYTES) or b"") and b"\n" not in text:
        position += len(text)
    return position + text.find(b"\n") + 1


def _may_be_cut(file: Input, fields: Fields) -> bool:
    try:
        with open_input(file.path) as stream:
            beginning = stream.read(_SAMPLE_BYTES)
            if compression_of(beginning):
                return False
            beginning += stream.readline(MAX_LINE_BYTES)
    except OSError:  # reading it will report that
        return False
    return beginning.endswith(b"\n") and lines_stand_alone(beginning, fields)
