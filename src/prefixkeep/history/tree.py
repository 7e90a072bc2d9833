"""The messages of all requests, each stored once behind its parent."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec import Raw

from prefixkeep.rules.canonical import JSON, as_blocks, encode
from prefixkeep.rules.content import read_message
from prefixkeep.rules.prefix import ROOT, Node, extend

K = TypeVar("K")
V = TypeVar("V")

LIMIT_BYTES = 128 * 2**20
_NODE_BYTES = 1000  # about what a node and its entries in tables cost, beyond its blocks
_BLOCK_BYTES = 500
_COPIES = 3  # a message is held as compact JSON, decoded, and often as it was sent

_compact = msgspec.json.Encoder().encode


class Marker(NamedTuple):
    """A block's `cache_control`. Clients move these, so they belong to a request and not to its nodes."""

    message: int
    block: int
    value: Any


Follower = tuple[Raw | None, Node, tuple[Marker, ...]]  # a message's bytes, and what they are read as


class Table(dict[K, V]):
    """What somebody has worked out about the tree's content. It is emptied when the tree forgets."""


class Tree:
    """A node points only to its parent, so it is freed as soon as the tree and its users let go of it.

    At its limit the tree forgets everything, and `refill` then keeps what is still wanted. A node that was
    forgotten still works. An equal message just gets a new node, and is compared by its digest.
    """

    root = ROOT

    def __init__(self, limit: int = LIMIT_BYTES, refill: Callable[["Tree"], None] | None = None) -> None:
        self.limit, self._full_at, self._refill = limit, limit, refill
        self.weight = 0  # in bytes; whoever fills a table with content adds to it
        self._tables: WeakValueDictionary[int, Table[Any, Any]] = WeakValueDictionary()
        self._nodes: dict[tuple[Node, bytes], Node] = {}
        # What is expected behind each node. Comparing bytes with it is far cheaper than decoding them.
        self.followers: dict[Node, Follower] = self.table()
        # An early edit starts a branch that repeats every later message. Those nodes share their content.
        self._by_bytes: dict[bytes, Follower] = self.table()

    def child(self, parent: Node, message: JSON) -> Node:
        """Returns the node of a message behind `parent`. It raises `Malformed` for one that is no message."""
        text = _text_of(message)
        if text and (known := self._nodes.get((parent, text))):
            return known
        if (expected := self.followers.get(parent)) and _is_reordered(expected[1], message, text):
            return expected[1]
        node = self._add(extend(parent, read_message(message), text))
        self.followers[parent] = Raw(text), node, ()
        return node

    def read(self, parent: Node, text: bytes) -> Node:
        """Returns the node whose `text` this is, and decodes it only if it is new."""
        if copy := self.copy_of(parent, text):
            return copy[1]
        self.share(text, node := self.child(parent, msgspec.json.decode(text)))
        return node

    def share(self, data: bytes, node: Node, markers: tuple[Marker, ...] = ()) -> None:
        """Notes that these bytes are the node's message, wherever they stand."""
        if node.message.blocks:  # an effort message has none behind a system text, but may have elsewhere
            data = node.text if data == node.text else data
            self._by_bytes[data] = Raw(data), node, markers
            self.weight += 0 if data is node.text else len(data)

    def copy_of(self, parent: Node, data: bytes) -> Follower | None:
        """Returns what these bytes are behind `parent`, if they have been shared."""
        if (shared := self._by_bytes.get(data)) is None:
            return None
        raw, node, markers = shared
        if markers:
            markers = tuple(marker._replace(message=parent.index + 1) for marker in markers)
        follower = self.followers[parent] = raw, self.graft(parent, node), markers
        return follower

    def graft(self, parent: Node, node: Node) -> Node:
        """Returns the node of the same message behind another parent."""
        known = self._nodes.get((parent, node.text)) if node.text else None
        return known or self._add(extend(parent, node.message, node.text), is_copy=True)

    def keep(self, node: Node) -> None:
        """Takes in a history that was made outside the tree, or that it has forgotten."""
        while node.parent is not None:
            node.text = node.text or _text_of(node.message.data)
            if self._nodes.get((node.parent, node.text)) is node:
                return
            shared = self._by_bytes.get(node.text)
            if shared is None:
                self.share(node.text, node)
            node = self._add(node, shared is not None and shared[1].message is node.message).parent or ROOT

    def table(self) -> Table[K, V]:
        table: Table[K, V] = Table()
        self._tables[id(table)] = table
        return table

    def make_room(self, spare: int = 0) -> None:
        """Forgets, if fewer than `spare` bytes are left. It is called between requests."""
        if self.weight + spare <= self._full_at:
            return
        self._nodes, self.weight = {}, 0
        for table in self._tables.values():
            table.clear()
        if self._refill:
            self._refill(self)
        self._full_at = max(self.limit, 2 * self.weight)  # one history alone may be over the limit

    def _add(self, node: Node, is_copy: bool = False) -> Node:
        assert node.parent is not None
        self._nodes[node.parent, node.text] = node
        content = 0 if is_copy else _COPIES * len(node.text) + _BLOCK_BYTES * len(node.message.blocks)
        self.weight += _NODE_BYTES + content
        return node


def _text_of(message: JSON) -> bytes:
    try:
        return _compact(message)
    except (TypeError, ValueError, RecursionError):  # a cassette can hold what JSON cannot
        return b""


def _is_reordered(node: Node, message: JSON, text: bytes) -> bool:
    """Tells whether the message is the node's with its keys in another order, as SDKs send a reply back.

    The order within a call's input must be the same, since the prompt cache minds it.
    """
    own = node.message.data
    if not text or len(text) != len(node.text) or node.role != "assistant":
        return False
    try:
        return encode(own) == encode(message) and _inputs(own) == _inputs(message)
    except (TypeError, RecursionError):
        return False


def _inputs(message: JSON) -> bytes:
    return _compact([block.get("input") for block in as_blocks(message["content"])])
