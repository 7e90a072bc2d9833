"""Append-only clients of the OpenAI formats. Each sends a reply back as it came, with every field of it."""

from typing import Any, Protocol

from prefixkeep.rules.canonical import JSON

_SCHEMA = {"type": "object", "properties": {}}
_FUNCTION = {"name": "lookup", "description": "Look a word up.", "parameters": _SCHEMA}
_FOUND = "Found."
_NAMING = ("id", "type", "role", "format")  # a stream may repeat these, and they are no pieces of a text


class OpenAIRoute(Protocol):
    path: str

    def request(self, system: str, history: list[JSON]) -> JSON:
        """Returns the body, without `model` and `stream`."""

    def echo(self, body: JSON, events: list[Any]) -> list[JSON]:
        """Returns what the history gains: the reply, from the body or the stream, and its calls' results."""


class Chat:
    path = "/v1/chat/completions"

    def request(self, system: str, history: list[JSON]) -> JSON:
        return {
            "messages": [{"role": "system", "content": system}, *history],
            "tools": [{"type": "function", "function": _FUNCTION}],
            "max_tokens": 2048,
        }

    def echo(self, body: JSON, events: list[Any]) -> list[JSON]:
        message: JSON = {"role": "assistant"} if events else body["choices"][0]["message"]
        for event in events:
            for choice in event.get("choices") or ():
                _add(message, choice.get("delta") or {})
        calls = message.get("tool_calls") or ()
        return [message, *({"role": "tool", "tool_call_id": call["id"], "content": _FOUND} for call in calls)]


class Responses:
    path = "/v1/responses"

    def request(self, system: str, history: list[JSON]) -> JSON:
        return {
            "instructions": system,
            "input": history,
            "tools": [{"type": "function", **_FUNCTION}],
            "max_output_tokens": 2048,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }

    def echo(self, body: JSON, events: list[Any]) -> list[JSON]:
        for event in events:
            if event.get("type") == "response.completed":
                body = event["response"]
        calls = [item["call_id"] for item in body["output"] if item["type"] == "function_call"]
        return [
            *body["output"],
            *({"type": "function_call_output", "call_id": each, "output": _FOUND} for each in calls),
        ]


def _add(whole: JSON, delta: JSON) -> None:
    """Adds a piece of a chat stream to its message: texts are joined, and entries go by their `index`."""
    for name, piece in delta.items():
        known = whole.get(name)
        if isinstance(piece, list):
            whole[name] = known = known or []
            for entry in piece:
                _add_entry(known, entry)
        elif isinstance(piece, dict):
            whole[name] = known = known or {}
            _add(known, piece)
        elif isinstance(piece, str) and isinstance(known, str) and name not in _NAMING:
            whole[name] += piece
        elif piece or known is None:
            whole[name] = piece


def _add_entry(entries: list[Any], entry: Any) -> None:
    if isinstance(entry, dict):
        for known in entries:
            if "index" in entry:
                is_same = known.get("index") == entry["index"]
            else:  # LiteLLM numbers no thinking block, and ends each with its signature
                is_same = known.get("type") == entry.get("type") == "thinking" and not known.get("signature")
            if is_same:
                _add(known, entry)
                return
    entries.append(entry)
