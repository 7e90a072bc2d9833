"""Runs the program once for each pass, and merges the reports."""

import math
import tempfile
import time
from collections.abc import Callable
from typing import IO

from prefixkeep.findings.coverage import Pass
from prefixkeep.runner.child import Streams
from prefixkeep.runner.limits import Limits
from prefixkeep.runner.merging import add_pass
from prefixkeep.runner.midnight import NoClock
from prefixkeep.runner.passes import PASSES, PLAIN, Plan, seed_of
from prefixkeep.runner.runner import Outcome, Runner
from prefixkeep.runner.shared_input import SharedInput
from prefixkeep.support.text import plural, printable

_PLAIN_SECONDS = 600  # unless the user sets a limit
# A later pass gets this much, and some multiple of what a whole plain pass took.
_BASE_SECONDS, _BASE_REQUESTS, _MULTIPLE = 60, 200, 5
_SECONDS_BETWEEN_NEWS = 10
_LAST_LINES, _LINE_LENGTH = 3, 200


class Exploration:
    def __init__(
        self,
        runner: Runner,
        limits: Limits,
        streams: Streams,
        *,
        seed: int | None,
        reproduce: Callable[[str], str],
        say: Callable[[str], None],
    ) -> None:
        """`reproduce` gives the command for a pass's name, and `say` shows a line of progress."""
        self._runner, self._limits, self._streams = runner, limits, streams
        self._seed, self._reproduce, self._say = seed, reproduce, say
        self._input = SharedInput()

    def one(self, plan: Plan) -> Outcome:
        """A pass on its own is judged like any run."""
        outcome = self._runner.run(self._settled(plan), self._limits, self._streams)
        outcome.report.cut_short = outcome.report.cut_short or outcome.missed
        outcome.report.coverage.passes = [self._entry(plan, outcome)]
        return outcome

    def all(self) -> Outcome:
        """The outcome of the plain pass, with the others merged into its report."""
        endless = math.isinf(self._limits.seconds)
        plain = self._run(PLAIN, self._limits._replace(seconds=_PLAIN_SECONDS) if endless else self._limits)
        report, passes = plain.report, [self._entry(PLAIN, plain)]
        multiple = 0 if plain.ending.cut_short else _MULTIPLE
        limits = self._limits.within(
            _BASE_SECONDS + math.ceil(multiple * plain.seconds),
            _BASE_REQUESTS + multiple * plain.requests,
            "the bound of this pass",
        )
        for plan in list(PASSES.values())[1:]:
            obstacle = self._runner.interruption or (
                "" if plain.requests else "the plain pass sent no request"
            )
            try:
                outcome = None if obstacle else self._run(plan, limits)
            except (NoClock, OSError) as error:
                outcome, obstacle = None, str(error)
                self._say(f"  left out: {obstacle}")
            if outcome:
                passes.append(self._entry(plan, outcome))
                add_pass(report, outcome.report, plan.name)
            else:
                passes.append(Pass(plan.name, False, f"left out: {obstacle}"))
        report.cut_short = report.cut_short or self._runner.interruption
        report.coverage.passes = passes
        report.sort()
        return plain

    def _settled(self, plan: Plan) -> Plan:
        seed = seed_of(plan) if self._seed is None else self._seed
        return plan._replace(emulator={**plan.emulator, "keep_going": True, "seed": seed})

    def _run(self, plan: Plan, limits: Limits) -> Outcome:
        """Only the plain pass shows the program's output."""
        self._say(
            f"pass {list(PASSES).index(plan.name) + 1} of {len(PASSES)}, {plan.name}: {plan.purpose} "
            f"(at most {limits.seconds:g} s and {plural(limits.requests, 'request')})"
        )
        with self._input.for_pass(first=plan is PLAIN) as stdin, tempfile.TemporaryFile() as output:
            streams = self._streams._replace(stdin=stdin) if plan is PLAIN else Streams(stdin, output, output)
            outcome = self._runner.run(self._settled(plan), limits, streams, self._newscaster())
            last_words = _last_lines(output) if outcome.ending.status and not outcome.ending.cut_short else []
        for finding in outcome.report.findings:
            same_input = "  # with the same standard input" if self._input.has_content else ""
            finding.reproduce = self._reproduce(plan.name) + same_input
        entry = self._entry(plan, outcome)
        self._say(
            f"  {plural(outcome.requests, 'request')} in {outcome.seconds:.1f} s, "
            f"{plural(len(outcome.report.findings), 'finding')}"
            + ("" if entry.completed else f"; not completed: {entry.reason}")
        )
        for line in last_words:
            self._say(f"  | {line}")
        return outcome

    def _newscaster(self) -> Callable[[int], None]:
        told = time.monotonic()

        def tell(requests: int) -> None:
            nonlocal told
            if time.monotonic() > told + _SECONDS_BETWEEN_NEWS:
                told = time.monotonic()
                self._say(f"  {plural(requests, 'request')} so far")

        return tell

    def _entry(self, plan: Plan, outcome: Outcome) -> Pass:
        ending, unchecked = outcome.ending, outcome.report.not_checked
        if outcome.report.cut_short:
            reason = outcome.report.cut_short
        elif not outcome.requests and self._input.is_terminal and plan is not PLAIN:
            reason = "no request arrived; if the program reads standard input, pipe it in"
        elif ending.status:
            reason = f"the program exited with status {ending.status}"
        elif not outcome.requests:
            reason = "no request arrived"
        elif unchecked:
            reason = f"{plural(unchecked.total(), 'request')} not checked: {'; '.join(unchecked)}"
        else:
            reason = outcome.missed
        return Pass(plan.name, not reason, reason)


def _last_lines(output: IO[bytes]) -> list[str]:
    size = output.seek(0, 2)
    output.seek(max(size - 2**14, 0))
    lines = [line for line in output.read().decode(errors="replace").splitlines() if line.strip()]
    return [printable(line[:_LINE_LENGTH]) for line in lines[-_LAST_LINES:]]
