"""The replies that were seen, by conversation. Digests say that something changed, and these say what."""

from itertools import count

from msgspec import Struct

from prefixkeep.history.cache import Prompt
from prefixkeep.history.ledger import Ledger
from prefixkeep.history.trace import Evidence, Index, Mark, Trace, last_turn, marks, traces, turn_marks
from prefixkeep.history.tree import Tree
from prefixkeep.rules.binding import Binding, Origin
from prefixkeep.rules.content import System, Tools
from prefixkeep.rules.judge import Judgement, Ruling
from prefixkeep.rules.prefix import Node, Transcript

REPLY_BYTES = 1800  # about what a reply and its entries cost, beyond its node
_SIGNATURE = Evidence.SIGNATURE  # looking an enum's member up takes as long as a call
_LEAST_KEPT = 4  # replies of a conversation: its newest, and those that explain its edit
_PER_MARK = 8  # a common opening has been answered any number of times


class ConversationId(Struct, eq=False, weakref=True):
    """Stands for the requests that share replies: a conversation, with its forks and retries."""

    number: int
    opening: tuple[bytes, ...] | None = None  # its first request's digests, if that could not be checked


class Reply(Struct, eq=False, gc=False):
    system: System
    tools: Tools
    node: Node  # the reply as it should be sent back
    origins: list[Origin]
    conversation: ConversationId
    is_complete: bool = True  # false for a stream that was cut, and for a block that was only seen replayed
    thread_id: str = ""  # the id by which a request can continue it
    prompt: Prompt | None = None  # its request, as the prompt cache saw it

    @property
    def ids(self) -> list[bytes]:
        return [origin.binding.id for origin in self.origins if not origin.was_voided]

    @property
    def signatures(self) -> list[str]:
        return [origin.slot.signature for origin in self.origins if not origin.was_voided]

    @property
    def checked(self) -> bool:
        return any(origin.checked for origin in self.origins if not origin.was_voided)


