"""Auditing recordings, which lose responses, scrub signatures and begin in mid-conversation."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from prefixkeep.audit.auditor import Auditor, Observation
from prefixkeep.audit.recordings.stand_ins import RecordedLedger
from prefixkeep.audit.recordings.suspicions import Suspicions
from prefixkeep.audit.recordings.unanswered import Lead, Leads
from prefixkeep.config import Settings
from prefixkeep.findings.results import Excuse, Report
from prefixkeep.ledger.bindings import looks_issued
from prefixkeep.ledger.originals import Conversation, Reply
from prefixkeep.rules.binding import Basis, Binding, BoundReply, Chain, bind, bind_reply
from prefixkeep.rules.canonical import JSON, Malformed, as_blocks
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Judgement, Reader, State, judge
from prefixkeep.rules.prefix import Link, Slot, Transcript
from prefixkeep.wire.exchange import Exchange, Kind

UNANSWERED = "unanswered "  # marks the digest of a lead among the signatures that link files


class RecordingAuditor(Auditor):
    """Also infers the bindings that a recording does not show."""

    def __init__(self, settings: Settings, linking: frozenset[str] = frozenset()) -> None:
        super().__init__(settings)
        self._recorded = self.ledger = RecordedLedger(self._origins, linking)
        self.leads = Leads()
        self._suspicions = Suspicions(self.leads)
        self._traced: list[Link] = []  # the turns of the present request that fit a lead
        self.offers: set[str] = set()  # what another file's requests could build on
        self.wants: set[str] = set()  # what this one lacked

    def report(self) -> Report:
        report = super().report()
        self._suspicions.settle(report)
        return report

    def awaited(self, exchange: Exchange) -> list[str]:
        """What the request refers to that no response has shown yet, oldest first."""
        request = exchange.request
        if request.continues and self._threads.get(request.continues) is None:
            return [request.continues]
        sent = self.parser.as_sent(request)
        missing = [
            _reference(slot.signature, sent.links[slot.message].turn_start)
            for slot, binding in zip(sent.slots, self._recorded.certain(sent, exchange.source), strict=True)
            if binding is None and slot.signature
        ]
        block = sent.summary_block
        if block and block.signature and not self._recorded.summary(block.signature, exchange.source):
            missing.insert(0, block.signature)
        return missing

    def observe(self, exchange: Exchange) -> Observation | None:
        self.offers.update(filter(looks_issued, provided(exchange)))
        self._traced = []
        self._infer_summary(exchange)
        observation = super().observe(exchange)
        if observation and _holds(observation.judgement):
            for turn in self._traced:
                self._suspicions.note_traced(exchange, observation.judgement.transcript, turn)
        transcript = observation.judgement.transcript if observation else None
        if transcript is None:
            self.wants.update(filter(looks_issued, self.awaited(exchange)))
        elif transcript.summary_block and not transcript.links[0].context.summary:
            self.wants.update(filter(looks_issued, [transcript.summary_block.signature or ""]))
        return observation

    def _began_earlier(self, exchange: Exchange, transcript: Transcript) -> Excuse | None:
        self._suspicions.note_opening(exchange, transcript)
        return None

    def _infer_summary(self, exchange: Exchange) -> None:
        sent = self.parser.as_sent(exchange.request)
        block = sent.summary_block
        if not (block and block.signature) or self._recorded.summary(block.signature, exchange.source):
            return
        known = filter(None, self._recorded.bindings(sent, exchange.source))
        kept = [origin for binding in known if (origin := self._origins.of_block.get(binding.id))]
        if summary := self.leads.take_summary(exchange, block.data, kept):
            self._recorded.add(block.signature, exchange.source, summary)

    def _learn(self, exchange: Exchange, judgement: Judgement, conversation: Conversation) -> Reply | None:
        reply = super()._learn(exchange, judgement, conversation)
        unsigned = "" in reply.signatures if reply else exchange.content is None
        if unsigned and not exchange.refused and exchange.kind is not Kind.COUNT:
            self.leads.add(Lead(exchange, judgement.setting, judgement.reader.model, conversation, reply))
            self.offers.add(UNANSWERED + judgement.transcript.tail.digest.hex())
        return reply

    def _bindings(
        self, exchange: Exchange, transcript: Transcript, reader: Reader
    ) -> Sequence[Binding | None]:
        ledger, source = self._recorded, exchange.source
        bindings = ledger.certain(transcript, source)
        if all(bindings):
            return bindings
        # A stand-in may fit another conversation's block loosely, so a request that fits exactly comes first.
        for take in (self.leads.take_exact, self.leads.take_likely):
            unknown = self._unknown(exchange, transcript, bindings)
            for turn in (transcript.links[index] for index in sorted({slot.message for slot in unknown})):
                if lead := take(exchange, transcript, turn):
                    self._infer_from_lead(exchange, lead, turn)
                    self._traced += [] if lead.reply else [turn]
            bindings = ledger.bindings(transcript, source)
        if not all(bindings) and reader.model.checks:
            unknown = self._unknown(exchange, transcript, bindings)
            self._infer_from_appearance(exchange, judge(transcript, bindings, reader), set(unknown))
            bindings = ledger.bindings(transcript, source)
        return bindings

    def _unknown(
        self, exchange: Exchange, transcript: Transcript, bindings: Sequence[Binding | None]
    ) -> list[Slot]:
        forged = set(self._forged(exchange, transcript, bindings))
        pairs = zip(transcript.slots, bindings, strict=True)
        unknown = [
            slot for slot, binding in pairs if binding is None and slot.signature and slot not in forged
        ]
        for slot in unknown:
            if looks_issued(slot.signature):
                self.wants |= {slot.signature, UNANSWERED + transcript.links[slot.message].turn_start.hex()}
        return unknown

    def _infer_from_lead(self, exchange: Exchange, lead: Lead, turn: Link) -> None:
        content = _with_signatures(lead.exchange.content, turn) or as_blocks(turn.message.data["content"])
        with suppress(Malformed):  # the recorded reply is damaged, so its blocks stay unknown
            reply = self._bind(
                exchange, lead.setting, content, lead.model, lead.conversation, Basis.EARLIER_REQUEST
            )
            self._origins.index(reply, 0)
            for rival in lead.rivals:
                identify = partial(Slot.id_under, system=rival.setting.system)
                bound = bind_reply(rival.setting, content, rival.model, self._settings.models.find, identify)
                for own, (_, binding, _) in zip(reply.ids, bound.blocks, strict=False):
                    self._rivals.setdefault(own, []).append(binding)

    def _infer_from_appearance(self, exchange: Exchange, judgement: Judgement, unknown: set[Slot]) -> None:
        """We cannot know that these blocks are valid now, but we can know when that stops being possible."""
        transcript, setting = judgement.transcript, judgement.setting
        stale = {
            e.get("path")
            for e in exchange.transformations or []
            if e["reason"] == State.PREFIX and isinstance(e.get("path"), str)
        }
        conversation = self._conversation(judgement, None)
        for verdict in judgement.verdicts:
            slot = verdict.slot
            if verdict.binding or slot not in unknown:
                continue
            if exchange.refused or slot.path in stale or judgement.failing:
                return  # this request may be the edited one
            link, chain = transcript.links[slot.message], verdict.chain or Chain()
            binding = bind(
                setting,
                slot,
                judgement.reader.model,
                chain,
                [slot.id_under(setting.system)],
                0,
                Basis.FIRST_APPEARANCE,
            )
            bound = BoundReply(link, [(slot, binding, link)])
            self._origins.remember(setting.system, setting.tools, bound, 0, conversation)
            self._recorded.add(slot.signature, exchange.source, binding)


def _holds(judgement: Judgement) -> bool:
    newest = judgement.newest_checkable
    return newest is not None and newest.state is State.VALID


def provided(exchange: Exchange) -> list[str]:
    """What later requests can refer to: the reply's signatures, and its id if it is in a thread."""
    keys = []
    for block in exchange.content or []:
        if isinstance(signature := block.get("signature") or block.get("data"), str):
            is_summary = block.get("type") == "compaction"
            keys.append(signature if is_summary else _reference(signature, exchange.request.tail.digest))
    if exchange.request.body.thread and exchange.content is not None:
        keys.append(str((exchange.response or {}).get("id")))
    return keys


def _reference(signature: str, prompt: bytes) -> str:
    return signature if looks_issued(signature) else f"{signature} {prompt.hex()}"


def _with_signatures(recorded: list[JSON] | None, turn: Link) -> list[JSON] | None:
    """The recorded reply, with the signatures that the client shows it to have had."""
    if recorded is None or sum(block.get("type") in THINKING_TYPES for block in recorded) != len(turn.slots):
        return None
    sent = iter(turn.slots)
    return [next(sent).block.data if block.get("type") in THINKING_TYPES else block for block in recorded]
