"""Puts the calls of a bundle in order, so that each comes after the one that made its blocks.

Traces come first, then times, then lines.
"""

from collections.abc import Callable, Generator, Iterator
from heapq import heappop, heappush

from msgspec import Struct

from prefixkeep.history.trace import looks_issued, place_of
from prefixkeep.logs.marks import is_unanswered, readable_history, signature_of
from prefixkeep.rules.prefix import Node
from prefixkeep.wire.call import Unchecked, Unread
from prefixkeep.wire.exchange import Exchange

_NEEDS = 16  # Of the blocks that an earlier call had too, waiting for the newest covers the others.


class Member(Struct, eq=False, gc=False):
    """What ordering needs of a call. Its content may have to be fetched again when its turn comes."""

    source: str
    index: int
    time: str
    length: int  # in messages
    needs: list[int]  # the keys of what it refers to, oldest first
    gives: list[int]  # those of what its reply offers
    place: tuple[int, int]  # the number of its piece, and its own in that
    sent: int | None = None  # the key of its whole prefix, if its reply was not recorded


class Digested(Struct):
    """What is kept of a request beyond its bundle."""

    source: str
    index: int
    time: str | None
    length: int
    messages: bytes
    system: bytes
    tools: bytes


Placed = Exchange | Member | Digested  # each has a source, an index and a time


def precedes(one: Placed, other: Placed, issued: bool, newest_first: set[str]) -> bool | None:
    """Says whether `one` may have been sent before `other`, and None if only their lines speak against it.

    `issued` says that the other has real signatures, which mean the same wherever they stand.
    """
    if one.source != other.source:
        return issued
    if one.index == other.index:
        return False
    if one.time and other.time and one.time != other.time and _is_timed(one) and _is_timed(other):
        return one.time < other.time
    return (one.index < other.index) != (other.source in newest_first) or (None if issued else False)


def _is_timed(call: Placed) -> bool:
    """Says whether its time sorts as text, as one does that begins with the year."""
    return (call.time or "")[:1].isdigit()


def member_of(call: Exchange | Unread, place: tuple[int, int], seen: set[Node]) -> Member:
    """Describes a call. `seen` holds the nodes of its piece's earlier calls, and gets this one's too."""
    member = Member(call.source, call.index, call.time or "", 0, [], [], place)
    if isinstance(call, Unread):
        if call.reason is Unchecked.MALFORMED:
            _note_needs(member, call, readable_history(call), seen)
        return member
    request, content = call.request, call.content
    tail = request.tail
    _note_needs(member, call, tail, seen)
    for block in content or ():
        if signature := signature_of(block):
            member.gives.append(_key(signature, block.get("type"), call, tail))
    if request.continues:
        member.needs.append(hash(request.continues))
    if request.body.thread and content is not None:
        member.gives.append(hash(str((call.response or {}).get("id"))))
    if is_unanswered(call):
        member.sent = _prefix_key(call, tail.digest)
        member.gives += [member.sent, *map(_after, member.needs[-1:])]
    return member


def _prefix_key(exchange: Exchange, messages: bytes) -> int:
    return hash(place_of(messages, exchange.request.system.digest, exchange.request.tools.digest).prefix)


def _note_needs(member: Member, call: Exchange | Unread, tail: Node, seen: set[Node]) -> None:
    node, member.length = tail, tail.index + 1
    while node.parent is not None and (node not in seen or len(member.needs) < _NEEDS):
        seen.add(node)
        for block in reversed(node.message.blocks):
            if block.signature:
                member.needs.append(_key(block.signature, block.type, call, node.parent))
        node = node.parent
    member.needs.reverse()


def _key(signature: str, kind: object, call: Exchange | Unread, before: Node) -> int:
    """Returns a block's key. A scrubbed signature is not unique, so its file and its prefix count too."""
    if looks_issued(signature) or kind == "compaction" or isinstance(call, Unread):
        return hash(signature)
    place = before.turn_start if before.role == "assistant" else before.digest
    return hash((signature, call.source, _prefix_key(call, place)))


def _after(key: int) -> int:
    """Returns a key for the unrecorded reply to a request whose newest block has this key."""
    return ~key


def in_order(
    members: list[Member], newest_first: set[str], call_of: Callable[[Member], Exchange | Unread]
) -> Iterator[Member]:
    """Yields the calls in order. Those that replay a block which no response shows come last."""
    timed = all(map(_is_timed, members))
    if timed:
        ordered = sorted(_by_file(members, newest_first), key=lambda member: member.time)
    else:
        ordered = _by_file(members, set())
    given: set[int] = set()
    waiting = yield from _ready(ordered, given, None)
    waiting = waiting if timed else _by_file(waiting, newest_first)
    earliest: dict[int, Member] = {}  # of the unanswered, by their prefix
    for member in members:
        if member.sent is not None and precedes(
            member, earliest.setdefault(member.sent, member), True, newest_first
        ):
            earliest[member.sent] = member
    if earliest:
        waiting.sort(key=lambda member: _rank(member, call_of(member), earliest, newest_first))
    promised = {key: member for member in waiting for key in member.gives}
    yield from (yield from _ready(waiting, given, promised))  # The rest need each other.


def _rank(
    member: Member, call: Exchange | Unread, unanswered: dict[int, Member], newest_first: set[str]
) -> int:
    """Lets a request that fits an unanswered one exactly claim it, before an edited request can.

    One that stands behind what it fits goes first. The member also comes to wait for what it fits.
    """
    if isinstance(call, Unread):
        return 0
    turn = call.request.tail
    while turn.parent is not None and not turn.slots:
        turn = turn.parent
    if turn.parent is None or not looks_issued(turn.slots[-1].signature):
        return 0
    fitting = unanswered.get(key := _prefix_key(call, turn.parent.digest))
    if fitting is None:
        return 2
    member.needs.insert(0, key)
    return 0 if precedes(fitting, member, True, newest_first) else 1


def _ready(
    members: list[Member], given: set[int], promised: dict[int, Member] | None
) -> Generator[Member, None, list[Member]]:
    """Yields each as soon as it has what it needs, or what of that is `promised`. Returns the others."""
    waiting = dict(enumerate(members))
    wakes: dict[int, list[int]] = {}
    for first in range(len(members)):
        ready = [first]
        while ready:
            number = heappop(ready)
            member = members[number]
            if (lacking := _lacking(member, given, promised)) is not None:
                wakes.setdefault(lacking, []).append(number)
                continue
            yield waiting.pop(number)
            for key in member.gives:
                given.add(key)
                for woken in wakes.pop(key, ()):
                    heappush(ready, woken)
    return list(waiting.values())


def _lacking(member: Member, given: set[int], promised: dict[int, Member] | None) -> int | None:
    needs = member.needs
    if given.issuperset(needs):
        return None
    if promised is None:
        return next(key for key in reversed(needs) if key not in given)
    keys = [*needs, *map(_after, needs[:-1])]
    return next((k for k in reversed(keys) if k not in given and promised.get(k, member) is not member), None)


def _by_file(members: list[Member], backwards: set[str]) -> list[Member]:
    files: dict[str, list[Member]] = {}
    for member in sorted(members, key=lambda member: member.index):
        files.setdefault(member.source, []).append(member)
    ordered = [file[::-1] if source in backwards else file for source, file in sorted(files.items())]
    ordered.sort(key=lambda file: (file[0].time, file[0].length))
    return [member for file in ordered for member in file]
