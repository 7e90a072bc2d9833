"""Starts a program unconfined, and finds every process that it started, however far that has moved.

A process group would be simpler. But a program in a group of its own loses the terminal, and a
process can leave its group.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from prefixkeep.runner.sandbox_init import take_terminal

_MARK = "PREFIXKEEP_RUN"
_PR_SET_CHILD_SUBREAPER = 36


class Streams(NamedTuple):
    """The program's file descriptors. None is our own."""

    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None
    is_terminal: bool = False  # they are a pseudo-terminal, which becomes the program's own


class ProcessTree:
    """Only one may be open at a time, since it takes every orphan below us for its own."""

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

    def send_signal(self, number: signal.Signals) -> None:
        self._program.send_signal(number)

    def alive(self) -> list[psutil.Process]:
        with self._lock:
            return self._find()

    def close(self) -> None:
        _adopt_orphans(False)

    def _reap(self) -> None:
        """Does init's work for the orphans that have ended, since the program may wait for them to go."""
        with suppress(ChildProcessError):
            if self._adopting and os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                for child in set(self._us.children()) - self._inherited:
                    if child.pid != self.pid:
                        os.waitpid(child.pid, os.WNOHANG)

    def _find(self) -> list[psutil.Process]:
        if self._adopting and not self._inherited:
            self._known = set(self._us.children(recursive=True))
        else:
            candidates = self._us.children(recursive=True) if self._adopting else psutil.process_iter()
            self._known.update(filter(self._is_marked, candidates))
            for process in list(self._known):
                with suppress(psutil.Error):
                    self._known.update(process.children(recursive=True))
        return list(filter(is_alive, self._known))

    def _is_marked(self, process: psutil.Process) -> bool:
        try:
            newer = process.create_time() >= self._us.create_time()
            return newer and process.environ().get(_MARK) == self._mark
        except psutil.Error:
            return False


def _adopt_orphans(wanted: bool) -> bool:
    """Linux can make us, and not init, the parent of the orphans below us."""
    if sys.platform != "linux":
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(wanted), 0, 0, 0) == 0)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
