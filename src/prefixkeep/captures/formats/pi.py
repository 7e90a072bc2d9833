"""pi's sessions: a tree of entries. A request is rebuilt from the branch that leads to its reply.

What pi words itself, such as the frame of a summary, stands here as plain data. The judge only asks
whether it stayed the same, and at the same place.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from prefixkeep.captures.formats.base import Format, Logged, Surroundings, first, text_at, unreadable
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.json_values import dict_or_empty, objects_in
from prefixkeep.wire.call import Call, Unchecked

_APPENDING_PROVIDERS = ("anthropic", "github-copilot")  # there pi appends changes to system and tools
_UNFINISHED = ("error", "aborted")
_KNOWN_ROLES = ("system", "user", "assistant", "toolResult", "custom", "bashExecution")


class SessionNode(NamedTuple):
    entry: JSON
    parent: "SessionNode | None"


class PiSession(Format):
    name = "pi's sessions"
    lines_stand_alone = False
    takes_whole_file = True

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._nodes: dict[str, SessionNode | None] = {}  # None where an entry above it is missing
        self._has_system = False

    def fits(self, record: Any) -> bool:
        if first(record, "type") == "session":
            return "cwd" in record and "id" in record
        return first(record, "type") == "message" and "parentId" in record and "message" in record

    def read(self, record: Any, document: Any) -> list[Logged]:
        if not isinstance(record, dict) or record.get("type") == "session":
            return []
        parent = self._nodes.get(text_at(record, "parentId"))
        is_rooted = parent is not None or record.get("parentId", "") is None
        self._nodes[text_at(record, "id")] = SessionNode(record, parent) if is_rooted else None
        self._has_system |= first(record, "message.role systemMessage.role") == "system"
        if record.get("type") != "message" or first(record, "message.role") != "assistant":
            return []
        reply, model = record["message"], text_at(record, "message.model")
        if "claude" not in model.lower() and reply.get("provider") != "anthropic":
            return []
        call = Call(b"", *_answer(reply), time=text_at(record, "timestamp") or None)
        if reply.get("api") != "anthropic-messages":
            return [unreadable(Unchecked.OTHER_API, model, call)]
        if not self._has_system:
            return [unreadable(Unchecked.PI_WITHOUT_SYSTEM, model, call)]
        if not (body := _request(_context(parent), reply)):
            return [unreadable(Unchecked.ABRIDGED, model, call)]
        call.request = msgspec.json.encode(body)
        return [Logged(call)]


def _answer(reply: JSON) -> tuple[JSON | None, int | None]:
    if reply.get("stopReason") in _UNFINISHED:
        text = text_at(reply, "errorMessage")
        status = int(text[:3]) if text[:3] in ("400", "413") else 500
        return {"error": {"message": text}}, status
    response = {"type": "message", "role": "assistant", "content": _blocks(reply.get("content"))}
    response["model"] = text_at(reply, "responseModel model")
    for diagnostic in objects_in(reply.get("diagnostics")):
        if diagnostic.get("type") == "anthropic_input_transformations":
            response["input_transformations"] = objects_in(first(diagnostic, "details.transformations"))
    return response, 200


def _context(node: SessionNode | None) -> list[JSON]:
    """Returns the branch's messages, after its last compaction and with its edits."""
    branch: list[JSON] = []
    while node:
        branch.append(node.entry)
        node = node.parent
    branch.reverse()
    if compactions := [index for index, entry in enumerate(branch) if entry.get("type") == "compaction"]:
        at = compactions[-1]
        ids = [entry.get("id") for entry in branch[:at]]
        start = ids.index(oldest) if (oldest := branch[at].get("firstKeptEntryId")) in ids else at
        kept = [
            entry
            for entry in branch[start:at]
            if entry.get("type") != "compaction" and first(entry, "message.role") != "system"
        ]
        branch = [branch[at], *kept, *branch[at + 1 :]]
    edits = {text_at(entry, "targetId"): entry for entry in branch if entry.get("type") == "context_edit"}
    messages = []
    for entry in branch:
        edit = edits.get(text_at(entry, "id"))
        if edit is None:
            messages += _messages_of(entry)
        elif isinstance(replacement := edit.get("replacement"), dict):
            messages += [message | {"content": replacement.get("content")} for message in _messages_of(entry)]
    return messages


def _messages_of(entry: JSON) -> list[JSON]:
    match entry.get("type"):
        case "message":
            return objects_in([entry.get("message")])
        case "custom_message":
            return [{"role": "user", "content": entry.get("content")}]
        case "compaction" | "branch_summary":
            return objects_in([entry.get("systemMessage"), {"role": "user", "content": entry.get("summary")}])
    return []


