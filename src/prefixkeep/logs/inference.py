"""Infers the bindings that a recording does not show, and hands them to the tracker in its ledger."""

from collections.abc import Sequence
from contextlib import suppress

from prefixkeep.audit.costs import open_bill
from prefixkeep.audit.observation import Observation
from prefixkeep.audit.tracker import Tracker
from prefixkeep.findings.results import PassedOver
from prefixkeep.logs.ambiguous import Ambiguities, Opening
from prefixkeep.logs.missing_responses import MissingResponses, Unanswered, all_issued, outline
from prefixkeep.logs.ordering import Digested
from prefixkeep.logs.scrubbed_signatures import RecordedLedger
from prefixkeep.rules.binding import Basis, Record, WalkedChain, bind_in_place, binding_of
from prefixkeep.rules.canonical import JSON, Malformed, as_blocks
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Judgement, Validity
from prefixkeep.rules.prefix import Node, Slot, Transcript
from prefixkeep.wire.exchange import Exchange, Kind


class Inference:
    def __init__(self, tracker: Tracker, ledger: RecordedLedger, newest_first: set[str]) -> None:
        """`newest_first` names the sources whose requests stand in that order."""
        self._tracker, self._ledger, self._newest_first = tracker, ledger, newest_first
        self._missing = MissingResponses(newest_first)
        self._traced: list[tuple[Digested, bool]] = []  # with whether the turn's signatures are real
        self._openings: list[Opening] = []

    def prepare(self, exchange: Exchange) -> list[Node]:
        """Fills the ledger for this request. Returns the turns that it has traced to a bare request."""
        self._infer_summary(exchange)
        transcript, ledger = self._tracker.transcript(exchange), self._ledger
        if transcript is None:
            return []
        bindings = ledger.certain(transcript, exchange.source, transcript.slots)
        if all(bindings):
            return []
        traced = []
        # A stand-in may fit another conversation's block loosely, so a request that fits exactly comes first.
        for take in (self._missing.take_exact, self._missing.take_likely):
            unknown = self._unknown(exchange, transcript, bindings)
            for turn in (transcript.nodes[index] for index in sorted({slot.message for slot in unknown})):
                if earlier := take(exchange, transcript, turn):
                    self._infer_from_request(exchange, earlier, turn)
                    traced += [] if earlier.reply else [turn]
            bindings = ledger.records(transcript, exchange.source, transcript.slots)
        judgement = None if all(bindings) else self._tracker.judge(exchange)
        if judgement and judgement.recipient.model.checks:
            unknown = self._unknown(exchange, transcript, bindings)
            self._infer_from_appearance(exchange, judgement, set(unknown))
        return traced

    def note(self, exchange: Exchange, observation: Observation, traced: list[Node]) -> None:
        """Keeps what later requests may need of an exchange that has been audited."""
        judgement, reply = observation.judgement, observation.reply
        transcript = judgement.transcript
        if observation.entry.gap is PassedOver.BEGAN_EARLIER:
            places = {slot.turn for slot in transcript.slots}
            self._openings.append(
                Opening(outline(exchange, transcript), places, all_issued(transcript.slots))
            )
        if observation.entry.checked and not judgement.failing:
            for turn in traced:
                self._traced.append((outline(exchange, transcript, turn.turn_start), all_issued(turn.slots)))
        unsigned = "" in reply.signatures if reply else exchange.content is None
        if unsigned and not exchange.refused and exchange.kind is not Kind.COUNT:
            self._missing.add(
                Unanswered(
                    exchange, judgement.prefix, judgement.recipient.model, observation.conversation, reply
                )
            )

    def finish(self) -> Ambiguities:
        """Returns what only all the traffic can settle."""
        missing = self._missing
        found = Ambiguities(
            self._openings, list(missing.unclaimed.values()), out_of_order=missing.out_of_order
        )
        found.note_traced(self._traced, self._newest_first)
        return found

    def _infer_summary(self, exchange: Exchange) -> None:
        sent = self._tracker.parser.as_sent(exchange.request)
        block = sent.summary_block
        if not (block and block.signature) or self._ledger.summary(block.signature, exchange.source):
            return
        known = filter(None, self._ledger.records(sent, exchange.source, sent.slots))
        replies = self._tracker.replies
        origins = filter(None, (replies.origin(binding_of(record).id) for record in known))
        kept = list(filter(None, map(replies.of, origins)))
        if summary := self._missing.take_summary(exchange, block.data, kept):
            self._ledger.add(block.signature, exchange.source, summary)

    def _unknown(
        self, exchange: Exchange, transcript: Transcript, bindings: Sequence[Record | None]
    ) -> list[Slot]:
        pairs = zip(transcript.slots, bindings, strict=True)
        unknown = [slot for slot, binding in pairs if binding is None and slot.signature]
        return [slot for slot in unknown if not self._tracker.is_forged(exchange, transcript, slot)]

    def _infer_from_request(self, exchange: Exchange, earlier: Unanswered, turn: Node) -> None:
        tracker = self._tracker
        content = _with_signatures(earlier.exchange.content, turn) or as_blocks(turn.message.data["content"])
        with suppress(Malformed):  # the recorded reply is damaged, so its blocks stay unknown
            bound = tracker.bind(earlier.prefix, content, earlier.model, Basis.EARLIER_REQUEST)
            reply = tracker.history.add(exchange.source, earlier.prefix, bound, earlier.conversation, True)
            reply.prompt = open_bill(earlier.exchange, earlier.transcript, earlier.model).prompt
            for rival in earlier.rivals:
                otherwise = tracker.bind(rival.prefix, content, rival.model, Basis.EARLIER_REQUEST)
                for own, other in zip(bound.origins, otherwise.origins, strict=True):
                    self._ledger.rivals.setdefault(own.binding.id, []).append(other.binding)

    def _infer_from_appearance(self, exchange: Exchange, judgement: Judgement, unknown: set[Slot]) -> None:
        """Binds unknown blocks to where they first appear. That proves nothing, but shows later edits."""
        prefix, model = judgement.prefix, judgement.recipient.model
        conversation = self._tracker.history.conversation_of(judgement)
        stale = [
            each.get("path") for each in exchange.transformations or () if each["reason"] == Validity.PREFIX
        ]
        for ruling in judgement.rulings:
            slot = ruling.slot
            if ruling.record or slot not in unknown:
                continue
            if exchange.refused or slot.path in stale or judgement.failing:
                return  # this request may be the edited one
            node = judgement.transcript.nodes[slot.message]
            bound = bind_in_place(prefix, node, slot, model, ruling.chain or WalkedChain())
            self._tracker.history.add(exchange.source, prefix, bound, conversation, False)


def _with_signatures(recorded: list[JSON] | None, turn: Node) -> list[JSON] | None:
    """Returns the recorded reply, with the signatures that the client shows it to have had."""
    if recorded is None or sum(block.get("type") in THINKING_TYPES for block in recorded) != len(turn.slots):
        return None
    sent = iter(turn.slots)
    return [next(sent).block.data if block.get("type") in THINKING_TYPES else block for block in recorded]
