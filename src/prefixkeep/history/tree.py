"""The messages of all requests, each stored once behind its parent."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec

from prefixkeep.rules.canonical import JSON, encode
from prefixkeep.rules.content import read_message
from prefixkeep.rules.prefix import ROOT, Node, extend

K = TypeVar("K")
V = TypeVar("V")

LIMIT_BYTES = 128 * 2**20
_NODE_BYTES = 1000  # about what a node and its entries in tables cost, beyond its blocks
_BLOCK_BYTES = 500
_COPIES = 3  # a message is held as it was sent, as sorted JSON, and decoded

_encode_in_order = msgspec.json.Encoder().encode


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

    def child(self, parent: Node, message: JSON) -> Node:
        """Returns the node of a message behind `parent`. It raises `Malformed` for one that is no message."""
        text = _text_of(message)
        known = self._nodes.get((parent, text)) if text else None
        return known or self._add(extend(parent, read_message(message), text))

    def graft(self, parent: Node, node: Node) -> Node:
        """Returns the node of the same message behind another parent."""
        known = self._nodes.get((parent, node.text)) if node.text else None
        return known or self._add(extend(parent, node.message, node.text))

    def keep(self, node: Node) -> None:
        """Takes in a history that was made outside the tree, or that it has forgotten."""
        while node.parent is not None:
            node.text = node.text or _text_of(node.message.data)
            if self._nodes.get((node.parent, node.text)) is node:
                return
            node = self._add(node).parent or ROOT

    def table(self) -> Table[K, V]:
        table: Table[K, V] = Table()
        self._tables[id(table)] = table
        return table

    def make_room(self) -> None:
        """Forgets, if the limit has been passed. It is called between requests."""
        if self.weight <= self._full_at:
            return
        self._nodes, self.weight = {}, 0
        for table in self._tables.values():
            table.clear()
        if self._refill:
            self._refill(self)
        self._full_at = max(self.limit, 2 * self.weight)  # one history alone may be over the limit

    def _add(self, node: Node) -> Node:
        assert node.parent is not None
        self._nodes[node.parent, node.text] = node
        self.weight += _COPIES * len(node.text) + _BLOCK_BYTES * len(node.message.blocks) + _NODE_BYTES
        return node


def _text_of(message: JSON) -> bytes:
    """Returns sorted JSON, and then the calls' inputs as sent, since the prompt cache minds their order."""
    try:
        text = encode(message)
    except (TypeError, ValueError, RecursionError):  # a cassette can hold what JSON cannot
        return b""
    if type(message) is dict and message.get("role") == "assistant":
        content = message.get("content")
        if type(content) is list:
            inputs = [block["input"] for block in content if type(block) is dict and "input" in block]
            return text + _encode_in_order(inputs) if inputs else text
    return text
