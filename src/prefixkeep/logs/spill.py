"""Keeps the calls of a part for the second pass, with each node of their histories written once.

A piece is the calls of one conversation that were written together. It refers to nothing outside itself but
its system prompts and tool lists, so the second pass fetches only the conversations that it needs.
"""

import marshal
import pickle
import zlib
from collections.abc import Callable, Iterator
from itertools import starmap
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from prefixkeep.history.body import Body
from prefixkeep.history.parse import Parser
from prefixkeep.history.tree import Marker
from prefixkeep.logs.storage import no_room
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import System, Tools
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import ROOT, Node
from prefixkeep.wire.call import Call, Unchecked, Unread, encoded
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.paths import SAME_PATHS

Span = tuple[int, int]  # an offset in a spill, and a length
Read = Callable[[Span], bytes]
Write = Callable[[bytes], object]  # appends to a spill

_HELD_BYTES = 48 * 2**20
_NODE_BYTES = 800  # about what a node or a call takes in memory beyond its text
_OTHER_FIELDS = slice(3, len(Body.__struct_fields__))  # after messages, system and tools
_EXCHANGE, _UNREAD, _RESULT = range(3)


class BatchResult(NamedTuple):
    """The answer to an item of a batch that its part has not shown."""

    batch_item: str
    response: JSON


Stored = Exchange | Unread | BatchResult


class Piece(NamedTuple):
    conversation: int
    span: Span
    weight: int  # about the memory that judging it takes


class _Unwritten(Struct):
    numbers: dict[Node, int] = {}
    nodes: list[tuple[int, int]] = []  # the number of each node's parent, and that of its text
    texts: dict[bytes, int] = {}
    heads: dict[Span, None] = {}
    calls: list[bytes] = []


class Spill:
    def __init__(self, write: Write) -> None:
        self.pieces: list[Piece] = []
        self.checksum = 0
        self._write, self._written, self._held = write, 0, 0
        self._unwritten: dict[int, _Unwritten] = {}
        self._heads: dict[System | Tools, Span] = {}

    def add_exchange(self, conversation: int, exchange: Exchange) -> list[Node]:
        """Returns the nodes of its history that the conversation's piece did not have yet."""
        request, piece = exchange.request, self._piece(conversation)
        new, node = [], request.tail
        while node.parent is not None and node not in piece.numbers:
            new.append(node)
            node = node.parent
        new.reverse()
        number = piece.numbers.get(node, -1)
        for node in new:
            text = node.text or msgspec.json.encode(node.message.data)
            self._held += _NODE_BYTES + (0 if text in piece.texts else 3 * len(text))
            piece.nodes.append((number, piece.texts.setdefault(text, len(piece.texts))))
            number = piece.numbers[node] = len(piece.numbers)
        system, tools = self._head(request.system), self._head(request.tools)
        piece.heads[system] = piece.heads[tools] = None
        fields = msgspec.structs.astuple(request.body)[_OTHER_FIELDS]
        paths = b"" if exchange.paths is SAME_PATHS else pickle.dumps(exchange.paths)
        answer = (exchange.model, exchange.response, exchange.status, str(exchange.kind), exchange.app)
        place = (str(exchange.platform), exchange.account, exchange.time, exchange.index, exchange.batch_item)
        sent = (number, system, tools, fields, request.restates_prefix, list(map(tuple, request.markers)))
        self._keep(piece, (_EXCHANGE, sent, answer, place, paths, exchange.user_agent))
        return new

    def add_unread(self, conversation: int, unread: Unread) -> None:
        call = unread.call
        request = encoded(call.request) if unread.reason is Unchecked.MALFORMED else b""
        facts = (unread.reason.name, unread.model, str(unread.kind), unread.index)
        sent = (request, call.response, call.status, call.time, call.app)
        self._keep(self._piece(conversation), (_UNREAD, facts, sent))

    def add_result(self, conversation: int, result: BatchResult) -> None:
        self._keep(self._piece(conversation), (_RESULT, *result))

    def flush(self) -> None:
        for conversation, piece in self._unwritten.items():
            data = _dumps((list(piece.heads), list(piece.texts), piece.nodes, piece.calls))
            weight = len(data) + _NODE_BYTES * (len(piece.nodes) + len(piece.calls))
            self.pieces.append(Piece(conversation, self._append(data), weight))
        self._unwritten, self._heads, self._held = {}, {}, 0

    def _piece(self, conversation: int) -> _Unwritten:
        return self._unwritten.get(conversation) or self._unwritten.setdefault(conversation, _Unwritten())

    def _keep(self, piece: _Unwritten, call: tuple[Any, ...]) -> None:
        piece.calls.append(data := _dumps(call))
        self._held += len(data)
        if self._held > _HELD_BYTES:
            self.flush()

    def _head(self, head: System | Tools) -> Span:
        span = self._heads.get(head)
        if span is None:
            span = self._heads[head] = self._append(msgspec.json.encode(head.declared))
            self._held += 3 * span[1] + _NODE_BYTES
        return span

    def _append(self, data: bytes) -> Span:
        try:
            self._write(data)
        except OSError as error:
            raise no_room(error.strerror) from None
        self._written += len(data)
        self.checksum = zlib.crc32(data, self.checksum)
        return self._written - len(data), len(data)


def _dumps(value: Any) -> bytes:
    # A part that is read again must give the same bytes, which later versions of the format do not.
    return marshal.dumps(value, 2)


def heads_of(piece: bytes) -> list[Span]:
    """Returns what else of the spill a piece needs."""
    heads: list[Span] = marshal.loads(piece)[0]
    return heads


def load(span: Span, read: Read, parser: Parser, source: str, before: int) -> Iterator[Stored]:
    """Yields the calls of a piece. `before` is the number of exchanges in the file's earlier parts."""
    head_spans, texts, links, calls = marshal.loads(read(span))
    heads = {each: Raw(read(each)) for each in head_spans}
    nodes: list[Node] = []
    for parent, text in links:
        nodes.append(parser.tree.read(nodes[parent] if parent >= 0 else ROOT, texts[text]))
    for kind, *call in map(marshal.loads, calls):
        if kind == _RESULT:
            yield BatchResult(*call)
        elif kind == _UNREAD:
            (reason, model, kind, index), (request, response, status, time, app) = call
            seen = Call(request, response, status, time=time, app=app)
            yield Unread(Unchecked[reason], seen, model, Kind(kind), source, index and before + index)
        else:
            sent, (model, response, status, kind, app), place, paths, user_agent = call
            tail, system, tools, fields, restates, markers = sent
            request = parser.parse(Body([], heads[system], heads[tools], *fields))
            request.tail, request.restates_prefix = nodes[tail] if tail >= 0 else ROOT, restates
            request.markers, request.weight = tuple(starmap(Marker, markers)), span[1] // len(calls)
            platform, account, time, index, batch_item = place
            exchange = Exchange(
                request, model, response, status, Kind(kind), Platform(platform), account, time, app=app
            )
            exchange.source, exchange.index, exchange.batch_item = source, before + index, batch_item
            exchange.paths = pickle.loads(paths) if paths else SAME_PATHS
            exchange.user_agent = user_agent
            yield exchange
