"""The row of the HTML report's grid for one request."""

from prefixkeep.findings.finding import Finding
from prefixkeep.findings.grid import Cell, Row
from prefixkeep.rules.judge import Judgement, Validity
from prefixkeep.wire.exchange import Exchange

Blame = dict[Finding, list[bytes]]  # a request's findings, each with the ids of the blocks that it harms

_CELLS = {
    Validity.VALID: Cell.VALID,
    Validity.UNCHECKED: Cell.UNCHECKED,
    Validity.UNVERIFIABLE: Cell.UNVERIFIABLE,
    Validity.ORGANIZATION: Cell.DROPPED,
    Validity.MODEL: Cell.DROPPED,
    Validity.PREFIX: Cell.INVALID,
}


def row_of(
    exchange: Exchange,
    judgement: Judgement,
    conversation: int,
    columns: dict[bytes, int] | None,
    blame: Blame,
    removed: list[bytes],
) -> Row:
    """`columns` numbers the conversation's blocks, and is None if no grid is wanted."""
    return Row(
        source=exchange.source,
        index=exchange.index,
        failing=[ruling.slot.path for ruling in judgement.failing],
        model=judgement.recipient.model.id,
        status=exchange.status,
        conversation=conversation,
        findings=list(blame),
        cells=[] if columns is None else _cells(exchange, judgement, columns, removed),
    )


def _cells(
    exchange: Exchange, judgement: Judgement, columns: dict[bytes, int], removed: list[bytes]
) -> list[tuple[int, int, Cell]]:
    dropping = not (exchange.refused or judgement.recipient.lets_through) and (
        exchange.response is not None or exchange.request.behavior == "drop_block"
    )
    states = _CELLS | {Validity.PREFIX: Cell.DROPPED} if dropping else _CELLS
    blocks = [(block, Cell.LOST) for block in removed]
    blocks += [(judgement.id_of(v), states[v.validity]) for v in judgement.rulings]
    runs: list[tuple[int, int, Cell]] = []
    start, count, state = 0, 0, Cell.VALID
    for block, cell in blocks:
        column = columns.setdefault(block, len(columns))
        if column != start + count or cell is not state:
            runs.append((start, count, state))
            start, count, state = column, 0, cell
        count += 1
    return [run for run in (*runs, (start, count, state)) if run[1]]
