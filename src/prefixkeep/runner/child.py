"""Runs the user's program with our input, output and terminal, and leaves nothing of it running.

The program stays in our process group, which may be the caller's too. So signals go to single
processes, never to a group.
"""

import math
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import IO, Any, NamedTuple

import psutil

from prefixkeep.diagnosis.source_files import Program
from prefixkeep.runner.offspring import Offspring
from prefixkeep.runner.terminal import Terminal
from prefixkeep.runner.watch import Watch
from prefixkeep.support import signals

_TICK = 0.02
_SECONDS_TO_STOP = 3  # for the program, once it is asked to
_SECONDS_TO_FOLLOW = 1  # for what it started, to end by itself after the program has
_SECONDS_TO_START_UP = 30  # the same, while it computes: an agent may still be loading
_SECONDS_OF_SILENCE = 5  # the same, if it has talked to us: from the last request
_SECONDS_AFTER_SIGTERM = 2
_SECONDS_OF_ECHO = 0.5  # `timeout` sends its one signal twice


class Ending(NamedTuple):
    status: int  # as a shell would give it
    cut_short: str  # why, if the program did not get to its own end
    left_behind: list[str]  # the names of the processes that outlived it, and were ended
    pid: int = 0
    programs: Sequence[Program] = ()  # what its processes ran
    clients: Sequence[Program] = ()  # those that talked to us


class Streams(NamedTuple):
    """As for `subprocess.Popen`: None is our own."""

    stdin: IO[Any] | int | None = None
    stdout: IO[Any] | int | None = None
    stderr: IO[Any] | int | None = None


_OUR_STREAMS = Streams()


class Child:
    """One run of a program. Any thread may call `stop`, also before `run`."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self.interruption = ""  # set by a signal, even one that comes after the end
        self._watch: Watch | None = None
        self._ended = threading.Event()
        self._deadline = math.inf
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

    def note_request(self) -> None:
        """Call it before the request is answered."""
        if self._watch:
            self._watch.note_request()

    def wait(self, seconds: float) -> None:
        """For another thread: until nothing of the program is left, or this long."""
        self._ended.wait(seconds)

    def run(
        self,
        changes: Mapping[str, str | None],
        ports: Collection[int] = (),
        streams: Streams = _OUR_STREAMS,
        *,
        seconds: float = math.inf,
        overtime: str = "",
    ) -> Ending:
        """In `changes`, None unsets a variable. `ports` are those of our servers.

        After `seconds` the program is stopped, with `overtime` as the reason.
        """
        self._begun = True
        if self._reason:
            return Ending(0, self._reason, [])
        with closing(Terminal()) as terminal, closing(Offspring()) as offspring:
            watch = self._watch = Watch(offspring, ports)
            wanted = {**os.environ, **changes, **offspring.mark}
            environment = {name: value for name, value in wanted.items() if value is not None}
            program = subprocess.Popen(
                self._command,
                env=environment,
                stdin=streams.stdin,
                stdout=streams.stdout,
                stderr=streams.stderr,
            )
            offspring.add(program.pid)
            self._deadline = time.monotonic() + seconds
            try:
                while program.poll() is None and not self._is_given_up():
                    if not self._reason and time.monotonic() > self._deadline:
                        self.stop(overtime)
                    self._pass_on_signals(program, terminal)
                    offspring.reap(program.pid)
                    watch.look_if_due()
                    with suppress(subprocess.TimeoutExpired):
                        program.wait(_TICK)
                left = self._wait_for_the_rest(program.pid, offspring, watch)
                names = sorted(map(_name, left))
                # Ending a helper, such as an MCP server, hides no edit. Ending an agent may.
                if agents := [process for process in left if process in watch.involved]:
                    self.stop(f"the program ended while {_name(agents[0])}, which it started, was at work")
            finally:
                self._end_all(program, offspring)
                self._ended.set()
            status = program.poll() or 0
            offspring.reap(program.pid)
            if self._reason or status < 0:
                terminal.restore()
        status = 128 - status if status < 0 else status
        return Ending(status, self._reason, names, program.pid, [*watch.programs.values()], watch.clients)

    def _on_signal(self, number: signal.Signals) -> None:
        self.interruption = self.interruption or f"{number.name} stopped the run"
        self.stop(self.interruption, number)
        if self._hurry and not self._begun:  # the preparations hang, as on a pipe that nobody opens
            signals.interrupt(number)

    def _is_given_up(self) -> bool:
        return self._hurry or (bool(self._reason) and time.monotonic() > self._stopped_at + _SECONDS_TO_STOP)

    def _pass_on_signals(self, program: "subprocess.Popen[bytes]", terminal: Terminal) -> None:
        while self._to_send:
            number = self._to_send.popleft()
            has_it_already = number in signals.FROM_KEYBOARD and terminal.signals(program.pid)
            if not has_it_already:
                with suppress(PermissionError):
                    program.send_signal(number)
            self._has_had_sigterm |= number is signal.SIGTERM

    def _wait_for_the_rest(self, pid: int, offspring: Offspring, watch: Watch) -> list[psutil.Process]:
        """Waits while what outlives the program shows signs of work. Returns what is left then."""
        ended = computed = time.monotonic()
        while left := [process for process in offspring.alive() if process.pid != pid]:
            now = time.monotonic()
            if now < ended + _SECONDS_TO_START_UP and any(map(_is_computing, left)):
                computed = now
            patience = computed + _SECONDS_TO_FOLLOW
            if watch.last_request > ended or not watch.involved.isdisjoint(left):
                patience = max(patience, max(ended, watch.last_request) + _SECONDS_OF_SILENCE)
            if self._reason or now > min(patience, self._deadline):
                watch.look()
                break
            watch.look_if_due()
            offspring.reap(pid)
            time.sleep(_TICK)
        return left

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


def _is_computing(process: psutil.Process) -> bool:
    try:
        return process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    except psutil.Error:
        return False
