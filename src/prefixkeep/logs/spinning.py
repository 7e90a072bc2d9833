"""Sorts the calls of a part into strands, and writes those to its spill."""

import zlib
from array import array
from contextlib import suppress
from itertools import chain, repeat

from msgspec import Raw, Struct, field

from prefixkeep.captures.formats.base import objects_in
from prefixkeep.history.body import decode_json
from prefixkeep.history.shortcuts import UNSETTLED
from prefixkeep.history.trace import UNIQUE_ID_LENGTH, looks_issued
from prefixkeep.logs import keys, strands
from prefixkeep.logs.keys import key_of, place_key
from prefixkeep.logs.storage import no_room
from prefixkeep.logs.strands import Delta, Outline, Span, Write
from prefixkeep.logs.twins import Early, Twins
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.wire.call import Unchecked, Unread
from prefixkeep.wire.exchange import Exchange, Kind

_HELD_BYTES = 64 * 2**20
_CALL_BYTES = 1500  # about what a call takes in memory beyond its text
_NEEDS = 64  # of the blocks that the strand has had before; waiting for the newest covers the others


class Index(Struct):
    """The strands of a part, by number, and their keys."""

    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    lengths: "array[int]" = field(default_factory=lambda: array("q"))
    weights: "array[int]" = field(default_factory=lambda: array("q"))  # the memory that judging one takes
    keys: "array[int]" = field(default_factory=lambda: array("q"))
    roles: "array[int]" = field(default_factory=lambda: array("B"))  # this and `owners` go with `keys`
    owners: "array[int]" = field(default_factory=lambda: array("i"))
    checksum: int = 0  # of the layout of the spill


class _Head(Struct, gc=False):
    """A system prompt or a tool list."""

    text: Raw
    span: Span
    checksum: int


class _Strand(Struct):
    history: list[Raw] = []
    needs: list[int] = []
    needs_before: list[int] = field(default_factory=lambda: [0])  # how many, before each message
    opening: int = 0
    first_reply: int = 0  # its place in `history`
    stand_ins_under: int | None = None  # the checksum of the heads that their keys in `needs` include
    roles: dict[int, int] = {}
    heads: dict[Span, None] = {}
    outlines: list[Outline] = []
    calls: list[bytes] = []

    def mark(self, key: int, role: int) -> None:
        self.roles[key] = self.roles.get(key, 0) | role


class _Listing(Struct):
    messages: list[Raw] = []