class Replies:
    """A faithful request finds its replies by their nodes. The indexes by digest are filled on first use."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._numbers = ledger, count(1)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._by_conversation: dict[ConversationId, list[Reply]] = {}  # the least recently answered first
        self._by_origin: dict[Origin, Reply] = {}
        self._by_signature: dict[str | bytes, Reply] = {}
        self._by_node: dict[Node, Reply] = {}
        self._by_thread_id: dict[str, Reply] = {}
        self._settled: set[Node] = set()
        self._traced: dict[Node, Trace[Reply] | None] = {}  # by the turn that a search began at
        self._lacking_ids: list[Origin] = []  # those that are not in `_by_id` yet
        self._unindexed: list[Reply] = []  # those that are not in `_by_mark` yet
        self._by_id: dict[bytes, Origin] = {}
        self._by_mark: Index[Reply] = Index(_PER_MARK)

    def new_conversation(self) -> ConversationId:
        return ConversationId(next(self._numbers))

    def add(self, reply: Reply) -> None:
        own = self._by_conversation.pop(reply.conversation, None) or []
        own.append(reply)
        self._by_conversation[reply.conversation] = own
        self._lacking_ids += reply.origins
        for origin in reply.origins:
            self._by_origin[origin] = self._by_signature[origin.slot.signature] = reply
        if reply.is_complete:
            self._by_node[reply.node] = reply
            self._unindexed.append(reply)
        if reply.thread_id:
            self._by_thread_id[reply.thread_id] = reply

    def keep_longer(self, origin: Origin | None) -> None:
        """Counts the reply with this block among the newest of its conversation, which are forgotten last."""
        if origin and (reply := self._by_origin.get(origin)):
            own = self._by_conversation[reply.conversation]
            own.remove(reply)
            own.append(reply)

    def name_thread(self, reply_id: str, reply: Reply) -> None:
        reply.thread_id, self._by_thread_id[reply_id] = reply_id, reply

    def find(self, mark: Mark) -> Reply | None:
        """Returns the latest reply with this mark. Only a signature is found without digests."""
        if mark[0] is _SIGNATURE:
            return self._by_signature.get(mark[1])
        replies = self._with(mark)
        # A mock may give the same id to calls in any number of conversations.
        if mark[0] is Evidence.CALL_ID and len({each.conversation for each in replies}) > 1:
            return None
        return replies[0] if replies else None

    def origin(self, block: bytes) -> Origin | None:
        """Returns where the block with this id was made, while that is remembered."""
        for origin in self._lacking_ids:
            self._by_id[origin.binding.id] = origin
        self._lacking_ids.clear()
        return self._by_id.get(block)

    def of(self, origin: Origin) -> Reply | None:
        return self._by_origin.get(origin)

    def conversation_of(self, origin: Origin) -> ConversationId | None:
        reply = self._by_origin.get(origin)
        return reply.conversation if reply else None

    def thread(self, reply_id: str) -> Transcript | None:
        """Returns the history of the thread that ends in this reply."""
        reply = self._by_thread_id.get(reply_id)
        return Transcript(reply.system, reply.tools, reply.node) if reply else None

    def ending_in(self, node: Node) -> Reply | None:
        """Returns a reply with this history, thinking aside. Of several it is one with the least thinking."""
        return self._by_node.get(node) or self.find((Evidence.SAME_HISTORY, node.digest))

    def answering(self, node: Node) -> list[Reply]:
        """Returns the latest replies that were made at the place of this node's turn, newest first."""
        return self._with((Evidence.LIKELY, node.turn_start))

    def rebuilt_from(self, node: Node) -> Reply | None:
        """Returns the reply behind a turn that has no thinking, if every reply at its place had some."""
        replies = [] if node.turn_thinking else self.answering(node)
        return replies[0] if replies and all(reply.signatures for reply in replies) else None

    def behind_reminder(self, node: Node) -> Reply | None:
        """Returns a reply that says what this turn says, to the same question with something added to it."""
        question = _asked(node)
        for reply in self._with(turn_marks(node)[0]):
            if question and question in (then := _asked(reply.node)) and question != then:
                return reply
        return None

    def behind_edit(self, node: Node) -> Reply | None:
        """Returns the reply with this turn's call, or the one that says the same after the same turn."""
        if by_call := next(traces(node, self._find_unsigned, Evidence.CALL_ID, after=node.turn - 1), None):
            return by_call.reply
        if (before := _turn_before(node)).parent is None:
            return None
        said, alike = turn_marks(before)[0], self._with(turn_marks(node)[0])
        return next((each for each in alike if turn_marks(_turn_before(each.node))[0] == said), None)

    def unfamiliar_turns(self, transcript: Transcript) -> list[Node]:
        """Returns the ends of the unsettled assistant turns that are no known reply with all its thinking."""
        found, node = [], transcript.tail
        start, newest, goes_on = node.start, None, False
        while node.parent is not None and node.index >= start and node not in self._settled:
            is_assistant = node.role == "assistant"
            if is_assistant and not goes_on:
                newest = newest or node
                reply = self.ending_in(node)
                if reply is None or node.turn_thinking < reply.node.turn_thinking:
                    found.append(node)
            node, goes_on = node.parent, is_assistant
        if found:
            found.reverse()
        elif newest:
            self._settled.add(newest)
        return found

    def settle(self, turn: Node) -> None:
        """Notes that there is nothing to say about this turn or any before it."""
        self._settled.add(turn)

    def trace(self, judgement: Judgement) -> Trace[Reply] | None:
        """Returns the reply that a request goes on from: by its newest known block, or else by its turns.

        Signatures are taken from the judgement, since the ledger knows which scrubbed one means which block.
        """
        turn = last_turn(judgement.transcript.tail)
        if turn.parent is None:
            return None
        rulings = judgement.walk.rulings
        if rulings and (found := self._by_block(rulings[-1], turn)):
            return found
        if not rulings and (reply := self._by_node.get(turn)):
            return Trace(reply, Evidence.SAME_HISTORY, turn)
        found = self._traced[turn] = self._search(judgement, turn)
        return found

    def _search(self, judgement: Judgement, turn: Node) -> Trace[Reply] | None:
        """Looks only at the turns that are new since an earlier search in the same history."""
        searched = turn.parent
        while searched is not None and searched not in self._traced:
            searched = searched.parent
        earlier, floor = (self._traced[searched], searched.index) if searched else (None, -1)
        for ruling in judgement.newest_first():
            if ruling.slot.message <= floor:
                break
            if found := self._by_block(ruling, turn):
                return found
        if earlier and earlier.evidence is _SIGNATURE:
            return earlier
        for found in traces(turn, self._find_unsigned, after=floor):
            if found.evidence > Evidence.LIKELY or self.rebuilt_from(found.turn):
                return found
        if earlier or judgement.walk.replayed:
            return earlier
        reply = self.behind_reminder(turn) or self.behind_edit(turn)
        is_only = len({each.conversation for each in self._with(turn_marks(turn)[0])}) == 1
        return Trace(reply, Evidence.CONTENT, turn) if reply and reply.signatures and is_only else None

    def keep_newest(self, tree: Tree) -> None:
        """Fills half of an emptied tree with the latest conversations, and forgets the others.

        A conversation that is too large for that on its own loses the replies that were least recently used.
        """
        kept: list[Reply] = []
        heads: dict[System | Tools, int] = {}  # those that have been counted weigh nothing more
        for rank, replies in enumerate(reversed(self._by_conversation.values())):
            is_full = bool(kept) and tree.weight > tree.limit // 2
            for number, reply in enumerate(reversed(replies)):
                is_full |= number >= _LEAST_KEPT and tree.weight > tree.limit * (0.75 if rank else 0.5)
                if is_full:
                    for origin in reply.origins:
                        self._ledger.release(origin, is_too_large=rank == 0)
                    continue
                kept.append(reply)
                tree.keep(reply.node)
                tree.weight += REPLY_BYTES + heads.get(reply.system, 4 * reply.system.size)
                tree.weight += heads.get(reply.tools, 4 * reply.tools.size)
                heads[reply.system] = heads[reply.tools] = 0
        self._start_afresh()
        for reply in reversed(kept):
            self.add(reply)

    def _by_block(self, ruling: Ruling, turn: Node) -> Trace[Reply] | None:
        record = ruling.record
        origin = self.origin(record.id) if isinstance(record, Binding) else record
        if origin is None or (reply := self._by_origin.get(origin)) is None:
            return None
        while turn.parent is not None and turn.index > ruling.slot.message:
            turn = turn.parent
        return Trace(reply, _SIGNATURE, turn)

    def _find_unsigned(self, mark: Mark) -> Reply | None:
        return None if mark[0] is _SIGNATURE else self.find(mark)

    def _with(self, mark: Mark) -> list[Reply]:
        """Returns the replies with this mark, the latest first."""
        for reply in self._unindexed:
            own = [turn_marks(reply.node)[0], *marks(reply.node, at_most=Evidence.CALL_ID)]
            # Of the replies with one history, a turn is taken for the one with the least thinking.
            alike = self._by_mark.latest(history := (Evidence.SAME_HISTORY, reply.node.digest))
            if alike and alike.node.turn_thinking < reply.node.turn_thinking:
                own.remove(history)
            self._by_mark.add(reply, own)
        self._unindexed.clear()
        return list(reversed(self._by_mark.all(mark)))


def _asked(turn: Node) -> str:
    """Returns what stands between this assistant turn and the one before it."""
    node, parts = _node_at(turn, turn.turn - 1), []
    while node.parent is not None and node.role != "assistant":
        parts += [
            str(each.data.get("text") or each.data.get("content")) for each in reversed(node.message.blocks)
        ]
        node = node.parent
    return "\n".join(reversed(parts))


def _turn_before(turn: Node) -> Node:
    return last_turn(_node_at(turn, turn.turn - 1))


def _node_at(node: Node, index: int) -> Node:
    while node.parent is not None and node.index > index:
        node = node.parent
    return node
