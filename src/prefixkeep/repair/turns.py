"""Assistant turns as they were returned, or without some of their thinking."""

from collections.abc import Collection, Sequence

from msgspec import Raw

from prefixkeep.history.body import decode_json
from prefixkeep.repair.inputs import Readers
from prefixkeep.repair.rounds import Outgoing
from prefixkeep.rules.canonical import as_blocks
from prefixkeep.rules.content import THINKING_TYPES

NOT_SENT = Raw()  # a message that has nothing left keeps its place among the pieces


def restored(stored: Sequence[bytes], own: Sequence[Outgoing], readers: Readers) -> list[Outgoing]:
    """Returns the stored turn in place of the client's, who may have scrubbed the text of its thinking."""
    blocks = [block for piece in own for block in piece.message.blocks]
    texts = {block.signature: block.data["thinking"] for block in blocks if block.data.get("thinking")}
    messages = [decode_json(raw) for raw in stored]
    for block in (block for message in messages for block in as_blocks(message["content"])):
        if block.get("signature") in texts:
            block["thinking"] = texts[block["signature"]]
    return [readers.piece(message, own[0].place if own else None) for message in messages]


def without_thinking(piece: Outgoing, readers: Readers, only: Collection[int] | None = None) -> Outgoing:
    """Returns the message without its thinking, or without the blocks whose index is in `only`."""
    doomed = {block.index for block in piece.message.blocks if block.type in THINKING_TYPES}
    doomed = doomed if only is None else doomed & set(only)
    if not doomed:
        return piece
    data = piece.message.data
    content = [block for index, block in enumerate(data["content"]) if index not in doomed]
    left = readers.piece(data | {"content": content}, piece.place)
    return left if left.message.blocks else Outgoing(left.message, left.place, NOT_SENT)


def up_to_last_thinking(pieces: Sequence[Outgoing]) -> list[object]:
    """Returns what the turn's own thinking is bound to."""
    blocks = [block for piece in pieces for block in piece.message.blocks]
    while blocks and blocks[-1].type not in THINKING_TYPES:
        blocks.pop()
    return [
        (block.type, block.signature, bool(block.size)) if block.signature is not None else block.digest
        for block in blocks
    ]
