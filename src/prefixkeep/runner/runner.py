"""Runs the user's program for one plan, against a backend and within limits, and takes the report."""

import glob
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from http.client import HTTPS_PORT
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from prefixkeep.diagnosis.source_files import Program
from prefixkeep.emulator.replies.progress import Progress
from prefixkeep.findings.results import Report
from prefixkeep.runner import made_up
from prefixkeep.runner.backend import Opener
from prefixkeep.runner.child import Child
from prefixkeep.runner.client_processes import ClientProcesses
from prefixkeep.runner.clock import Clock, Midnight, NoClock
from prefixkeep.runner.confinement import Confinement
from prefixkeep.runner.intercept import Interceptor
from prefixkeep.runner.limits import Limits, Meter
from prefixkeep.runner.passes import DEFAULT_TURNS, PLAIN, Plan
from prefixkeep.runner.process_tree import ProcessTree, Streams
from prefixkeep.runner.sandbox import Sandbox
from prefixkeep.runner.shared_input import SharedInput
from prefixkeep.support import signals

if TYPE_CHECKING:
    from prefixkeep.runner.user import User

_SECONDS_TO_HOLD = 1  # an answer beyond the limit, so that the program gets no further while it is stopped
_STDOUT = 1
STUCK = "the program read what was typed, but sent no request for it"


class Job(NamedTuple):
    """What is the same for every pass."""

    command: Sequence[str]
    opener: Opener
    again: str | None = None  # a shell command for each further turn
    intercept: Sequence[str] = ()
    confinement: Confinement | None = None
    turns: int | None = None
    limits: Limits = Limits()
    streams: Streams = Streams()

    @property
    def is_sealed(self) -> bool:
        return bool(self.confinement and self.confinement.is_sealed)


class RunResult(NamedTuple):
    report: Report
    progress: Progress
    requests: int
    seconds: float
    took_turns: bool  # the program took every turn that we had for it, so it may take more
    no_midnight: str  # why no conversation saw the date change, if none did
    left_behind: list[str]
    programs: list[Program]  # what its processes ran


