"""The canonical form: two values that the API treats as equal become the same bytes.

It is for comparing only. Whatever is stored or forwarded is the original.
"""

from hashlib import sha256
from typing import Any

import msgspec

JSON = dict[str, Any]

MAX_NESTING = 128
DIRECT_CALLER = {"type": "direct"}

# The API defines what lies under these keys. Under any other (`input`, `input_schema`, a field
# we do not know) a null or a `cache_control` is the user's content.
_API_DEFINED = frozenset(
    {"caller", "citations", "content", "default_config", "from", "source", "to", "tool"}
    | {"tool_changes", "tool_references", "tools", "user_location"}
)
_KNOWN_BLOCKS = frozenset(
    {"compaction", "document", "fallback", "image", "mcp_tool_listing", "search_result", "text"}
    | {"tool_addition", "tool_removal"}
)
_BLOCK_DEFAULTS: JSON = {"citations": [], "is_error": False, "tool_changes": []}
_TOOL_DEFAULTS: JSON = {
    "allowed_callers": ["direct"],
    "defer_loading": False,
    "description": "",
    "eager_input_streaming": False,
    "strict": False,
    "type": "custom",
}
_BARE_RESULT = frozenset({"type", "tool_use_id", "content"})
_CALL_FIELDS = frozenset({"type", "id", "name", "input", "caller"})
_HOLDS_BLOCKS = ("tool_result", "mcp_tool_result", "content")

encode = msgspec.json.Encoder(order="sorted").encode


class Malformed(ValueError):
    """A request whose shape the API would refuse, worded as the API words it."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path}: {problem}" if path else problem)
        self.path, self.problem = path, problem

    def under(self, parent: str) -> "Malformed":
        return Malformed(f"{parent}.{self.path}" if self.path else parent, self.problem)


def digest(data: bytes) -> bytes:
    return sha256(data).digest()[:16]


def plain(value: Any, depth: int = 0) -> Any:
    """Returns user content with `1.0` read as `1`."""
    if isinstance(value, str):
        return value
    _check_depth(depth)
    if isinstance(value, dict):
        return {key: item if type(item) is str else plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def canonical_block(block: JSON) -> JSON | None:
    """Returns the block as it is compared, or None if the API ignores it."""
    kind = block["type"]
    if kind == "text" and len(block) == 2 and isinstance(text := block.get("text"), str):  # most are so
        return {"type": kind, "text": text} if (text := text.strip()) else None
    if kind == "tool_result" and block.keys() == _BARE_RESULT:  # and most of these are so
        call, text = block["tool_use_id"], block["content"]
        if isinstance(call, str) and isinstance(text, str) and (text := text.strip()):
            return {"type": kind, "tool_use_id": call, "content": [{"type": "text", "text": text}]}
    if kind == "tool_use" and _is_plain_call(block):
        return block | {"input": plain(block["input"], 1)}
    if kind not in _KNOWN_BLOCKS and not kind.endswith(("tool_use", "tool_result")):
        return _members(block, {}, frozenset(), 0)
    result = _object(block, 0)
    if (kind == "text" and _is_blank(result)) or (kind == "compaction" and "content" not in result):
        return None
    if kind == "fallback":
        result.pop("trigger", None)
    return result


def canonical_tool(tool: JSON, depth: int = 0) -> JSON:
    return _members(tool, _TOOL_DEFAULTS, _API_DEFINED, depth)


def as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _structure(value: Any, depth: int) -> Any:
    _check_depth(depth)
    if isinstance(value, list):
        return [form for item in value if not _is_blank(form := _structure(item, depth + 1))]
    return _object(value, depth) if isinstance(value, dict) else plain(value)


def _object(value: JSON, depth: int) -> JSON:
    kind = value.get("type")
    if kind == "tool_definition" and isinstance(value.get("definition"), dict):
        return {"type": kind, "definition": canonical_tool(value["definition"], depth + 1)}
    result = _members(value, _BLOCK_DEFAULTS, _API_DEFINED, depth)
    if kind == "text" and isinstance(result.get("text"), str):
        result["text"] = result["text"].strip()
    elif kind in _HOLDS_BLOCKS:
        content = result.pop("content", [])
        if isinstance(content, str):
            content = [{"type": "text", "text": text}] if (text := content.strip()) else []
        if content != []:
            result["content"] = content
    return result


def _members(value: JSON, defaults: JSON, api_defined: frozenset[str], depth: int) -> JSON:
    result = value.copy()
    result.pop("cache_control", None)
    for key, item in value.items():
        if isinstance(item, str) and key not in defaults:
            continue
        if item is None or key == "cache_control" or (key in defaults and defaults[key] == item):
            result.pop(key, None)
        else:
            result[key] = _structure(item, depth + 1) if key in api_defined else plain(item, depth + 1)
    return result


def _is_plain_call(block: JSON) -> bool:
    return (
        block.keys() <= _CALL_FIELDS
        and type(block.get("id")) is type(block.get("name")) is str
        and type(block.get("input")) is dict
        and block.get("caller", DIRECT_CALLER) == DIRECT_CALLER
    )


def _is_blank(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "text" and block.get("text") == ""


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise Malformed("", f"Input is nested more than {MAX_NESTING} levels deep")
