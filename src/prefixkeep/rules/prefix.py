"""The running digest of a conversation, and where each thinking block stands in it.

A history is a chain of `Node`s, one a message, so that requests which share a beginning share
its nodes and nothing is hashed twice.
"""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from prefixkeep.rules.canonical import digest
from prefixkeep.rules.content import THINKING_TYPES, Block, Mentions, Message, System, Tools, reference_key

UNSEEN = b"?"  # ends the id of a signed summary whose record we do not have
FORM = 2  # the version of the canonical form; see `compat` for records of the one before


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


class Slot(Struct, eq=False, gc=False):
    """A thinking block in its place."""

    signature: str
    path: str
    message: int
    turn: int
    block: Block
    messages: bytes
    exact: bytes
    context: Context
    follows_thinking: bool

    def id_under(self, system: System) -> bytes:
        """An observer's name for the block. It includes the place, since a stand-in is not unique."""
        return digest(self.signature.encode() + self.messages + system.digest)[:8]


class Node(Struct, eq=False, weakref=True):
    """A message, with the state of the prefix after it. A root has no parent and no content."""

    parent: "Node | None" = None
    message: Message = Message("", [], {})
    index: int = -1
    role: str = ""  # empty for a message that is only a signed summary
    digest: bytes = b""
    exact: bytes = b""  # also covers the differences that are assumed to be harmless
    context: Context = Context()
    slots: tuple[Slot, ...] = ()
    restart: int | None = None  # the index of a threshold compaction block in this message
    ends_in_thinking: bool = False
    turn: int = -1  # neighbours of one role are one turn; this is the index of its first message
    turn_start: bytes = b""
    turn_thinking: int = 0
    instructs: bool = False  # a system message with text, or an effort message behind one

    def path(self, known: Sequence["Node"] = ()) -> list["Node"]:
        """Up to this one, less the beginning that it shares with the chain `known`."""
        nodes = []
        node, length = self, len(known)
        while node.parent is not None and (node.index >= length or known[node.index] is not node):
            nodes.append(node)
            node = node.parent
        nodes.reverse()
        return nodes


ROOT = Node()


class Transcript:
    """Everything in a request that the check looks at."""

    __slots__ = ("nodes", "slots", "start", "summary_block", "system", "tail", "tools")

    def __init__(self, system: System, tools: Tools, tail: Node, earlier: "Transcript | None" = None) -> None:
        """A beginning that it shares with `earlier` is taken from there."""
        self.system, self.tools, self.tail = system, tools, tail
        new = tail.path(earlier.nodes if earlier else ())
        shared = tail.index + 1 - len(new)
        self.nodes: list[Node] = earlier.nodes[:shared] + new if earlier else new
        self.slots: list[Slot] = []
        self.start: int = 0  # earlier messages lie before the last threshold compaction
        if earlier and earlier.start < shared:
            self.slots = earlier.slots[: bisect_left(earlier.slots, shared, key=attrgetter("message"))]
            self.start = earlier.start
        else:
            new = self.nodes
        for node in new:
            if node.restart is not None:
                self.slots, self.start = [], node.index
            if node.slots:
                self.slots += node.slots
        opening = self.nodes[0].message.blocks if self.nodes else []
        self.summary_block: Block | None = opening[0] if opening and opening[0].is_summary else None


def summary_id(signature: str) -> bytes:
    return digest(signature.encode())[:8]


def resume(signature: str, summary: Summary) -> Node:
    """The root of a history that begins with a signed summary: the digest goes on from there."""
    context = Context(frozenset(summary.references), behind=summary_id(signature), summary=summary)
    return Node(digest=summary.messages, exact=summary.exact, context=context)


def extend(parent: Node, message: Message) -> Node:
    index, role, blocks = parent.index + 1, message.role, message.blocks
    running, exact, context = parent.digest, parent.exact, parent.context
    if index == 0 and blocks and blocks[0].is_summary:
        role = role if len(blocks) > 1 else ""
        if context.summary:
            blocks = blocks[1:]
        else:
            context = replace(context, behind=summary_id(blocks[0].signature or "") + UNSEEN)
    if context.summary and context.first_kept_role is None and blocks:
        context = replace(context, first_kept_role=role)

    same_turn = role == parent.role and index > 0
    turn = parent.turn if same_turn else index
    after_thinking = same_turn and parent.ends_in_thinking
    # The API folds such a message into the text before it, and the level does not count.
    absorbed = parent.instructs and message.only_sets_effort
    slots: list[Slot] = []
    restart, boundary = None, b"|"
    for block in blocks:
        if block.type in THINKING_TYPES:
            path = f"messages.{index}.content.{block.index}"
            signature = block.signature or ""
            slots.append(Slot(signature, path, index, turn, block, running, exact, context, after_thinking))
            after_thinking = True
            continue
        after_thinking = False
        if block.type == "compaction" and not block.is_summary:
            running, exact, context, slots, restart = b"", b"", Context(), [], block.index
            boundary = b"|"
        if block.type != "fallback" and not absorbed:  # a fallback marker is not part of the prompt
            running = digest(running + block.digest)
        exact = digest(exact + boundary + (block.with_effort or block.digest) + block.nuance)
        boundary = b""
        if block.mentions:
            context = _with_mentions(context, block.mentions, f"messages.{index}.content.{block.index}")

    turn_start, thinking = (parent.turn_start, parent.turn_thinking) if same_turn else (parent.digest, 0)
    return Node(
        parent,
        Message(role, [], message.data) if absorbed else message,
        index,
        role,
        running,
        exact,
        context,
        tuple(slots),
        restart,
        after_thinking,
        turn,
        turn_start,
        thinking + len(slots),
        absorbed or (role == "system" and any(block.type == "text" for block in blocks)),
    )


def folded(node: Node) -> tuple[int, int]:
    """The message and first block that `node` becomes in a 400's path.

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
    """The MCP servers whose tool list is whatever they answer at the time of the request."""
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
