"""Gives every pass the same standard input."""

import os
import select
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

_STDIN = 0


class SharedInput:
    """A pipe is read only as fast as a pass takes it, since it may be endless or never closed."""

    def __init__(self, *, wanted: bool) -> None:
        self._chunks: list[bytes] = []  # an empty one is the end
        self._reading = threading.Lock()
        self.is_piped = False
        with suppress(OSError):
            self.is_piped = wanted and not stat.S_ISCHR(os.fstat(_STDIN).st_mode)
            # A CI job gets a pipe that is closed and empty, which is as good as none.
            if self.is_piped and select.select([_STDIN], [], [], 0)[0]:
                self.is_piped = bool(self._chunk(0))

    @property
    def has_content(self) -> bool:
        return any(self._chunks[:1])

    @contextmanager
    def for_pass(self, *, shown: bool) -> Iterator[int | None]:
        """Yields the program's `stdin`. Our terminal is the input only of a pass whose output is shown."""
        if not self.is_piped:
            with open(os.devnull, "rb") as nothing:
                yield None if shown else nothing.fileno()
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
        # The feeder of another pass may still be waiting for this one.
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
