"""Adds requests up into a report: one finding a cause, however many requests repeat it."""

from collections.abc import Callable

from prefixkeep.audit.endings import Endings
from prefixkeep.config import Settings
from prefixkeep.diagnosis.advice import describe, effect
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.findings.results import Cell, Disagreement, Excuse, Finding, Report, Row
from prefixkeep.ledger.originals import Conversation, Sighting
from prefixkeep.rules.judge import Judgement, State, Verdict
from prefixkeep.support.memo import Memo
from prefixkeep.wire.call import Unchecked, Unread
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.safe_errors import safe_error_text

_MAX_OTHER_PLACES = 20
_MAX_NAMES = 50
_FINDINGS_PER_RULE = 4  # in one conversation
_CELLS = {
    State.VALID: Cell.VALID,
    State.UNCHECKED: Cell.UNCHECKED,
    State.UNVERIFIABLE: Cell.UNVERIFIABLE,
    State.ORGANIZATION: Cell.DROPPED,
    State.MODEL: Cell.DROPPED,
    State.PREFIX: Cell.INVALID,
}
_SHOWN_BY = {"system": "system-changed", "tools": "tools-changed", "messages.0": "first-message-changed"}


class Tally:
    def __init__(self, settings: Settings, on_finding: Callable[[Finding], None] | None = None) -> None:
        self._settings, self._on_finding = settings, on_finding
        self._report = Report(settings.strict, settings.allow_unchecked)
        self.own_refusals = False  # a gateway's may quote a key; the emulator's do not
        self.endings = Endings()
        self._alike: Memo[tuple[object, ...], Finding] = Memo(10_000)
        self._losing: Memo[Conversation, Conversation] = Memo(settings.keep or float("inf"))

    def report(self) -> Report:
        """A snapshot, which later requests do not add to."""
        report = Report(self._report.strict, self._report.allow_unchecked)
        report.absorb(self._report)
        for source, count in self.endings.counts().items():
            report.note_unchecked(source, Unchecked.REFUSED.value, count)
        edited = {(finding.source, finding.rule) for finding in report.findings}
        report.findings = [
            finding
            for finding in report.findings
            if finding.rule != "volatile-prefix" or (finding.source, _SHOWN_BY[finding.path]) not in edited
        ]
        for conversation in self._losing.values():
            report.loss = report.loss.worse(conversation.loss)
        report.sort()
        return report

    def skip(self, reason: Unchecked, source: str = "") -> None:
        self.count_call(source, reason)

    def cut_short(self, reason: str) -> None:
        self._report.cut_short = reason

    def count_call(self, name: str, gap: Unchecked | Excuse | None = None, *, checked: bool = False) -> None:
        report = self._report
        source = report.note_read(name)
        source.calls += 1
        source.checked += checked
        report.totals.requests_checked += checked
        if isinstance(gap, Unchecked):
            report.note_unchecked(name, gap.value)
        elif gap:
            report.passed_over[gap.value] += 1

    def note_refusal(self, message: str) -> None:
        scrub = not self.own_refusals
        refusals, message = self._report.refusals, safe_error_text(message[:300]) if scrub else message[:300]
        if len(refusals) < _MAX_NAMES or message in refusals:
            refusals[message] += 1

    def add_causes(
        self,
        exchange: Exchange | Unread,
        judgement: Judgement | None,
        conversation: Conversation,
        causes: list[Cause],
    ) -> list[Finding]:
        findings: list[Finding] = []
        for cause in causes:
            seen = conversation.findings.setdefault(cause.rule, [])
            sighting, is_new = _same_matter(seen, cause), False
            if sighting is None:
                finding, is_new = self._open(cause, exchange, judgement)
                seen.append(sighting := Sighting(finding, cause.subjects))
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
            if cause.rule in self._settings.ignore:
                continue
            self._report.note_read(exchange.source).findings.add(finding)
            if is_new and self._on_finding:
                self._on_finding(finding)
            if finding not in findings:
                findings.append(finding)
        return findings

    def add_request(
        self,
        exchange: Exchange,
        judgement: Judgement,
        conversation: Conversation,
        findings: list[Finding],
        removed: list[bytes],
        disagreements: list[Disagreement],
    ) -> None:
        """`removed` are the blocks that the client left out of turns that it sent."""
        report, totals, model = self._report, self._report.totals, judgement.reader.model
        failing = judgement.failing
        totals.requests += 1
        totals.blocks_replayed += len(judgement.verdicts)
        totals.blocks_checked += judgement.checked
        for verdict in judgement.exceptions:
            if verdict.doubt:
                totals.blocks_unverifiable += 1
                report.unverifiable[verdict.doubt.value] += 1
        totals.blocks_inferred += judgement.inferred
        for names, applies in (
            (report.models_without_check, not model.checks),
            (report.unlisted_models, not model.listed),
        ):
            if applies and len(names) < _MAX_NAMES:
                names.add(model.id)
        self._count_loss(conversation, failing, removed)
        cells = _cells(exchange, judgement, conversation, removed) if self._settings.grid else []
        paths = [verdict.slot.path for verdict in failing]
        report.requests.append(
            Row(
                exchange.source,
                exchange.index,
                paths,
                model.id,
                exchange.status,
                conversation.number,
                findings,
                cells,
            )
        )
        report.disagreements += disagreements
        self._trim(report.requests)
        self._trim(report.disagreements)

    def _open(
        self, cause: Cause, exchange: Exchange | Unread, judgement: Judgement | None
    ) -> tuple[Finding, bool]:
        finding = describe(cause, judgement, exchange.source, exchange.index)
        # The same edit in another conversation is the same bug. Without a diff we cannot tell.
        key = (finding.source, finding.rule, finding.path, finding.before, finding.after, finding.detail)
        comparable = finding.before or finding.after or finding.severity != "error"
        if comparable and (alike := self._alike.get(key)):
            return alike, False
        self._alike.put(key, finding)
        if cause.rule in self._settings.ignore:
            self._report.totals.findings_ignored += 1
        else:
            self._report.findings.append(finding)
            if self._settings.keep and len(self._report.findings) > self._settings.keep:
                forgotten = self._report.findings.pop(0)
                self._report.note_read(forgotten.source).findings.discard(forgotten)
        return finding, True

    def _count_loss(self, conversation: Conversation, failing: list[Verdict], removed: list[bytes]) -> None:
        if not (failing or removed or conversation.lost):
            return
        known = len(conversation.lost)
        conversation.invalid.update(verdict.binding.id for verdict in failing if verdict.binding)
        conversation.lost.update(conversation.invalid, removed)
        self._report.totals.blocks_lost += len(conversation.lost) - known
        conversation.requests_since_loss += 1
        conversation.requests_that_lost += len(conversation.lost) > known
        if self._losing.get(conversation) is None:
            self._losing.put(conversation, conversation)

    def _trim(self, items: list[Row] | list[int] | list[Disagreement], keep_first: int = 0) -> None:
        keep = self._settings.keep
        if keep and len(items) > keep:
            del items[keep_first]


