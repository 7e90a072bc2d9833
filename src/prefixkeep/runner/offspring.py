"""Finds every process that a program started, however far it has moved from its parent.

A process group would be simpler. But a program in a group of its own loses the terminal, and a
process can leave its group.
"""

import ctypes
import os
import sys
import threading
import uuid
from contextlib import suppress

import psutil

_MARK = "PREFIXKEEP_RUN"
_PR_SET_CHILD_SUBREAPER = 36


class Offspring:
    """Create it before the program starts, and add `mark` to the program's environment."""

    def __init__(self) -> None:
        self.mark = {_MARK: uuid.uuid4().hex}
        self._us = psutil.Process()
        self._inherited = set(self._us.children())  # as after `server & exec prefixkeep run …`
        self._adopting = _adopt_orphans(True)
        self._known: set[psutil.Process] = set()
        self._lock = threading.Lock()  # the server's thread asks too

    def add(self, pid: int) -> None:
        with self._lock, suppress(psutil.Error):
            self._known.add(psutil.Process(pid))

    def alive(self) -> list[psutil.Process]:
        with self._lock:
            return self._find()

    def reap(self, program: int) -> None:
        """Does init's work for the orphans that have ended, since the program may wait for them to go."""
        with suppress(ChildProcessError):
            if self._adopting and os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                for child in set(self._us.children()) - self._inherited:
                    if child.pid != program:
                        os.waitpid(child.pid, os.WNOHANG)

    def close(self) -> None:
        _adopt_orphans(False)

    def _find(self) -> list[psutil.Process]:
        if self._adopting and not self._inherited:
            self._known = set(self._us.children(recursive=True))
        else:
            candidates = self._us.children(recursive=True) if self._adopting else psutil.process_iter()
            self._known.update(filter(self._is_marked, candidates))
            for process in list(self._known):
                with suppress(psutil.Error):
                    self._known.update(process.children(recursive=True))
        return list(filter(_is_alive, self._known))

    def _is_marked(self, process: psutil.Process) -> bool:
        try:
            newer = process.create_time() >= self._us.create_time()
            return newer and process.environ().get(_MARK) == self.mark[_MARK]
        except psutil.Error:
            return False


def _adopt_orphans(wanted: bool) -> bool:
    """Linux can make us, and not init, the parent of the orphans below us."""
    if sys.platform != "linux":
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(wanted), 0, 0, 0) == 0)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
