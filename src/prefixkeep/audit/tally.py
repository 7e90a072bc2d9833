"""Adds requests up into a report: one finding a cause, however many requests repeat it."""

from collections import deque
from collections.abc import Callable
from math import inf
from weakref import WeakKeyDictionary

from msgspec import Struct

from prefixkeep.audit.accounting import Accounted
from prefixkeep.audit.conversation_findings import ConversationFindings
from prefixkeep.audit.costs import Bill
from prefixkeep.audit.grid import row_of
from prefixkeep.audit.observation import Blame, Observation
from prefixkeep.config import Settings
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.diagnose import Past
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.costs import App, Cost, total
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.grid import Columns, Moment
from prefixkeep.findings.repairs import Outcome, Repairs
from prefixkeep.findings.results import Disagreement, Loss, Report
from prefixkeep.history.replies import ConversationId
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Judgement
from prefixkeep.support.memo import Memo
from prefixkeep.wire.call import Unchecked, Unread, now
from prefixkeep.wire.exchange import Exchange

_MAX_NAMES = 50
_NO_PAST = Past((), frozenset())
_SHOWN_BY = {
    "system": Rule.SYSTEM_CHANGED,
    "tools": Rule.TOOLS_CHANGED,
    "messages.0": Rule.FIRST_MESSAGE_CHANGED,
}


class _History(Struct, eq=False):
    """What has been found in one conversation."""

    findings: ConversationFindings
    columns: Columns = {}
    invalid: set[bytes] = set()
    lost: set[bytes] = set()
    kept: set[bytes] = set()  # by the repair
    requests_that_lost: int = 0
    requests_since_loss: int = 0

    @property
    def loss(self) -> Loss:
        if self.requests_that_lost < 2:
            return Loss.ONCE if self.lost else Loss.NONE
        return Loss.EVERY_TURN if self.requests_that_lost == self.requests_since_loss else Loss.REPEATEDLY


def conclude(report: Report, settings: Settings) -> None:
    """Leaves one finding a cause. It may be done again, when reports have been added up."""
    report.merge_findings()
    report.totals.findings_ignored = sum(each.rule in settings.ignore for each in report.findings)
    edited = {(finding.source, finding.app, finding.rule) for finding in report.findings}
    report.findings = [
        finding
        for finding in report.findings
        if finding.rule != Rule.VOLATILE_PREFIX
        or (finding.source, finding.app, _SHOWN_BY[finding.path]) not in edited
    ]


