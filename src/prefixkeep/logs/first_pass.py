"""Judges the exchanges of one part in file order, and keeps them for the case that this was not enough.

Whether a conversation is finished shows only once all parts have been read. A tally for each conversation
would cost more than judging it, so a few conversations at a time share an auditor. That bundle's report
either stands, or all of its conversations go to the second pass. The auditors share one history.

Nothing is inferred here. At a request that would need that, the pass stops judging the bundle.

The spill and the marks are a fifth of the work. One file on its own seldom needs them, so that is first
tried without.
"""

from array import array
from collections import deque
from weakref import WeakKeyDictionary

from msgspec import Struct, field

from prefixkeep.audit.auditor import Auditor
from prefixkeep.audit.observation import Observation
from prefixkeep.config import Settings
from prefixkeep.findings.results import Report
from prefixkeep.history.ledger import Ledger
from prefixkeep.history.memory import History
from prefixkeep.history.replies import ConversationId, Replies
from prefixkeep.history.trace import Evidence, last_turn, looks_issued, trace
from prefixkeep.logs.marks import (
    MAKES,
    MENTIONS,
    NEARBY,
    SHARES,
    ConversationMarks,
    Marks,
    is_unanswered,
    signature_of,
)
from prefixkeep.logs.parts import FilePart
from prefixkeep.logs.reading import Progress, Reading, read_part
from prefixkeep.logs.spill import BatchResult, Piece, Spill, Write
from prefixkeep.rules.binding import Origin
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.prefix import Node
from prefixkeep.support.json_values import objects_in
from prefixkeep.support.tuning import free_later
from prefixkeep.wire.call import Unchecked, Unread
from prefixkeep.wire.errors import FINAL
from prefixkeep.wire.exchange import Exchange

_BUNDLE_CONVERSATIONS = 8
_OPEN_BUNDLES = 1000  # A conversation that goes on after this many newer bundles goes to the second pass.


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


class _Ledger(Ledger):
    """Keeps no binding of a forgotten block that the second pass, which has more room, could explain."""

    has_forgotten = False

    def release(self, origin: Origin, is_too_large: bool) -> None:
        self.has_forgotten = True
        if is_too_large:
            super().release(origin, is_too_large)
        else:
            self._records.forget(hash(origin.slot.signature))


class _Bundle(Struct):
    number: int
    auditor: Auditor | None
    conversations: int = 0


class _Conversation(Struct, eq=False):
    number: int
    bundle: _Bundle
    marks: ConversationMarks
    time: str = ""  # of its latest request


def first_pass(
    part: FilePart, settings: Settings | None, write: Write, progress: Progress | None = None
) -> FirstPass:
    """Reads and judges a part. Without `settings`, it leaves all judging to the second pass."""
    work = _Pass(part.file.name, settings, Spill(write))
    for call in read_part(part, work.history.parser, work.result.reading, work.add_result, progress):
        if isinstance(call, Exchange):
            work.add_exchange(call)
        else:
            work.add_unread(call)
    return work.finish()


def only_pass(part: FilePart, settings: Settings, progress: Progress | None) -> FirstPass | None:
    """Judges the one file of an audit with no spill and no marks. It gives up where it would need either."""
    ledger, reading, time = _Ledger(), Reading(), ""
    auditor = Auditor(settings, History(ledger=ledger))
    strays: list[str] = []
    for call in read_part(part, auditor.parser, reading, lambda item, _: strays.append(item), progress):
        if not (isinstance(call, Exchange) and _is_plain(call, auditor.history.replies, time)):
            break
        seen = auditor.observe(call)
        if not (seen and _is_final(seen)) or (ledger.has_forgotten and _may_follow_forgotten(seen)):
            break
        time = call.time or time
    else:
        if not strays:
            free_later(auditor)
            return FirstPass(reading, {0: auditor.report()})
    if progress:
        progress(-reading.bytes_done)
    return None


def _is_plain(exchange: Exchange, replies: Replies, latest_time: str) -> bool:
    """Says whether an exchange is as a live one would be: in its turn, and with signatures of its own."""
    content = exchange.content
    if (
        exchange.request.body.thread
        or exchange.status in FINAL
        or (exchange.time or latest_time) < latest_time
    ):
        return False
    if content is None:
        return not is_unanswered(exchange)
    for block in content:
        if block.get("type") in THINKING_TYPES:
            signature = signature_of(block)
            if not looks_issued(signature) or replies.find((Evidence.SIGNATURE, signature)):
                return False
    return True


def _is_final(observation: Observation | None) -> bool:
    """Says whether the second pass would judge it alike. If not, the auditor's report is of no use."""
    if observation is None or observation.judgement.transcript.summary_block:
        return False
    edits = set()
    for ruling in observation.judgement.flagged:
        if ruling.record is None:
            return False
        # An edit is named by the oldest block that it harms, so that block's content must still be known.
        if ruling.parts and ruling.parts not in edits and not isinstance(ruling.record, Origin):
            return False
        edits.add(ruling.parts)
    newest = observation.judgement.walk.rulings[-1:]
    return not newest or isinstance(newest[0].record, Origin)


def _may_follow_forgotten(seen: Observation) -> bool:
    """Says whether its newest turn is no known reply. Only marks can then show that it has lost thinking."""
    turn, found = last_turn(seen.judgement.transcript.tail), seen.trace
    is_known = found and found.turn.turn == turn.turn and found.evidence >= Evidence.SAME_HISTORY
    return turn.parent is not None and not is_known


