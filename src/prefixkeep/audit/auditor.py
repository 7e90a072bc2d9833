"""Judges exchanges one by one, and learns from each response what its blocks are bound to."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from prefixkeep.audit.tally import Tally
from prefixkeep.config import Settings
from prefixkeep.diagnosis.causes import Cause, find_causes
from prefixkeep.diagnosis.clocks import Clocks
from prefixkeep.diagnosis.crosscheck import disagreements, merged, recorded_causes
from prefixkeep.diagnosis.replays import check_replays
from prefixkeep.diagnosis.switches import check_switches
from prefixkeep.findings.results import Excuse, Finding, Report
from prefixkeep.ledger.bindings import Ledger, looks_issued
from prefixkeep.ledger.originals import Conversation, Origins, Reply, turn_marks
from prefixkeep.rules.binding import Basis, Binding, BoundReply, Setting, bind_reply, bind_summary
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.judge import Judgement, Reader, judge
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Slot, Transcript, summary_id
from prefixkeep.support.memo import Memo
from prefixkeep.support.text import shared_ends
from prefixkeep.wire import errors
from prefixkeep.wire.call import Unchecked, Unread, as_response
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.request import Parser
from prefixkeep.wire.threads import Thread, thread_store


class Observation(NamedTuple):
    judgement: Judgement
    findings: list[Finding]


class Auditor:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger | None = None,
        on_finding: Callable[[Finding], None] | None = None,
    ) -> None:
        self.parser = Parser()
        self.tally = Tally(settings, on_finding)
        self._settings = settings
        self.ledger = ledger or Ledger()
        self._origins = Origins(16 * 2**20) if settings.keep else Origins()
        self._threads = thread_store()
        self._rivals: dict[bytes, list[Binding]] = {}
        self._clocks = Clocks()
        self._numbers = count(1)
        self._conversations: Memo[bytes, Conversation] = Memo(100_000)  # by a block or summary that they hold
        self._strays: Memo[str, bool] = Memo(10_000)  # the replies in threads whose start was not seen
        self._rejected: Memo[bytes, int] = Memo(1000)  # how much thinking a history had when it got the 400

    def report(self) -> Report:
        return self.tally.report()

    def observe(self, exchange: Exchange) -> Observation | None:
        """Audits an exchange by the ledger. None if the request cannot be put together."""
        judgement = self._judge(exchange)
        if judgement is None:
            self._record_unknown_thread(exchange)
            return None
        conversation, findings = self._record(exchange, judgement, own_answer=False)
        self._learn(exchange, judgement, conversation)
        return Observation(judgement, findings)

    def observe_unread(self, unread: Unread) -> list[Finding]:
        if not self._model(unread.model, None).checks:
            self.tally.count_call(unread.source, Excuse.NO_CHECK)
        elif unread.reason is Unchecked.MALFORMED and _is_invalid(unread):
            self.tally.count_call(unread.source)
            self.tally.endings.refused_unread(unread.body(), unread.source)
        else:
            self.tally.count_call(unread.source, unread.reason)
        if unread.status in errors.INVALID and not unread.complaint:
            self.tally.note_refusal(errors.error_message(as_response(unread.call.response)))
        causes = recorded_causes(unread.complaint, unread.transformations, None)
        return self.tally.add_causes(unread, None, Conversation(0), causes)

    def preview(self, exchange: Exchange) -> list[Finding]:
        """The findings on a request that has not been sent. `observe` it once it has its answer."""
        judgement = self._judge(exchange)
        if judgement is None:
            return []
        conversation, causes, _ = self._diagnose(exchange, judgement)
        return self.tally.add_causes(exchange, judgement, conversation, causes)

    def adopt(self, exchange: Exchange, judgement: Judgement, bound: BoundReply | None) -> Conversation:
        """Audits an exchange that the emulator has judged and answered."""
        conversation, _ = self._record(exchange, judgement, own_answer=True)
        if bound:
            transcript, weight = judgement.transcript, exchange.request.weight
            reply = self._origins.remember(transcript.system, transcript.tools, bound, weight, conversation)
            self._origins.index(reply, weight)
            self._store_thread(exchange, transcript, reply)
        return conversation

    def _judge(self, exchange: Exchange) -> Judgement | None:
        thread = None
        if previous := exchange.request.continues:
            thread = self._threads.get(previous)
            if thread is None:
                return None
        transcript = self.parser.transcript(
            exchange.request,
            lambda signature: self.ledger.summary(signature, exchange.source),
            thread.transcript() if thread else None,
        )
        settings = self._settings
        model = self._model(exchange.model, exchange.response)
        lets_through = not settings.as_model and _was_let_through(exchange)
        reader = Reader(
            model, settings.models, exchange.platform, exchange.account, lets_through, settings.strict
        )
        bindings = self._bindings(exchange, transcript, reader)
        return judge(transcript, bindings, reader, self._forged(exchange, transcript, bindings), self._rivals)

    def _bindings(
        self, exchange: Exchange, transcript: Transcript, reader: Reader
    ) -> Sequence[Binding | None]:
        return self.ledger.bindings(transcript, exchange.source)

    def _forged(
        self, exchange: Exchange, transcript: Transcript, bindings: Sequence[Binding | None]
    ) -> list[Slot]:
        """The slots whose signature the client has emptied, cut or garbled."""
        forged = []
        for slot, binding in zip(transcript.slots, bindings, strict=True) if not all(bindings) else ():
            if binding is None:
                link = transcript.links[slot.message]
                replies = self._origins.answering.get(link.turn_start) or []
                replies = [reply for reply in replies if {*turn_marks(reply.link)} & {*turn_marks(link)}]
                issued = [signature for reply in replies for signature in reply.signatures]
                # Where the reply's is blank too, or the API took it, the recorder did this.
                blank = not (slot.signature or issued) and exchange.status in (None, 400)
                if blank or (
                    slot.signature not in issued and any(_is_damaged(slot.signature, s) for s in issued)
                ):
                    forged.append(slot)
        return forged

    def _model(self, name: str, response: JSON | None) -> Model:
        """A deployment's name or an ARN says nothing, but the response names the model."""
        find = self._settings.models.find
        model = find(self._settings.as_model or name)
        if not model.listed and response and isinstance(response.get("model"), str):
            return find(response["model"])
        return model

    def _record(
        self, exchange: Exchange, judgement: Judgement, own_answer: bool
    ) -> tuple[Conversation, list[Finding]]:
        conversation, causes, removed = self._diagnose(exchange, judgement)
        recorded = recorded_causes(exchange.complaint, exchange.transformations, judgement)
        causes = merged(causes, recorded, quote=not own_answer) + self._hidden_errors(exchange, judgement)
        findings = self.tally.add_causes(exchange, judgement, conversation, causes)
        self._follow_ending(exchange, judgement)
        if not exchange.seen_before:
            differing = [] if own_answer or self._settings.as_model else disagreements(exchange, judgement)
            self.tally.add_request(exchange, judgement, conversation, findings, removed, differing)
            self._account_for(exchange, judgement, conversation)
        return conversation, findings

    def _follow_ending(self, exchange: Exchange, judgement: Judgement) -> None:
        if exchange.status in errors.INVALID and not exchange.complaint:
            self.tally.note_refusal(exchange.error)
        if not _is_invalid(exchange):
            if not exchange.refused and exchange.kind is not Kind.COUNT:
                self.tally.endings.answered(judgement.transcript.links)
        elif judgement.reader.model.checks:
            self.tally.endings.refused(judgement.transcript.links, exchange.source)

    def _account_for(self, exchange: Exchange, judgement: Judgement, conversation: Conversation) -> None:
        transcript, newest = judgement.transcript, judgement.newest_checkable
        prefix = (transcript.system.digest, transcript.tools.digest, transcript.tail.digest)
        conversation.opening = conversation.opening or prefix
        gap: Unchecked | Excuse | None = None
        if not judgement.reader.model.checks:
            gap = Excuse.NO_CHECK
        elif newest is None or _is_invalid(exchange):  # a refusal counts if the conversation ends in it
            gap = None
        elif not newest.doubt:
            gap = Excuse.SAME_URL if newest.trusts_url else None
        elif conversation.opening == prefix and judgement.all_unknown:
            gap = self._began_earlier(exchange, transcript)
        else:
            gap = Unchecked.UNVERIFIABLE
        self.tally.count_call(exchange.source, gap, checked=newest is not None and not newest.doubt)

    def _began_earlier(self, exchange: Exchange, transcript: Transcript) -> Excuse | None:
        return Excuse.BEGAN_EARLIER

    def _record_unknown_thread(self, exchange: Exchange) -> None:
        gap: Unchecked | Excuse = Excuse.BEGAN_EARLIER
        if not self._model(exchange.model, exchange.response).checks:
            gap = Excuse.NO_CHECK
        elif _is_invalid(exchange) or self._strays.get(str(exchange.request.continues)):
            gap = Unchecked.THREAD
        self._strays.put(str((exchange.response or {}).get("id")), True)
        self.tally.count_call(exchange.source, gap)
        causes = recorded_causes(exchange.complaint, exchange.transformations, None)
        self.tally.add_causes(exchange, None, Conversation(0), causes)

    def _diagnose(
        self, exchange: Exchange, judgement: Judgement
    ) -> tuple[Conversation, list[Cause], list[bytes]]:
        causes = find_causes(judgement, self._origins)
        replays, latest = (
            check_replays(judgement, self._origins) if exchange.kind is not Kind.COUNT else ([], None)
        )
        conversation = self._conversation(judgement, latest)
        removed = [block for cause in replays if cause.rule == "thinking-lost" for block in cause.blocks]
        named = conversation.findings.keys() | {cause.rule for cause in causes}
        for cause in replays:
            # Taking out thinking that is already invalid is the documented way to recover.
            if cause.rule == "thinking-lost":
                news = not conversation.invalid.issuperset(cause.blocks)
                news &= named.isdisjoint(("thinking-gap", "thinking-run-broken", "error-hidden"))
            else:
                news = "assistant-turn-changed" not in named
            causes += [cause] if news else []
        causes += check_switches(judgement)
        if judgement.reader.model.checks:
            causes += self._clocks.check(judgement.transcript, exchange.time)
        return conversation, causes, removed

    def _conversation(self, judgement: Judgement, latest: Reply | None) -> Conversation:
        for verdict in reversed(judgement.verdicts):
            origin = self._origins.of_block.get(verdict.binding.id) if verdict.binding else None
            if origin and origin.reply.conversation:
                return origin.reply.conversation
        if latest and latest.conversation:
            return latest.conversation
        transcript = judgement.transcript
        keys = [summary_id(slot.signature) for slot in transcript.slots] or [transcript.tail.context.behind]
        known = (self._conversations.get(key) for key in keys)
        conversation = next(filter(None, known), None) or Conversation(next(self._numbers))
        for key in filter(None, keys):
            self._conversations.put(key, conversation)
        return conversation

    def _hidden_errors(self, exchange: Exchange, judgement: Judgement) -> list[Cause]:
        transcript, failing = judgement.transcript, judgement.failing
        if exchange.refused:
            if (complaint := exchange.complaint) and complaint.fault is errors.Fault.PREFIX:
                self._rejected.put(transcript.tail.digest, len(transcript.slots))
            return []
        if failing and exchange.request.behavior == "drop_block":
            return [
                Cause(
                    "error-hidden",
                    "thinking.block_binding",
                    detail="`drop_block` turns the 400 into a silent loss",
                )
            ]
        if len(transcript.slots) < (self._rejected.get(transcript.tail.digest) or 0):
            return [
                Cause(
                    "error-hidden",
                    "messages",
                    detail="after the 400, the request was sent again with its thinking removed",
                )
            ]
        return []

    def _learn(self, exchange: Exchange, judgement: Judgement, conversation: Conversation) -> Reply | None:
        content, transcript, response = exchange.content, judgement.transcript, exchange.response or {}
        if content is None:
            return None
        model = self._first_model(exchange, content)
        try:
            if (
                content
                and content[0].get("type") == "compaction"
                and (signature := content[0].get("signature"))
            ):
                self.ledger.add(str(signature), exchange.source, bind_summary(transcript, model, content[0]))
                self._conversations.put(summary_id(str(signature)), conversation)
                return None
            reply = self._bind(exchange, judgement.setting, content, model, conversation, Basis.RESPONSE)
        except Malformed:  # a reply that is no message binds nothing
            return None
        if response.get("stop_reason", True):
            self._origins.index(reply, exchange.request.weight)
        self._store_thread(exchange, transcript, reply)
        return reply

    def _store_thread(self, exchange: Exchange, transcript: Transcript, reply: Reply) -> None:
        if exchange.request.body.thread:
            thread = Thread(transcript.system, transcript.tools, reply.link)
            self._threads.put(
                str((exchange.response or {}).get("id")), thread, exchange.request.weight + 3000
            )

    def _bind(
        self,
        exchange: Exchange,
        setting: Setting,
        content: list[JSON],
        model: Model,
        conversation: Conversation,
        basis: Basis,
    ) -> Reply:
        bound = bind_reply(
            setting,
            content,
            model,
            lambda name: self._model(name, None),
            lambda slot: slot.id_under(setting.system),
            basis,
        )
        reply = self._origins.remember(
            setting.system, setting.tools, bound, exchange.request.weight, conversation
        )
        for slot, binding, _ in bound.blocks:
            if slot.signature:
                self.ledger.add(slot.signature, exchange.source, binding)
        return reply

    def _first_model(self, exchange: Exchange, content: list[JSON]) -> Model:
        """The response names the model that ended the turn. Without a fallback block it began it too."""
        served = (exchange.response or {}).get("model")
        if exchange.request.body.fallbacks and all(block.get("type") != "fallback" for block in content):
            return self._model(str(served or exchange.model), None)
        return self._model(exchange.model, exchange.response)


def _is_invalid(exchange: Exchange | Unread) -> bool:
    """A token count that is refused ends nothing."""
    return exchange.status in errors.INVALID and exchange.kind is not Kind.COUNT


def _is_damaged(sent: str, issued: str) -> bool:
    if not looks_issued(issued):
        return bool(issued) and not sent
    return issued.startswith(sent) or sum(shared_ends(sent, issued)) >= 0.9 * len(issued)


def _was_let_through(exchange: Exchange) -> bool:
    """A 200 without drops shows that mismatches were let through. With no answer we assume enforcement."""
    if exchange.status != 200 or exchange.request.behavior == "drop_block":
        return False
    entries = exchange.transformations or []
    if exchange.kind is Kind.BATCH:  # an item is dropped from silently, so its 200 shows nothing
        return any(entry["type"] == "thinking_mismatch_allowed" for entry in entries)
    return not any(
        e["type"] == "thinking_dropped" and e["reason"] == "prefix_binding_mismatch" for e in entries
    )
