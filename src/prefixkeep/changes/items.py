"""A request as a flat list of blocks, which is what the diff compares."""

from collections.abc import Iterable

from msgspec import Struct

from prefixkeep.rules import appends
from prefixkeep.rules.canonical import JSON, digest
from prefixkeep.rules.content import THINKING_TYPES, Message, System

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
        role, settings = message.role, {}
        if role == "system":
            settings = {key: value for key, value in message.data.items() if key != "content"}
        for block in message.blocks:
            kind, data = block.type, block.data
            if kind in THINKING_TYPES:  # its text is usually empty, so the signature stands for it
                name = block.signature or ""
                own = digest(name.encode())
            else:
                name, own = str(data.get("id") or data.get("tool_use_id") or ""), block.digest
            items.append(Item(role, kind, own, index, block.index, name, data, settings))
    return items


def prompt_item(system: System) -> Item:
    return Item("system", "prompt", system.digest, HEAD, 0, "", {"text": system.text}, {})
