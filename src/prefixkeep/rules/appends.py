"""The system messages that take the place of an edit, and where one may stand."""

from prefixkeep.rules.canonical import JSON


def instruction(content: str | list[JSON]) -> JSON:
    """Text, tool changes or both. It holds until a later one says otherwise."""
    return {"role": "system", "content": content}


def reminder(text: str) -> JSON:
    """Shown until the next user message. It has to stay in the history afterwards."""
    return {"role": "system", "clear_at": "next_user_message", "content": text}


def effort(level: str) -> JSON:
    return {"role": "system", "content": [], "output_config": {"effort": level}}


def may_follow(role: str, last_block: str, *, text_only: bool = True) -> bool:
    """Whether a system message with content may follow a message of this role that ends in this block."""
    return role == "user" or (role == "assistant" and text_only and last_block.endswith("_tool_result"))