class Tally:
    def __init__(self, settings: Settings, on_finding: Callable[[Finding], None] | None = None) -> None:
        self._settings, self._on_finding = settings, on_finding
        self._report = Report(settings.strict, settings.allow_unchecked, settings.check_cache)
        self._recent: deque[Moment] = deque(maxlen=settings.keep)
        self._histories: WeakKeyDictionary[ConversationId, _History] = WeakKeyDictionary()
        self._has_histories = False  # asking a weak dictionary costs several calls
        self._announced: Memo[tuple[str | None, ...], bool] = Memo(10_000)
        self._losing: Memo[_History, _History] = Memo(settings.keep or inf)

    def report(self) -> Report:
        """Returns a snapshot, which later requests do not add to."""
        report = Report(self._report.strict, self._report.allow_unchecked, self._report.check_cache)
        report.absorb(self._report)
        report.recent = list(self._recent)
        for finding in report.findings:
            self._settle_state(finding)
        conclude(report, self._settings)
        for history in self._losing.remembered():
            report.loss = report.loss.worse(history.loss)
        report.sort()
        return report

    @property
    def blocks_lost(self) -> int:
        return self._report.totals.blocks_lost

    def past(self, conversation: ConversationId) -> Past:
        history = self._histories.get(conversation) if self._has_histories else None
        return Past(history.findings.by_rule.keys(), history.invalid) if history else _NO_PAST

    def cut_short(self, reason: str) -> None:
        self._report.cut_short = reason

    def count_call(self, call: Exchange | Unread, entry: Accounted, findings: Blame) -> None:
        self._count(call.source, entry)
        if (status := call.status) and status >= 400:
            self._report.errors[status] += 1
        if self._settings.keep:
            unchecked = entry.gap.value if isinstance(entry.gap, Unchecked) else None
            self._recent.append(Moment(call.time, call.status, entry.checked, unchecked, list(findings)))

    def count_missed(self) -> None:
        self._count("", Accounted(gap=Unchecked.MISSED))
        if self._settings.keep:
            self._recent.append(Moment(now(), None, False, Unchecked.MISSED.value, []))

    def _count(self, name: str, entry: Accounted) -> None:
        report, (checked, gap) = self._report, entry
        source = report.sources.get(name) or report.note_read(name)
        source.calls += 1
        if checked:
            source.checked += 1
            report.totals.requests_checked += 1
        if gap is None:
            return
        if isinstance(gap, Unchecked):
            report.note_unchecked(name, gap.value)
        else:
            report.passed_over[gap.value] += 1

    def add_disagreements(self, disagreements: list[Disagreement]) -> None:
        self._report.disagreements += disagreements
        if keep := self._settings.keep:
            del self._report.disagreements[:-keep]

    def note_refusal(self, message: str) -> None:
        refusals, message = self._report.refusals, message[:300]
        if len(refusals) < _MAX_NAMES or message in refusals:
            refusals[message] += 1

    def preview(
        self, exchange: Exchange, judgement: Judgement, causes: list[Cause], advises: bool
    ) -> list[tuple[Finding, bool]]:
        """Returns a request's findings. Advice is costly, so without `advises` only a new one gets it."""
        findings, _ = ConversationFindings(self._settings.repair_rules).add(
            exchange, judgement, causes, advises
        )
        shown = [
            (each, not self._is_announced(each)) for each in findings if not self._settings.accepts(each)
        ]
        if not advises and any(is_new for _, is_new in shown):
            return self.preview(exchange, judgement, causes, True)
        return shown

    def _history(self, conversation: ConversationId) -> _History:
        self._has_histories = True
        return self._histories.get(conversation) or self._histories.setdefault(
            conversation, _History(ConversationFindings(self._settings.repair_rules, self._settings.keep))
        )

    def add_causes(
        self,
        exchange: Exchange | Unread,
        judgement: Judgement | None,
        conversation: ConversationId,
        causes: list[Cause],
        on_found: Callable[[Blame, list[Finding]], None] | None = None,
    ) -> Blame:
        """Turns causes into findings. `on_found` gets all and the new ones, before any is announced."""
        blame, opened = self._history(conversation).findings.add(exchange, judgement, causes)
        if on_found:
            on_found(blame, opened)
        self._report.note_read(exchange.source).findings.update(blame)
        for finding in opened:
            self._open(finding)
        return blame

    def add_bill(self, seen: Observation, bill: Bill, causes: list[Cause]) -> None:
        """Counts a request's input, and charges what it wasted to its findings, or to one about the cache."""
        use, usage, blame = self._report.cache, bill.usage, seen.findings
        if usage is None:
            use.without_usage += 1
        else:
            use.read += usage.read
            use.written += usage.written
            use.uncached += usage.uncached
            use.estimated += bill.estimated
            use.priced += bill.prompt.model.prices is not None
            if blame and bill.compared and bill.prompt.usage:
                for finding in blame:
                    finding.cost = finding.cost or Cost(estimated=bill.estimated)
        for miss, cost in bill.wastes:
            findings = self._history(seen.conversation).findings
            edit = findings.edit_behind(miss, causes, blame)
            if edit is None and bill.was_spared(cost):
                continue
            if edit is None:
                edit, is_new = findings.add_miss(seen.exchange, seen.judgement, miss)
                blame[edit] = []
                self._report.note_read(seen.exchange.source).findings.add(edit)
                if is_new:
                    self._open(edit)
            edit.cost = total([edit.cost, cost])
            if cost and usage and edit.state is not State.REPAIRED:
                bill.wasted_tokens += cost.tokens

    def newly_kept(self, seen: Observation) -> int:
        """Returns how many blocks the repair has kept for the first time."""
        if not seen.kept:
            return 0
        known = self._history(seen.conversation).kept
        before = len(known)
        known.update(seen.kept)
        return len(known) - before

    def add_repair(self, outcome: Outcome, judged: int, saved: int | None = None) -> None:
        """Counts a repair. The checked blocks are those that went out, not the `judged` client's."""
        report = self._report
        report.repairs = report.repairs or Repairs()
        report.repairs.add(outcome, saved)
        report.totals.blocks_checked += outcome.checked - judged if outcome.newest_checked else 0

    def add_request(self, seen: Observation) -> None:
        exchange, judgement, conversation, bill = seen.exchange, seen.judgement, seen.conversation, seen.bill
        report, totals, model = self._report, self._report.totals, judgement.recipient.model
        walk, lost = judgement.walk, 0
        totals.requests += 1
        totals.blocks_replayed += walk.replayed
        totals.blocks_checked += walk.checked
        totals.blocks_inferred += walk.inferred
        if not report.replies_think and exchange.content is not None:
            report.replies_think = any(block.get("type") in THINKING_TYPES for block in exchange.content)
        for ruling in judgement.flagged:
            if ruling.doubt:
                totals.blocks_unverifiable += 1
                report.unverifiable[ruling.doubt.value] += 1
        if not model.checks and len(report.models_without_check) < _MAX_NAMES:
            report.models_without_check.add(model.id)
        if not model.listed and len(report.unlisted_models) < _MAX_NAMES:
            report.unlisted_models.add(model.id)
        is_known = self._has_histories and conversation in self._histories
        if is_known or judgement.failing or seen.removed or seen.stripped:
            lost = self._count_loss(seen)
        report.requests.append(
            row_of(seen, self._history(conversation).columns if self._settings.grid else None)
        )
        if exchange.app and (exchange.app in report.apps or len(report.apps) < (self._settings.keep or inf)):
            priced = bool(bill and bill.usage and model.prices)
            report.apps.setdefault(exchange.app, App()).absorb(App(1, lost, priced))
        if self._settings.keep and len(report.requests) > self._settings.keep:
            del report.requests[0]

    def _open(self, finding: Finding) -> None:
        report = self._report
        report.findings.append(finding)
        if self._settings.keep and len(report.findings) > self._settings.keep:
            forgotten = report.findings.pop(0)
            report.note_read(forgotten.source).findings.discard(forgotten)
        self._settle_state(finding)
        if self._on_finding and finding.state is not State.ACCEPTED and not self._is_announced(finding):
            self._on_finding(finding)
        if self._on_finding:
            for site in finding.sites:
                self._announced.put((finding.app, finding.rule, finding.state, site), True)

    def _settle_state(self, finding: Finding) -> None:
        """Asks the baseline again, since a finding's fingerprint changes when it reaches more places."""
        if finding.state is not State.REPAIRED:
            finding.state = State.ACCEPTED if self._settings.accepts(finding) else State.NEW

    def _is_announced(self, finding: Finding) -> bool:
        return all(
            self._announced.get((finding.app, finding.rule, finding.state, site)) for site in finding.sites
        )

    def _count_loss(self, seen: Observation) -> int:
        """Returns how many blocks the conversation has lost with this request."""
        history, judgement, kept = self._history(seen.conversation), seen.judgement, seen.kept
        failing = [each for each in judgement.failing if not (kept and judgement.id_of(each) in kept)]
        removed = [each for each in (*seen.removed, *seen.stripped) if each not in kept]
        if not (failing or removed or history.lost):
            return 0
        known = len(history.lost)
        history.invalid.update(ruling.binding.id for ruling in failing if ruling.binding)
        history.lost.update(history.invalid, removed)
        self._report.totals.blocks_lost += (lost := len(history.lost) - known)
        history.requests_since_loss += 1
        history.requests_that_lost += lost > 0
        if self._losing.get(history) is None:
            self._losing.put(history, history)
        return lost
