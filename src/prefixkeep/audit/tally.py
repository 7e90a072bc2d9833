"""Adds requests up into a report: one finding a cause, however many requests repeat it."""

from collections import deque
from collections.abc import Callable
from weakref import WeakKeyDictionary

from msgspec import Struct

from prefixkeep.audit.accounting import Entry
from prefixkeep.audit.grid import Blame, row_of
from prefixkeep.config import Settings
from prefixkeep.diagnosis.advice import describe, effect
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.diagnose import Past
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.grid import Moment, Row
from prefixkeep.findings.results import Disagreement, Loss, Report
from prefixkeep.ledger.originals import Lineage
from prefixkeep.rules.judge import Judgement, Ruling
from prefixkeep.support.memo import Memo
from prefixkeep.wire.call import Unchecked, Unread, now
from prefixkeep.wire.exchange import Exchange

_MAX_OTHER_PLACES = 20
_MAX_NAMES = 50
_FINDINGS_PER_RULE = 4  # in one conversation
_SHOWN_BY = {
    "system": Rule.SYSTEM_CHANGED,
    "tools": Rule.TOOLS_CHANGED,
    "messages.0": Rule.FIRST_MESSAGE_CHANGED,
}


class _Sighting(Struct):
    """A finding as it concerns one conversation."""

    finding: Finding
    subjects: frozenset[object]
    blocks: set[bytes] = set()


class _History(Struct, eq=False):
    """What has been found in one conversation."""

    findings: dict[Rule, list[_Sighting]] = {}
    columns: dict[bytes, int] = {}
    invalid: set[bytes] = set()
    lost: set[bytes] = set()
    requests_that_lost: int = 0
    requests_since_loss: int = 0

    @property
    def loss(self) -> Loss:
        if self.requests_that_lost < 2:
            return Loss.ONCE if self.lost else Loss.NONE
        return Loss.EVERY_TURN if self.requests_that_lost == self.requests_since_loss else Loss.REPEATEDLY


