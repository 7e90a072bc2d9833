"""Judges the exchanges of one part in file order, and keeps them for the case that this was not enough.

Whether a conversation is finished shows only once all parts have been read. A tally for each conversation
would cost more than judging it, so a few conversations at a time share an auditor. That bundle's report
either stands, or all of its conversations go to the second pass. The auditors share one history.

Nothing is inferred here. At a request that would need that, the pass stops judging the bundle.
"""

from array import array
from collections import deque

from msgspec import Struct, field

from prefixkeep.audit.auditor import Auditor, Observation
from prefixkeep.captures.formats.base import objects_in
from prefixkeep.config import Settings
from prefixkeep.findings.results import Report
from prefixkeep.history.memory import History
from prefixkeep.history.replies import Replies
from prefixkeep.history.trace import Evidence, Mark, looks_issued, trace
from prefixkeep.logs.marks import MAKES, MENTIONS, NEARBY, SHARES, Marker, Marks, is_unanswered, signature_of
from prefixkeep.logs.parts import Part
from prefixkeep.logs.reading import Progress, Reading, read_part
from prefixkeep.logs.spill import BatchResult, Piece, Spill, Write
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.prefix import Node
from prefixkeep.wire.call import Unchecked, Unread
from prefixkeep.wire.errors import FINAL
from prefixkeep.wire.exchange import Exchange, Kind

_BUNDLE_CONVERSATIONS = 32
_OPEN_BUNDLES = 256  # A conversation that goes on after this many newer bundles goes to the second pass.


class Findable(Struct):
    """What the join needs to know of a part. Conversations and bundles are numbered from 0."""

    marks: Marks = field(default_factory=Marks)
    pieces: list[Piece] = []
    bundle_of: "array[int]" = field(default_factory=lambda: array("i"))  # by conversation
    unfinished: set[int] = set()  # the bundles that have no report


class FirstPass(Struct):
    reading: Reading
    reports: dict[int, Report] = {}  # by bundle
    findable: Findable = field(default_factory=Findable)
    checksum: int = 0  # of the spill


class _Bundle(Struct):
    number: int
    auditor: Auditor | None
    conversations: int = 0


class _Conversation(Struct, eq=False):
    number: int
    bundle: _Bundle
    marker: Marker
    time: str = ""  # of its latest request


def first_pass(
    part: Part, settings: Settings | None, write: Write, progress: Progress | None = None
) -> FirstPass:
    """Without `settings`, it leaves all judging to the second pass."""
    work = _Pass(part.file.name, settings, Spill(write))
    for item in read_part(part, work.parser, work.result.reading, work.add_result, progress):
        if isinstance(item, Exchange):
            work.add_exchange(item)
        else:
            work.add_unread(item)
    return work.finish()


