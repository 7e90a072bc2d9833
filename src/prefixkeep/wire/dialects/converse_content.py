"""Converse's content blocks as those of the Messages API, and back.

A field that we do not know is carried over, so that a change to it counts as an edit.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prefixkeep.rules.binding import EMULATOR_MARK
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.content import THINKING_TYPES, require

CACHE_POINT = "cachePoint"
_EMULATOR_BLOB = b64encode(EMULATOR_MARK.encode()).decode()


def read_list(items: Any, at: str, read: Callable[[str, Any], JSON]) -> tuple[list[JSON], list[int]]:
    """Returns the elements of `content`, `system` or `tools`, and where their cache points were."""
    if not isinstance(items, list):
        raise Malformed(at, "Field required" if items is None else "Input should be a valid list")
    elements: list[JSON] = []
    cache_points = []
    for index, item in enumerate(items):
        try:
            name, value = member(item)
            if name == CACHE_POINT:
                cache_points.append(index)
                if elements and elements[-1].get("type") not in THINKING_TYPES:
                    ttl = value.get("ttl") if isinstance(value, dict) else None
                    elements[-1]["cache_control"] = {"type": "ephemeral"} | ({"ttl": ttl} if ttl else {})
            else:
                elements.append(read(name, value))
        except Malformed as error:
            raise error.under(f"{at}.{index}") from None
        except RecursionError:
            raise Malformed(at, "Input is nested too deeply") from None
    return elements, cache_points


def member(union: Any) -> tuple[str, Any]:
    """Returns the one key that is set, ignoring the `type` that some clients leave beside it."""
    members = [item for item in as_object(union).items() if item[1] is not None and item[0] != "type"]
    if len(members) > 1:
        members = [item for item in members if is_block(item[0])]
    if len(members) != 1:
        raise Malformed("", "exactly one of the element's keys must be set")
    return members[0]


def is_block(name: str) -> bool:
    return name in _READERS or name in ("text", CACHE_POINT)


def as_object(value: Any, at: str = "") -> JSON:
    if not isinstance(value, dict):
        raise Malformed(at, "Input should be a valid dictionary")
    return value


def read_block(name: str, value: Any) -> JSON:
    if name == "text":
        return {"type": "text", "text": require({name: value}, name)}
    if name not in _READERS:  # a `json` result, audio, video
        return {"type": name, name: value}
    try:
        return _READERS[name](as_object(value))
    except Malformed as error:
        raise error.under(name) from None


def renamed(value: JSON, **names: str) -> JSON:
    return {names.get(key, key): item for key, item in value.items() if item is not None}


def _reasoning(value: JSON) -> JSON:
    name, content = member(value)
    if name == "redactedContent":
        return {"type": "redacted_thinking", "data": _from_blob(content)}
    return renamed(as_object(content, name), text="thinking") | {"type": "thinking"}


def _to_blob(data: str) -> str:
    """SDKs decode `redactedContent` from base64, and some frameworks take the bytes for text."""
    return b64encode(data.encode()).decode() if data.startswith(EMULATOR_MARK) else data


def _from_blob(blob: Any) -> Any:
    """Decodes a blob only if it is the emulator's own. A real one stays as it is."""
    if isinstance(blob, str) and blob.startswith(_EMULATOR_BLOB):
        with suppress(ValueError):
            return b64decode(blob, validate=True).decode()
    return blob


def _tool_use(value: JSON) -> JSON:
    require(value, "toolUseId")
    require(value, "name")
    kind = "server_tool_use" if value.get("type") == "server_tool_use" else "tool_use"
    return renamed(value, toolUseId="id") | {"type": kind}


def _tool_result(value: JSON) -> JSON:
    require(value, "toolUseId")
    block = renamed(value, toolUseId="tool_use_id")
    if block.pop("status", None) == "error":
        block["is_error"] = True
    content, _ = read_list(value.get("content") or [], "content", read_block)
    by_server = str(value.get("type")).endswith("_tool_result")
    return block | {"type": value["type"] if by_server else "tool_result", "content": content}


def _media(kind: str, value: JSON) -> JSON:
    try:
        name, data = member(value.get("source"))
    except Malformed as error:
        raise error.under("source") from None
    block = renamed(value, name="title")
    media_type = f"{'image' if kind == 'image' else 'application'}/{block.pop('format', 'octet-stream')}"
    source = {"type": "base64" if name == "bytes" else name, "media_type": media_type, "data": data}
    return block | {"type": kind, "source": source}


def _cited_text(value: JSON) -> JSON:
    parts, _ = read_list(value.get("content") or [], "content", read_block)
    text = "".join(part["text"] for part in parts if part["type"] == "text")
    return {"type": "text", "text": text, "citations": value.get("citations")}


def _search_result(value: JSON) -> JSON:
    content, _ = read_list(value.get("content"), "content", read_block)
    return value | {"type": "search_result", "content": content}


def _guarded(value: JSON) -> JSON:
    """Unwraps content that is marked for a guardrail, since the model reads what is inside."""
    name, content = member(value)
    return read_block(name, as_object(content, name).get("text") if name == "text" else content)


def _tool_change(kind: str, value: JSON) -> JSON:
    tool = renamed(as_object(value.get("tool"), "tool"), serverName="server_name")
    return value | {"type": kind, "tool": {"type": "tool_reference"} | tool}


_READERS: dict[str, Callable[[JSON], JSON]] = {
    "reasoningContent": _reasoning,
    "toolUse": _tool_use,
    "toolResult": _tool_result,
    "image": lambda value: _media("image", value),
    "document": lambda value: _media("document", value),
    "citationsContent": _cited_text,
    "searchResult": _search_result,
    "guardContent": _guarded,
    "toolAddition": lambda value: _tool_change("tool_addition", value),
    "toolRemoval": lambda value: _tool_change("tool_removal", value),
}


def write_message(message: JSON) -> JSON:
    """Returns a message in Converse's shape. It raises `Malformed` for a block that has none."""
    content = message["content"]
    blocks = [{"text": content}] if isinstance(content, str) else [write_block(block) for block in content]
    return {"role": message["role"], "content": blocks}


def write_block(block: JSON) -> JSON:
    match block:
        case {"type": "text", "text": text, "citations": [_, *_] as citations}:
            return {"citationsContent": {"content": [{"text": text}], "citations": citations}}
        case {"type": "text", "text": text}:
            return {"text": text}
        case {"type": "json", "json": value}:
            return {"json": value}
        case {"type": "thinking", "thinking": text}:
            return {
                "reasoningContent": {"reasoningText": {"text": text, "signature": block.get("signature", "")}}
            }
        case {"type": "redacted_thinking"}:
            return {"reasoningContent": {"redactedContent": _to_blob(block.get("data", ""))}}
        case {"type": "tool_use", "id": call, "name": name, "input": arguments}:
            return {"toolUse": {"toolUseId": call, "name": name, "input": arguments}}
        case {"type": "tool_result", "tool_use_id": call}:
            content = write_message({"role": "user", "content": block.get("content") or []})["content"]
            status = {"status": "error"} if block.get("is_error") else {}
            return {"toolResult": {"toolUseId": call, "content": content, **status}}
        case {"type": "tool_addition" | "tool_removal" as kind, "tool": tool} if "definition" not in tool:
            name = "toolAddition" if kind == "tool_addition" else "toolRemoval"
            return {name: {"tool": renamed(tool, server_name="serverName")}}
    raise Malformed("", f"Converse has no form for this `{block.get('type')}` block")
