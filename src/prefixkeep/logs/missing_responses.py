"""Requests whose reply was not recorded, or lost its signatures. A later turn is bound to one of them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct

from prefixkeep.history.replies import ConversationId, Reply
from prefixkeep.history.trace import UNIQUE_ID_LENGTH, looks_issued, shares_content, turn_marks
from prefixkeep.logs.marks import NEARBY
from prefixkeep.logs.ordering import Outline, precedes
from prefixkeep.rules.binding import Prefix, bind_summary
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Node, Slot, Summary, Transcript
from prefixkeep.support.memo import Memo
from prefixkeep.wire.exchange import Exchange

_HELD_BYTES = 400 * 2**20  # each request is weighed under about five keys
_CONSIDERED = 200

Key = tuple[object, ...]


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


def outline(exchange: Exchange, sent: Prefix | Transcript, messages: bytes = b"") -> Outline:
    digests = (messages, sent.system.digest, sent.tools.digest)
    return Outline(exchange.source, exchange.index, exchange.time, sent.tail.index + 1, *digests)


class MissingResponses:
    def __init__(self, newest_first: set[str]) -> None:
        self._newest_first = newest_first  # sources
        self.unclaimed: dict[tuple[str, int], Outline] = {}  # those that no block has been traced to
        self.out_of_order: set[str] = set()  # the sources in which a turn was traced to a later line
        self._compactions: list[Unanswered] = []
        self._open: Memo[Key, dict[Unanswered, None]] = Memo(_HELD_BYTES)
        self._taken: Memo[Key, Unanswered] = Memo(_HELD_BYTES // 5)

    def add(self, earlier: Unanswered) -> None:
        exchange, prefix = earlier.exchange, earlier.prefix
        if exchange.request.body.compaction is not None:
            self._compactions = [*self._compactions[-_CONSIDERED:], earlier]
            return
        if earlier.model.checks and (exchange.request.body.thinking or {}).get("type") != "disabled":
            self.unclaimed[exchange.source, exchange.index] = outline(exchange, prefix, prefix.tail.digest)
        for key in _keys(earlier):
            candidates = self._open.get(key) or {}
            candidates[earlier] = None
            self._open.put(key, candidates, earlier.exchange.request.weight + 2000)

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
        return self._take([_prefix_key(turn.parent or turn, transcript)], exchange, transcript, turn)

    def take_likely(self, exchange: Exchange, transcript: Transcript, turn: Node) -> Unanswered | None:
        """Returns the request that led up to `turn`, although something before it has changed since."""
        prompt = turn.parent or turn
        keys: list[Key] = [("reply", prompt.digest, turn_marks(turn)[0]), ("messages", prompt.digest)]
        if earlier := self._take(keys, exchange, transcript, turn):
            return earlier
        # A request has one reply, but a log may hold a request once that was sampled twice.
        answered = self._taken.get(_prefix_key(prompt, transcript))
        if answered and self._may_precede(answered, exchange, turn) is not False:
            return answered
        is_latest = all(node.role != "assistant" for node in transcript.nodes[turn.index + 1 :])
        return self._take(list(_loose_keys(prompt)), exchange, transcript, turn) if is_latest else None

    def _take(
        self, keys: list[Key], exchange: Exchange, transcript: Transcript, turn: Node
    ) -> Unanswered | None:
        for key in keys:
            candidates = self._open.get(key) or {}
            if key[0] == "words":  # many conversations say "go on", so it has to be close by as well
                latest = list(islice(reversed(candidates), _CONSIDERED))[::-1]
                candidates = dict.fromkeys(each for each in latest if _is_near(each, exchange, transcript))
            orders = {
                each: self._may_precede(each, exchange, turn) for each in islice(candidates, _CONSIDERED)
            }
            eligible = [earlier for earlier, order in orders.items() if order]
            # A later line has to fit exactly, or to share a reply. Many conversations open alike.
            if not eligible and (key[0] == "prefix" or _follows_a_reply(turn)):
                eligible = [earlier for earlier, order in orders.items() if order is None]
            if eligible and (key[0] == "prefix" or len(candidates) <= _CONSIDERED):
                # Retries and side requests can end in the same messages: the latest of the most alike.
                earlier = max(reversed(eligible), key=lambda each: _likeness(each, transcript, turn))
                _note_rivals(earlier, eligible)
                if orders[earlier] is None:
                    self.out_of_order.add(exchange.source)
                self.unclaimed.pop((earlier.exchange.source, earlier.exchange.index), None)
                for own in _keys(earlier):
                    (self._open.get(own) or {}).pop(earlier, None)
                self._taken.put(_prefix_key(earlier.prefix.tail, earlier.prefix), earlier, 2000)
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


def _prefix_key(tail: Node, sent: Prefix | Transcript) -> Key:
    return ("prefix", tail.digest, sent.system.digest, sent.tools.digest)


def _keys(earlier: Unanswered) -> list[Key]:
    tail, reply = earlier.prefix.tail, earlier.reply
    by_reply = [("reply", tail.digest, turn_marks(reply.node)[0])] if reply else []
    return [_prefix_key(tail, earlier.prefix), *by_reply, ("messages", tail.digest), *_loose_keys(tail)]


def _loose_keys(prompt: Node) -> Iterator[Key]:
    """Yields the keys that still find a request once its last message, or all before that, is edited."""
    blocks = prompt.message.blocks
    if blocks and len(call := str(blocks[0].data.get("tool_use_id"))) >= UNIQUE_ID_LENGTH:
        yield ("result", call)
    if prompt.turn > 0:
        yield ("history", prompt.turn_start)
    if blocks:
        yield ("words", blocks[0].digest)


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
