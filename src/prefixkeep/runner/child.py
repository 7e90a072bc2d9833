"""Runs the user's program with our input, output and terminal, and leaves nothing of it running.

The program stays in our process group, which may be the caller's too. So signals go to single
processes, never to a group.
"""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import psutil

from prefixkeep.runner.offspring import Offspring
from prefixkeep.runner.terminal import Terminal
from prefixkeep.support import signals

_TICK = 0.02
_SECONDS_TO_STOP = 3  # for the program, once it is asked to
_SECONDS_TO_FOLLOW = 1  # for what it started, to end by itself after the program has
_SECONDS_AFTER_SIGTERM = 2
_SECONDS_OF_ECHO = 0.5  # `timeout` sends its one signal twice


class Ending(NamedTuple):
    status: int  # as a shell would give it
    cut_short: str  # why, if the program did not get to its own end
    left_behind: list[str]  # the names of the processes that outlived it, and were ended


class Child:
    """One run of a program. Any thread may call `stop`, also before `run`."""

    def __init__(self, command: Sequence[str], *, keep_stdout_clean: bool = False) -> None:
        self._command = command
        self._stdout = sys.stderr if keep_stdout_clean else None
        self._to_send: deque[signal.Signals] = deque()
        self._reason = ""
        self._stopped_at = 0.0
        self._hurry = False
        self._begun = False
        self._has_had_sigterm = False

    def take_signals(self) -> None:
        """From now on a signal stops the program and not us, so that the report always comes."""
        signals.handle(signals.STOPPING, self._on_signal)
        signals.handle(signals.PASSED_ON, self._to_send.append)

    def stop(self, reason: str, number: signal.Signals = signal.SIGTERM) -> None:
        """Returns at once. The first reason counts. A later call ends the program without more waiting."""
        if not self._reason:
            self._stopped_at = time.monotonic()
            self._reason = reason
            self._to_send.append(number)
        elif time.monotonic() > self._stopped_at + _SECONDS_OF_ECHO:
            self._hurry = True

    def run(self, changes: Mapping[str, str | None], port: int | None = None) -> Ending:
        """In `changes`, None unsets a variable. `port` is that of our server."""
        self._begun = True
        if self._reason:
            return Ending(0, self._reason, [])
        with closing(Terminal()) as terminal, closing(Offspring()) as offspring:
            wanted = {**os.environ, **changes, **offspring.mark}
            environment = {name: value for name, value in wanted.items() if value is not None}
            program = subprocess.Popen(self._command, env=environment, stdout=self._stdout)
            offspring.add(program.pid)
            try:
                self._wait_for(program, offspring, terminal)
                if not self._reason:
                    self._wait_until(lambda: not offspring.alive(), _SECONDS_TO_FOLLOW)
                left = [process for process in offspring.alive() if process.pid != program.pid]
                names = sorted(map(_name, left))
                if clients := [process for process in left if _is_connected(process, port)]:
                    self.stop(f"the program ended while {_name(clients[0])}, which it started, was at work")
            finally:
                self._end_all(program, offspring)
            status = program.poll() or 0
            offspring.reap(program.pid)
            if self._reason or status < 0:
                terminal.restore()
        return Ending(128 - status if status < 0 else status, self._reason, names)

    def _on_signal(self, number: signal.Signals) -> None:
        self.stop(f"{number.name} stopped the run", number)
        if self._hurry and not self._begun:  # the preparations hang, as on a pipe that nobody opens
            signals.interrupt(number)

    def _wait_for(self, program: "subprocess.Popen[bytes]", offspring: Offspring, terminal: Terminal) -> None:
        while program.poll() is None and not self._hurry:
            if self._reason and time.monotonic() > self._stopped_at + _SECONDS_TO_STOP:
                return
            while self._to_send:
                number = self._to_send.popleft()
                has_it_already = number in signals.FROM_KEYBOARD and terminal.signals(program.pid)
                if not has_it_already:
                    with suppress(PermissionError):
                        program.send_signal(number)
                self._has_had_sigterm |= number is signal.SIGTERM
            offspring.reap(program.pid)
            time.sleep(_TICK)

    def _end_all(self, program: "subprocess.Popen[bytes]", offspring: Offspring) -> None:
        # A second SIGTERM would break into the program's own cleaning up.
        to_ask = [each for each in offspring.alive() if each.pid != program.pid or not self._has_had_sigterm]
        _each(to_ask, psutil.Process.terminate)
        self._wait_until(lambda: not offspring.alive(), _SECONDS_AFTER_SIGTERM)
        # Again and again, since one may fork as it is killed; not for ever, since one may be another user's.
        deadline = time.monotonic() + _SECONDS_AFTER_SIGTERM
        while (alive := offspring.alive()) and time.monotonic() < deadline:
            _each(alive, psutil.Process.kill)
            time.sleep(_TICK)

    def _wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not (condition() or self._hurry) and time.monotonic() < deadline:
            time.sleep(_TICK)


def _each(processes: Iterable[psutil.Process], action: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            action(process)


def _name(process: psutil.Process) -> str:
    try:
        return process.name()
    except psutil.Error:
        return f"process {process.pid}"


def _is_connected(process: psutil.Process, port: int | None) -> bool:
    try:
        return any(each.raddr and each.raddr.port == port for each in process.net_connections("tcp"))
    except psutil.Error:
        return False
