"""What a single message may hold, whatever the model and the betas."""

from typing import Any, NoReturn

from prefixkeep.emulator.validation import cache_markers
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import THINKING_TYPES, TOOL_CHANGE_TYPES, Message, require
from prefixkeep.rules.models import EFFORTS
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.errors import EXTRA_INPUT, ApiError

_ANYWHERE = "; the directive-only form (content: [] with output_config) is accepted at any position"
_TURN_SCOPED = "(clear_at: 'next_user_message')"
_COMPACTION_FIELDS = {"type", "content", "encrypted_content", "signature", "tool_changes", "cache_control"}
_CALL_ID = lazy_regex("^[a-zA-Z0-9_-]+$")
_STRINGS = {
    "thinking": ("thinking",),
    "tool_use": ("id", "name"),
    "server_tool_use": ("id", "name"),
    "tool_result": ("tool_use_id",),
    "mcp_tool_listing": ("mcp_server_name",),
}
_OBJECTS = {
    "tool_use": ("input",),
    "image": ("source",),
    "document": ("source",),
    "fallback": ("from", "to"),
    "tool_addition": ("tool",),
    "tool_removal": ("tool",),
}
_ONLY_FROM = {
    **dict.fromkeys((*THINKING_TYPES, "tool_use"), "assistant"),
    "tool_result": "user",
}


def refuse_placement(index: int, neighbour: str) -> NoReturn:
    """Refuses a run of system messages for what stands next to it. `index` is the end on that side."""
    problems = {
        "nothing": "use the top-level 'system' parameter for the initial system prompt",
        "assistant": (
            "role 'system' must follow a 'user' message or an 'assistant' message ending in a server tool "
            "result"
        ),
        "user": "role 'system' must precede an 'assistant' message or end the array",
    }
    raise ApiError(f"messages.{index}: {problems[neighbour]}{_ANYWHERE}")


def refuse_empty(at: str) -> NoReturn:
    raise ApiError(
        f"{at}: all messages must have non-empty content except for the optional final assistant message"
    )


def check_message(message: Message, at: str) -> None:
    data = message.data
    content = data.get("content", [])
    if message.role == "system":
        _check_system(data, at)
    elif data.get("clear_at") is not None:
        raise ApiError(f"{at}.clear_at: clear_at is only permitted on role 'system' messages")
    elif data.get("output_config") is not None:
        raise ApiError(f"{at}.output_config: {EXTRA_INPUT}")
    elif not content and message.role == "user":
        refuse_empty(at)
    if not isinstance(content, list):
        return
    for index, block in enumerate(content):
        if block["type"] in TOOL_CHANGE_TYPES and message.role != "system":
            raise ApiError(
                f"{at}.content: 'tool_addition'/'tool_removal' blocks are only permitted within "
                'role: "system" messages'
            )
        if block["type"] != "text":
            _check_block(block, message.role, f"{at}.content.{index}")
        elif not block["text"]:
            raise ApiError("messages: text content blocks must be non-empty")


def _check_block(block: JSON, role: str, at: str) -> None:
    kind = block["type"]
    if _ONLY_FROM.get(kind, role) != role:
        raise ApiError(f"{at}: `{kind}` blocks can only be in `{_ONLY_FROM[kind]}` messages")
    for key in _STRINGS.get(kind, ()):
        require(block, key, f"{at}.{kind}")
    for key in _OBJECTS.get(kind, ()):
        _expect(block, key, dict, f"{at}.{kind}")
    if kind == "tool_use" and not _CALL_ID.fullmatch(block["id"]):
        raise ApiError(f"{at}.tool_use.id: String should match pattern '{_CALL_ID.pattern}'")
    if "cache_control" in block or "tool" in block:
        cache_markers.check_block(block, at)
    if kind == "tool_result" and not isinstance(block.get("content") or "", str):
        _expect_objects(block, "content", f"{at}.{kind}")
    elif kind == "mcp_tool_listing":
        _expect_objects(block, "tools", f"{at}.{kind}")
    elif kind == "compaction":
        if extra := sorted(block.keys() - _COMPACTION_FIELDS):
            raise ApiError(f"{at}.compaction.{extra[0]}: {EXTRA_INPUT}")
        if block.get("content") is not None:
            require(block, "content", f"{at}.{kind}")
        if block.get("tool_changes") is not None:
            for change in _expect_objects(block, "tool_changes", f"{at}.{kind}"):
                _expect(change, "tool", dict, f"{at}.{kind}.tool_changes")


def _expect(data: JSON, key: str, kind: type, at: str) -> Any:
    if not isinstance(data.get(key), kind):
        wanted = "dictionary" if kind is dict else "list"
        raise ApiError(
            f"{at}.{key}: {f'Input should be a valid {wanted}' if key in data else 'Field required'}"
        )
    return data[key]


def _expect_objects(data: JSON, key: str, at: str) -> list[JSON]:
    items: list[JSON] = _expect(data, key, list, at)
    for index, item in enumerate(items):
        if not isinstance(item, dict):
            raise ApiError(f"{at}.{key}.{index}: Input should be a valid dictionary")
    return items


def _check_system(data: JSON, at: str) -> None:
    content, config = data.get("content", []), data.get("output_config")
    blocks = content if isinstance(content, list) else []
    if data.get("clear_at") not in (None, "next_user_message", "never"):
        raise ApiError(f"{at}.clear_at: Input should be 'next_user_message' or 'never'")
    if config is not None and _expect(data, "output_config", dict, at).get("effort") not in (*EFFORTS, None):
        raise ApiError(
            f"{at}.output_config.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'"
        )
    if any(block["type"] not in ("text", *TOOL_CHANGE_TYPES) for block in blocks):
        raise ApiError(f"{at}: role 'system' supports text, tool_addition, and tool_removal blocks only")
    if any(block["type"] == "text" and block["text"].isspace() for block in as_blocks(content)):
        raise ApiError(f"{at}: system text blocks must contain non-whitespace text")
    if data.get("clear_at") == "next_user_message":
        if config is not None:
            raise ApiError(
                f"{at}: output_config is not permitted on a turn-scoped system message {_TURN_SCOPED}"
            )
        for index, block in enumerate(blocks):
            if block["type"] != "text":
                raise ApiError(f"{at}: a turn-scoped system message supports text blocks only {_TURN_SCOPED}")
            if block.get("cache_control") is not None:
                raise ApiError(
                    f"{at}.content.{index}: cache_control is not permitted on a turn-scoped system message "
                    f"{_TURN_SCOPED}"
                )
    if not content and not config:
        raise ApiError(f"{at}: system content must contain at least one block")
