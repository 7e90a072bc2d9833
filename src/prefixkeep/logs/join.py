"""Joins the conversations of all parts by their marks, and says which have to go through the second pass.

Each file stands alone unless it lacks what another has, so that cassettes with the same prompts do not mix.
The files that belong together are a family.
"""

from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from prefixkeep.logs import marks
from prefixkeep.logs.first_pass import Findable
from prefixkeep.logs.spill import Span
from prefixkeep.logs.storage import no_room

if TYPE_CHECKING:
    import sqlite3

_BUNDLE_BYTES = 8 * 2**20  # well within what an auditor remembers
_ALWAYS_JOINS = marks.MAKES | marks.REPLAYS | marks.SHARES
_LINKS_FILES = marks.MAKES | marks.REPLAYS | marks.ANSWERS | marks.LACKS_ANSWER | marks.FOLLOWS
_ONLY_OFFERS = {marks.MAKES, marks.MENTIONS, marks.ANSWERS}
_REPEATED_MARKS = """
    SELECT group_concat(conversation), group_concat(role) FROM marks WHERE role & ?
    GROUP BY key HAVING min(conversation) < max(conversation)
"""


class Joined(NamedTuple):
    void: set[tuple[int, int]]  # the parts and bundles whose report from the first pass does not stand
    bundles: list[dict[int, list[Span]]]  # for the second pass: where their pieces are, by part


class _Sets:
    """Keeps numbers in disjoint sets, each led by its lowest."""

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


def join(parts: dict[int, Findable], file_of: dict[int, int]) -> Joined:
    """Takes the parts, and the number of each one's file, by the parts' numbers."""
    files, firsts = array("i"), {}  # Conversations are numbered through all parts from here on.
    for part, findable in parts.items():
        firsts[part] = len(files)
        files.extend([file_of[part]] * len(findable.bundle_of))
    families, groups = _Sets(max(files, default=0) + 1), _Sets(len(files))
    if any(each.unfinished or not _ONLY_OFFERS.issuperset(each.marks.roles) for each in parts.values()):
        _join_by_marks({firsts[part]: each.marks for part, each in parts.items()}, files, families, groups)
    sizes = Counter(map(groups.leader, range(len(files))))
    void = {
        (part, bundle)
        for part, findable in parts.items()
        for conversation, bundle in enumerate(findable.bundle_of, firsts[part])
        if bundle in findable.unfinished or sizes[groups.leader(conversation)] > 1
    }
    pieces = [
        (groups.leader(firsts[part] + piece.conversation), part, piece)
        for part, findable in parts.items()
        for piece in findable.pieces
        if (part, findable.bundle_of[piece.conversation]) in void
    ]
    weights: Counter[int] = Counter()
    for group, _, piece in pieces:
        weights[group] += piece.weight
    numbers = _packed({group: (families.leader(files[group]), weights[group]) for group in sorted(weights)})
    bundles: list[dict[int, list[Span]]] = [{} for _ in set(numbers.values())]
    for group, part, piece in pieces:
        bundles[numbers[group]].setdefault(part, []).append(piece.span)
    return Joined(void, bundles)


def _packed(groups: dict[int, tuple[int, int]]) -> dict[int, int]:
    """Takes each group's family and weight, and returns the number of its bundle."""
    numbers, count = {}, 0
    filling: dict[int, tuple[int, int]] = {}  # each family's latest bundle, with its weight
    for group, (family, weight) in groups.items():
        number, filled = filling.get(family, (0, _BUNDLE_BYTES))
        if filled + weight > _BUNDLE_BYTES:
            number, filled, count = count, 0, count + 1
        numbers[group], filling[family] = number, (number, filled + weight)
    return numbers


def _join_by_marks(
    tables: dict[int, marks.Marks], files: "array[int]", families: _Sets, groups: _Sets
) -> None:
    """Takes the marks of each part under the number of its first conversation."""
    import sqlite3

    database = sqlite3.connect("")  # It moves to a temporary file when it outgrows its cache.
    try:
        database.execute("CREATE TABLE marks (key INTEGER, role INTEGER, conversation INTEGER)")
        for first, table in tables.items():
            rows = zip(table.keys, table.roles, table.conversations, strict=True)
            database.executemany(f"INSERT INTO marks VALUES (?, ?, ? + {first})", rows)
        if len(set(files)) > 1:
            for having in _repeated(database, _LINKS_FILES):
                _link_files(having, files, families)
        family_of = [families.leader(file) for file in range(max(files) + 1)]
        for having in _repeated(database, ~marks.FOLLOWS):
            by_family: dict[int, list[int]] = {}
            roles = 0
            for conversation, role in having:
                by_family.setdefault(family_of[files[conversation]], []).append(conversation)
                roles |= role
            if roles & _ALWAYS_JOINS or (roles & marks.FOLLOWS_UNSIGNED and roles & marks.ANSWERS):
                for conversations in by_family.values():
                    groups.join(conversations)
    except sqlite3.OperationalError as error:
        raise no_room(error) from None
    finally:
        database.close()


def _repeated(database: "sqlite3.Connection", roles: int) -> Iterator[list[tuple[int, int]]]:
    """For each mark that several conversations have in one of these roles, yields them with their roles."""
    for conversations, their_roles in database.execute(_REPEATED_MARKS, [roles]):
        yield list(zip(map(int, conversations.split(",")), map(int, their_roles.split(",")), strict=True))


def _link_files(having: list[tuple[int, int]], files: "array[int]", families: _Sets) -> None:
    roles: dict[int, int] = {}
    for conversation, role in having:
        roles[files[conversation]] = roles.get(files[conversation], 0) | role
    following = [file for file, role in roles.items() if role == marks.FOLLOWS]
    leading = [file for file, role in roles.items() if role & marks.LACKS_ANSWER]
    if marks.REPLAYS in roles.values():
        families.join(roles)
    elif following and leading:
        families.join(following + leading)
