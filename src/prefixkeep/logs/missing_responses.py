"""Requests whose reply was not recorded, or lost its signatures. A later turn is bound to one of them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct

from prefixkeep.history.replies import ConversationId, Reply
from prefixkeep.history.trace import UNIQUE_ID_LENGTH, looks_issued, shares_content, turn_marks
from prefixkeep.logs.marks import NEARBY
from prefixkeep.logs.ordering import precedes
from prefixkeep.rules.binding import Prefix, bind_summary
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Node, Slot, Summary, Transcript
from prefixkeep.support.memo import Memo
from prefixkeep.wire.exchange import Exchange

_LEAD_BYTES = 400 * 2**20  # each lead is weighed under about five keys
_CONSIDERED = 200

Key = tuple[object, ...]


class Unanswered(Struct, eq=False):
    exchange: Exchange
    prefix: Prefix
    model: Model
    conversation: ConversationId
    reply: Reply | None  # as recorded, without signatures
    rivals: list["Unanswered"] = []  # they fitted a turn as well, but bind it otherwise


class Outline(Struct):
    """What is kept of a request beyond its bundle."""

    source: str
    index: int
    time: str | None
    length: int
    messages: bytes
    system: bytes
    tools: bytes


def outline(exchange: Exchange, sent: Prefix | Transcript, messages: bytes = b"") -> Outline:
    digests = (messages, sent.system.digest, sent.tools.digest)
    return Outline(exchange.source, exchange.index, exchange.time, sent.tail.index + 1, *digests)


class MissingResponses:
    def __init__(self, newest_first: set[str]) -> None:
        self._newest_first = newest_first  # sources
        self.unclaimed: dict[tuple[str, int], Outline] = {}  # those that no block has been traced to
        self.out_of_order: set[str] = set()  # the sources in which a turn was traced to a later line
        self._compactions: list[Unanswered] = []
        self._open: Memo[Key, dict[Unanswered, None]] = Memo(_LEAD_BYTES)
        self._taken: Memo[Key, Unanswered] = Memo(_LEAD_BYTES // 5)

    def add(self, lead: Unanswered) -> None:
        exchange, prefix = lead.exchange, lead.prefix
        if exchange.request.body.compaction is not None:
            self._compactions = [*self._compactions[-_CONSIDERED:], lead]
            return
        if lead.model.checks and (exchange.request.body.thinking or {}).get("type") != "disabled":
            self.unclaimed[exchange.source, exchange.index] = outline(exchange, prefix, prefix.tail.digest)
        for key in _keys(lead):
            leads = self._open.get(key) or {}
            leads[lead] = None
            self._open.put(key, leads, lead.exchange.request.weight + 2000)

    def take_summary(self, exchange: Exchange, block: JSON, kept: list[Reply]) -> Summary | None:
        """The record of `block`, if just one compaction can have made it. `kept` is the known thinking."""
        # In another file, or out of order, only the kept thinking shows whose compaction it is.
        leads = [
            lead
            for lead in self._compactions
            if precedes(lead.exchange, exchange, bool(kept), self._newest_first) is not False
        ]
        if kept:
            history = {link.digest for link in kept[-1].node.path()}
            own = kept[-1].conversation
            leads = [lead for lead in leads if lead.prefix.tail.digest in history or lead.conversation is own]
        summaries = {
            bind_summary(
                Transcript(lead.prefix.system, lead.prefix.tools, lead.prefix.tail), lead.model, block
            )
            for lead in leads
        }
        if len(summaries) != 1:
            return None
        self._compactions.remove(leads[-1])
        return summaries.pop()

    def take_exact(self, exchange: Exchange, transcript: Transcript, turn: Node) -> Unanswered | None:
        """One that was sent with just what now stands before `turn`."""
        return self._take([_prefix_key(turn.parent or turn, transcript)], exchange, transcript, turn)

    def take_likely(self, exchange: Exchange, transcript: Transcript, turn: Node) -> Unanswered | None:
        """One that led up to `turn`, although something before it has changed since."""
        prompt = turn.parent or turn
        keys: list[Key] = [("reply", prompt.digest, mark) for mark in turn_marks(turn)[:1]]
        if lead := self._take([*keys, ("messages", prompt.digest)], exchange, transcript, turn):
            return lead
        # A request has one reply, but a log may hold a request once that was sampled twice.
        twin = self._taken.get(_prefix_key(prompt, transcript))
        if twin and self._may_lead(twin, exchange, turn) is not False:
            return twin
        is_latest = all(link.role != "assistant" for link in transcript.nodes[turn.index + 1 :])
        return self._take(list(_traces(prompt)), exchange, transcript, turn) if is_latest else None

    def _take(
        self, keys: list[Key], exchange: Exchange, transcript: Transcript, turn: Node
    ) -> Unanswered | None:
        for key in keys:
            leads = self._open.get(key) or {}
            if key[0] == "words":  # many conversations say "go on", so it has to be close by as well
                latest = list(islice(reversed(leads), _CONSIDERED))[::-1]
                leads = dict.fromkeys(lead for lead in latest if _is_near(lead, exchange, transcript))
            orders = {lead: self._may_lead(lead, exchange, turn) for lead in islice(leads, _CONSIDERED)}
            eligible = [lead for lead, order in orders.items() if order]
            # A later line has to fit exactly, or to share a reply. Many conversations open alike.
            if not eligible and (key[0] == "prefix" or _follows_a_reply(turn)):
                eligible = [lead for lead, order in orders.items() if order is None]
            if eligible and (key[0] == "prefix" or len(leads) <= _CONSIDERED):
                # Retries and side requests can end in the same messages: the latest of the most alike.
                lead = max(reversed(eligible), key=lambda lead: _likeness(lead, transcript, turn))
                _note_rivals(lead, eligible)
                if orders[lead] is None:
                    self.out_of_order.add(exchange.source)
                self.unclaimed.pop((lead.exchange.source, lead.exchange.index), None)
                for own in _keys(lead):
                    (self._open.get(own) or {}).pop(lead, None)
                self._taken.put(_prefix_key(lead.prefix.tail, lead.prefix), lead, 2000)
                return lead
        return None

    def _may_lead(self, lead: Unanswered, exchange: Exchange, turn: Node) -> bool | None:
        if (
            lead.reply
            and turn_marks(turn) != turn_marks(lead.reply.node)
            and not shares_content(lead.reply.node.message, turn.message)
        ):
            return False
        return precedes(lead.exchange, exchange, all_issued(turn.slots), self._newest_first)


def all_issued(slots: Iterable[Slot]) -> bool:
    return all(looks_issued(slot.signature) for slot in slots)


def _follows_a_reply(turn: Node) -> bool:
    return any(node.role == "assistant" and node.turn != turn.turn for node in turn.path())


def _note_rivals(taken: Unanswered, leads: list[Unanswered]) -> None:
    kinds = {(lead.prefix.chain.stored(), lead.model.id): lead for lead in [*leads, taken] if not lead.reply}
    for lead in kinds.values() if len(kinds) > 1 else ():
        lead.rivals += [rival for rival in kinds.values() if rival is not lead and rival not in lead.rivals]


def _prefix_key(tail: Node, sent: Prefix | Transcript) -> Key:
    return ("prefix", tail.digest, sent.system.digest, sent.tools.digest)


def _keys(lead: Unanswered) -> list[Key]:
    tail = lead.prefix.tail
    replies = [("reply", tail.digest, mark) for mark in turn_marks(lead.reply.node)[:1]] if lead.reply else []
    return [_prefix_key(tail, lead.prefix), *replies, ("messages", tail.digest), *_traces(tail)]


def _traces(prompt: Node) -> Iterator[Key]:
    """What still names a request when its last message, or all before that, has been edited."""
    blocks = prompt.message.blocks
    if blocks and len(call := str(blocks[0].data.get("tool_use_id"))) >= UNIQUE_ID_LENGTH:
        yield ("result", call)
    if prompt.turn > 0:
        yield ("history", prompt.turn_start)
    if blocks:
        yield ("words", blocks[0].digest)


def _is_near(lead: Unanswered, exchange: Exchange, transcript: Transcript) -> bool:
    close = lead.exchange.source == exchange.source and abs(lead.exchange.index - exchange.index) <= NEARBY
    return close and lead.prefix.system.digest == transcript.system.digest


def _likeness(lead: Unanswered, transcript: Transcript, turn: Node) -> tuple[bool, ...]:
    return (
        lead.reply is not None and turn_marks(lead.reply.node) == turn_marks(turn),
        lead.prefix.system.digest == transcript.system.digest,
        lead.prefix.tools.digest == transcript.tools.digest,
        lead.model.checks,
        lead.prefix.chain.length == bisect_left(transcript.slots, turn.index, key=lambda slot: slot.message),
    )
