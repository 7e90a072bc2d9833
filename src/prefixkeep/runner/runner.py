"""Runs the user's program once against a counterpart, within limits, and takes the report."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple
from urllib.parse import urlsplit

from prefixkeep.diagnosis.source_files import Program
from prefixkeep.findings.results import Report
from prefixkeep.runner.child import Child, Ending, Streams
from prefixkeep.runner.counterpart import Opener
from prefixkeep.runner.intercept import Interceptor
from prefixkeep.runner.limits import Limits, Meter
from prefixkeep.runner.midnight import Midnight
from prefixkeep.runner.passes import Plan

_SECONDS_TO_HOLD = 1  # an answer beyond the limit, so that the program gets no further while it is stopped


class Outcome(NamedTuple):
    report: Report
    ending: Ending
    requests: int
    seconds: float
    missed: str  # why the pass did not reach the program, although it ran


class Runner:
    """From its creation on, a signal stops the program and not us."""

    def __init__(self, command: Sequence[str], opener: Opener, interceptor: Interceptor) -> None:
        self._command, self._opener, self._interceptor = command, opener, interceptor
        self._children: list[Child] = []
        self.programs = [Program(command)]  # what the passes ran, to search for the source of an edit
        self._prepare()

    @property
    def interruption(self) -> str:
        """Why no further pass should run."""
        return next(filter(None, (child.interruption for child in self._children)), "")

    def run(
        self, plan: Plan, limits: Limits, streams: Streams, progress: Callable[[int], None] | None = None
    ) -> Outcome:
        """Raises `NoClock` if the pass needs one, and `OSError` if the program cannot be started."""
        child, meter = self._children[-1], Meter(limits)
        requests, stopped = 0, False

        def on_request(number: int, messages: int) -> None:
            nonlocal requests, stopped
            requests = number
            child.note_request()
            if clock:
                clock.note_request(number, messages)
            if progress:
                progress(number)
            if excess := meter.excess(number, messages):
                if not stopped:
                    child.stop(excess)
                stopped = True
                child.wait(_SECONDS_TO_HOLD)

        with ExitStack() as stack:
            clock = stack.enter_context(closing(Midnight())) if plan.midnight else None
            counterpart = stack.enter_context(self._opener(plan.emulator, on_request))
            changes = {
                **counterpart.environment,
                **(clock.environment() if clock else {}),
                **self._interceptor.environment(counterpart.url),
            }
            ports = {urlsplit(counterpart.url).port or 0, self._interceptor.port, self._interceptor.tls_port}
            self._interceptor.distrusted.clear()
            began = time.monotonic()
            try:
                ending = child.run(changes, ports, streams, seconds=limits.seconds, overtime=limits.overtime)
            finally:
                self._prepare()
            seconds = time.monotonic() - began
            if clock:
                clock.tidy_after(ending.pid)
        report = counterpart.report()
        report.program_exit, report.cut_short = ending.status, ending.cut_short or self._distrust()
        known = {tuple(program.arguments) for program in self.programs[1:]}
        self.programs += [program for program in ending.programs if tuple(program.arguments) not in known]
        return Outcome(report, ending, requests, seconds, clock.missed(ending.clients) if clock else "")

    def _distrust(self) -> str:
        if not (hosts := ", ".join(sorted(self._interceptor.distrusted))):
            return ""
        return f"the program did not trust prefixkeep's certificate for {hosts}, so nothing was checked there"

    def _prepare(self) -> None:
        self._children.append(Child(self._command))
        self._children[-1].take_signals()
