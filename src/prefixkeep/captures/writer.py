"""Records calls in our capture format. A fault in recording never reaches the traffic."""

import logging
import os
import threading
import weakref
from pathlib import Path
from typing import ClassVar

import msgspec

from prefixkeep.captures.line_file import LineFile
from prefixkeep.captures.record import record_of
from prefixkeep.support.compression import DAMAGED
from prefixkeep.wire.call import Call

log = logging.getLogger("prefixkeep")


class CaptureWriter:
    """Raises `OSError` at once if the file cannot be had. It stays as it is until the first `write`."""

    def __init__(self, path: str | os.PathLike[str], *, append: bool) -> None:
        self.failures = 0
        self.error: str | None = None
        self._path = Path(path)
        self._shared: _SharedFile | None = _SharedFile.join(self._path, append)

    def write(self, call: Call) -> bool:
        """Returns whether the call was recorded. If not, `failures` counts it and `error` says why."""
        try:
            if (shared := self._shared) is None:
                raise OSError("the capture is closed")
            shared.write(msgspec.json.encode(record_of(call)) + b"\n")
        except (*DAMAGED, RecursionError, UnicodeError) as error:
            self.failures += 1
            self.error = getattr(error, "strerror", None) or str(error)
            if self.failures == 1:
                log.warning("a request could not be recorded to %s: %s", self._path, self.error)
            return False
        return True

    @property
    def fault(self) -> str:
        """Returns a sentence for the report, or nothing if all went well."""
        return f"{self._path} lacks {self.failures} of the requests: {self.error}" if self.failures else ""

    def close(self) -> None:
        shared, self._shared = self._shared, None
        if shared is None:
            return
        if not shared.file.append and shared.file.holds_older_lines:
            log.warning("nothing was recorded, so %s still holds what it held before", self._path)
        shared.leave()


class _SharedFile:
    """The one open file behind all of this process's writers that append to it."""

    _all: ClassVar["weakref.WeakSet[_SharedFile]"] = weakref.WeakSet()
    _joining = threading.Lock()

    def __init__(self, file: LineFile) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._adopt(file)

    @classmethod
    def join(cls, path: Path, append: bool) -> "_SharedFile":
        with cls._joining:
            same = (each for each in cls._all if append and each.file.append and each.file.is_at(path))
            shared = next(same, None) or cls(LineFile(path, append=append))
            shared._users += 1
            cls._all.add(shared)
            return shared

    def write(self, line: bytes) -> None:
        with self._lock:
            if self._forked:
                self._adopt(LineFile(self.file.path, append=True))
            if not self._close.alive:
                raise OSError("the capture is closed")
            self.file.write(line)

    def leave(self) -> None:
        with self._joining, self._lock:
            self._users -= 1
            if not self._users:
                self._close()

    def _adopt(self, file: LineFile) -> None:
        self.file, self._forked = file, False
        self._close = weakref.finalize(self, file.close)  # also for a writer that nobody closes

    @classmethod
    def after_fork(cls) -> None:
        """Makes a forked process a writer of its own, which has to get the lock like any other."""
        cls._joining = threading.Lock()
        for shared in cls._all:
            shared._lock, shared._forked = threading.Lock(), True
            shared.file.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_SharedFile.after_fork)
