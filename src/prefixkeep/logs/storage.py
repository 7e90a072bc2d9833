"""Opens what is audited."""

import io
import sys

from prefixkeep.logs.urls import is_url, open_url
from prefixkeep.support.compression import BUFFER_BYTES

STDIN = "-"


class Unfinished(Exception):
    """Not all of the input could be audited, through no fault of the input. There is no report."""


def no_room(cause: object) -> Unfinished:
    return Unfinished(f"cannot write to the temporary folder: {cause}; set TMPDIR")


class Window(io.RawIOBase):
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


def open_input(path: str) -> io.BufferedReader:
    if is_url(path):
        return io.BufferedReader(open_url(path), BUFFER_BYTES)
    file = io.FileIO(sys.stdin.fileno(), closefd=False) if path == STDIN else io.FileIO(path)
    return io.BufferedReader(file, BUFFER_BYTES)
