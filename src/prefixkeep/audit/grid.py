"""The row of the HTML report's grid for one request."""

from prefixkeep.audit.observation import Observation
from prefixkeep.findings.grid import MAX_FAILING, Cell, Column, Columns, Row, Run
from prefixkeep.rules.judge import Validity
from prefixkeep.rules.prefix import Slot
from prefixkeep.wire.exchange import Exchange

_Look = tuple[Cell, tuple[int, ...], int | None, int]  # what the cells of a run share

_CELLS = {
    Validity.VALID: Cell.VALID,
    Validity.UNCHECKED: Cell.UNCHECKED,
    Validity.UNVERIFIABLE: Cell.UNVERIFIABLE,
    Validity.ORGANIZATION: Cell.DROPPED,
    Validity.MODEL: Cell.DROPPED,
    Validity.PREFIX: Cell.INVALID,
}


def row_of(seen: Observation, columns: Columns | None) -> Row:
    """Makes a request's row. `columns` numbers the conversation's blocks, if a grid is wanted."""
    exchange, failing = seen.exchange, seen.judgement.failing
    row = Row(
        source=exchange.source,
        index=exchange.index,
        failing=[exchange.own_path(ruling.slot.path) for ruling in failing[:MAX_FAILING]] if failing else [],
        failing_count=len(failing),
        time=exchange.time,
        model=seen.judgement.recipient.model.id,
        status=exchange.status,
        conversation=seen.conversation.number,
        findings=list(seen.findings),
        cells=[] if columns is None else _cells(seen, columns),
        columns=columns,
        app=exchange.app,
    )
    if columns is not None and seen.bill:
        row.usage, row.wasted_tokens = seen.bill.usage, seen.bill.wasted_tokens
    return row


def _cells(seen: Observation, columns: Columns) -> list[Run]:
    exchange, judgement, kept = seen.exchange, seen.judgement, seen.kept
    dropping = not (exchange.refused or judgement.recipient.lets_through) and (
        exchange.response is not None or exchange.request.behavior == "drop_block"
    )
    states = _CELLS | {Validity.PREFIX: Cell.DROPPED} if dropping else _CELLS
    harmed_by: dict[bytes, tuple[int, ...]] = {}
    for number, blocks in enumerate(seen.findings.values()):
        for block in set(blocks):
            harmed_by[block] = (*harmed_by.get(block, ()), number)

    cells: list[tuple[int, _Look]] = []
    for block in seen.removed:
        column = columns.setdefault(block, Column(len(columns), 0, 0))
        state = Cell.REPAIRED if block in kept else Cell.LOST
        cells.append((column.number, (state, harmed_by.get(block, ()), None, 0)))
    shift = 0
    for ruling in judgement.rulings:
        block, (message, index) = judgement.id_of(ruling), _place(exchange, ruling.slot)
        if block not in columns:  # placed by its neighbour's shift, so that a sliding window makes one run
            columns[block] = Column(len(columns), message - shift, index)
        column = columns[block]
        shift = message - column.message
        state = Cell.REPAIRED if block in kept else states[ruling.validity]
        look = (state, harmed_by.get(block, ()), shift, index - column.block)
        cells.append((column.number, look))
    return _runs(cells)


def _place(exchange: Exchange, slot: Slot) -> tuple[int, int]:
    """Returns the block's place in the client's own body."""
    if not exchange.paths.skipped:
        return slot.message, slot.block.index
    _, message, _, block = exchange.own_path(slot.path).split(".")
    return int(message), int(block)


def _runs(cells: list[tuple[int, _Look]]) -> list[Run]:
    runs, first = [], 0
    for position, (column, look) in enumerate(cells, 1):
        if position == len(cells) or cells[position] != (column + 1, look):
            runs.append(Run(cells[first][0], position - first, *look))
            first = position
    return runs
