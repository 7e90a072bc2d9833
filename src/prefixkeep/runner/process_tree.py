"""Starts a program unconfined, and finds every process that it started, however far that has moved.

A process group would be simpler. But a program in a group of its own loses the terminal, and a
process can leave its group.
"""

import ctypes
import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

import psutil

from prefixkeep.runner.sandbox_init import take_terminal

T = TypeVar("T")

_MARK = "PREFIXKEEP_RUN"
_PR_SET_CHILD_SUBREAPER = 36


class Streams(NamedTuple):
    """The program's file descriptors. None is our own."""

    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None
    is_terminal: bool = False  # they are a pseudo-terminal, which becomes the program's own


class ProcessTree:
    """An unconfined program's processes. Only one may be open, since it adopts every orphan below us."""

    def __init__(self) -> None:
        self.pid = 0
        self._mark = uuid.uuid4().hex
        self._us = psutil.Process()
        self._inherited = set(self._us.children())  # as after `server & exec prefixkeep run …`
        self._adopting = _adopt_orphans(True)
        self._known: set[psutil.Process] = set()
        self._lock = threading.Lock()  # the server's thread asks too

    def start(self, command: Sequence[str], environment: Mapping[str, str], streams: Streams) -> None:
        self._program = subprocess.Popen(
            command,
            env={**environment, _MARK: self._mark},
            stdin=streams.stdin,
            stdout=streams.stdout,
            stderr=streams.stderr,
            preexec_fn=take_terminal if streams.is_terminal else None,
        )
        self.pid = self._program.pid
        with self._lock, suppress(psutil.Error):
            self._known.add(psutil.Process(self.pid))

    def wait(self, seconds: float) -> int | None:
        """Returns the program's status, or None if it still runs after this long."""
        with suppress(subprocess.TimeoutExpired):
            self._program.wait(seconds)
        self._reap()
        return self._program.returncode

    def alive(self) -> list[psutil.Process]:
        with self._lock:
            if self._adopting and not self._inherited:
                self._known = set(self._us.children(recursive=True))
            else:
                candidates = self._us.children(recursive=True) if self._adopting else psutil.process_iter()
                self._known.update(filter(self._is_marked, candidates))
                self._known.update(*map(descendants, self._known))
            return list(filter(is_alive, self._known))

    def close(self) -> None:
        _adopt_orphans(False)

    def _reap(self) -> None:
        """Does init's work for the orphans that have ended, since the program may wait for them to go."""
        with suppress(ChildProcessError):
            if self._adopting and os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                for child in set(self._us.children()) - self._inherited:
                    if child.pid != self.pid:
                        os.waitpid(child.pid, os.WNOHANG)

    def _is_marked(self, process: psutil.Process) -> bool:
        is_newer = ask(process.create_time, 0) >= self._us.create_time()
        return is_newer and ask(process.environ, {}).get(_MARK) == self._mark


def _adopt_orphans(wanted: bool) -> bool:
    """Makes us, and not init, the parent of the orphans below us. Returns whether the system can."""
    if sys.platform != "linux":
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(wanted), 0, 0, 0) == 0)


def ask(question: Callable[[], T], otherwise: Any) -> T:
    """Asks about a process, which may end at any moment, or be another user's."""
    try:
        return question()
    except (psutil.Error, OSError):
        return cast(T, otherwise)


def descendants(process: psutil.Process) -> list[psutil.Process]:
    return ask(lambda: process.children(recursive=True), [])


def is_alive(process: psutil.Process) -> bool:
    return ask(lambda: process.is_running() and process.status() != psutil.STATUS_ZOMBIE, False)


def is_computing(process: psutil.Process) -> bool:
    return ask(process.status, "") in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
