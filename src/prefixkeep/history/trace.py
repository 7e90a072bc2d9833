"""Finds the earlier reply that a request goes on from.

The tree cannot tell conversations apart: an edit starts a new branch, and two users who say "Hello" share
one. So a reply is filed under its marks, and a request is traced by the marks of the turns that it replays.
All marks are made here. A caller keeps its own `Index`, and chooses the evidence that it accepts.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from math import inf
from string import hexdigits
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from prefixkeep.rules.content import THINKING_TYPES, Block, Message
from prefixkeep.rules.prefix import Node
from prefixkeep.support.memo import Memo

R = TypeVar("R")

UNIQUE_ID_LENGTH = 12  # a shorter id of a tool call may be a counter, which other conversations have too
_UNGUESSABLE_ID_LENGTH = 20


class Evidence(IntEnum):
    """Why a turn is taken for a reply, from the weakest reason to the strongest."""

    WORDS = 1  # the message before it begins as the reply's question did
    EARLIER_TURNS = 2  # all before that message is the same
    RESULT_ID = 3  # that message answers the same tool call
    CONTENT = 4  # it says what the reply said, or has a call with the same id, wherever it stands
    LIKELY = 5  # it stands behind the same messages
    SAME_SYSTEM = 6  # and under the same `system`
    SAME_PREFIX = 7  # and the same `tools`
    SAME_HISTORY = 8  # it stands behind the same messages and says the same, thinking aside
    CALL_ID = 9
    SIGNATURE = 10


Mark = tuple[Evidence, str | bytes]


class PlaceMarks(NamedTuple):
    """The marks of where a reply stands. They are known even where the reply was not recorded."""

    prefix: Mark
    system: Mark
    messages: Mark


class Index(Generic[R]):
    """Replies by their marks. It forgets marks beyond `capacity`, and a mark's replies beyond `per_mark`."""

    def __init__(self, per_mark: float = inf, capacity: float = inf) -> None:
        self._per_mark = per_mark
        self._filed: Memo[Hashable, dict[R, None]] = Memo(capacity)

    def add(self, reply: R, own: Iterable[Hashable], weight: int = 1) -> None:
        for mark in own:
            replies = self._filed.get(mark) or {}
            replies[reply] = None
            if len(replies) > self._per_mark:
                del replies[next(iter(replies))]
            self._filed.put(mark, replies, weight)

    def remove(self, reply: R, own: Iterable[Hashable]) -> None:
        for mark in own:
            self.all(mark).pop(reply, None)

    def all(self, mark: Hashable) -> dict[R, None]:
        """Returns the replies with this mark, oldest first."""
        return self._filed.get(mark) or {}

    def latest(self, mark: Hashable) -> R | None:
        return next(reversed(self.all(mark)), None)

    def only(self, own: Iterable[Hashable]) -> R | None:
        """Returns the reply of the first of these marks that no two replies share."""
        return next((self.latest(mark) for mark in own if len(self.all(mark)) == 1), None)


class Trace(Struct, Generic[R]):
    reply: R
    evidence: Evidence
    turn: Node  # the request's message that was taken for the reply


def marks(
    turn: Node, at_least: Evidence = Evidence.LIKELY, at_most: Evidence = Evidence.SIGNATURE
) -> Iterator[Mark]:
    """Yields the marks that need only an assistant message, strongest first. The last two cost digests."""
    for slot in turn.slots:
        if at_most is Evidence.SIGNATURE and looks_issued(slot.signature):
            yield Evidence.SIGNATURE, slot.signature
    if at_least <= Evidence.CALL_ID <= at_most:
        for block in turn.message.blocks:
            if isinstance(call := block.data.get("id"), str) and len(call) >= UNIQUE_ID_LENGTH:
                yield Evidence.CALL_ID, call
    if at_least <= Evidence.SAME_HISTORY <= at_most:
        yield Evidence.SAME_HISTORY, turn.digest
    if at_least <= Evidence.LIKELY:
        yield Evidence.LIKELY, turn.turn_start


