"""A history as a path of nodes, and the running digest that the API binds thinking to.

A `Node` is one message behind its parent, so requests with a common beginning share their nodes. A `Slot` is
a thinking block in its place. Digests cost more than all the rest of the check, and a faithful client never
needs them, so they are worked out on first use.
"""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from prefixkeep.rules.canonical import digest
from prefixkeep.rules.content import THINKING_TYPES, Block, Mentions, Message, System, Tools, reference_key

UNSEEN = b"?"  # ends the id of a signed summary whose record we do not have
_END = -1  # stands for the end of a message, among the indexes of its blocks
FORM = 2  # the version of the canonical form; see `compat` for records of the one before

# The indexes of a message and of its block. Equal messages share their blocks, so a block has no one place.
BlockPlace = tuple[int, int]


class Summary(Struct, frozen=True, array_like=True):
    """What a signed compaction block records. Signatures store this: only append fields."""

    system: bytes
    tools: bytes
    messages: bytes
    exact: bytes
    references: tuple[bytes, ...]
    last_role: str
    keeps: tuple[bytes, ...]  # blocks made behind these earlier summaries (b"": none) can still hold
    content: bytes
    tool_changes: bytes
    form: int = 1


class Context(Struct, frozen=True):
    """The part of a prefix that few messages change."""

    references: frozenset[bytes] = frozenset()
    urls: tuple[tuple[str, str], ...] = ()  # (path, URL)
    toolsets: frozenset[str] = frozenset()
    pinned: frozenset[str] = frozenset()
    behind: bytes = b""
    summary: Summary | None = None
    first_kept_role: str | None = None


class RunningDigest(Struct, eq=False):
    """The digest of all messages up to one, in two strengths. The second is what `--strict` compares."""

    before: "RunningDigest | None"
    blocks: list[Block]
    counts: bool = True  # false for a message that only the second strength covers
    known: dict[int, tuple[bytes, bytes]] | None = None  # before each thinking block, and at the end

    def at(self, block: int = _END) -> tuple[bytes, bytes]:
        if self.known is not None:
            return self.known[block]
        waiting, last = [], self
        while last.known is None:
            assert last.before is not None
            waiting.append(last)
            last = last.before
        known = last.known
        for each in reversed(waiting):
            known = each.known = each._hash(*known[_END])
        return known[block]

    def _hash(self, running: bytes, exact: bytes) -> dict[int, tuple[bytes, bytes]]:
        known, boundary = {}, b"|"
        for block in self.blocks:
            kind = block.type
            if kind in THINKING_TYPES:
                known[block.index] = running, exact
                continue
            if kind == "compaction" and not block.is_summary:
                running, exact, boundary = b"", b"", b"|"
            if kind != "fallback" and self.counts:  # a fallback marker is not part of the prompt
                running = digest(running + block.digest)
            exact, boundary = digest(exact + boundary + block.exact), b""
        known[_END] = running, exact
        return known


class Slot(Struct, eq=False, gc=False):
    """A thinking block in its place."""

    signature: str
    message: int
    turn: int
    block: Block
    running: RunningDigest
    context: Context
    follows_thinking: bool

    @property
    def path(self) -> str:
        return f"messages.{self.message}.content.{self.block.index}"

    @property
    def place(self) -> BlockPlace:
        return self.message, self.block.index

    @property
    def messages(self) -> bytes:
        return self.running.at(self.block.index)[0]

    @property
    def exact(self) -> bytes:
        return self.running.at(self.block.index)[1]

    def id_under(self, system: System) -> bytes:
        """Returns an observer's id for the block. It covers the place, since scrubbed signatures repeat."""
        return digest(self.signature.encode() + self.messages + system.digest)[:8]


def _nothing() -> RunningDigest:
    return RunningDigest(None, [], known={_END: (b"", b"")})


class Node(Struct, eq=False, weakref=True):
    """A message, with the state of the prefix after it. A root has no parent and no content."""

    parent: "Node | None" = None
    message: Message = Message("", [], {})
    text: bytes = b""  # what the tree knows the message by
    index: int = -1
    role: str = ""  # empty for a message that is only a signed summary
    running: RunningDigest = field(default_factory=_nothing)
    context: Context = Context()
    slots: tuple[Slot, ...] = ()
    restart: int | None = None  # the index of a threshold compaction block in this message
    start: int = 0  # earlier messages lie before the last threshold compaction
    ends_in_thinking: bool = False
    turn: int = -1  # neighbours of one role are one turn; this is the index of its first message
    before_turn: RunningDigest = field(default_factory=_nothing)
    turn_thinking: int = 0  # how many thinking blocks its turn has so far
    earlier_thinking: "Node | None" = None  # the end of the latest earlier turn that has thinking
    first: "Node | None" = None  # the first message of the history, unless this is it
    instructs: bool = False  # a system message with text, or an effort message behind one
    cache_point: Any = None  # kept here for `history/cache_points.py`

    @property
    def digest(self) -> bytes:
        return self.running.at()[0]

    @property
    def exact(self) -> bytes:
        """A digest that also covers the differences that are assumed to be harmless."""
        return self.running.at()[1]

    @property
    def turn_start(self) -> bytes:
        """The digest of all that stands before its turn."""
        return self.before_turn.at()[0]

    def path(self) -> list["Node"]:
        """Returns the history that ends in this node."""
        nodes, node = [], self
        while node.parent is not None:
            nodes.append(node)
            node = node.parent
        nodes.reverse()
        return nodes

    def slots_after(self, earlier: "Node | None") -> list[Slot]:
        """Returns the history's thinking behind the turn that ends in `earlier`, or all of it for None."""
        slots: list[Slot] = []
        end = self if self.turn_thinking else self.earlier_thinking
        while end is not None and end is not earlier:
            node = end
            slots += node.slots[::-1]
            while node.parent and node.index > node.turn and node.index > end.start:
                node = node.parent
                slots += node.slots[::-1]
            end = end.earlier_thinking
        slots.reverse()
        return slots


