"""What an audit produces. Every report is a view of these."""

from collections import Counter
from collections.abc import Collection, Iterable
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from prefixkeep.findings.catalog import CACHE_RULES, RULES, Severity
from prefixkeep.findings.context import RunContext
from prefixkeep.findings.costs import App, CacheUse, Cost
from prefixkeep.findings.counts import Counts
from prefixkeep.findings.coverage import Coverage
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.grid import Moment, Row
from prefixkeep.findings.merging import merge
from prefixkeep.findings.repairs import Repairs, Samples
from prefixkeep.findings.verdict import Standing, Verdict

_NAMED_REFUSALS = 20


class Disagreement(Struct):
    source: str
    index: int
    api: list[str]
    ours: list[str]
    about: str


class Refused(Struct):
    """A request that was refused as invalid, in a conversation that did not go on."""

    source: str
    index: int
    keep_going_helps: bool = False


class Problem(Struct):
    """Input that could not be read."""

    source: str
    message: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {self.message}" if self.line else f"{self.source}: {self.message}"


class Totals(Counts):
    requests: int = 0
    blocks_checked: int = 0
    blocks_unverifiable: int = 0
    blocks_replayed: int = 0
    blocks_inferred: int = 0
    blocks_lost: int = 0
    requests_checked: int = 0
    requests_not_checked: int = 0
    files_skipped: int = 0
    findings_ignored: int = 0


class Loss(StrEnum):
    """How often a conversation lost thinking, mildest first."""

    NONE = "none"
    ONCE = "once"
    REPEATEDLY = "repeatedly"
    EVERY_TURN = "every turn"

    def worse(self, other: "Loss") -> "Loss":
        return max(self, other, key=list(Loss).index)


class PassedOver(StrEnum):
    """Why a request that was not checked, or not wholly, leaves room for a pass."""

    BEGAN_EARLIER = "the first seen of a conversation that began before the capture"
    NO_CHECK = "the model does not run the check"
    SAME_URL = "a URL was not fetched; it is unchanged, so its bytes are taken to be"


class Source(Struct):
    """One file, or the traffic of one run."""

    calls: int = 0
    checked: int = 0
    unchecked: int = 0
    findings: set[Finding] = set()
    skipped: str | None = None  # why a file that is no capture was not read


