"""What a client sends back of a reply."""

from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES

_VOID_AFTER_FALLBACK = (*THINKING_TYPES, "connector_text", "tool_use")


def echo(content: list[JSON]) -> list[JSON]:
    """The reply as it came, less what a model that declined had begun before the last fallback."""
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