ROOT = Node()


class Transcript(Struct, eq=False):
    """Everything in a request that the check looks at. Its two lists are made on first use."""

    system: System
    tools: Tools
    tail: Node
    _nodes: list[Node] | None = None
    _slots: list[Slot] | None = None

    @property
    def nodes(self) -> list[Node]:
        if self._nodes is None:
            self._nodes = self.tail.path()
        return self._nodes

    @property
    def slots(self) -> list[Slot]:
        """The thinking blocks since the last threshold compaction."""
        if self._slots is None:
            self._slots = self.tail.slots_after(None)
        return self._slots

    @property
    def start(self) -> int:
        return self.tail.start

    @property
    def first(self) -> Node:
        """The first message, or the root if there is none."""
        return self.tail.first or self.tail

    @property
    def summary_block(self) -> Block | None:
        opening = (self.tail.first or self.tail).message.blocks
        return opening[0] if opening and opening[0].type == "compaction" and opening[0].is_summary else None


def summary_id(signature: str) -> bytes:
    return digest(signature.encode())[:8]


def resume(signature: str, summary: Summary) -> Node:
    """Returns the root of a history that begins with a signed summary. The digest goes on from there."""
    context = Context(frozenset(summary.references), behind=summary_id(signature), summary=summary)
    running = RunningDigest(None, [], known={_END: (summary.messages, summary.exact)})
    return Node(running=running, context=context)


def extend(parent: Node, message: Message, text: bytes = b"") -> Node:
    index, role, blocks, context = parent.index + 1, message.role, message.blocks, parent.context
    if index == 0 and blocks and blocks[0].is_summary:
        role = role if len(blocks) > 1 else ""
        if context.summary:
            blocks = blocks[1:]
        else:
            context = replace(context, behind=summary_id(blocks[0].signature or "") + UNSEEN)
    if context.summary and context.first_kept_role is None and blocks:
        context = replace(context, first_kept_role=role)

    if role == parent.role and index > 0:
        turn, before_turn, thinking = parent.turn, parent.before_turn, parent.turn_thinking
        after_thinking, earlier = parent.ends_in_thinking, parent.earlier_thinking
    else:
        turn, before_turn, thinking = index, parent.running, 0
        after_thinking, earlier = False, parent if parent.turn_thinking else parent.earlier_thinking
    # The API folds such a message into the text before it, and the level does not count.
    absorbed = parent.instructs and message.only_sets_effort
    running = RunningDigest(parent.running, blocks, not absorbed)
    slots: list[Slot] = []
    restart, start = None, parent.start
    for block in blocks:
        if block.type in THINKING_TYPES:
            slots.append(Slot(block.signature or "", index, turn, block, running, context, after_thinking))
            after_thinking = True
            continue
        after_thinking = False
        if block.type == "compaction" and not block.is_summary:
            context, slots, restart, start, earlier = Context(), [], block.index, index, None
        if block.mentions:
            context = _with_mentions(context, block.mentions, f"messages.{index}.content.{block.index}")

    return Node(
        parent,
        Message(role, [], message.data) if absorbed else message,
        text,
        index,
        role,
        running,
        context,
        tuple(slots),
        restart,
        start,
        after_thinking,
        turn,
        before_turn,
        thinking + len(slots),
        earlier,
        parent.first or parent if index else None,
        absorbed or (role == "system" and any(block.type == "text" for block in blocks)),
    )


def folded(node: Node) -> tuple[int, int]:
    """Returns the message and first block that `node` becomes in a 400's path.

    There, system messages and same-role neighbours are folded into the message before them.
    """
    message, offset, role = -1, 0, ""
    for each in node.path():
        if each.message.role not in (role, "system"):
            message, offset, role = message + 1, 0, each.message.role
        if each is not node:
            content = each.message.data.get("content", [])
            offset += 1 if isinstance(content, str) else len(content)
    return max(message, 0), offset


def folded_path(node: Node, block: int) -> str:
    message, offset = folded(node)
    return f"messages.{message}.content.{offset + block}"


def unpinned_servers(tools: Tools, context: Context) -> frozenset[str]:
    """Returns the MCP servers whose tool list is whatever they answer at the time of the request."""
    declared = tools.unpinned & tools.bound(context.references).keys()
    return (context.toolsets | declared) - context.pinned


def _with_mentions(context: Context, mentions: Mentions, path: str) -> Context:
    references, mentioned = context.references, {*map(reference_key, mentions.references)}
    return replace(
        context,
        references=references if references >= mentioned else references | mentioned,
        urls=context.urls + tuple((path, url) for url in mentions.urls),
        toolsets=context.toolsets.union(mentions.toolsets),
        pinned=context.pinned.union(mentions.listings),
    )
