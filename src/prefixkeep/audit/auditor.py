"""Takes each call through the tracker and the diagnosis, and into the tally."""

from collections.abc import Callable
from http import HTTPStatus

from prefixkeep.audit.accounting import Accounting, with_cache_checked
from prefixkeep.audit.costs import open_bill, settle
from prefixkeep.audit.coverage import CoverageCounter
from prefixkeep.audit.observation import Observation
from prefixkeep.audit.repair_status import RepairStatus
from prefixkeep.audit.tally import Tally
from prefixkeep.audit.tracker import Tracker
from prefixkeep.config import Settings
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.crosscheck import disagreements, recorded_causes
from prefixkeep.diagnosis.diagnose import Diagnostician
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.repairs import Outcome, Samples
from prefixkeep.findings.results import Report
from prefixkeep.history.memory import History
from prefixkeep.history.replies import ConversationId
from prefixkeep.rules.binding import BoundReply
from prefixkeep.rules.judge import Judgement
from prefixkeep.wire.call import Unread, as_response
from prefixkeep.wire.errors import FINAL, INVALID, error_message, names_other_cause
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.safe_errors import safe_error_text

_COUNT, _MESSAGE = Kind.COUNT, Kind.MESSAGE  # looking an enum's member up takes as long as a call


class Auditor:
    def __init__(
        self,
        settings: Settings,
        history: History | None = None,
        *,
        on_finding: Callable[[Finding], None] | None = None,
        emulated: bool = False,
    ) -> None:
        """`emulated` says that the responses are our own, so they are no second opinion and quote no key."""
        self.history = history = history or History()
        self.tracker = Tracker(settings.models, history, strict=settings.strict, as_model=settings.as_model)
        self.parser = history.parser
        self.tally = Tally(settings, on_finding)
        self._diagnostician = Diagnostician(history.replies)
        self._accounting = Accounting(history.tree, emulated)
        self._coverage = CoverageCounter(history.tree)
        self._samples = Samples() if settings.drafts_rules else None
        self._checks_cache, self._emulated = settings.check_cache, emulated
        self._estimates = emulated or bool(settings.as_model)  # the responses are not that model's own

    def report(self) -> Report:
        report = self.tally.report()
        self._accounting.settle(report)
        report.coverage.absorb(self._coverage.coverage)
        report.samples = self._samples
        return report

    def observe(self, item: Exchange | Unread, outcome: Outcome | None = None) -> Observation | None:
        """Records a call, and what the repair made of it. It returns None if the call cannot be judged."""
        if isinstance(item, Exchange):
            if outcome:
                self.history.take_in(item.request)  # the repair has parsed it
            if judgement := self.tracker.judge(item):
                seen = self._record(item, judgement, outcome)
                seen.reply = self.tracker.learn(seen)
                return seen
        self._record_unjudged(item)
        if outcome:
            self.tally.add_repair(outcome, outcome.checked)
        return None

    def adopt(
        self, exchange: Exchange, judgement: Judgement, bound: BoundReply | None, is_whole: bool
    ) -> None:
        """Records an exchange that the emulator has judged and answered."""
        seen = self._record(exchange, judgement)
        if bound:
            self.history.tree.keep(bound.node)
            self.tracker.remember(seen, judgement.prefix, bound, is_whole)

    def preview(self, exchange: Exchange, advises: bool) -> list[tuple[Finding, bool]]:
        """Returns the findings on an unsent request, and whether each is new. It records none."""
        judgement = self.tracker.judge(exchange)
        if judgement is None:
            return []
        conversation = self.history.conversation_of(judgement)
        causes, _ = self._diagnostician.diagnose(
            exchange, judgement, self.tally.past(conversation), quote=False
        )
        return self.tally.preview(exchange, judgement, causes, advises) if causes else []

    def _record(
        self, exchange: Exchange, judgement: Judgement, outcome: Outcome | None = None
    ) -> Observation:
        history, tally = self.history, self.tally
        trace = history.replies.trace(judgement)
        conversation = trace.reply.conversation if trace else history.untraced_conversation(judgement)
        causes: list[Cause] = []
        removed: list[bytes] = []
        if exchange.refused and _refused_before_the_check(exchange, judgement):
            judgement = judgement.without_rulings()  # if it holds an edit, so will the one in its place
        else:
            causes, removed = self._diagnostician.diagnose(
                exchange, judgement, tally.past(conversation), quote=not self._emulated
            )
        entry = self._accounting.judged(exchange, judgement, conversation)
        seen = Observation(exchange, judgement, trace, conversation, entry, removed)
        status = None
        if outcome:
            status = RepairStatus(outcome, judgement, history.replies, removed)
            causes, seen.entry = status.causes(causes), status.entry(entry)
            seen.kept, seen.stripped, seen.repaired = status.kept, status.stripped, outcome.loses_nothing
        if self._samples:
            _note_samples(self._samples, judgement, causes)
        if causes:
            seen.findings = tally.add_causes(
                exchange, judgement, conversation, causes, status.settle if status else None
            )
        if exchange.refused:
            self._note_refusal(exchange)
        elif exchange.kind is _MESSAGE:
            self._bill(seen, causes, outcome)
        if not exchange.seen_before:
            self._count(seen, outcome)
        return seen

    def _bill(self, seen: Observation, causes: list[Cause], outcome: Outcome | None) -> None:
        seen.bill = bill = open_bill(seen.exchange, seen.judgement.transcript, seen.judgement.recipient.model)
        if self._estimates:
            bill.estimated = True
        settle(bill, seen.trace, self.history.replies, outcome)
        self.tally.add_bill(seen, bill, causes)
        if self._checks_cache:
            seen.entry = with_cache_checked(seen.entry, bill)

    def _count(self, seen: Observation, outcome: Outcome | None) -> None:
        exchange, judgement, tally = seen.exchange, seen.judgement, self.tally
        tally.add_request(seen)
        tally.count_call(exchange, seen.entry, seen.findings)
        if outcome:
            outcome.kept = tally.newly_kept(seen)
            tally.add_repair(outcome, judgement.checked, seen.bill.saved if seen.bill else None)
        has_verdict = exchange.refused or exchange.transformations is not None
        if has_verdict and not (self._estimates or (outcome and outcome.changed)):
            tally.add_disagreements(disagreements(exchange, judgement))
        if exchange.kind is not _COUNT and judgement.transcript.tail.parent:
            self._coverage.note(exchange, judgement.transcript, seen.trace)

    def _record_unjudged(self, item: Exchange | Unread) -> None:
        if isinstance(item, Unread):
            entry = self._accounting.unread(item, self.tracker.model(item.model))
        else:
            entry = self._accounting.stray(item, self.tracker.model(item.model, item.response))
        causes = recorded_causes(item.complaint, item.transformations, None)
        blame = self.tally.add_causes(item, None, ConversationId(0), causes) if causes else {}
        self.tally.count_call(item, entry, blame)
        self._note_refusal(item)

    def _note_refusal(self, item: Exchange | Unread) -> None:
        if item.status in FINAL and not item.complaint:
            message = error_message(
                as_response(item.call.response) if isinstance(item, Unread) else item.response
            )
            shown = message if self._emulated else safe_error_text(message[:1000])
            self.tally.note_refusal(shown or f"status {item.status}, without a message")


def _note_samples(samples: Samples, judgement: Judgement, causes: list[Cause]) -> None:
    from prefixkeep.changes.drafting import note_change

    samples.add(samples.prompts, judgement.transcript.system.text)
    for cause in causes:
        if cause.change and cause.origin and not cause.lasted:
            note_change(samples, cause.change)


def _refused_before_the_check(exchange: Exchange, judgement: Judgement) -> bool:
    """Goes by the API's own words, since a gateway's "Bad request" may be the 400 about thinking."""
    if exchange.status not in INVALID or exchange.complaint:
        return False
    return exchange.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or names_other_cause(
        exchange.error, judgement
    )