def unguessable_marks(turn: Node) -> list[Mark]:
    """Returns the marks that a client can hold only if it was given the reply."""
    return [
        (evidence, value)
        for evidence, value in marks(turn, Evidence.CALL_ID)
        if evidence is Evidence.SIGNATURE
        or (len(value) >= _UNGUESSABLE_ID_LENGTH and len(set(value[-16:])) > 4)
    ]


def place_of(messages: bytes, system: bytes, tools: bytes) -> PlaceMarks:
    """Takes the digests of all that stands before a reply, or before one of its blocks."""
    return PlaceMarks(
        (Evidence.SAME_PREFIX, messages + system + tools),
        (Evidence.SAME_SYSTEM, messages + system),
        (Evidence.LIKELY, messages),
    )


def question_marks(question: Node) -> Iterator[Mark]:
    """Yields the marks that still find a reply once its question, or all before that, has been edited."""
    blocks = question.message.blocks
    if blocks and (call := answered_call(blocks[0])):
        yield Evidence.RESULT_ID, call
    if question.turn > 0:
        yield Evidence.EARLIER_TURNS, question.turn_start
    if blocks:
        yield Evidence.WORDS, blocks[0].digest


def answered_call(block: Block) -> str:
    """Returns the id of the call that a tool result answers, if that is long enough to be unique."""
    call = str(block.data.get("tool_use_id"))
    return call if len(call) >= UNIQUE_ID_LENGTH else ""


def turn_marks(*nodes: Node) -> list[Mark]:
    """Returns what tells a turn from others wherever it stands: its content, and then its calls' ids."""
    digests, ids = _content(node.message for node in nodes)
    whole: Mark = (Evidence.CONTENT, b"".join(digests) or nodes[-1].digest)
    return [whole, *((Evidence.CONTENT, each) for each in ids)]


def shares_content(one: Message, other: Message) -> bool:
    """Tells whether these look like two versions of the same turn."""
    (digests, ids), (other_digests, other_ids) = _content([one]), _content([other])
    return not {*digests, *ids}.isdisjoint([*other_digests, *other_ids])


def _content(messages: Iterable[Message]) -> tuple[list[bytes], list[str]]:
    blocks = [block for each in messages for block in each.blocks if block.type not in THINKING_TYPES]
    return [block.digest for block in blocks], [str(each.data["id"]) for each in blocks if "id" in each.data]


def last_turn(tail: Node) -> Node:
    """Returns the newest assistant message of a history, or its root if there is none."""
    while tail.parent is not None and tail.role != "assistant":
        tail = tail.parent
    return tail


def traces(
    tail: Node, find: Callable[[Mark], R | None], at_least: Evidence = Evidence.LIKELY, after: int = -1
) -> Iterator[Trace[R]]:
    """Yields the best match of each assistant message past index `after` that `find` knows, newest first."""
    node = tail
    while node.parent is not None and node.index > after:
        if node.role == "assistant":
            for mark in marks(node, at_least):
                if (reply := find(mark)) is not None:
                    yield Trace(reply, mark[0], node)
                    break
        node = node.parent


def trace(
    tail: Node, find: Callable[[Mark], R | None], at_least: Evidence = Evidence.LIKELY
) -> Trace[R] | None:
    """Returns the newest known reply in the history that ends in `tail`."""
    return next(traces(tail, find, at_least), None)


@lru_cache(maxsize=1024)
def looks_issued(signature: str) -> bool:
    """Tells whether it is long and varied enough to be unique, as a scrubber's stand-in is not."""
    beginning = signature[:32]  # which decides for nearly all that are
    if (
        beginning.isascii()
        and beginning.lower() != beginning != beginning.upper()
        and len(set(beginning)) >= 16
    ):
        return True
    characters = set(signature[:200])
    if len(signature) >= 32 and characters <= set(hexdigits):
        return len(characters) >= 10
    return len(characters) >= 16 and all(any(map(kind, characters)) for kind in (str.islower, str.isupper))
