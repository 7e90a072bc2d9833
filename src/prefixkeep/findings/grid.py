"""What became of each block in each request."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from prefixkeep.findings.finding import Finding
from prefixkeep.rules.prices import Usage

MAX_FAILING = 100  # paths a request; all of them would grow with the square of a conversation's length


class Cell(StrEnum):
    VALID = "valid"
    INVALID = "invalid"
    DROPPED = "dropped"
    LOST = "lost"
    REPAIRED = "repaired"
    UNVERIFIABLE = "unverifiable"
    UNCHECKED = "unchecked"


class Column(NamedTuple):
    """One thinking block of a conversation. Each request says how far it lies from this place."""

    number: int
    message: int
    block: int


Columns = dict[bytes, Column]  # by the block's id


class Run(NamedTuple):
    """Cells side by side that are alike, so that a row's size does not grow with the conversation."""

    start: int
    length: int
    state: Cell
    findings: tuple[int, ...]  # places in the row's findings
    message_shift: int | None  # None for a block that the request does not hold
    block_shift: int


class Row(Struct):
    """One request."""

    source: str
    index: int
    failing: list[str]  # the first MAX_FAILING
    failing_count: int
    time: str | None
    model: str
    status: int | None
    conversation: int
    findings: list[Finding]
    cells: list[Run]
    columns: Columns | None  # shared by the rows of a conversation
    app: str = ""
    usage: Usage | None = None  # these two are for the plot
    wasted_tokens: int = 0


class Moment(Struct):
    """One call, judged or not, as it bears on the verdict."""

    time: str | None
    status: int | None
    checked: bool
    unchecked: str | None  # why it could hide an edit
    findings: list[Finding]