class Tally:
    def __init__(self, settings: Settings, on_finding: Callable[[Finding], None] | None = None) -> None:
        self._settings, self._on_finding = settings, on_finding
        self._report = Report(settings.strict, settings.allow_unchecked)
        self._recent: deque[Moment] = deque(maxlen=settings.keep)
        self._histories: WeakKeyDictionary[Lineage, _History] = WeakKeyDictionary()
        self._alike: Memo[tuple[object, ...], Finding] = Memo(10_000)
        self._losing: Memo[_History, _History] = Memo(settings.keep or float("inf"))

    def report(self) -> Report:
        """A snapshot, which later requests do not add to."""
        report = Report(self._report.strict, self._report.allow_unchecked)
        report.absorb(self._report)
        edited = {(finding.source, finding.rule) for finding in report.findings}
        report.findings = [
            finding
            for finding in report.findings
            if finding.rule != Rule.VOLATILE_PREFIX or (finding.source, _SHOWN_BY[finding.path]) not in edited
        ]
        for history in self._losing.values():
            report.loss = report.loss.worse(history.loss)
        report.recent = list(self._recent)
        report.sort()
        return report

    def past(self, lineage: Lineage) -> Past:
        history = self._history(lineage)
        return Past(history.findings.keys(), history.invalid)

    def cut_short(self, reason: str) -> None:
        self._report.cut_short = reason

    def count_call(self, name: str, entry: Entry) -> None:
        report = self._report
        source = report.note_read(name)
        source.calls += 1
        source.checked += entry.checked
        report.totals.requests_checked += entry.checked
        if isinstance(entry.gap, Unchecked):
            report.note_unchecked(name, entry.gap.value)
        elif entry.gap:
            report.passed_over[entry.gap.value] += 1

    def note_moment(
        self, time: str | None, status: int | None, entry: Entry, findings: list[Finding]
    ) -> None:
        if self._settings.keep:
            unchecked = entry.gap.value if isinstance(entry.gap, Unchecked) else None
            self._recent.append(Moment(time, status, entry.checked, unchecked, findings))

    def count_missed(self) -> None:
        self.count_call("", entry := Entry(gap=Unchecked.MISSED))
        self.note_moment(now(), None, entry, [])

    def note_refusal(self, message: str) -> None:
        refusals, message = self._report.refusals, message[:300]
        if len(refusals) < _MAX_NAMES or message in refusals:
            refusals[message] += 1

    def preview(
        self, exchange: Exchange, judgement: Judgement, lineage: Lineage, causes: list[Cause]
    ) -> list[tuple[Finding, bool]]:
        previews = []
        for cause in (cause for cause in causes if cause.rule not in self._settings.ignore):
            finding = describe(cause, judgement, exchange.source, exchange.index)
            finding.blocks = len(cause.blocks)
            finding.effect = effect(finding, judgement, exchange.request.behavior)
            seen = _same_matter(self._history(lineage).findings.get(cause.rule, []), cause)
            previews.append((finding, seen is None and self._alike.get(_likeness(finding)) is None))
        return previews

    def _history(self, lineage: Lineage) -> _History:
        return self._histories.get(lineage) or self._histories.setdefault(lineage, _History())

    def add_causes(
        self,
        exchange: Exchange | Unread,
        judgement: Judgement | None,
        lineage: Lineage,
        causes: list[Cause],
    ) -> Blame:
        blame: Blame = {}
        for cause in causes:
            seen = self._history(lineage).findings.setdefault(cause.rule, [])
            sighting, is_new = _same_matter(seen, cause), False
            if sighting is None:
                finding, is_new = self._open(cause, exchange, judgement)
                seen.append(sighting := _Sighting(finding, cause.subjects))
            finding, affected = sighting.finding, sighting.blocks
            if exchange.source != finding.source:
                _note(finding.other_sources, exchange.source)
            elif finding.requests[-1] != exchange.index:
                finding.requests.append(exchange.index)
                self._trim(finding.requests, keep_first=1)
            if cause.path != finding.path:
                _note(finding.other_paths, cause.path)
            finding.blocks -= len(affected)
            affected.update(cause.blocks)
            finding.blocks += len(affected)
            finding.recorded = finding.recorded or cause.recorded
            behavior = exchange.request.behavior if isinstance(exchange, Exchange) else None
            finding.effect = effect(finding, judgement, behavior)
            time = exchange.time
            finding.first_seen, finding.last_seen = finding.first_seen or time, time or finding.last_seen
            self._report.note_read(exchange.source).findings.add(finding)
            if is_new and self._on_finding and finding.state is State.NEW:
                self._on_finding(finding)
            blame.setdefault(finding, []).extend(cause.blocks)
        return blame

    def add_request(
        self,
        exchange: Exchange,
        judgement: Judgement,
        lineage: Lineage,
        blame: Blame,
        removed: list[bytes],
        disagreements: list[Disagreement],
    ) -> None:
        """`removed` are the blocks that the client left out of turns that it sent."""
        report, totals, model = self._report, self._report.totals, judgement.recipient.model
        failing = judgement.failing
        totals.requests += 1
        totals.blocks_replayed += len(judgement.rulings)
        checked = judgement.checked_bindings()
        totals.blocks_checked += len(checked)
        for ruling in judgement.flagged:
            if ruling.doubt:
                totals.blocks_unverifiable += 1
                report.unverifiable[ruling.doubt.value] += 1
        totals.blocks_inferred += len([binding for binding in checked if binding.basis])
        for names, applies in (
            (report.models_without_check, not model.checks),
            (report.unlisted_models, not model.listed),
        ):
            if applies and len(names) < _MAX_NAMES:
                names.add(model.id)
        history = self._history(lineage)
        self._count_loss(history, failing, removed)
        columns = history.columns if self._settings.grid else None
        report.requests.append(row_of(exchange, judgement, lineage.number, columns, blame, removed))
        report.disagreements += disagreements
        self._trim(report.requests)
        self._trim(report.disagreements)

    def _open(
        self, cause: Cause, exchange: Exchange | Unread, judgement: Judgement | None
    ) -> tuple[Finding, bool]:
        finding = describe(cause, judgement, exchange.source, exchange.index)
        # The same edit in another conversation is the same bug. Without a diff we cannot tell.
        key = _likeness(finding)
        comparable = finding.before or finding.after or finding.severity != "error"
        if comparable and (alike := self._alike.get(key)):
            return alike, False
        self._alike.put(key, finding)
        if cause.rule in self._settings.ignore:
            finding.state = State.ACCEPTED
            self._report.totals.findings_ignored += 1
        self._report.findings.append(finding)
        if self._settings.keep and len(self._report.findings) > self._settings.keep:
            forgotten = self._report.findings.pop(0)
            self._report.note_read(forgotten.source).findings.discard(forgotten)
        return finding, True

    def _count_loss(self, history: _History, failing: list[Ruling], removed: list[bytes]) -> None:
        if not (failing or removed or history.lost):
            return
        known = len(history.lost)
        history.invalid.update(ruling.binding.id for ruling in failing if ruling.binding)
        history.lost.update(history.invalid, removed)
        self._report.totals.blocks_lost += len(history.lost) - known
        history.requests_since_loss += 1
        history.requests_that_lost += len(history.lost) > known
        if self._losing.get(history) is None:
            self._losing.put(history, history)

    def _trim(self, items: list[Row] | list[int] | list[Disagreement], keep_first: int = 0) -> None:
        keep = self._settings.keep
        if keep and len(items) > keep:
            del items[keep_first]


def _likeness(finding: Finding) -> tuple[object, ...]:
    return (finding.source, finding.rule, finding.path, finding.before, finding.after, finding.detail)


def _same_matter(seen: list[_Sighting], cause: Cause) -> _Sighting | None:
    for sighting in seen:
        if not (sighting.subjects and cause.subjects) or sighting.subjects & cause.subjects:
            return sighting
    return seen[-1] if len(seen) >= _FINDINGS_PER_RULE else None


def _note(places: list[str], place: str) -> None:
    if len(places) < _MAX_OTHER_PLACES and place not in places:
        places.append(place)
