"""A request as a flat list of blocks, which is what the diff compares."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from prefixkeep.rules.canonical import JSON, canonical_tool, digest, encode
from prefixkeep.rules.content import THINKING_TYPES, Message, System

PROMPT = "prompt"
TOOL = "tool"
HEAD = -1  # the `message` of the prompt and of each tool


class Item(Struct, frozen=True, gc=False):
    """One block in its place. A store that keeps only digests leaves out `data` and `settings`."""

    role: str
    type: str
    digest: bytes
    message: int
    block: int
    id: str = ""  # a call's id, the id that a result answers, a signature, or a tool's name
    data: JSON | None = None
    settings: JSON | None = None  # of a system message: all of it but its content

    @property
    def path(self) -> str:
        if self.message == HEAD:
            return "system" if self.type == PROMPT else "tools"
        return f"messages.{self.message}.content.{self.block}"

    @property
    def content(self) -> JSON:
        """The block as it was sent. It is empty where only the digest is known."""
        return self.data or {}

    @property
    def text(self) -> str:
        """The text of a text block or of the prompt. It is empty for any other item."""
        return str(self.content.get("text", ""))


def items_of(messages: Iterable[Message], start: int = 0) -> list[Item]:
    """Returns the blocks of these messages, the first of which has the index `start`."""
    items = []
    for index, message in enumerate(messages, start):
        role, settings = message.role, None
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


def head_items(system: System, tools: Mapping[str, JSON]) -> list[Item]:
    """Returns an item for the prompt and one for each tool. They go before those of the messages."""
    items = [Item("system", PROMPT, system.digest, HEAD, 0, "", {"text": system.text})]
    for index, (name, tool) in enumerate(tools.items()):
        items.append(Item("system", TOOL, digest(encode(canonical_tool(tool))), HEAD, index, name, tool))
    return items