def _same_matter(seen: list[Sighting], cause: Cause) -> Sighting | None:
    for sighting in seen:
        if not (sighting.subjects and cause.subjects) or sighting.subjects & cause.subjects:
            return sighting
    return seen[-1] if len(seen) >= _FINDINGS_PER_RULE else None


def _note(places: list[str], place: str) -> None:
    if len(places) < _MAX_OTHER_PLACES and place not in places:
        places.append(place)


def _cells(
    exchange: Exchange, judgement: Judgement, conversation: Conversation, removed: list[bytes]
) -> list[tuple[int, int, Cell]]:
    columns = conversation.columns
    dropping = not (exchange.refused or judgement.reader.lets_through) and (
        exchange.response is not None or exchange.request.behavior == "drop_block"
    )
    states = _CELLS | {State.PREFIX: Cell.DROPPED} if dropping else _CELLS
    blocks = [(block, Cell.LOST) for block in removed]
    blocks += [(judgement.id_of(v), states[v.state]) for v in judgement.verdicts]
    runs: list[tuple[int, int, Cell]] = []
    start, count, state = 0, 0, Cell.VALID
    for block, cell in blocks:
        column = columns.setdefault(block, len(columns))
        if column != start + count or cell is not state:
            runs.append((start, count, state))
            start, count, state = column, 0, cell
        count += 1
    return [run for run in (*runs, (start, count, state)) if run[1]]
