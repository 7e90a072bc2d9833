"""Runs the program for each pass until that reaches its goal, and merges the reports."""

import math
import os
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import IO, NamedTuple

from prefixkeep.findings.coverage import Pass, Result
from prefixkeep.findings.verdict import Verdict
from prefixkeep.runner import goals
from prefixkeep.runner.clock import NoClock
from prefixkeep.runner.limits import Limits
from prefixkeep.runner.merging import add_pass
from prefixkeep.runner.passes import DEFAULT_TURNS, PASSES, PLAIN, Plan
from prefixkeep.runner.process_tree import Streams
from prefixkeep.runner.runner import Runner, RunResult
from prefixkeep.runner.shared_input import SharedInput
from prefixkeep.support.text import plural, printable

_PLAIN_SECONDS = 600  # unless the user sets a limit
# A later pass gets this much, and some multiple of what a whole plain pass took.
_BASE_SECONDS, _BASE_REQUESTS, _MULTIPLE = 60, 200, 5
_MOST_TRIES = 12
_PASSES_A_CORE = 2  # a program spends much of its time waiting
_SECONDS_BETWEEN_NEWS = 10
_LAST_LINES, _LINE_LENGTH = 3, 200


class _Tried(NamedTuple):
    entry: Pass
    outcomes: list[RunResult]  # of each try


