"""Joins the strands of all parts into conversations by their keys, and packs those into bundles.

Each file stands alone unless it lacks what another has, so that cassettes with the same prompts do not mix.
"""

import sqlite3
from array import array
from collections.abc import Collection, Iterator

from prefixkeep.logs import keys
from prefixkeep.logs.spinning import Index
from prefixkeep.logs.storage import no_room
from prefixkeep.logs.strands import Span

_BUNDLE_BYTES = 8 * 2**20  # well within what an auditor remembers
_JOINS = keys.MAKES | keys.REPLAYS | keys.SHARES
_REPEATED_KEYS = """
    SELECT group_concat(strand), group_concat(role) FROM marks WHERE role & ? GROUP BY key HAVING count(*) > 1
"""


class _Sets:
    """Numbers in disjoint sets, each led by its lowest."""

    def __init__(self, size: int) -> None:
        self._leaders = array("i", range(size))

    def leader(self, number: int) -> int:
        leaders = self._leaders
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    def join(self, numbers: Collection[int]) -> None:
        leaders = set(map(self.leader, numbers))
        lowest = min(leaders)
        for leader in leaders:
            self._leaders[leader] = lowest


class Grouping:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # moves to a temporary file when it outgrows its cache
        self._database.execute("CREATE TABLE marks (key INTEGER, role INTEGER, strand INTEGER)")
        self._files, self._parts = array("i"), array("i")  # these five are by strand
        self._offsets, self._lengths, self._weights = array("q"), array("q"), array("q")
        self._left_out: set[int] = set()

    def add(self, file: int, part: int, index: Index) -> None:
        first, count = len(self._files), len(index.offsets)
        marks = zip(index.keys, index.roles, index.owners, strict=True)
        try:
            self._database.executemany(f"INSERT INTO marks VALUES (?, ?, ? + {first})", marks)
        except sqlite3.OperationalError as error:
            raise no_room(error) from None
        self._files.extend([file] * count)
        self._parts.extend([part] * count)
        self._offsets += index.offsets
        self._lengths += index.lengths
        self._weights += index.weights

    def leave_out(self, parts: Collection[int]) -> None:
        self._left_out.update(parts)

    def bundles(self) -> Iterator["array[int]"]:
        """The numbers of the strands that are judged together: whole conversations of linked files."""
        try:
            families = self._families()
            conversations = self._conversations(families)
        except sqlite3.OperationalError as error:
            raise no_room(error) from None
        self._database.close()
        weights: dict[int, int] = {}  # by conversation, in the order in which they begin
        for strand, part in enumerate(self._parts):
            if part not in self._left_out:
                leader = conversations.leader(strand)
                weights[leader] = weights.get(leader, 0) + self._weights[strand]
        bundles: list[array[int]] = []
        bundle_of: dict[int, array[int]] = {}
        filling: dict[int, tuple[array[int], int]] = {}  # by family, with its weight
        for leader, weight in weights.items():
            family = families.leader(self._files[leader])
            bundle, filled = filling.get(family) or (None, 0)
            if bundle is None or filled + weight > _BUNDLE_BYTES:
                bundles.append(bundle := array("i"))
                filled = 0
            bundle_of[leader], filling[family] = bundle, (bundle, filled + weight)
        for strand, part in enumerate(self._parts):
            if part not in self._left_out:
                bundle_of[conversations.leader(strand)].append(strand)
        return iter(bundles)

    def spans(self, bundle: "array[int]") -> dict[int, list[Span]]:
        """Where its strands are, by part."""
        spans: dict[int, list[Span]] = {}
        for strand in bundle:
            spans.setdefault(self._parts[strand], []).append((self._offsets[strand], self._lengths[strand]))
        return spans

    def _families(self) -> _Sets:
        families = _Sets(max(self._files, default=0) + 1)
        if len(set(self._files)) < 2:
            return families
        for marks in self._repeated(~(keys.SHARES | keys.MENTIONS)):
            roles: dict[int, int] = {}
            for strand, role in marks:
                roles[self._files[strand]] = roles.get(self._files[strand], 0) | role
            if len(roles) > 1 and (linked := _linked(roles)):
                families.join(linked)
        return families

    def _conversations(self, families: _Sets) -> _Sets:
        conversations = _Sets(len(self._files))
        if sum(self._weights) <= _BUNDLE_BYTES:  # each family is one bundle in any case
            return conversations
        family_of = [families.leader(file) for file in range(max(self._files) + 1)]
        for marks in self._repeated(_JOINS | keys.MENTIONS):
            by_family: dict[int, list[int]] = {}
            joins = 0
            for strand, role in marks:
                by_family.setdefault(family_of[self._files[strand]], []).append(strand)
                joins |= role & _JOINS
            for strands in by_family.values() if joins else ():
                conversations.join(strands)
        return conversations

    def _repeated(self, roles: int) -> Iterator[list[tuple[int, int]]]:
        """For each key that several strands have in one of these roles: those strands, with their roles."""
        for strands, their_roles in self._database.execute(_REPEATED_KEYS, [roles]):
            marks = zip(map(int, strands.split(",")), map(int, their_roles.split(",")), strict=True)
            if self._left_out:
                yield [mark for mark in marks if self._parts[mark[0]] not in self._left_out]
            else:
                yield list(marks)


def _linked(roles: dict[int, int]) -> list[int]:
    """The files that one key links, given the roles that it has in each."""
    if any(role & (keys.MAKES | keys.REPLAYS) == keys.REPLAYS for role in roles.values()):
        return list(roles)
    following = [file for file, role in roles.items() if role == keys.FOLLOWS]
    leading = [file for file, role in roles.items() if role & keys.LACKS_ANSWER]
    return following + leading if following and leading else []
