"""Finds the earlier reply that a request goes on from.

The tree cannot tell conversations apart: an edit starts a new branch, and two users who say "Hello" share
one. So a reply is filed under its marks, and a request is traced by the marks of the turns that it replays.
The index is the caller's, and so is the choice of the weakest evidence to accept.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import lru_cache
from string import hexdigits
from typing import Generic, TypeVar

from msgspec import Struct

from prefixkeep.rules.content import THINKING_TYPES, Message
from prefixkeep.rules.prefix import Node

R = TypeVar("R")

UNIQUE_ID_LENGTH = 12  # a shorter id of a tool call may be a counter, which other conversations have too


class Evidence(IntEnum):
    """Why a turn is taken for a reply, from the weakest reason to the strongest."""

    LIKELY = 0  # it stands where the reply stood
    SAME_HISTORY = 1  # it says the same as well, thinking aside
    CALL_ID = 2
    SIGNATURE = 3


Mark = tuple[Evidence, str | bytes]


class Trace(Struct, Generic[R]):
    reply: R
    evidence: Evidence
    turn: Node  # the request's message that was taken for the reply


def marks(
    turn: Node, at_least: Evidence = Evidence.LIKELY, at_most: Evidence = Evidence.SIGNATURE
) -> Iterator[Mark]:
    """Yields the marks of an assistant message, strongest first. The last two cost digests."""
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


def turn_marks(*nodes: Node) -> list[object]:
    """Returns what tells a turn from others wherever it stands: its content, and its calls' ids."""
    whole, ids = b"", []
    for block in (block for node in nodes for block in node.message.blocks):
        if block.type not in THINKING_TYPES:
            whole += block.digest
            if "id" in block.data:
                ids.append(str(block.data["id"]))
    return [whole or nodes[-1].digest, *ids]


def shares_content(one: Message, other: Message) -> bool:
    """Tells whether these look like two versions of the same turn."""
    return bool(_marks(one) & _marks(other))


def _marks(message: Message) -> set[bytes | str]:
    blocks = [block for block in message.blocks if block.type not in THINKING_TYPES]
    return {block.digest for block in blocks} | {
        str(block.data["id"]) for block in blocks if "id" in block.data
    }
