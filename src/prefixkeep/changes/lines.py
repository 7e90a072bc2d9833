"""Aligns two sequences, such as the lines of two prompts, in time that grows with their length.

`difflib` alone can take the cube of that. So items that both sides have exactly once pin the alignment down,
and only short stretches between them are left to `difflib`.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from prefixkeep.support.text import shared_ends

_ROUNDS = 6
_SHORT = 40


class Hunk(NamedTuple):
    """The items at `old` have become those at `new`. One of the two may be empty."""

    old: range
    new: range


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Hunk]:
    """Returns what differs, in order."""
    return list(_hunks(old, new, 0, 0, _ROUNDS))


def _hunks(old: Sequence[Hashable], new: Sequence[Hashable], i: int, j: int, rounds: int) -> Iterator[Hunk]:
    start, end = shared_ends(old, new)
    old, new, i, j = old[start : len(old) - end], new[start : len(new) - end], i + start, j + start
    is_simple = not (old and new) or len(old) == len(new) == 1
    if not is_simple and rounds and (anchors := _anchors(old, new)):
        left = right = 0
        for one, other in [*anchors, (len(old), len(new))]:
            if one > left or other > right:
                yield from _hunks(old[left:one], new[right:other], i + left, j + right, rounds - 1)
            left, right = one + 1, other + 1
    elif not is_simple and max(len(old), len(new)) <= _SHORT:
        for tag, one, one_end, other, other_end in SequenceMatcher(None, old, new, False).get_opcodes():
            if tag != "equal":
                yield Hunk(range(i + one, i + one_end), range(j + other, j + other_end))
    elif old or new:
        yield Hunk(range(i, i + len(old)), range(j, j + len(new)))


def _anchors(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Returns the places of the most items that each side has once, and that both have in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {item: place for place, item in enumerate(new) if in_new[item] == in_old[item] == 1}
    pairs = [(place, places[item]) for place, item in enumerate(old) if item in places]
    ends: list[int] = []  # for each length, the pair that ends the best rising run of that length
    previous: list[int] = []
    for number, (_, place) in enumerate(pairs):
        length = bisect_left(ends, place, key=lambda end: pairs[end][1])
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [number]
    run, number = [], ends[-1] if ends else -1
    while number >= 0:
        run.append(pairs[number])
        number = previous[number]
    return run[::-1]