def _request(context: list[JSON], reply: JSON) -> JSON | None:
    """Returns the request, or None where the file does not show what was sent."""
    roles = [message.get("role") for message in context]
    if roles[:1] != ["system"] or any(role not in _KNOWN_ROLES for role in roles):
        return None
    opening, *rest = context
    effort = reply.get("providerThinkingLevel")
    if "system" in roles[1:]:
        # Elsewhere pi's settings decide whether it appends a change or rewrites the top of the request.
        appends = effort and reply.get("provider") in _APPENDING_PROVIDERS
        adds_first_tools = not opening.get("toolsAdded") and any(each.get("toolsAdded") for each in rest)
        if not appends or adds_first_tools:
            return None
    parts = [_text(opening.get("content")), *dict_or_empty(opening.get("sections")).values()]
    body = {
        "model": reply.get("model"),
        "system": "\n\n".join(part for part in parts if part and isinstance(part, str)),
        "tools": [_tool(tool) for tool in objects_in(opening.get("toolsAdded"))],
        "messages": list(_history(rest, reply)),
    }
    if effort:
        body["thinking"] = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    return body


def _history(messages: list[JSON], reply: JSON) -> Iterator[JSON]:
    updates: list[JSON] = []  # they wait until just before the next reply
    results: list[JSON] = []
    unanswered: list[Any] = []
    for message in [*messages, None]:
        role = message.get("role") if message else None
        if message and role == "system":
            updates += [{"role": "system", "content": blocks}] if (blocks := _update(message)) else []
            continue
        if message and role == "toolResult":
            results.append(_tool_result(message))
            unanswered = [call for call in unanswered if call != message.get("toolCallId")]
            continue
        results += [_tool_result({"toolCallId": call, "isError": True}) for call in unanswered]
        if results:
            yield {"role": "user", "content": results}
        results, unanswered = [], []
        if message is None:
            yield from (*updates, *_effort(reply, reply))
        elif role != "assistant":
            yield from [{"role": "user", "content": blocks}] if (blocks := _said(message)) else []
        elif blocks := _replayed(message, reply):
            yield from (*updates, *_effort(message, reply), {"role": "assistant", "content": blocks})
            updates, unanswered = [], [block["id"] for block in blocks if block["type"] == "tool_use"]


def _said(message: JSON) -> list[JSON]:
    if message.get("role") != "bashExecution":
        return _blocks(message.get("content"))
    shown = f"$ {message.get('command')}\n{message.get('output')}"
    return [] if message.get("excludeFromContext") else _blocks(shown)


def _replayed(message: JSON, reply: JSON) -> list[JSON]:
    """Returns what pi sends back of a reply: nothing if it was cut, and no other model's thinking."""
    if message.get("stopReason") in _UNFINISHED:
        return []
    same_model = all(message.get(name) == reply.get(name) for name in ("provider", "api", "model"))
    return _blocks(message.get("content"), thinking=same_model)


def _effort(message: JSON, reply: JSON) -> list[JSON]:
    level = message.get("providerThinkingLevel")
    if level and reply.get("providerThinkingLevel") and message.get("provider") == reply.get("provider"):
        return [{"role": "system", "content": [], "output_config": {"effort": level}}]
    return []


def _update(message: JSON) -> list[JSON]:
    sections = dict_or_empty(message.get("sections"))
    parts = [_text(message.get("content")), *(f"{name}: {text}" for name, text in sections.items())]
    added = objects_in(message.get("toolsAdded"))
    blocks = _blocks("\n\n".join(filter(None, parts)))
    for name in (tool.get("name") for tool in objects_in(message.get("toolsRemoved"))):
        if all(tool.get("name") != name for tool in added):
            blocks.append({"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}})
    definitions = ({"type": "tool_definition", "definition": _tool(tool)} for tool in added)
    return blocks + [{"type": "tool_addition", "tool": definition} for definition in definitions]


def _tool(tool: JSON) -> JSON:
    return {
        "name": tool.get("name"),
        "description": tool.get("description"),
        "input_schema": tool.get("parameters"),
    }


def _tool_result(message: JSON) -> JSON:
    return {
        "type": "tool_result",
        "tool_use_id": message.get("toolCallId"),
        "content": _blocks(message.get("content")),
        "is_error": bool(message.get("isError")),
    }


def _text(content: Any) -> str:
    return "\n".join(block["text"] for block in _blocks(content) if block["type"] == "text")


def _blocks(content: Any, thinking: bool = True) -> list[JSON]:
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else objects_in(content)
    blocks = (_block(part) for part in parts if thinking or part.get("type") != "thinking")
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _block(part: JSON) -> JSON:
    signature = text_at(part, "thinkingSignature")
    match part.get("type"):
        case "thinking" if part.get("redacted"):
            return {"type": "redacted_thinking", "data": signature}
        case "thinking" if signature.strip():
            return {"type": "thinking", "thinking": text_at(part, "thinking"), "signature": signature}
        case "toolCall":
            arguments = part.get("arguments") or {}
            return {"type": "tool_use", "id": part.get("id"), "name": part.get("name"), "input": arguments}
        case "image":
            source = {"type": "base64", "media_type": part.get("mimeType"), "data": part.get("data")}
            return {"type": "image", "source": source}
    return {"type": "text", "text": text_at(part, "text thinking")}
