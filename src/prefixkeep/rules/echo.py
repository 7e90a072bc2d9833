"""What a client sends back of a reply."""

from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES

_VOID_AFTER_FALLBACK = (*THINKING_TYPES, "connector_text", "tool_use")


def echo(content: list[JSON]) -> list[JSON]:
    """Returns the reply as it came, less what a model that declined had begun before the last fallback."""
    markers = [index for index, block in enumerate(content) if block.get("type") == "fallback"]
    if not markers:
        return content
    answered = [block.get("tool_use_id") for block in content]
    kept = [
        block
        for block in content[: markers[-1]]
        if block.get("type") not in _VOID_AFTER_FALLBACK
        and (block.get("type") != "server_tool_use" or block.get("id") in answered)
    ]
    return kept + content[markers[-1] :]


def is_blank(block: JSON) -> bool:
    return block.get("type") == "text" and not str(block.get("text")).strip()


def finished(content: list[JSON]) -> list[JSON]:
    """Returns a reply less the thinking that it broke off in, since a message may not end in that."""
    blocks = [block for block in content if not block.get("incomplete")]
    while blocks and (blocks[-1].get("type") in THINKING_TYPES or is_blank(blocks[-1])):
        blocks.pop()
    return blocks


def sendable(content: list[JSON]) -> list[JSON]:
    """Returns what can go back of a reply, which may be nothing."""
    # The API can return an empty text block, but refuses to take one. It is no part of the prefix.
    blocks = [block for block in finished(echo(content)) if block.get("type") != "text" or block.get("text")]
    return blocks if any(block.get("type") != "fallback" for block in blocks) else []