class _Pass:
    def __init__(self, source: str, settings: Settings | None, spill: Spill) -> None:
        self.result = FirstPass(Reading())
        self._history = History()
        self.parser, self._replies = self._history.parser, self._history.replies
        self._source, self._settings, self._spill = source, settings, spill
        self._bundles: deque[_Bundle] = deque()
        self._makers: dict[int, _Conversation] = {}  # by the hash of a signature, which may be very long
        self._owners: dict[Node, _Conversation] = {}  # of the assistant messages since the last flush
        self._unanswered_openings: set[int] = set()

    def add_exchange(self, exchange: Exchange) -> None:
        tail = exchange.request.tail
        conversation = self._conversation_of(tail) or self._new_conversation()
        bundle, time = conversation.bundle, exchange.time or conversation.time
        is_plain = self._note_signatures(exchange, conversation) and time >= conversation.time
        conversation.time = time
        observation = bundle.auditor.observe(exchange) if bundle.auditor and is_plain else None
        if not (observation and _is_settled(observation, self._replies)):
            self._give_up(bundle)
        new = self._spill.add_exchange(conversation.number, exchange)
        replayed = [node for node in new if self._owners.get(node) is not conversation]
        self._owners.update((node, conversation) for node in replayed if node.role == "assistant")
        if observation and observation.reply:
            self._owners[observation.reply.node] = conversation
        seeks = bundle.auditor is None or exchange.status in FINAL
        conversation.marker.note_exchange(exchange, new, replayed, seeks)
        if bundle.auditor is None:
            self._note_words(exchange, conversation.marker)
        if self._spill.is_full:
            self._spill.flush()
            self._owners.clear()

    def add_unread(self, unread: Unread) -> None:
        conversation = self._new_conversation()
        self._spill.add_unread(conversation.number, unread)
        if unread.reason is Unchecked.MALFORMED:
            conversation.marker.note_unread(unread)
        if conversation.bundle.auditor and unread.reason is not Unchecked.MALFORMED:
            conversation.bundle.auditor.observe(unread)
        else:
            self._give_up(conversation.bundle)
        if self._spill.is_full:
            self._spill.flush()

    def add_result(self, batch_item: str, response: JSON) -> None:
        conversation = self._new_conversation()
        self._spill.add_result(conversation.number, BatchResult(batch_item, response))
        conversation.marker.note_name(batch_item, MAKES)
        conversation.marker.note_reply(objects_in(response.get("content")))
        self._give_up(conversation.bundle)
        if self._spill.is_full:
            self._spill.flush()

    def finish(self) -> FirstPass:
        while self._bundles:
            self._close_oldest_bundle()
        self._spill.flush()
        self.result.findable.pieces, self.result.checksum = self._spill.pieces, self._spill.checksum
        return self.result

    def _conversation_of(self, tail: Node) -> _Conversation | None:
        node = tail
        while node.parent is not None and node.role != "assistant":
            node = node.parent
        if known := self._owners.get(node):
            return known
        found = trace(tail, self._maker, Evidence.SIGNATURE)
        return found.reply if found else None

    def _maker(self, mark: Mark) -> _Conversation | None:
        return self._makers.get(hash(mark[1]))

    def _new_conversation(self) -> _Conversation:
        findable, bundles = self.result.findable, self._bundles
        if not bundles or bundles[-1].conversations >= _BUNDLE_CONVERSATIONS:
            bundles.append(_Bundle(bundles[-1].number + 1 if bundles else 0, None))
            if self._settings:
                bundles[-1].auditor = Auditor(self._settings, self._history)
            if len(bundles) > _OPEN_BUNDLES:
                self._close_oldest_bundle()
        bundle, number = bundles[-1], len(findable.bundle_of)
        bundle.conversations += 1
        findable.bundle_of.append(bundle.number)
        return _Conversation(number, bundle, Marker(findable.marks, number, self._source))

    def _close_oldest_bundle(self) -> None:
        bundle = self._bundles.popleft()
        if bundle.auditor:
            self.result.reports[bundle.number] = bundle.auditor.report()
        bundle.auditor = None

    def _give_up(self, bundle: _Bundle) -> None:
        bundle.auditor = None
        self.result.reports.pop(bundle.number, None)
        self.result.findable.unfinished.add(bundle.number)

    def _note_signatures(self, exchange: Exchange, conversation: _Conversation) -> bool:
        """Says whether the reply is as a live one would be: recorded whole, with signatures of its own."""
        content = exchange.content
        is_plain = not exchange.request.body.thread
        if content is None:
            return is_plain and (exchange.refused or exchange.kind is Kind.COUNT)
        for block in content:
            if block.get("type") in THINKING_TYPES:
                signature = signature_of(block)
                is_plain = is_plain and looks_issued(signature) and hash(signature) not in self._makers
                self._makers[hash(signature)] = conversation
        return is_plain

    def _note_words(self, exchange: Exchange, marker: Marker) -> None:
        """A second request that edits its opening has only its words and its nearness left of the first."""
        turn = exchange.request.tail
        while turn.parent is not None and turn.role != "assistant":
            turn = turn.parent
        if turn.parent is None and is_unanswered(exchange):
            self._unanswered_openings.add(marker.opening)
            marker.note_words(exchange.request.tail, [exchange.index], MENTIONS)
        elif (
            turn.parent
            and turn.turn == marker.opening_length
            and marker.opening not in self._unanswered_openings
        ):
            marker.note_words(
                turn.parent, range(exchange.index - NEARBY, exchange.index + NEARBY + 1), SHARES
            )


def _is_settled(observation: Observation, replies: Replies) -> bool:
    """Says whether the second pass, which sees all of the conversation, would judge the request alike."""
    judgement = observation.judgement
    if judgement.transcript.summary_block:
        return False
    for ruling in judgement.flagged if judgement.recipient.model.checks else judgement.rulings:
        if ruling.binding is None:
            return False
    newest = judgement.failing[-1].binding if judgement.failing else None
    return newest is None or replies.origin(newest.id) is not None  # Without it, a finding lacks its diff.
