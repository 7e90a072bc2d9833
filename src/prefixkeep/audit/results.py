"""What an audit produces. Every report is a view of these."""

from collections import Counter
from enum import StrEnum

from msgspec import Struct, field

from prefixkeep.audit.catalog import RULES, Severity
from prefixkeep.captures.reader import Problem
from prefixkeep.rules.canonical import JSON


class Finding(Struct, eq=False):
    rule: str
    severity: Severity
    source: str
    requests: list[int]
    path: str
    before: str | None = None
    after: str | None = None
    fix: str = ""
    title: str = ""
    detail: str | None = None
    effect: str = ""
    blocks: int = 0
    inferred: bool = False
    append: JSON | None = None  # the message to send instead of the edit
    betas: list[str] = []  # what that message needs
    other_paths: list[str] = []
    other_sources: list[str] = []
    model: str = ""


class Cell(StrEnum):
    VALID = "valid"
    INVALID = "invalid"
    DROPPED = "dropped"
    LOST = "lost"
    UNVERIFIABLE = "unverifiable"
    UNCHECKED = "unchecked"


class Row(Struct):
    """One request."""

    source: str
    index: int
    failing: list[str]
    model: str
    status: int | None
    conversation: int
    findings: list[Finding]
    cells: list[tuple[int, int, Cell]]  # first column, how many, state


class Disagreement(Struct):
    source: str
    index: int
    api: list[str]
    ours: list[str]
    about: str


class Totals(Struct):
    requests: int = 0
    blocks_checked: int = 0
    blocks_unverifiable: int = 0
    blocks_replayed: int = 0
    blocks_inferred: int = 0
    blocks_lost: int = 0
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


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Report(Struct):
    strict: bool = False
    totals: Totals = field(default_factory=Totals)
    findings: list[Finding] = []
    requests: list[Row] = []
    disagreements: list[Disagreement] = []
    unverifiable: Counter[str] = field(default_factory=Counter)
    not_checked: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    models_without_check: set[str] = set()
    unlisted_models: set[str] = set()
    problems: list[Problem] = []
    loss: Loss = Loss.NONE
    live: bool = False  # the traffic came from a program that we ran
    program_exit: int = 0
    stuck: int = (
        0  # conversations that the emulator refused for a reason other than an edit, and that never went on
    )

    def fails_on(self, finding: Finding) -> bool:
        return finding.severity is Severity.ERROR or (self.strict and finding.severity is Severity.WARNING)

    @property
    def verdict(self) -> Verdict:
        if any(self.fails_on(finding) for finding in self.findings):
            return Verdict.FAIL
        return Verdict.PASS if self.totals.blocks_checked and not self.stuck else Verdict.INCONCLUSIVE

    @property
    def exit_code(self) -> int:
        verdict = self.verdict
        if verdict is Verdict.FAIL:
            return 1
        if self.problems:
            return 2
        if self.program_exit:
            return 4
        return 0 if verdict is Verdict.PASS else 3

    def absorb(self, other: "Report") -> None:
        for name in Totals.__struct_fields__:
            setattr(self.totals, name, getattr(self.totals, name) + getattr(other.totals, name))
        self.findings += other.findings
        self.requests += other.requests
        self.disagreements += other.disagreements
        self.problems += other.problems
        self.unverifiable += other.unverifiable
        self.not_checked += other.not_checked
        self.refusals += other.refusals
        self.models_without_check |= other.models_without_check
        self.unlisted_models |= other.unlisted_models
        self.loss = self.loss.worse(other.loss)

    def sort(self) -> None:
        severities, rules = list(Severity), list(RULES)
        for finding in self.findings:
            finding.requests = sorted(set(finding.requests))
        self.findings.sort(
            key=lambda f: (severities.index(f.severity), f.source, f.requests[0], rules.index(f.rule))
        )
        self.requests.sort(key=lambda row: (row.source, row.index))
        self.disagreements.sort(key=lambda item: (item.source, item.index))