class _Pass:
    def __init__(self, source: str, settings: Settings | None, spill: Spill) -> None:
        self.result, self.history = FirstPass(Reading()), History(ledger=_Ledger())
        self._source, self._settings, self._spill = source, settings, spill
        self._bundles: deque[_Bundle] = deque()
        self._unjudged = _Bundle(0, None)  # for the conversations that need the second pass from their start
        self._judged: WeakKeyDictionary[ConversationId, _Conversation] = WeakKeyDictionary()
        self._owners: dict[Node, _Conversation] = self.history.tree.table()  # of assistant messages
        self._unanswered_openings: set[int] = set()

    def add_exchange(self, exchange: Exchange) -> None:
        tail, owners = exchange.request.tail, self._owners
        conversation = self._conversation_of(tail)
        is_plain = _is_plain(exchange, self.history.replies, conversation.time if conversation else "")
        if conversation is None:  # One that replays thinking has begun somewhere else.
            conversation = self._new_conversation(
                is_plain and not (tail.turn_thinking or tail.earlier_thinking)
            )
        auditor = conversation.bundle.auditor
        observation = auditor.observe(exchange) if auditor and is_plain else None
        if not _is_final(observation):
            observation = None
        conversation.time = exchange.time or conversation.time
        new = self._spill.add_exchange(conversation.number, exchange)
        replayed = [node for node in new if owners.get(node) is not conversation]
        conversation.marks.note_exchange(exchange, new, replayed, seeks=observation is None)
        for node in replayed:
            if node.role == "assistant":
                owners[node] = conversation
        if observation is None:
            self._give_up(conversation.bundle)
            self._note_words(exchange, conversation.marks)
        elif reply := observation.reply:
            owners[reply.node] = conversation
            self._judged.setdefault(reply.conversation, conversation)

    def add_unread(self, unread: Unread) -> None:
        is_malformed = unread.reason is Unchecked.MALFORMED
        conversation = self._new_conversation(not is_malformed)
        self._spill.add_unread(conversation.number, unread)
        if is_malformed:
            conversation.marks.note_unread(unread)
        if conversation.bundle.auditor:
            conversation.bundle.auditor.observe(unread)
        else:
            self._give_up(conversation.bundle)

    def add_result(self, batch_item: str, response: JSON) -> None:
        conversation = self._new_conversation(False)
        self._spill.add_result(conversation.number, BatchResult(batch_item, response))
        conversation.marks.note_name(batch_item, MAKES)
        conversation.marks.note_reply(objects_in(response.get("content")))
        self._give_up(conversation.bundle)

    def finish(self) -> FirstPass:
        while self._bundles:
            self._close_oldest_bundle()
        self._spill.flush()
        self.result.findable.pieces, self.result.checksum = self._spill.pieces, self._spill.checksum
        return self.result

    def _conversation_of(self, tail: Node) -> _Conversation | None:
        """Finds the conversation that a request continues. A miss costs only time, thanks to the join."""
        node = tail
        while node.parent is not None:
            if known := self._owners.get(node):
                return known
            node = node.parent
        # Comparing histories costs digests, so it is only done where a signature is unlikely to help.
        evidence = Evidence.SIGNATURE if tail.earlier_thinking else Evidence.SAME_HISTORY
        found = trace(tail, self.history.replies.find, evidence)
        return self._judged.get(found.reply.conversation) if found else None

    def _new_conversation(self, can_be_judged: bool) -> _Conversation:
        findable = self.result.findable
        bundle = self._open_bundle(self._settings) if can_be_judged and self._settings else self._unjudged
        bundle.conversations += 1
        number = len(findable.bundle_of)
        findable.bundle_of.append(bundle.number)
        return _Conversation(number, bundle, ConversationMarks(findable.marks, number, self._source))

    def _open_bundle(self, settings: Settings) -> _Bundle:
        bundles = self._bundles
        newest = bundles[-1] if bundles else self._unjudged
        if newest.auditor is None or newest.conversations >= _BUNDLE_CONVERSATIONS:
            bundles.append(_Bundle(newest.number + 1, Auditor(settings, self.history)))
            if len(bundles) > _OPEN_BUNDLES:
                self._close_oldest_bundle()
        return bundles[-1]

    def _close_oldest_bundle(self) -> None:
        bundle = self._bundles.popleft()
        if bundle.auditor:
            self.result.reports[bundle.number] = bundle.auditor.report()
        bundle.auditor = None

    def _give_up(self, bundle: _Bundle) -> None:
        bundle.auditor = None
        self.result.reports.pop(bundle.number, None)
        self.result.findable.unfinished.add(bundle.number)

    def _note_words(self, exchange: Exchange, marks: ConversationMarks) -> None:
        """Ties a second request that has edited its opening to the first, by their words and nearness."""
        turn = last_turn(exchange.request.tail)
        if turn.parent is None:
            if is_unanswered(exchange):
                self._unanswered_openings.add(marks.opening)
                marks.note_words(exchange.request.tail, [exchange.index], MENTIONS)
        elif turn.turn == marks.opening_length and marks.opening not in self._unanswered_openings:
            marks.note_words(turn.parent, range(exchange.index - NEARBY, exchange.index + NEARBY + 1), SHARES)