class Spinner:
    def __init__(self, source: str, spill: Write) -> None:
        self.index = Index()
        self.steps_on = self.steps_back = (
            0  # requests that are longer, or shorter, than their strand's history
        )
        self._source, self._spill, self._written = source, spill, 0
        self._strands: dict[bytes, _Strand] = {}
        self._heads: dict[bytes, _Head] = {}
        self._heads_by_length: dict[int, _Head] = {}  # comparing is far cheaper than hashing
        self._held = 0
        self._twins = Twins()

    def add(self, exchange: Exchange, line: int | None, place: str) -> None:
        """Its request's body is still whole."""
        request, body = exchange.request, exchange.request.body
        messages, content, refused = body.messages or [], exchange.content, exchange.refused
        system, tools = self._head(body.system), self._head(body.tools)
        strand = self._strand(messages, len(body.system) + len(body.tools))
        strand.heads[system.span] = strand.heads[tools.span] = None
        heads = system.checksum ^ tools.checksum
        unanswered = not refused and exchange.kind is not Kind.COUNT and _lacks_signatures(content)
        continues = request.continues if body.thread else None
        delta, needs = self._note_messages(strand, messages, heads, unanswered or refused, bool(continues))
        gives = self._note_reply(strand, content or [], len(messages), heads)
        if continues:
            needs = [*needs, self._note_name(strand, continues, keys.REPLAYS)]
        if body.thread and content is not None:
            gives.append(self._note_name(strand, str((exchange.response or {}).get("id")), keys.MAKES))
        if unanswered or content is not None:
            role = keys.LACKS_ANSWER if unanswered else keys.ANSWERS
            strand.mark(place_key(strand.opening, len(messages)), role)
        if not continues and 0 < len(messages) <= strand.first_reply + UNSETTLED:
            self._note_early(exchange.index, strand, messages, unanswered)
        outline = Outline(
            exchange.index,
            exchange.time or "",
            len(messages),
            strands.packed(needs),
            gives,
            strand.opening,
            unanswered,
        )
        if exchange.batch_item and exchange.response is None:
            outline.batch_item = self._note_name(strand, exchange.batch_item, keys.REPLAYS)
        call = strands.pack_exchange(exchange, delta, (system.span, tools.span), line, place)
        self._keep(strand, outline, call)

    def add_unread(self, unread: Unread) -> None:
        messages: list[Raw] = []
        if unread.reason is Unchecked.MALFORMED:  # a later request may take up its conversation
            request = unread.call.request
            with suppress(Malformed):
                listing = decode_json(request, _Listing) if isinstance(request, bytes) else request
                messages = listing.messages or []
        strand = _Strand() if messages else self._strand([], 0)
        _, needs = self._note_messages(strand, messages, 0, True, not messages)
        outline = Outline(unread.index, unread.time or "", len(messages), strands.packed(needs), [], 0, False)
        self._keep(strand, outline, strands.pack_unread(unread))
        if messages:
            self._write_strand(strand)

    def add_result(self, batch_item: str, answer: JSON) -> None:
        """Its item may be in another part, or further on."""
        strand, content = _Strand(), objects_in(answer.get("content"))
        gives, key = self._note_reply(strand, content, 0, 0), self._note_name(strand, batch_item, keys.MAKES)
        strand.outlines.append(Outline(0, "", 0, b"", gives, 0, _lacks_signatures(content), key, True))
        strand.calls.append(strands.pack_result(answer))
        self._write_strand(strand)

    def flush(self) -> None:
        self._twins.mark()
        self._twins = Twins()
        for strand in self._strands.values():
            if strand.calls:
                self._write_strand(strand)
        self._strands, self._heads, self._heads_by_length, self._held = {}, {}, {}, 0

    def _strand(self, messages: list[Raw], head_bytes: int) -> _Strand:
        # The second message is mostly a reply, which unlike the first tells conversations apart.
        name = bytes(messages[:2][-1]) if messages else b""
        strand = self._strands.get(name)
        if strand is None:
            strand = self._strands[name] = _Strand()
            self._held += len(name) + head_bytes  # its history keeps one whole request in memory
        return strand

    def _note_messages(
        self, strand: _Strand, messages: list[Raw], heads: int, open_ended: bool, in_thread: bool
    ) -> tuple[Delta, list[int]]:
        """`open_ended`: a later request has to find this one without a signature of its reply."""
        kept = _shared_start(strand.history, messages) if strand.stand_ins_under in (None, heads) else 0
        outlines = list(map(keys.outline_of, messages[kept:]))
        if kept <= strand.first_reply and not in_thread:
            before = (kept + at for at, each in enumerate(outlines) if each.role == "assistant")
            strand.first_reply = next(before, len(messages))
            strand.opening = keys.opening_of(messages[: strand.first_reply or 1])
            strand.mark(strand.opening, keys.SHARES)
        needs_before = strand.needs_before[: kept + 1]
        needs = strand.needs[: needs_before[-1]]
        for at, message in enumerate(outlines, kept):
            for block in message.content if isinstance(message.content, list) else ():
                kind = block.type
                if kind == "tool_result":
                    if len(call := str(block.tool_use_id)) >= UNIQUE_ID_LENGTH:
                        strand.mark(key_of(call), keys.SHARES if open_ended else keys.MENTIONS)
                elif kind in THINKING_TYPES:
                    signature = block.signature if kind == "thinking" else block.data
                    if signature and isinstance(signature, str):
                        needs.append(self._note_block(strand, signature, keys.REPLAYS, at, heads))
                elif kind == "compaction" and block.signature:
                    needs.append(self._note_name(strand, str(block.signature), keys.REPLAYS))
                elif kind == "compaction":
                    with suppress(Malformed):
                        strand.mark(key_of(str(decode_json(bytes(block.content)))), keys.SHARES)
            needs_before.append(len(needs))
        is_earlier = len(messages) < len(strand.history) and kept >= max(len(messages) - UNSETTLED, 2)
        self.steps_back += is_earlier
        self.steps_on += kept >= 2 and len(messages) > len(strand.history)
        added = [
            None if then == now else bytes(now)
            for now, then in zip(messages[kept:], chain(strand.history[kept:], repeat(None)), strict=False)
        ]
        if not is_earlier:
            strand.history, strand.needs, strand.needs_before = messages, needs, needs_before
        return Delta(kept, added, not is_earlier), needs[
            min(needs_before[kept], max(len(needs) - _NEEDS, 0)) :
        ]

    def _note_early(self, number: int, strand: _Strand, messages: list[Raw], unanswered: bool) -> None:
        is_first = len(messages) <= strand.first_reply
        if strand.first_reply and (unanswered or not is_first):
            prompt = messages[: strand.first_reply][-1].copy()
            self._twins.note(Early(number, is_first, strand.opening, prompt, strand.mark))

    def _note_reply(self, strand: _Strand, content: list[JSON], at: int, heads: int) -> list[int]:
        gives = []
        for block in content:
            kind = block.get("type")
            if kind in THINKING_TYPES:
                signature = block.get("signature" if kind == "thinking" else "data")
                if signature and isinstance(signature, str):
                    gives.append(self._note_block(strand, signature, keys.MAKES, at, heads))
            elif kind == "compaction" and block.get("signature"):
                gives.append(self._note_name(strand, str(block["signature"]), keys.MAKES))
            elif kind == "compaction":  # the running digest starts afresh at it
                strand.mark(key_of(str(block.get("content"))), keys.SHARES)
        return gives

    def _note_block(self, strand: _Strand, signature: str, role: int, at: int, heads: int) -> int:
        if not looks_issued(signature):  # only its place tells it from others
            name, strand.stand_ins_under = self._note_name(strand, signature, role), heads
            return key_of(f"{name} {strand.opening} {at} {heads}")
        strand.mark(key := key_of(signature), role)
        if role == keys.REPLAYS:
            strand.mark(place_key(strand.opening, at), keys.FOLLOWS)
        return key

    def _note_name(self, strand: _Strand, name: str, role: int) -> int:
        """A stand-in means something only in its own file."""
        key, role = (key_of(name), role) if looks_issued(name) else (key_of(self._source + name), keys.SHARES)
        strand.mark(key, role)
        return key

    def _keep(self, strand: _Strand, outline: Outline, call: bytes) -> None:
        strand.outlines.append(outline)
        strand.calls.append(call)
        self._held += 2 * len(call) + len(outline.needs) + _CALL_BYTES
        if self._held > _HELD_BYTES:
            self.flush()

    def _head(self, text: Raw) -> _Head:
        head = self._heads_by_length.get(len(text))
        if head is None or head.text != text:
            data = bytes(text)
            head = self._heads.get(data)
            if head is None:
                head = self._heads[data] = _Head(Raw(data), self._write(data), zlib.crc32(data))
                self._held += len(data)
            self._heads_by_length[len(text)] = head
        return head

    def _write_strand(self, strand: _Strand) -> None:
        index = self.index
        content = self._write(strands.pack_content(strand.calls))
        outlines = strands.pack_outlines(strand.outlines, content, list(strand.heads))
        offset, length = self._write(outlines)
        index.keys.extend(strand.roles)
        index.roles.extend(strand.roles.values())
        index.owners.extend([len(index.offsets)] * len(strand.roles))
        index.offsets.append(offset)
        index.lengths.append(length)
        index.weights.append(content[1] + _CALL_BYTES * len(strand.calls))
        index.checksum = zlib.crc32(outlines, index.checksum)

    def _write(self, data: bytes) -> Span:
        try:
            self._spill(data)
        except OSError as error:
            raise no_room(error.strerror) from None
        self._written += len(data)
        return self._written - len(data), len(data)


def _shared_start(history: list[Raw], messages: list[Raw]) -> int:
    most = min(len(history), len(messages))
    count = max(most - UNSETTLED, 0)
    if history[:count] != messages[:count]:
        count = 0
    while count < most and history[count] == messages[count]:
        count += 1
    return count


def _lacks_signatures(content: list[JSON] | None) -> bool:
    if content is None:
        return True
    for block in content:
        if block.get("type") in THINKING_TYPES and not (block.get("signature") or block.get("data")):
            return True
    return False