class Exploration:
    def __init__(self, runner: Runner, seed: int | None, say: Callable[[str], None]) -> None:
        """`say` shows a line of progress."""
        job = runner.job
        self._runner, self._limits, self._seed, self._say = runner, job.limits, seed, say
        self._input = SharedInput(wanted=not job.turns or bool(job.again))
        usual_turns = DEFAULT_TURNS if job.again or not self._input.is_piped else 0
        self._turns = usual_turns if job.turns is None else job.turns
        self._plain: RunResult | None = None
        self._fatal_tools: dict[str, bool] = {}

    def one(self, plan: Plan, *, recorded: bool) -> RunResult:
        """Runs one pass with its output shown. If it is `recorded`, a try that finds an edit is the last."""
        entry, outcomes = self._try(plan, shown=True, until_failure=recorded)
        return _merged(outcomes[-1], [_Tried(entry, outcomes)])

    def all(self, skipped: Collection[str], reproduce: Callable[[str], str]) -> RunResult:
        """Returns the plain pass, with the others merged in. `reproduce` gives the command for a pass."""
        if math.isinf(self._limits.seconds):
            self._limits = self._limits._replace(seconds=_PLAIN_SECONDS)
        workers = _PASSES_A_CORE * len(os.sched_getaffinity(0)) if self._runner.job.is_sealed else 1
        with ThreadPoolExecutor(workers) as pool:
            running = {PLAIN.name: pool.submit(self._first)}
            for name, plan in list(PASSES.items())[1:]:
                if name not in skipped:
                    running[name] = pool.submit(self._later, plan)
            while wait(running.values(), _SECONDS_BETWEEN_NEWS).not_done:
                busy = [name for name, each in running.items() if each.running()]
                self._say(f"still running: {', '.join(busy)}")
        plain = running[PLAIN.name].result().outcomes[-1]
        tried = []
        for name in PASSES:
            if name not in running:
                tried.append(_Tried(Pass(name, Result.SKIPPED), []))
            elif why := self._pointless(name):  # it may have begun beside the plain pass, and been stopped
                tried.append(_left_out(name, why))
            else:
                tried.append(running[name].result())
        for entry, outcomes in tried:
            for finding in (finding for outcome in outcomes for finding in outcome.report.findings):
                finding.condition = PASSES[entry.name].condition
                finding.reproduce = reproduce(entry.name)
                if self._input.has_content:
                    finding.reproduce += "  # with the same standard input"
        plain.report.cut_short = plain.report.cut_short or self._runner.interruption
        return _merged(plain, tried)

    def _first(self) -> _Tried:
        tried = self._try(PLAIN, shown=True)
        self._plain = tried.outcomes[-1]
        return tried

    def _later(self, plan: Plan) -> _Tried:
        if why := self._runner.interruption or self._pointless(plan.name):
            return _left_out(plan.name, why)
        try:
            return self._try(plan, shown=False)
        except NoClock as error:
            return _Tried(Pass(plan.name, Result.DOES_NOT_APPLY, str(error)), [])
        except OSError as error:
            return _left_out(plan.name, str(error))

    def _pointless(self, name: str) -> str:
        """Says why this pass cannot show more, if the plain one has ended and shows that."""
        plain = self._plain
        if plain is None or name == PLAIN.name or plain.report.totals.blocks_replayed:
            return ""
        # Even without thinking, these two show whether the program gets through its tools.
        if name in ("tools", "loop") and plain.progress.returned:
            return ""
        return f"the plain pass sent no {'thinking back' if plain.requests else 'request'}"

    def _later_limits(self, name: str) -> Limits:
        if (plain := self._plain) is None:
            return self._limits
        if self._pointless(name):
            return self._limits.within(0, 0)
        multiple = 0 if plain.report.cut_short else _MULTIPLE
        seconds = _BASE_SECONDS + math.ceil(multiple * plain.seconds)
        return self._limits.within(seconds, _BASE_REQUESTS + multiple * plain.requests)

    def _try(self, plan: Plan, *, shown: bool, until_failure: bool = False) -> _Tried:
        """Runs a pass, and adapts and repeats it until it has reached its goal or nothing is left to try."""
        name, outcomes = plan.name, []
        self._say(f"pass {plan.number} of {len(PASSES)}, {name}: {plan.purpose}")
        # A fixed seed lets a finding be reproduced. Each pass has its own, since a program may store ids.
        seed = plan.number if self._seed is None else self._seed
        plan = plan.having(keep_going=True, seed=seed)._replace(turns=self._turns)
        entry = Pass(name, Result.NOT_REACHED)
        for _ in range(_MOST_TRIES):
            outcome, last_words = self._run(plan, shown=shown)
            outcomes.append(outcome)
            reads_input = self._input.has_content or outcome.took_turns
            result, reason = goals.assess(plan, outcome, reads_input=reads_input)
            completed = result is not Result.NOT_REACHED
            if result is Result.REACHED or entry.result is not Result.REACHED or name == PLAIN.name:
                entry = Pass(name, result, reason, completed, sorted(plan.without), plan.max_rounds)
            if completed and not goals.ended_early(outcome):
                break
            if until_failure and outcome.report.verdict is Verdict.FAIL:
                break
            ends_program = partial(self._ends_program, outcome.report.coverage.offered)
            if not (next_plan := goals.adapted(plan, outcome, ends_program)):
                break
            plan = next_plan
            self._say(f"  {name}: {reason or 'a call got no result'}; trying again")
        if not self._pointless(name):
            found = plural(len(outcome.report.findings), "finding")
            took = f"{plural(outcome.requests, 'request')} in {outcome.seconds:.1f} s"
            quoted = "" if entry.completed else "".join(f"\n  | {line}" for line in last_words)
            self._say(f"  {name}: {took}, {found}; {entry.result}{quoted}")
        return _Tried(entry, outcomes)

    def _ends_program(self, others: set[str], tool: str) -> bool:
        """Calls this tool alone and first, so that no cap on the program's steps can be the cause."""
        if tool not in self._fatal_tools:
            trial = PLAIN._replace(turns=min(self._turns, 1), without=frozenset(others - {tool}))
            outcome, _ = self._run(trial.having(keep_going=True, seed=0, tool_rounds=1), shown=False)
            self._fatal_tools[tool] = tool not in outcome.progress.returned
        return self._fatal_tools[tool]

    def _run(self, plan: Plan, *, shown: bool) -> tuple[RunResult, list[str]]:
        """Makes one try. Returns the last lines of the output too, unless that is shown."""
        limits = (lambda: self._limits) if shown else partial(self._later_limits, plan.name)
        with (
            self._input.for_pass(shown=shown or bool(plan.turns)) as stdin,
            tempfile.TemporaryFile() as output,
        ):
            hidden = Streams(stdout=output.fileno(), stderr=output.fileno())
            streams = self._runner.job.streams if shown else hidden
            outcome = self._runner.run(plan, limits, streams._replace(stdin=stdin), shown)
            return outcome, _last_lines(output)


def _merged(main: RunResult, tried: list[_Tried]) -> RunResult:
    programs = {tuple(each.arguments): each for each in main.programs[1:]}
    for entry, outcomes in tried:
        for number, outcome in enumerate(outcomes, 1):
            if outcome is not main:
                label = f"{entry.name} pass" + (f", try {number}" if len(outcomes) > 1 else "")
                add_pass(main.report, outcome.report, label)
                for each in outcome.programs[1:]:
                    programs.setdefault(tuple(each.arguments), each)
    main.programs[1:] = programs.values()
    main.report.coverage.passes = [entry for entry, _ in tried]
    main.report.sort()
    return main


def _left_out(name: str, why: str) -> _Tried:
    return _Tried(Pass(name, Result.NOT_REACHED, f"left out: {why}"), [])


def _last_lines(output: IO[bytes]) -> list[str]:
    size = output.seek(0, 2)
    output.seek(max(size - 2**14, 0))
    lines = [line for line in output.read().decode(errors="replace").splitlines() if line.strip()]
    return [printable(line[:_LINE_LENGTH]) for line in lines[-_LAST_LINES:]]
