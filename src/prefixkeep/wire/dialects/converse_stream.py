"""A Converse reply as ConverseStream's events, and back. An event is `{name: payload}`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.support.json_values import dict_or_empty, list_or_empty
from prefixkeep.wire.dialects.aws_errors import read_exception
from prefixkeep.wire.stream import halves

_PADDING = "p"  # Bedrock adds this field to each event.


def to_events(reply: JSON) -> Iterator[JSON]:
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(reply["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        if call := block.get("toolUse"):  # no other block of Claude's has an opening event
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            yield {"contentBlockStart": at | {"start": start}}
        for delta in _deltas(block):
            yield {"contentBlockDelta": at | {"delta": delta}}
        yield {"contentBlockStop": at}
    closing = {key: reply[key] for key in ("stopReason", "additionalModelResponseFields") if key in reply}
    yield {"messageStop": closing}
    yield {"metadata": {"usage": reply["usage"], "metrics": reply["metrics"]}}


def _deltas(block: JSON) -> list[JSON]:
    match block:
        case {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}:
            parts = [{"text": part} for part in halves(text) if part]
            return [{"reasoningContent": delta} for delta in (*parts, {"signature": signature})]
        case {"toolUse": {"input": arguments}}:
            fragments = ["", *halves(encode(arguments).decode())] if arguments else [""]
            return [{"toolUse": {"input": fragment}} for fragment in fragments]
        case {"citationsContent": {"content": [content], "citations": citations}}:
            return [*({"citation": citation} for citation in citations), *_deltas(content)]
        case {"text": text}:
            return [{"text": part} for part in halves(text)]
    return [block]


def assemble(events: Iterable[Any]) -> JSON | None:
    """Adds a stream up to its reply or its error. A cut stream gives its finished blocks."""
    reply: JSON | None = None
    content: list[JSON] = []
    begun: dict[str, _Block] = {}
    for name, value in (item for event in events for item in dict_or_empty(event).items()):
        payload = dict_or_empty(value)
        index = str(payload.get("contentBlockIndex", 0))
        if name == "messageStart":
            reply = {"output": {"message": {"role": "assistant", "content": content}}}
        elif reply is None:
            if error := read_exception(name, payload):
                return error
        elif name == "contentBlockStart":
            begun[index] = _Block(dict_or_empty(payload.get("start")))
        elif name == "contentBlockDelta":
            begun.setdefault(index, _Block({})).deltas.append(dict_or_empty(payload.get("delta")))
        elif name == "contentBlockStop" and index in begun:
            content.append(begun.pop(index).finished())
        elif name in ("messageStop", "metadata"):
            content += [begun.pop(key).finished() for key in list(begun)]
            reply |= {key: item for key, item in payload.items() if key not in (_PADDING, "output")}
    return reply


class _Block:
    def __init__(self, start: JSON) -> None:
        self.start = start
        self.deltas: list[JSON] = []

    def finished(self) -> JSON:
        if "toolUse" in self.start:
            arguments = {}
            with suppress(Malformed):  # empty, or cut off by `maxTokens`
                arguments = decode_json(_joined(self._all("toolUse"), "input"))
            return {"toolUse": dict_or_empty(self.start["toolUse"]) | {"input": arguments}}
        if "toolResult" in self.start:
            parts = [part for delta in self._all("toolResult") for part in list_or_empty(delta)]
            return {"toolResult": dict_or_empty(self.start["toolResult"]) | {"content": parts}}
        if reasoning := self._all("reasoningContent"):
            if redacted := _joined(reasoning, "redactedContent"):
                return {"reasoningContent": {"redactedContent": redacted}}
            thought = {key: _joined(reasoning, key) for key in ("text", "signature")}
            return {"reasoningContent": {"reasoningText": thought}}
        text = {"text": _joined(self.deltas, "text")}
        citations = self._all("citation")
        return {"citationsContent": {"content": [text], "citations": citations}} if citations else text

    def _all(self, name: str) -> list[Any]:
        return [delta[name] for delta in self.deltas if delta.get(name) is not None]


def _joined(deltas: list[Any], key: str) -> str:
    return "".join(str(dict_or_empty(delta).get(key) or "") for delta in deltas)
