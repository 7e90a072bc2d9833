"""What the first stage leaves for the second: the calls of a part, with each history stored once.

A strand is the calls of one part that begin alike. Each has a small outline, which is all that ordering
needs, and its content, which holds only the messages that the strand's history lacks.
"""

import marshal
import pickle
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from prefixkeep.history.body import Body
from prefixkeep.history.parse import Request
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.platforms import Platform
from prefixkeep.wire.call import Call, Unchecked, Unread
from prefixkeep.wire.errors import status_of
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.paths import SAME_PATHS

Span = tuple[int, int]  # an offset in a spill, and a length
Read = Callable[[Span], bytes]
Write = Callable[[bytes], object]  # appends to a spill

_OTHER_FIELDS = slice(3, len(Body.__struct_fields__))  # after messages, system and tools
_KINDS = {kind.value: kind for kind in Kind}
_PLATFORMS = {platform.value: platform for platform in Platform}


class Outline(Struct, gc=False):
    index: int
    time: str
    length: int  # in messages
    needs: bytes  # the keys of what it refers to, oldest first, as `packed` gives them
    gives: list[int]  # those of what its reply offers
    opening: int
    unanswered: bool  # its reply was not recorded, or lost its signatures
    batch_item: int = 0  # the key of the result that it waits for or that it is
    is_result: bool = False


class Deferred(Struct):
    """An exchange whose request has yet to be parsed."""

    rest: Body  # with only the messages that it adds
    history: list[Raw]  # shared with the strand's other calls
    kept: int
    facts: tuple[Any, ...]
    line: int | None
    place: str

    @property
    def body(self) -> Body:
        """Made when its turn comes, since all of them would take the square of a conversation's length."""
        return msgspec.structs.replace(
            self.rest, messages=self.history[: self.kept] + (self.rest.messages or [])
        )

    def exchange(self, request: Request, source: str, index: int) -> Exchange:
        model, response, status, kind, platform, account, time, paths = self.facts
        exchange = Exchange(
            request, model, response, status, _KINDS[kind], _PLATFORMS[platform], account, time
        )
        exchange.source, exchange.index = source, index
        exchange.paths = pickle.loads(paths) if paths else SAME_PATHS
        return exchange

    def answer(self, response: JSON) -> None:
        self.facts = (self.facts[0], response, status_of(None, response), *self.facts[3:])

    def unread(self, source: str, index: int) -> Unread:
        """What it is if its request turns out to be malformed."""
        model, response, status, kind, _, _, time, _ = self.facts
        call = Call(self.body, response, status, time=time)
        return Unread(Unchecked.MALFORMED, call, model, _KINDS[kind], source, index)


class Delta(NamedTuple):
    """A request's messages, as a change to its strand's history."""

    kept: int
    added: list[bytes | None]  # None where the history has the same message
    replaces_history: bool


def packed(keys: list[int]) -> bytes:
    return array("q", keys).tobytes()


def unpacked(keys: bytes) -> "array[int]":
    return array("q", keys)


def pack_exchange(
    exchange: Exchange, delta: Delta, heads: tuple[Span, Span], line: int | None, place: str
) -> bytes:
    facts = (
        exchange.model,
        exchange.response,
        exchange.status,
        str(exchange.kind),
        str(exchange.platform),
        exchange.account,
        exchange.time,
        b"" if exchange.paths is SAME_PATHS else pickle.dumps(exchange.paths),
    )
    fields = msgspec.structs.astuple(exchange.request.body)[_OTHER_FIELDS]
    return _dumps((*delta, heads, fields, facts, line, place))


def pack_unread(unread: Unread) -> bytes:
    call = unread.call
    request = call.request if unread.reason is Unchecked.MALFORMED else b""
    request = request if isinstance(request, bytes) else msgspec.json.encode(request)
    facts = (unread.reason.name, unread.model, str(unread.kind))
    return _dumps((None, *facts, request, call.response, call.status, call.time))


def pack_result(answer: JSON) -> bytes:
    return pack_unread(Unread(Unchecked.UNPAIRED, Call(b"", answer)))


def pack_content(calls: list[bytes]) -> bytes:
    return _dumps(calls)


def pack_outlines(outlines: list[Outline], content: Span, heads: list[Span]) -> bytes:
    return _dumps((list(map(msgspec.structs.astuple, outlines)), content, heads))


def _dumps(value: Any) -> bytes:
    # A part that is reduced again must give the same bytes, which later versions do not.
    return marshal.dumps(value, 2)


def spans_of(read: Read, strand: Span) -> list[Span]:
    """All of the spill that the strand needs."""
    _, content, heads = marshal.loads(read(strand))
    return [strand, content, *heads]


def read_outlines(read: Read, strand: Span) -> tuple[list[Outline], Span]:
    """With the span of their content."""
    outlines, content, _ = marshal.loads(read(strand))
    return [Outline(*each) for each in outlines], content


def read_content(data: bytes, head: Callable[[Span], Raw]) -> Iterator[Deferred | Unread]:
    history: list[Raw] = []
    in_use = 0  # how much of it the calls so far rely on
    for call in map(marshal.loads, marshal.loads(data)):
        if call[0] is None:
            _, reason, model, kind, request, response, status, time = call
            yield Unread(Unchecked[reason], Call(request, response, status, time=time), model, _KINDS[kind])
            continue
        kept, added, replaces_history, (system, tools), fields, facts, line, place = call
        own = [history[at] if each is None else Raw(each) for at, each in enumerate(added, kept)]
        if replaces_history and kept < in_use:
            history, in_use = history[:kept], 0
        if replaces_history:
            history[kept:] = own
        in_use = max(in_use, kept)
        yield Deferred(Body(own, head(system), head(tools), *fields), history, kept, facts, line, place)
