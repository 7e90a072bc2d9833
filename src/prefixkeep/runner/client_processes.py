"""Learns from outside what a program's processes run, and which of them talk to us."""

import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from prefixkeep.diagnosis.source_files import Program
from prefixkeep.runner.process_tree import ask, is_computing

_REQUESTS_ALWAYS_TRACED = 20
_SECONDS_BETWEEN_LOOKS = 0.5
_REST = 10  # times as long as a look took, so that looking does not slow a long run
_MAX_PROGRAMS = 200


class ClientProcesses:
    """`ports` are those of our servers. Any thread may call the methods."""

    def __init__(self, alive: Callable[[], list[psutil.Process]], ports: Collection[int]) -> None:
        self._alive, self._ports = alive, ports
        self._processes: list[psutil.Process] = []
        self._lock = threading.Lock()
        self._requests = 0
        self._rested_at = 0.0
        self.last_request = 0.0
        self.programs: dict[tuple[str, ...], Program] = {}  # by command line
        self.clients: list[Program] = []
        self.involved: set[psutil.Process] = set()  # the clients, and whatever started them

    def note_request(self) -> None:
        """Looks for the sender, which is sure to be alive and connected while it waits for the answer."""
        self._requests += 1
        self.last_request = time.monotonic()
        if self._requests <= _REQUESTS_ALWAYS_TRACED or self.last_request > self._rested_at:
            self.look()

    def look_if_due(self) -> None:
        if time.monotonic() > self._rested_at + _SECONDS_BETWEEN_LOOKS:
            self.look()

    def is_computing(self, afresh: bool) -> bool:
        """Says whether a process is at work. Without `afresh`, only those of the last look are asked."""
        if afresh:
            self._processes = self._alive()
        return any(map(is_computing, self._processes))

    def look(self) -> None:
        with self._lock:
            began = time.monotonic()
            self._processes = self._alive()
            for process in self._processes:
                self._look_at(process)
            now = time.monotonic()
            self._rested_at = now + _REST * (now - began)

    def _look_at(self, process: psutil.Process) -> None:
        ports = [] if process in self.involved else ask(partial(_remote_ports, process), [])
        is_new_client = any(port in self._ports for port in ports)
        if is_new_client:
            self.involved |= {process, *ask(process.parents, [])}
        arguments = tuple(ask(process.cmdline, []))
        has_room = len(self.programs) < _MAX_PROGRAMS
        # A client is described anew, since by its first request it has loaded what it needs.
        if arguments and has_room and (is_new_client or arguments not in self.programs):
            self.programs[arguments] = Program(
                arguments, ask(process.exe, ""), ask(process.cwd, ""), _files_of(process)
            )
            if is_new_client:
                self.clients.append(self.programs[arguments])


def _remote_ports(process: psutil.Process) -> list[int]:
    if sys.platform != "linux":
        return [each.raddr.port for each in process.net_connections("tcp") if each.raddr]
    # psutil reads only the table of our own network, which a confined process is not in.
    folder = Path(f"/proc/{process.pid}")
    held = {ask(partial(os.readlink, link), "") for link in (folder / "fd").iterdir()}
    if not any(name.startswith("socket:") for name in held):
        return []
    tables = [path.read_text() for path in folder.glob("net/tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return [int(row[2].partition(":")[2], 16) for row in rows if f"socket:[{row[9]}]" in held]


def _files_of(process: psutil.Process) -> list[str]:
    paths = [file.path for file in ask(process.open_files, [])]
    with suppress(psutil.Error, OSError, AttributeError):  # macOS does not tell
        paths += [region.path for region in process.memory_maps() if not region.path.startswith("[")]
    return paths
