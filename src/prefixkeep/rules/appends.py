"""The system messages that take the place of an edit, and where one may stand."""

from prefixkeep.rules.canonical import JSON

NEXT_USER_MESSAGE = "next_user_message"


def instruction(content: str | list[JSON]) -> JSON:
    """Builds a system message of text or tool changes, which holds until a later one revokes it."""
    return {"role": "system", "content": content}


def reminder(text: str | list[JSON]) -> JSON:
    """Builds a system message that is shown until the next user message, and stays in the history."""
    return {"role": "system", "clear_at": NEXT_USER_MESSAGE, "content": text}


def is_scoped(message: JSON) -> bool:
    return message.get("clear_at") == NEXT_USER_MESSAGE


def effort(level: str) -> JSON:
    return {"role": "system", "content": [], "output_config": {"effort": level}}


def may_follow(role: str, last_block: str, *, text_only: bool = True) -> bool:
    """Tells whether a system message with content may follow this role and this last block."""
    return role == "user" or (role == "assistant" and text_only and last_block.endswith("_tool_result"))
