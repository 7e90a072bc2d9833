"""A request as a flat list of blocks, which is what the diff compares."""

from collections.abc import Iterable

from msgspec import Struct

from prefixkeep.rules import appends
from prefixkeep.rules.canonical import JSON, digest
from prefixkeep.rules.content import THINKING_TYPES, Block, Message, System

HEAD = -1  # the `message` of the item that stands for the system prompt


class Item(Struct, frozen=True, gc=False):
    """One block in its place."""

    role: str
    type: str
    digest: bytes
    message: int
    block: int
    id: str  # a call's id, the id that a result answers, or a signature
    data: JSON  # the block as it was sent
    settings: JSON  # of a system message: all of it but its content

    @property
    def path(self) -> str:
        return "system" if self.message == HEAD else f"messages.{self.message}.content.{self.block}"

    @property
    def text(self) -> str:
        """The text of a text block or of the prompt. It is empty for any other item."""
        return str(self.data.get("text", ""))

    @property
    def is_scoped(self) -> bool:
        return appends.is_scoped(self.settings)


def items_of(messages: Iterable[Message], start: int = 0) -> list[Item]:
    """Returns the blocks of these messages, the first of which has the index `start`."""
    items = []
    for index, message in enumerate(messages, start):
        for block in message.blocks:
            item = block.item
            if item is None or item.message != index:
                item = block.item = _item_of(block, message, index)
            items.append(item)
    return items


def _item_of(block: Block, message: Message, index: int) -> Item:
    role, data, settings = message.role, block.data, {}
    if role == "system":
        settings = {key: value for key, value in message.data.items() if key != "content"}
    if block.type in THINKING_TYPES:  # its text is usually empty, so the signature stands for it
        name = block.signature or ""
        own = digest(name.encode())
    else:
        name, own = str(data.get("id") or data.get("tool_use_id") or ""), block.digest
    return Item(role, block.type, own, index, block.index, name, data, settings)


def prompt_item(system: System) -> Item:
    return Item("system", "prompt", system.digest, HEAD, 0, "", {"text": system.text}, {})