class Report(Struct):
    strict: bool = False
    allow_unchecked: float = 0
    check_cache: bool = False
    totals: Totals = field(default_factory=Totals)
    sources: dict[str, Source] = {}
    findings: list[Finding] = []
    coverage: Coverage = field(default_factory=Coverage)
    cache: CacheUse = field(default_factory=CacheUse)
    apps: dict[str, App] = {}
    repairs: Repairs | None = None  # under --repair
    samples: Samples | None = None  # under --update-repair-rules
    requests: list[Row] = []
    recent: list[Moment] = []  # the latest calls, where the traffic has no end
    disagreements: list[Disagreement] = []
    unverifiable: Counter[str] = field(default_factory=Counter)  # blocks, by reason
    not_checked: Counter[str] = field(default_factory=Counter)  # requests that could hide an edit
    passed_over: Counter[str] = field(default_factory=Counter)  # requests that leave room for a pass
    refusals: Counter[str] = field(default_factory=Counter)
    refused: list[Refused] = []  # the last request of some of those conversations
    errors: Counter[int] = field(default_factory=Counter)  # calls, by their status of 400 or more
    replies_think: bool | None = None  # whether any reply held thinking, if any reply was seen
    models_without_check: set[str] = set()
    unlisted_models: set[str] = set()
    problems: list[Problem] = []
    loss: Loss = Loss.NONE
    live: bool = False  # the traffic came from a program that we ran
    program_exit: int = 0
    cut_short: str = ""  # why the rest of the traffic was not seen
    not_recorded: str = ""  # why the capture that was asked for is not whole
    context: RunContext = field(default_factory=RunContext)  # how the report was made

    def fails_on(self, finding: Finding) -> bool:
        severe = finding.severity is Severity.ERROR or (self.strict and finding.severity is Severity.WARNING)
        severe |= self.check_cache and finding.rule in CACHE_RULES
        return severe and finding.state is State.NEW

    @property
    def verdict(self) -> Verdict:
        return self._whole().verdict()

    @property
    def could_hide_an_edit(self) -> bool:
        """It is false for traffic that is inconclusive only because it sent no thinking back."""
        return self._whole().could_hide_an_edit()

    def verdict_of(self, name: str) -> Verdict | None:
        """Returns one file's verdict, or None if nothing of it was read."""
        return self._verdict_of(name, any(problem.source == name for problem in self.problems))

    def verdicts(self) -> dict[str, Verdict | None]:
        """Returns what `verdict_of` does, for all files at once."""
        damaged = {problem.source for problem in self.problems}
        return {name: self._verdict_of(name, name in damaged) for name in (*self.sources, *damaged)}

    def _verdict_of(self, name: str, damaged: bool) -> Verdict | None:
        source = self.sources.get(name)
        if source is None or source.skipped or (damaged and not source.calls):
            return None
        return self._standing([source], source.findings, damaged).verdict()

    def _whole(self) -> Standing:
        return self._standing(self.sources.values(), self.findings, bool(self.problems))

    def _standing(self, sources: Collection[Source], findings: Iterable[Finding], damaged: bool) -> Standing:
        return Standing(
            calls=sum(source.calls for source in sources),
            checked=sum(source.checked for source in sources),
            unchecked=sum(source.unchecked for source in sources),
            failed=any(map(self.fails_on, findings)),
            incomplete=damaged or bool(self.cut_short or self.coverage.unreached),
            allow_unchecked=self.allow_unchecked,
        )

    @property
    def exit_code(self) -> int:
        verdict = self.verdict
        if verdict is Verdict.FAIL:
            return 1
        if self.problems or self.not_recorded:
            return 2
        if self.program_exit and not self.cut_short:
            return 4
        return 0 if verdict is Verdict.PASS else 3

    def note_read(self, name: str) -> Source:
        return self.sources.get(name) or self.sources.setdefault(name, Source())

    def note_skipped(self, name: str, reason: str) -> None:
        self.sources[name] = Source(skipped=reason)
        self.totals.files_skipped += 1

    def note_unchecked(self, name: str, reason: str, count: int = 1) -> None:
        """Notes why requests were not checked. They must have been counted among the source's calls."""
        self.note_read(name).unchecked += count
        self.totals.requests_not_checked += count
        self.not_checked[reason] += count

    def note_doubted(self, name: str, doubt: str, reason: str) -> None:
        """Takes back the check of a request's newest block."""
        self.note_unchecked(name, reason)
        self.sources[name].checked -= 1
        self.unverifiable[doubt] += 1
        self.totals.requests_checked -= 1
        self.totals.blocks_checked -= 1
        self.totals.blocks_inferred -= 1
        self.totals.blocks_unverifiable += 1

    def absorb(self, other: "Report") -> None:
        self.totals.absorb(other.totals)
        for name, theirs in other.sources.items():
            source = self.note_read(name)
            source.calls += theirs.calls
            source.checked += theirs.checked
            source.unchecked += theirs.unchecked
            source.findings |= theirs.findings
            source.skipped = theirs.skipped
        self.cut_short = self.cut_short or other.cut_short
        self.passed_over += other.passed_over
        self.coverage.absorb(other.coverage)
        self.cache.absorb(other.cache)
        for name, app in other.apps.items():
            self.apps.setdefault(name, App()).absorb(app)
        if other.repairs:
            self.repairs = self.repairs or Repairs()
            self.repairs.absorb(other.repairs)
        if other.samples:
            self.samples = self.samples or Samples()
            self.samples.absorb(other.samples)
        self.findings += other.findings
        self.requests += other.requests
        self.disagreements += other.disagreements
        self.problems += other.problems
        self.unverifiable += other.unverifiable
        self.not_checked += other.not_checked
        self.refusals += other.refusals
        self.refused += other.refused[: _NAMED_REFUSALS - len(self.refused)]
        self.errors += other.errors
        if other.replies_think is not None:
            self.replies_think = self.replies_think or other.replies_think
        self.models_without_check |= other.models_without_check
        self.unlisted_models |= other.unlisted_models
        self.loss = self.loss.worse(other.loss)

    def merge_findings(self) -> None:
        """Makes one finding of a cause that several conversations, or several runs, have shown."""
        becomes = merge(self.findings)

        def renamed(findings: Iterable[Finding]) -> list[Finding]:
            return list(dict.fromkeys(becomes.get(finding, finding) for finding in findings))

        self.findings = renamed(self.findings)
        if len(self.findings) < len(becomes):
            self.requests = [
                # Repeats stay, since a row's cells refer to its findings by position.
                replace(row, findings=[becomes.get(each, each) for each in row.findings])
                if row.findings
                else row
                for row in self.requests
            ]
            self.recent = [replace(each, findings=renamed(each.findings)) for each in self.recent]
            for source in self.sources.values():
                source.findings = set(renamed(source.findings))

    def sort(self) -> None:
        for finding in self.findings:
            finding.requests = sorted(set(finding.requests))
        self.findings.sort(key=_order)
        self.requests.sort(key=lambda row: (row.source, row.index))
        self.refused.sort(key=lambda item: (item.source, item.index))
        self.disagreements.sort(key=lambda item: (item.source, item.index))


def _order(finding: Finding) -> tuple[int | str, ...]:
    """Puts errors first, then the dearest, and then the earliest."""
    cost, severity = finding.cost or Cost(), list(Severity).index(finding.severity)
    place = (finding.source, finding.requests[0], list(RULES).index(finding.rule))
    return severity, -cost.nanodollars, -cost.tokens, *place
