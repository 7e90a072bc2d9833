"""What a single message may hold, whatever the model and the betas."""

from typing import Any, NoReturn

from prefixkeep.emulator.validation import cache_markers
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import THINKING_TYPES, TOOL_CHANGE_TYPES, Message
from prefixkeep.rules.models import EFFORTS
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.errors import EXTRA_INPUT, ApiError

_ANYWHERE = "; the directive-only form (content: [] with output_config) is accepted at any position"
_TURN_SCOPED = "(clear_at: 'next_user_message')"
_COMPACTION_FIELDS = {"type", "content", "encrypted_content", "signature", "tool_changes", "cache_control"}
_CALL_ID = lazy_regex("^[a-zA-Z0-9_-]+$")
_REQUIRED: dict[str, dict[str, type]] = {
    "thinking": {"thinking": str},
    "tool_use": {"id": str, "name": str, "input": dict},
    "server_tool_use": {"id": str, "name": str},
    "tool_result": {"tool_use_id": str},
    "mcp_tool_listing": {"mcp_server_name": str},
    "fallback": {"from": dict, "to": dict},
    "image": {"source": dict},
    "document": {"source": dict},
    "tool_addition": {"tool": dict},
    "tool_removal": {"tool": dict},
}
_TYPE_NAMES: dict[type, str] = {str: "string", dict: "dictionary", list: "list"}
_ONLY_FROM = dict.fromkeys((*THINKING_TYPES, "tool_use"), "assistant") | {"tool_result": "user"}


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
        if (kind := block["type"]) == "text":
            if not block["text"]:
                raise ApiError("messages: text content blocks must be non-empty")
        elif kind in TOOL_CHANGE_TYPES and message.role != "system":
            raise ApiError(
                f"{at}.content: 'tool_addition'/'tool_removal' blocks are only permitted within "
                'role: "system" messages'
            )
        else:
            _check_block(block, kind, message.role, f"{at}.content.{index}")


def _check_block(block: JSON, kind: str, role: str, at: str) -> None:
    if _ONLY_FROM.get(kind, role) != role:
        raise ApiError(f"{at}: `{kind}` blocks can only be in `{_ONLY_FROM[kind]}` messages")
    for key, wanted in _REQUIRED.get(kind, {}).items():
        if type(block.get(key)) is not wanted:
            _expect(block, key, wanted, f"{at}.{kind}")
    if kind == "tool_use" and not _CALL_ID.fullmatch(block["id"]):
        raise ApiError(f"{at}.tool_use.id: String should match pattern '{_CALL_ID.pattern}'")
    if "cache_control" in block or "tool" in block:
        cache_markers.check_block(block, at)
    if kind == "tool_result" and not isinstance(block.get("content") or "", str):
        _expect_objects(block, "content", f"{at}.{kind}")
    elif kind == "mcp_tool_listing":
        _expect_objects(block, "tools", f"{at}.{kind}")
    elif kind == "compaction":
        _check_compaction(block, f"{at}.{kind}")


def _check_compaction(block: JSON, at: str) -> None:
    if extra := sorted(block.keys() - _COMPACTION_FIELDS):
        raise ApiError(f"{at}.{extra[0]}: {EXTRA_INPUT}")
    if block.get("content") is not None:
        _expect(block, "content", str, at)
    if block.get("tool_changes") is not None:
        for change in _expect_objects(block, "tool_changes", at):
            _expect(change, "tool", dict, f"{at}.tool_changes")


def _expect(data: JSON, key: str, kind: type, at: str) -> Any:
    if not isinstance(data.get(key), kind):
        problem = f"Input should be a valid {_TYPE_NAMES[kind]}" if key in data else "Field required"
        raise ApiError(f"{at}.{key}: {problem}")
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
