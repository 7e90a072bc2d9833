"""What became of each block in each request."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from prefixkeep.findings.finding import Finding


class Cell(StrEnum):
    VALID = "valid"
    INVALID = "invalid"
    DROPPED = "dropped"
    LOST = "lost"
    UNVERIFIABLE = "unverifiable"
    UNCHECKED = "unchecked"


class Column(NamedTuple):
    """One thinking block of a conversation. Each request says how far it lies from this place."""

    number: int
    message: int
    block: int


Columns = dict[bytes, int]  # by the block's id


class Row(Struct):
    """One request."""

    source: str
    index: int
    failing: list[str]
    model: str
    status: int | None
    conversation: int
    findings: list[Finding]
    cells: list[tuple[int, int, Cell]]  # first column, how many, state


class Moment(Struct):
    """One call, judged or not, as it bears on the verdict."""

    time: str | None
    status: int | None
    checked: bool
    unchecked: str | None  # why it could hide an edit
    findings: list[Finding]
