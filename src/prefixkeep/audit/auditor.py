"""Takes each call through the tracker and the diagnosis, and into the tally."""

from collections.abc import Callable
from http import HTTPStatus

from msgspec import Struct

from prefixkeep.audit.accounting import Accounting, Entry, with_cache_checked
from prefixkeep.audit.costs import Bill, open_bill, settle
from prefixkeep.audit.coverage import CoverageCounter
from prefixkeep.audit.grid import Blame
from prefixkeep.audit.repair_status import RepairStatus
from prefixkeep.audit.tally import Tally
from prefixkeep.audit.tracker import Tracker
from prefixkeep.config import Settings
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.crosscheck import disagreements, recorded_causes
from prefixkeep.diagnosis.diagnose import Diagnosis, Diagnostician
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.repairs import Outcome, Samples
from prefixkeep.findings.results import Report
from prefixkeep.history.memory import History
from prefixkeep.history.replies import ConversationId, Reply
from prefixkeep.rules.binding import BoundReply
from prefixkeep.rules.judge import Judgement
from prefixkeep.wire.call import Unread, as_response
from prefixkeep.wire.errors import FINAL, INVALID, error_message, names_other_cause
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.safe_errors import safe_error_text

_COUNT, _MESSAGE = Kind.COUNT, Kind.MESSAGE  # looking an enum's member up takes as long as a call


class Observation(Struct):
    judgement: Judgement
    conversation: ConversationId
    findings: list[Finding]
    entry: Entry
    repaired: bool = False  # none of its edits has cost a block
    bill: Bill | None = None  # of a message that was answered
    reply: Reply | None = None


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
        self._checks_cache, self._is_supposed = settings.check_cache, bool(settings.as_model)
        self._emulated, self._crosschecks = emulated, not (emulated or settings.as_model)

    def report(self) -> Report:
        report = self.tally.report()
        self._accounting.settle(report)
        report.coverage.absorb(self._coverage.coverage)
        report.samples = self._samples
        return report

    def observe(self, item: Exchange | Unread, outcome: Outcome | None = None) -> Observation | None:
        """Records a call, and what the repair made of it. It returns None if the call cannot be judged."""
        if outcome and isinstance(item, Exchange):
            self.history.take_in(item.request)  # the repair has parsed it
        judgement = self.tracker.judge(item) if isinstance(item, Exchange) else None
        if judgement is None or isinstance(item, Unread):
            self._record_unjudged(item)
            if outcome:
                self.tally.add_repair(outcome, outcome.checked)
            return None
        observation = self._record(item, judgement, outcome)
        observation.reply = reply = self.tracker.learn(item, judgement, observation.conversation)
        if reply and observation.bill:
            reply.prompt = observation.bill.prompt
        return observation

    def adopt(
        self, exchange: Exchange, judgement: Judgement, bound: BoundReply | None, is_whole: bool
    ) -> None:
        """Records an exchange that the emulator has judged and answered."""
        observation = self._record(exchange, judgement)
        if bound:
            reply = self.tracker.adopt(exchange, judgement.prefix, bound, observation.conversation, is_whole)
            reply.prompt = observation.bill.prompt if observation.bill else None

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
        # If it holds an edit, so will the request that takes its place.
        if exchange.refused and _refused_before_the_check(exchange, judgement):
            judgement = judgement.without_rulings()
            causes, removed = Diagnosis([], [])
        else:
            past = tally.past(conversation)
            causes, removed = self._diagnostician.diagnose(
                exchange, judgement, past, quote=not self._emulated
            )
        entry = self._accounting.judged(exchange, judgement, conversation)
        status = RepairStatus(outcome, judgement, history.replies, removed) if outcome else None
        if status:
            causes, entry = status.causes(causes), status.entry(entry)
        if self._samples:
            _note_samples(self._samples, judgement, causes)
        blame: Blame = {}
        if causes:
            blame = tally.add_causes(
                exchange, judgement, conversation, causes, status.settle if status else None
            )
        if exchange.refused:
            self._note_refusal(exchange)
        bill = None
        if exchange.kind is _MESSAGE and not exchange.refused:
            bill = open_bill(exchange, judgement.transcript, judgement.recipient.model)
            bill.estimated |= self._emulated or self._is_supposed
            settle(bill, trace, history.replies, outcome)
            tally.add_bill(exchange, judgement, conversation, bill, causes, blame)
            entry = with_cache_checked(entry, bill) if self._checks_cache else entry
        findings, changed = list(blame), bool(outcome and outcome.changed)
        if not exchange.seen_before:
            kept, stripped = (status.kept, status.stripped) if status else ((), [])
            tally.add_request(exchange, judgement, conversation, blame, removed, kept, stripped, bill)
            tally.count_call(exchange, entry, findings)
            if outcome and status:
                outcome.kept = tally.newly_kept(conversation, status.kept)
                tally.add_repair(outcome, judgement.checked, bill.saved if bill else None)
            if (
                (exchange.refused or exchange.transformations is not None)
                and self._crosschecks
                and not changed
            ):
                tally.add_disagreements(disagreements(exchange, judgement))
            if exchange.kind is not _COUNT and judgement.transcript.tail.parent:
                self._coverage.note(exchange, judgement.transcript, trace)
        return Observation(
            judgement, conversation, findings, entry, bool(outcome and outcome.loses_nothing), bill
        )

    def _record_unjudged(self, item: Exchange | Unread) -> None:
        if isinstance(item, Unread):
            entry = self._accounting.unread(item, self.tracker.model(item.model))
        else:
            entry = self._accounting.stray(item, self.tracker.model(item.model, item.response))
        blame = self.tally.add_causes(
            item, None, ConversationId(0), recorded_causes(item.complaint, item.transformations, None)
        )
        self.tally.count_call(item, entry, list(blame))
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
