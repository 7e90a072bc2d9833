"""Requests whose reply was not recorded, or lost its signatures. A later turn is bound to one of them."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from prefixkeep.history.replies import ConversationId, Reply
from prefixkeep.history.trace import (
    Evidence,
    Index,
    Mark,
    PlaceMarks,
    looks_issued,
    place_of,
    question_marks,
    shares_content,
    turn_marks,
)
from prefixkeep.logs.marks import NEARBY
from prefixkeep.logs.ordering import Digested, precedes
from prefixkeep.rules.binding import Prefix, bind_summary
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Node, Slot, Summary, Transcript
from prefixkeep.wire.exchange import Exchange

_HELD_BYTES = 400 * 2**20  # each request is weighed under about five marks
_CONSIDERED = 200


class Unanswered(Struct, eq=False):
    exchange: Exchange
    prefix: Prefix
    model: Model
    conversation: ConversationId
    reply: Reply | None  # as recorded, without signatures
    rivals: list["Unanswered"] = []  # they fitted a turn as well, but bind it otherwise

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.prefix.system, self.prefix.tools, self.prefix.tail)

    @property
    def marks(self) -> list[Mark]:
        """Those that its reply would have had. The first is that of its whole prefix."""
        place = _place(self.prefix.tail, self.prefix)
        history: list[Mark] = [(Evidence.SAME_HISTORY, self.reply.node.digest)] if self.reply else []
        return [place.prefix, *history, place.messages, *question_marks(self.prefix.tail)]


def outline(exchange: Exchange, sent: Prefix | Transcript, messages: bytes = b"") -> Digested:
    digests = (messages, sent.system.digest, sent.tools.digest)
    return Digested(exchange.source, exchange.index, exchange.time, sent.tail.index + 1, *digests)


class MissingResponses:
    def __init__(self, newest_first: set[str]) -> None:
        self._newest_first = newest_first  # sources
        self.unclaimed: dict[tuple[str, int], Digested] = {}  # those that no block has been traced to
        self.out_of_order: set[str] = set()  # the sources in which a turn was traced to a later line
        self._compactions: list[Unanswered] = []
        self._open: Index[Unanswered] = Index(capacity=_HELD_BYTES)
        self._taken: Index[Unanswered] = Index(1, _HELD_BYTES // 5)

    def add(self, earlier: Unanswered) -> None:
        exchange, prefix = earlier.exchange, earlier.prefix
        if exchange.request.body.compaction is not None:
            self._compactions = [*self._compactions[-_CONSIDERED:], earlier]
            return
        if earlier.model.checks and (exchange.request.body.thinking or {}).get("type") != "disabled":
            self.unclaimed[exchange.source, exchange.index] = outline(exchange, prefix, prefix.tail.digest)
        self._open.add(earlier, earlier.marks, exchange.request.weight + 2000)

    def take_summary(self, exchange: Exchange, block: JSON, kept: list[Reply]) -> Summary | None:
        """Returns the record of `block` if just one compaction can have made it.

        `kept` holds the replies whose thinking stands behind the block.
        """
        # In another file, or out of order, only the kept thinking shows whose compaction it is.
        candidates = [
            each
            for each in self._compactions
            if precedes(each.exchange, exchange, bool(kept), self._newest_first) is not False
        ]
        if kept:
            history = {node.digest for node in kept[-1].node.path()}
            own = kept[-1].conversation
            candidates = [
                each for each in candidates if each.prefix.tail.digest in history or each.conversation is own
            ]
        summaries = {bind_summary(each.transcript, each.model, block) for each in candidates}
        if len(summaries) != 1:
            return None
        self._compactions.remove(candidates[-1])
        return summaries.pop()

    def take_exact(self, exchange: Exchange, transcript: Transcript, turn: Node) -> Unanswered | None:
        """Returns the request that was sent with exactly what now stands before `turn`."""
        return self._take([_place(turn.parent or turn, transcript).prefix], exchange, transcript, turn)

    def take_likely(self, exchange: Exchange, transcript: Transcript, turn: Node) -> Unanswered | None:
        """Returns the request that led up to `turn`, although something before it has changed since."""
        question = turn.parent or turn
        place, history = _place(question, transcript), (Evidence.SAME_HISTORY, turn.digest)
        if earlier := self._take([history, place.messages], exchange, transcript, turn):
            return earlier
        # A request has one reply, but a log may hold a request once that was sampled twice.
        answered = self._taken.latest(place.prefix)
        if answered and self._may_precede(answered, exchange, turn) is not False:
            return answered
        is_latest = all(node.role != "assistant" for node in transcript.nodes[turn.index + 1 :])
        return self._take(question_marks(question), exchange, transcript, turn) if is_latest else None

    def _take(
        self, marks: Iterable[Mark], exchange: Exchange, transcript: Transcript, turn: Node
    ) -> Unanswered | None:
        for mark in marks:
            candidates, is_exact = self._open.all(mark), mark[0] is Evidence.SAME_PREFIX
            if mark[0] is Evidence.WORDS:  # many conversations say "go on", so it has to be close by as well
                latest = list(islice(reversed(candidates), _CONSIDERED))[::-1]
                candidates = dict.fromkeys(each for each in latest if _is_near(each, exchange, transcript))
            orders = {
                each: self._may_precede(each, exchange, turn) for each in islice(candidates, _CONSIDERED)
            }
            eligible = [earlier for earlier, order in orders.items() if order]
            # A later line has to fit exactly, or to share a reply. Many conversations open alike.
            if not eligible and (is_exact or _follows_a_reply(turn)):
                eligible = [earlier for earlier, order in orders.items() if order is None]
            if eligible and (is_exact or len(candidates) <= _CONSIDERED):
                # Retries and side requests can end in the same messages: the latest of the most alike.
                earlier = max(reversed(eligible), key=lambda each: _likeness(each, transcript, turn))
                _note_rivals(earlier, eligible)
                if orders[earlier] is None:
                    self.out_of_order.add(exchange.source)
                self.unclaimed.pop((earlier.exchange.source, earlier.exchange.index), None)
                self._open.remove(earlier, own := earlier.marks)
                self._taken.add(earlier, own[:1], 2000)
                return earlier
        return None

    def _may_precede(self, earlier: Unanswered, exchange: Exchange, turn: Node) -> bool | None:
        if (
            earlier.reply
            and turn_marks(turn) != turn_marks(earlier.reply.node)
            and not shares_content(earlier.reply.node.message, turn.message)
        ):
            return False
        return precedes(earlier.exchange, exchange, all_issued(turn.slots), self._newest_first)


def all_issued(slots: Iterable[Slot]) -> bool:
    return all(looks_issued(slot.signature) for slot in slots)


def _follows_a_reply(turn: Node) -> bool:
    return any(node.role == "assistant" and node.turn != turn.turn for node in turn.path())


def _note_rivals(taken: Unanswered, candidates: list[Unanswered]) -> None:
    kinds = {
        (each.prefix.chain.stored(), each.model.id): each for each in [*candidates, taken] if not each.reply
    }
    for earlier in kinds.values():
        earlier.rivals += [
            rival for rival in kinds.values() if rival is not earlier and rival not in earlier.rivals
        ]


def _place(question: Node, sent: Prefix | Transcript) -> PlaceMarks:
    return place_of(question.digest, sent.system.digest, sent.tools.digest)


def _is_near(earlier: Unanswered, exchange: Exchange, transcript: Transcript) -> bool:
    then = earlier.exchange
    is_close = then.source == exchange.source and abs(then.index - exchange.index) <= NEARBY
    return is_close and earlier.prefix.system.digest == transcript.system.digest


def _likeness(earlier: Unanswered, transcript: Transcript, turn: Node) -> tuple[bool, ...]:
    blocks_before = bisect_left(transcript.slots, turn.index, key=lambda slot: slot.message)
    return (
        earlier.reply is not None and turn_marks(earlier.reply.node) == turn_marks(turn),
        earlier.prefix.system.digest == transcript.system.digest,
        earlier.prefix.tools.digest == transcript.tools.digest,
        earlier.model.checks,
        earlier.prefix.chain.length == blocks_before,
    )
