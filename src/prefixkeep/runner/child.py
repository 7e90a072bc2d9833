"""Runs the user's program with our input, output and terminal, and leaves nothing of it running.

The program stays in our process group, which may be the caller's too. So signals go to single
processes, and to a group only where the program has a terminal of its own.
"""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress

import psutil

from prefixkeep.runner.client_processes import ClientProcesses
from prefixkeep.runner.process_tree import ProcessTree, Streams, ask, is_computing
from prefixkeep.runner.sandbox import Sandbox
from prefixkeep.runner.terminal import Terminal
from prefixkeep.support import signals

_TICK = 0.02
_SECONDS_TO_STOP = 3  # for the program, once it is asked to
_SECONDS_TO_FOLLOW = 1  # for what it started, to end by itself after the program has
_SECONDS_TO_START_UP = 30  # the same, while it computes: an agent may still be loading
_SECONDS_OF_SILENCE = 5  # the same, if it has talked to us: from the last request
_SECONDS_AFTER_SIGTERM = 2
_SECONDS_OF_ECHO = 0.5  # `timeout` sends its one signal twice


class Child:
    """The commands of one pass, one after the other. Any thread may call `stop`, also before `run`."""

    def __init__(self) -> None:
        self.cut_short = ""  # why, if the program did not get to its own end
        self.left_behind: list[str] = []  # the names of the processes that outlived it, and were ended
        self.has_begun = self.is_hurried = False
        self._ended = threading.Event()
        self._to_send: deque[signal.Signals] = deque()
        self._stopped_at = 0.0
        self._has_had_sigterm = False

    def stop(self, reason: str, number: signal.Signals = signal.SIGTERM) -> None:
        """Asks the program to stop, and returns. The first reason counts. A later call ends it at once."""
        if not self.cut_short:
            self._stopped_at = time.monotonic()
            self.cut_short = reason
            self._to_send.append(number)
        elif time.monotonic() > self._stopped_at + _SECONDS_OF_ECHO:
            self.is_hurried = True

    def pass_on(self, number: signal.Signals) -> None:
        self._to_send.append(number)

    def wait(self, seconds: float) -> None:
        """Holds another thread until nothing of the program is left, or for this long."""
        self._ended.wait(seconds)

    def run(
        self,
        tree: ProcessTree | Sandbox,
        clients: ClientProcesses,
        command: Sequence[str],
        changes: Mapping[str, str | None],
        streams: Streams,
        is_done: Callable[[], bool],
    ) -> int:
        """Returns the status as a shell would give it. In `changes`, None unsets a variable.

        `is_done` is called many times a second. If it says so, the program is ended, which is no failure.
        """
        self.has_begun, self._tree, self._clients = True, tree, clients
        if self.cut_short:
            return 0
        self._ended.clear()
        environment = {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
        with closing(Terminal()) as terminal:
            tree.start(command, environment, streams)
            try:
                while tree.wait(_TICK) is None and not self._is_given_up():
                    if is_done() and not self.cut_short:
                        return 0
                    self._pass_on_signals(terminal, streams.is_terminal)
                    clients.look_if_due()
                left = self._wait_for_the_rest(is_done)
                self.left_behind += sorted(map(_name, left))
                # Ending a helper, such as an MCP server, hides no edit. Ending an agent may.
                if agents := [process for process in left if process in clients.involved]:
                    self.stop(f"the program ended while {_name(agents[0])}, which it started, was at work")
            finally:
                self._end_all()
                self._ended.set()
                status = tree.wait(_SECONDS_AFTER_SIGTERM) or 0
            if self.cut_short or status < 0:
                terminal.restore()
        return 128 - status if status < 0 else status

    def _is_given_up(self) -> bool:
        is_late = bool(self.cut_short) and time.monotonic() > self._stopped_at + _SECONDS_TO_STOP
        return self.is_hurried or is_late

    def _pass_on_signals(self, terminal: Terminal, has_own_terminal: bool) -> None:
        while self._to_send and (pid := self._tree.pid) and self._tree.wait(0) is None:
            number = self._to_send.popleft()
            with suppress(PermissionError, ProcessLookupError):
                if number in signals.FROM_KEYBOARD and has_own_terminal:
                    os.killpg(pid, number)
                elif not (number in signals.FROM_KEYBOARD and terminal.signals(pid)):
                    os.kill(pid, number)
            self._has_had_sigterm |= number is signal.SIGTERM

    def _wait_for_the_rest(self, is_done: Callable[[], bool]) -> list[psutil.Process]:
        """Waits while what outlives the program shows signs of work. Returns what is left then."""
        tree, clients = self._tree, self._clients
        ended = computed = time.monotonic()
        while left := [process for process in tree.alive() if process.pid != tree.pid]:
            now = time.monotonic()
            if now < ended + _SECONDS_TO_START_UP and any(map(is_computing, left)):
                computed = now
            patience = computed + _SECONDS_TO_FOLLOW
            if clients.last_request > ended or not clients.involved.isdisjoint(left):
                patience = max(patience, max(ended, clients.last_request) + _SECONDS_OF_SILENCE)
            if self.cut_short or now > patience or is_done():
                clients.look()
                break
            clients.look_if_due()
            tree.wait(0)
            time.sleep(_TICK)
        return left

    def _end_all(self) -> None:
        tree = self._tree
        for process in tree.alive():
            # A second SIGTERM would break into the program's own cleaning up.
            if process.pid != tree.pid or not self._has_had_sigterm:
                ask(process.terminate, None)
        deadline = time.monotonic() + _SECONDS_AFTER_SIGTERM
        while tree.alive() and not self.is_hurried and time.monotonic() < deadline:
            time.sleep(_TICK)
        # Again and again, since one may fork as it is killed; not for ever, since one may be another user's.
        deadline = time.monotonic() + _SECONDS_AFTER_SIGTERM
        while (alive := tree.alive()) and time.monotonic() < deadline:
            for process in alive:
                ask(process.kill, None)
            time.sleep(_TICK)


def _name(process: psutil.Process) -> str:
    return ask(process.name, f"process {process.pid}")