class Runner:
    """From its creation on, a signal stops the program and not us. Sealed passes may run side by side."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.interruption = ""  # why no further pass should run
        self._children: set[Child] = set()
        signals.handle(signals.STOPPING, self._on_signal)
        signals.handle(signals.PASSED_ON, self._pass_on)

    def run_plain(self) -> RunResult:
        """Runs the program once, with no goal."""
        job = self.job
        turns = DEFAULT_TURNS if job.again and job.turns is None else job.turns or 0
        plan = PLAIN._replace(turns=turns)
        with SharedInput(wanted=bool(job.again)).for_pass(shown=True) as stdin:
            return self.run(plan, lambda: job.limits, job.streams._replace(stdin=stdin))

    def run(
        self, plan: Plan, limits: Callable[[], Limits], streams: Streams, shown: bool = True
    ) -> RunResult:
        """Runs one pass. Raises `NoClock` if it needs one, and `OSError` if the program cannot be started.

        `limits` is asked again and again, and `shown` is whether anybody reads the program's output.
        """
        self._children.add(child := Child())
        if self.interruption:
            child.stop(self.interruption)
        try:
            return _Run(self.job, plan, limits, streams, shown, child).carry_out()
        finally:
            self._children.remove(child)

    def _on_signal(self, number: signal.Signals) -> None:
        self.interruption = self.interruption or f"{number.name} stopped the run"
        children = list(self._children)
        for child in children:
            child.stop(self.interruption, number)
        if children and all(child.is_hurried and not child.has_begun for child in children):
            signals.interrupt(number)  # the preparations hang, as on a pipe that nobody opens

    def _pass_on(self, number: signal.Signals) -> None:
        for child in list(self._children):
            child.pass_on(number)


class _Run:
    """One pass, from starting its servers to taking its report."""

    def __init__(
        self, job: Job, plan: Plan, limits: Callable[[], Limits], streams: Streams, shown: bool, child: Child
    ) -> None:
        self._job, self._plan, self._limits, self._child = job, plan, limits, child
        self._streams, self._shown = streams, shown
        self._scratch = job.confinement.scratch if job.confinement else None
        self._meter = Meter()
        self._clock: Clock | None = None
        self._user: User | None = None
        self._requests = self._played = 0
        self._new_days: list[int] = []  # these two hold the number of the last request before each
        self._resumptions: list[int] = []

    def carry_out(self) -> RunResult:
        with ExitStack() as stack:
            changes = self._prepare(stack)
            self._began = time.monotonic()
            status = self._run_commands(changes)
            seconds = time.monotonic() - self._began
            if status and isinstance(self._tree, Sandbox) and self._tree.has_failed_to_connect():
                self._interceptor.refused.add("localhost")  # the likeliest reason is a server of the user's
        report, progress = self._backend.report(), self._backend.progress()
        report.program_exit, report.cut_short = status, self._child.cut_short or self._gap(status, progress)
        report.coverage.confined = bool(self._job.confinement)
        report.coverage.resumed = bool(self._resumptions)
        report.coverage.hosts_refused = set(self._interceptor.refused)
        no_midnight = self._clock.missed(self._clients.clients) if isinstance(self._clock, Midnight) else ""
        if not (no_midnight or _goes_across(progress, self._new_days)):
            no_midnight = "no conversation had requests on both sides of midnight"
        return RunResult(
            report,
            progress,
            self._requests,
            seconds,
            0 < self._plan.turns <= self._played,
            no_midnight,
            self._child.left_behind,
            [Program(self._job.command), *self._clients.programs.values()],
        )

    def _prepare(self, stack: ExitStack) -> dict[str, str | None]:
        """Starts the servers and the sandbox. Returns the variables that lead the program to them."""
        job, plan, confinement = self._job, self._plan, self._job.confinement
        if plan.name == "midnight":
            self._clock = stack.enter_context(closing(Midnight()))
        elif job.again:
            with suppress(NoClock):
                self._clock = stack.enter_context(closing(Clock()))
        large = plan.emulator.get("large_results", False)
        notes = made_up.notes(self._scratch, large=large) if self._scratch else {}
        wanted = {
            **plan.emulator,
            "cautious": not job.is_sealed,
            "skip": [*plan.emulator.get("skip", ()), *map(glob.escape, plan.without)],
            "max_rounds": plan.max_rounds,
            "files": list(notes),
        }
        backend = self._backend = stack.enter_context(job.opener(wanted, self._on_request))
        interceptor = self._interceptor = stack.enter_context(
            Interceptor(job.intercept, backend.url, os.environ, confinement.allowed if confinement else None)
        )
        ports = {urlsplit(backend.url).port or 0, *interceptor.ports}
        self._tree: ProcessTree | Sandbox
        if confinement:
            sandbox = Sandbox(confinement, interceptor, ports, [self._clock.folder] if self._clock else [])
            self._tree = stack.enter_context(closing(sandbox))
            sandbox.write(notes)
            ports.add(HTTPS_PORT)
        else:
            self._tree = stack.enter_context(closing(ProcessTree()))
        self._clients = ClientProcesses(self._tree.alive, ports)
        return {**backend.environment, **interceptor.variables}

    def _run_commands(self, changes: Mapping[str, str | None]) -> int:
        """Runs the program, and then the command of `--again` for each further turn."""
        job, clock, turns = self._job, self._clock, self._plan.turns
        later = {**changes, **(clock.environment() if clock else {})}
        first = later if isinstance(clock, Midnight) else changes
        if not job.again:
            return self._run_command(job.command, first, range(1, turns + 1))
        typed = range(1, 2 if self._streams.stdin is None else 1)  # each command may read its one prompt
        status = self._run_command(job.command, first, typed)
        for turn in range(2, turns + 1):
            progress = self._backend.progress()
            if status or self._child.cut_short or not self._requests or progress.open_calls:
                self._played = 0
                return status
            if isinstance(self._tree, Sandbox) and self._scratch:
                self._tree.write(made_up.new_file(self._scratch, turn))
            if clock:
                clock.leap()
                self._new_days.append(self._requests)
            self._resumptions.append(self._requests)
            status = self._run_command(["sh", "-c", job.again], later, range(turn, turn + 1))
        self._played = turns
        return status

    def _run_command(self, command: Sequence[str], changes: Mapping[str, str | None], turns: range) -> int:
        """Runs one command. If there are `turns` to type, it gets a terminal and a user."""
        streams = self._streams
        with ExitStack() as stack:
            if turns:
                from prefixkeep.runner.screen import Screen
                from prefixkeep.runner.user import User

                screen = stack.enter_context(closing(Screen(streams.stdout or _STDOUT, whole=self._shown)))
                streams = Streams(screen.line, screen.line, screen.line, is_terminal=True)
                progress, approves = self._backend.progress, self._job.is_sealed
                self._user = User(screen, turns, progress, approves=approves)
            status = self._child.run(self._tree, self._clients, command, changes, streams, self._is_done)
            if self._clock and not self._job.confinement:
                self._clock.tidy_after(self._tree.pid)
            user, self._user = self._user, None
            if user:
                self._played = user.played
                if user.is_stuck:
                    self._child.stop(STUCK)
                if user.has_left and not self._child.cut_short:
                    return 0
        return status

    def _is_done(self) -> bool:
        """Enforces the time limit, and lets the user act. Returns whether the user has finished."""
        limits, child, user = self._limits(), self._child, self._user
        if time.monotonic() > self._began + limits.seconds and not child.cut_short:
            child.stop(limits.overtime)
        return bool(user and not child.cut_short and user.act(self._clients.is_computing))

    def _on_request(self, number: int, messages: int) -> None:
        self._requests = number
        if user := self._user:
            user.note_request()
        self._clients.note_request()
        if isinstance(self._clock, Midnight) and self._clock.note_request(number, messages):
            self._new_days.append(number)
        if excess := self._meter.excess(self._limits(), number, messages):
            if not self._child.cut_short:
                self._child.stop(excess)
            self._child.wait(_SECONDS_TO_HOLD)

    def _gap(self, status: int, progress: Progress) -> str:
        """Says what went unchecked although the program came to its own end."""
        if hosts := ", ".join(sorted(self._interceptor.distrusted)):
            return (
                f"the program did not trust prefixkeep's certificate for {hosts}, "
                "so nothing was checked there"
            )
        expects_resumption = self._resumptions and not status and self._plan.name == "plain"
        if expects_resumption and not _goes_across(progress, self._resumptions):
            return "the command of --again went on with no earlier conversation"
        return ""


def _goes_across(progress: Progress, breaks: Sequence[int]) -> bool:
    """Says whether a conversation had a request up to one of these numbers, and another after it."""
    return any(earlier <= last < later for earlier, later in progress.spans for last in breaks)
