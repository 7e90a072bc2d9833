"""A message as stream events, and back."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.support.json_values import dict_or_empty, list_or_empty

_ON_MESSAGE_DELTA = ("stop_reason", "stop_sequence", "stop_details")
_TEXT_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "connector_text_delta": "connector_text"}


def to_events(message: JSON, opening: JSON) -> Iterator[JSON]:
    """Streams a message. `opening` holds what `message_start` says differently before a fallback."""
    start = {key: value for key, value in message.items() if key != "context_management"}
    usage = {key: value for key, value in message["usage"].items() if key != "iterations"}
    start |= dict.fromkeys(_ON_MESSAGE_DELTA) | {"content": [], "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": start | opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    closing = {"type": "message_delta", "delta": {key: message.get(key) for key in _ON_MESSAGE_DELTA}}
    late = ["usage", "context_management", *(["input_transformations"] if opening else [])]
    yield closing | {key: message[key] for key in late if key in message}
    yield {"type": "message_stop"}


def _split(block: JSON) -> tuple[JSON, list[JSON]]:
    kind = block["type"]
    if kind == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": part} for part in halves(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return block | {"thinking": "", "signature": ""}, deltas
    if kind == "text":
        deltas = [
            {"type": "citations_delta", "citation": item} for item in list_or_empty(block.get("citations"))
        ]
        empty: JSON = block | {"text": ""} | ({"citations": []} if deltas else {})
        return empty, deltas + [{"type": "text_delta", "text": part} for part in halves(block["text"])]
    if kind.endswith("tool_use"):
        parts = ["", *halves(encode(block["input"]).decode())] if block["input"] else [""]
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
    if kind == "compaction" and "signature" not in block:
        return {"type": kind, "content": None}, [block | {"type": "compaction_delta"}]
    return block, []


def halves(text: str) -> list[str]:
    middle = len(text) // 2
    return [text[:middle], text[middle:]] if middle else [text]


def assemble(events: Iterable[Any]) -> JSON | None:
    """Adds a stream up to its message or its error. A cut stream gives its finished blocks."""
    message: JSON | None = None
    block: JSON | None = None
    pieces: dict[str, list[str]] = {}
    for event in events:
        kind = event.get("type") if isinstance(event, dict) else None
        if kind == "message_start" and isinstance(event.get("message"), dict):
            message = event["message"] | {"content": list(list_or_empty(event["message"].get("content")))}
        elif message is None:
            if kind == "error":
                return dict(event)
        elif kind == "content_block_start":
            block, pieces = dict(dict_or_empty(event.get("content_block"))), {}
        elif kind == "content_block_delta" and block is not None:
            _apply(block, pieces, dict_or_empty(event.get("delta")))
        elif kind == "content_block_stop" and block is not None:
            if not event.get("incomplete"):
                message["content"].append(_finished(block, pieces))
                if block.get("type") == "fallback":
                    message["model"] = dict_or_empty(block.get("to")).get("model")
            block = None
        elif kind == "message_delta":
            delta, usage = dict_or_empty(event.get("delta")), dict_or_empty(event.get("usage"))
            message |= {key: value for key, value in delta.items() if key != "content"}
            counted = {key: value for key, value in usage.items() if value is not None}
            message["usage"] = dict_or_empty(message.get("usage")) | counted
            for key in ("context_management", "input_transformations"):
                if event.get(key) is not None:
                    message[key] = event[key]
    return message


def _apply(block: JSON, pieces: dict[str, list[str]], delta: JSON) -> None:
    kind = str(delta.get("type"))
    if field := _TEXT_DELTAS.get(kind):
        pieces.setdefault(field, [str(block.get(field) or "")]).append(str(delta.get(field) or ""))
    elif kind == "input_json_delta":
        pieces.setdefault("input", []).append(str(delta.get("partial_json") or ""))
    elif kind == "citations_delta":
        block["citations"] = [*list_or_empty(block.get("citations")), delta.get("citation")]
    elif kind in ("signature_delta", "compaction_delta"):
        block |= {key: value for key, value in delta.items() if key != "type"}


def _finished(block: JSON, pieces: dict[str, list[str]]) -> JSON:
    arguments = "".join(pieces.pop("input", []))
    with suppress(Malformed):  # empty, or cut off by `max_tokens`
        block["input"] = decode_json(arguments)
    return block | {field: "".join(parts) for field, parts in pieces.items()}
