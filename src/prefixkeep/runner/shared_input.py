"""Gives every pass the same standard input."""

import os
import select
import stat
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

_STDIN = 0


class SharedInput:
    """A pipe is read only as fast as a pass takes it, since it may be endless or never closed."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []  # an empty one is the end
        self._reading = threading.Lock()
        self._start: int | None = None  # in a file
        self._is_pipe = False
        with suppress(OSError):
            status = os.fstat(_STDIN)
            self._is_pipe = stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)
            if stat.S_ISREG(status.st_mode):
                self._start = os.lseek(_STDIN, 0, os.SEEK_CUR)
        self.is_terminal = os.isatty(_STDIN)

    @property
    def has_content(self) -> bool:
        return self._start is not None or any(self._chunks[:1])

    @contextmanager
    def for_pass(self, *, first: bool) -> Iterator[int | None]:
        """The program's `stdin`. What is typed at a terminal goes to the first pass alone."""
        if self._start is not None:
            os.lseek(_STDIN, self._start, os.SEEK_SET)
        if not self._is_pipe:
            yield subprocess.DEVNULL if self.is_terminal and not first else None
            return
        theirs, ours = os.pipe()
        threading.Thread(target=self._feed, args=(ours,), daemon=True).start()
        try:
            yield theirs
        finally:
            os.close(theirs)

    def _feed(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "wb") as pipe:
            for index in count():
                if not (chunk := self._chunk(index)):
                    break
                pipe.write(chunk)
                pipe.flush()

    def _chunk(self, index: int) -> bytes:
        # The feeder of an earlier pass may still be waiting for this one.
        if index == len(self._chunks):
            with self._reading:
                if index == len(self._chunks):
                    self._chunks.append(_read())
        return self._chunks[index]


def _read() -> bytes:
    while True:
        try:
            return os.read(_STDIN, 2**16)
        except BlockingIOError:  # Node leaves its pipes so
            select.select([_STDIN], [], [])
