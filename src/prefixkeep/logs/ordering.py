"""Puts the calls of a bundle in order, so that each comes after the one that made its blocks."""

from collections import Counter
from collections.abc import Generator, Iterator
from heapq import heappop, heappush

from msgspec import Struct

from prefixkeep.logs.strands import Outline, unpacked

_OPENINGS_OUT_OF_ORDER = 3  # fewer may be conversations that only open alike


class Member(Struct, gc=False):
    outline: Outline
    source: str
    index: int  # in its file
    strand: int  # this and `position` say where its content is
    position: int


def in_order(members: list[Member], newest_first: set[str]) -> Iterator[Member]:
    """Those that refer to something which no response shows come last, after all that could explain it."""
    timed = all(member.outline.time[:1].isdigit() for member in members)
    if timed:
        members = sorted(_by_file(members, newest_first), key=lambda member: member.outline.time)
    else:
        members = _by_file(members, set())
    given: set[int] = set()
    waiting = yield from _ready(members, given, None)
    if not waiting:
        return
    waiting = waiting if timed else _by_file(waiting, newest_first)
    promised = {key: member for member in waiting for key in _gives(member.outline)}
    yield from (yield from _ready(waiting, given, promised))  # the rest need each other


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
            for key in _gives(member.outline):
                given.add(key)
                for woken in wakes.pop(key, ()):
                    heappush(ready, woken)
    return list(waiting.values())


def _lacking(member: Member, given: set[int], promised: dict[int, Member] | None) -> int | None:
    needs = unpacked(member.outline.needs)
    if given.issuperset(needs):
        return None
    if promised is None:
        return next(key for key in reversed(needs) if key not in given)
    keys = [*needs, *map(_after, needs[:-1])]
    return next((k for k in reversed(keys) if k not in given and promised.get(k, member) is not member), None)


def _gives(outline: Outline) -> list[int]:
    if outline.unanswered and outline.needs:
        return [*outline.gives, _after(unpacked(outline.needs)[-1])]
    return outline.gives


def _after(key: int) -> int:
    """Stands for the unrecorded reply to a request whose newest block has this key."""
    return ~key


def _by_file(members: list[Member], backwards: set[str]) -> list[Member]:
    files: dict[str, list[Member]] = {}
    for member in sorted(members, key=lambda member: member.index):
        files.setdefault(member.source, []).append(member)
    ordered = [file[::-1] if source in backwards else file for source, file in sorted(files.items())]
    ordered.sort(key=lambda file: (file[0].outline.time, file[0].outline.length))
    return [member for file in ordered for member in file]


def shuffled_sources(members: list[Member], newest_first: set[str]) -> set[str]:
    """Those in which requests stand before the unanswered ones that they go on from."""
    leads: dict[tuple[str, int], list[Member]] = {}
    for member in members:
        if (outline := member.outline).unanswered:
            key = _after(unpacked(outline.needs)[-1]) if outline.needs else outline.opening
            leads.setdefault((member.source, key), []).append(member)
    if not leads:
        return set()
    given = {key for member in members for key in member.outline.gives}
    earliest = {key: min(_rank(lead, newest_first) for lead in found) for key, found in leads.items()}
    shuffled: set[str] = set()
    openings: Counter[str] = Counter()
    contrary: Counter[str] = Counter()
    for member in members:
        source, needs = member.source, unpacked(member.outline.needs)
        if not needs or needs[-1] in given:
            continue
        key = _after(needs[-2]) if len(needs) > 1 else member.outline.opening
        if (lead := earliest.get((source, key))) is None:
            continue
        comes_later = lead > _rank(member, newest_first)
        if len(needs) > 1 or (comes_later and "" < leads[source, key][0].outline.time < member.outline.time):
            shuffled.update([source] if comes_later else [])
        else:
            openings[source] += 1
            contrary[source] += comes_later
    often = (
        name for name, count in contrary.items() if count >= max(_OPENINGS_OUT_OF_ORDER, openings[name] / 4)
    )
    return shuffled.union(often)


def _rank(member: Member, newest_first: set[str]) -> int:
    return -member.index if member.source in newest_first else member.index
