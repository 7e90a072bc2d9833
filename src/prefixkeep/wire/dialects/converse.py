"""Bedrock's Converse and ConverseStream, which have a form of their own for requests and replies."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON, Malformed, as_blocks, encode
from prefixkeep.support.json_values import dict_or_empty
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.dialects import aws_errors, converse_request, converse_stream
from prefixkeep.wire.dialects.aws_frames import write_frame
from prefixkeep.wire.dialects.bedrock import Bedrock, Fields, with_listed
from prefixkeep.wire.dialects.converse_content import (
    read_block,
    read_list,
    renamed,
    write_block,
    write_message,
)
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.paths import Paths

_VENDOR = lazy_regex(r"(?:^|/)(?:[a-z-]+\.)?[a-z][a-z0-9]*\.[a-z][^/]*$")  # as in `us.amazon.nova-pro-v1:0`
_EXTRA = "additionalModelRequestFields"
_ASKED, _MAX_ASKED = "additionalModelResponseFieldPaths", 10
_ONLY_FOR_CLAUDE = {"anthropic_beta", "thinking"}
_USAGE = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheWriteInputTokens": "cache_creation_input_tokens",
}
_STOP_REASONS = {"refusal": "content_filtered", "pause_turn": "end_turn"}


class _CountInput(Struct):
    converse: Raw


class _Count(Struct):
    input: _CountInput


class _Asked(Struct):
    pointers: list[str] | None = msgspec.field(default=None, name=_ASKED)


class Converse(Bedrock):
    action, stream_action = "converse", "converse-stream"
    stream_exceptions = aws_errors.IN_CONVERSE_STREAM

    def is_other_vendor(self, model: str) -> bool:
        return "claude" not in model and _VENDOR.search(model) is not None

    def read_request(self, sent: bytes, kind: Kind) -> tuple[bytes, Paths]:
        decode_json(sent, _Asked)
        return converse_request.read_request(self.unwrap(sent) if kind is Kind.COUNT else sent)

    def read_reply(self, response: Any) -> Any:
        if isinstance(response, list):
            response = self.assemble(response) or response
        match response:
            case {"output": {"message": {"content": content}}}:
                return _as_message(response, content)
            case {"message": str(text)} | {"Message": str(text)}:
                return {"type": "error", "error": {"message": text}}
        return super().read_reply(response)

    def unwrap(self, sent: bytes) -> bytes:
        return bytes(decode_json(sent, _Count).input.converse)

    def wrap(self, request: bytes) -> bytes:
        return msgspec.json.encode({"input": {"converse": Raw(request)}})

    def with_beta(self, sent: bytes, kind: Kind, model: str, beta: str) -> bytes:
        def change(body: bytes) -> bytes:
            fields = decode_json(body, Fields)
            extra = decode_json(bytes(fields.get(_EXTRA, b"null")), Fields | None) or {}
            # An ARN may stand for another vendor's model, which would refuse the field.
            if "claude" not in model and _ONLY_FOR_CLAUDE.isdisjoint(extra):
                return body
            own = msgspec.json.encode(extra)
            if (added := with_listed(own, "anthropic_beta", beta)) != own:
                body = msgspec.json.encode(fields | {_EXTRA: Raw(added)})
            if kind is Kind.COUNT:
                return body
            # Converse passes the API's verdict on only when asked.
            return with_listed(body, _ASKED, "/input_transformations", _MAX_ASKED)

        return sent if self.is_other_vendor(model) else self.rewrite(sent, kind, change)

    def with_turns(self, sent: bytes, messages: Sequence[tuple[int, JSON | None]]) -> bytes:
        """Returns the request with these messages: the client's at each place, or another in its stead."""
        fields = decode_json(sent, Fields)
        own = decode_json(bytes(fields["messages"]), list[Raw])
        written = [own[place] if new is None else _in_place_of(own[place], new) for place, new in messages]
        return msgspec.json.encode(fields | {"messages": written})

    def carried(self, content: list[JSON]) -> list[JSON]:
        try:
            written = write_message({"role": "assistant", "content": content})
        except Malformed as error:
            raise aws_errors.BedrockError(f"prefixkeep's emulator cannot send its reply: {error}") from None
        return read_list(written["content"], "content", read_block)[0]

    def write_reply(self, message: JSON, kind: Kind, sent: bytes) -> JSON:
        if kind is Kind.COUNT:
            return super().write_reply(message, kind, sent)
        reply = {
            "output": {"message": write_message(message)},
            "stopReason": _STOP_REASONS.get(message["stop_reason"], message["stop_reason"]),
            "usage": _write_usage(message["usage"]),
            "metrics": {"latencyMs": 1},
        }
        asked: JSON = {}
        for pointer in decode_json(sent, _Asked).pointers or ():
            _copy_field(message, asked, pointer.split("/")[1:])
        return reply | ({"additionalModelResponseFields": asked} if asked else {})

    def events(self, reply: JSON, opening: JSON) -> Iterator[JSON]:
        return converse_stream.to_events(reply)

    def assemble(self, events: Iterable[Any]) -> JSON | None:
        return converse_stream.assemble(events)

    def frame(self, event: JSON) -> bytes:
        [(name, payload)] = event.items()
        return write_frame(name, payload)


CONVERSE = Converse()


def counts_converse(sent: bytes) -> bool:
    """CountTokens has one route for both of Bedrock's dialects."""
    with suppress(Malformed):
        return CONVERSE.unwrap(sent) != b"null"
    return False


def _in_place_of(raw: Raw, message: JSON) -> JSON:
    """Blocks that the client's message has too stay as it wrote them, and so does its last cache point."""
    elements = decode_json(raw)["content"]
    blocks, cache_points = read_list(elements, "content", read_block)
    as_written = [each for at, each in enumerate(elements) if at not in cache_points]
    known = dict(zip(map(encode, map(_unmarked, blocks)), as_written, strict=True))
    wanted = map(_unmarked, as_blocks(message["content"]))
    content = [known.get(encode(block)) or write_block(block) for block in wanted]
    return {"role": message["role"], "content": content + [elements[at] for at in cache_points[-1:]]}


def _unmarked(block: JSON) -> JSON:
    return {key: value for key, value in block.items() if key != "cache_control"}


def _write_usage(usage: JSON) -> JSON:
    counts = {own: usage[name] for own, name in _USAGE.items()}
    counts["totalTokens"] = sum(counts.values())
    split = usage.get("cache_creation") or {}
    written = [(ttl, split.get(f"ephemeral_{ttl}_input_tokens")) for ttl in ("1h", "5m")]
    details = [{"ttl": ttl, "inputTokens": tokens} for ttl, tokens in written if tokens]
    return counts | ({"cacheDetails": details} if details else {})


def _read_usage(own: JSON) -> JSON:
    """Bedrock leaves the cache's counts out where they are 0."""
    usage = renamed({"cacheReadInputTokens": 0, "cacheWriteInputTokens": 0} | own, **_USAGE)
    if isinstance(details := usage.pop("cacheDetails", None), list):
        usage["cache_creation"] = {
            f"ephemeral_{each.get('ttl')}_input_tokens": each.get("inputTokens")
            for each in map(dict_or_empty, details)
        }
    return usage


def _as_message(reply: JSON, content: Any) -> JSON:
    stop_reason = reply.get("stopReason")
    message = dict_or_empty(reply.get("additionalModelResponseFields")) | {
        "type": "message",
        "role": "assistant",
        "stop_reason": "refusal" if stop_reason == "content_filtered" else stop_reason,
        "usage": _read_usage(dict_or_empty(reply.get("usage"))),
    }
    with suppress(Malformed):  # it then counts as a reply that was not recorded
        message["content"], _ = read_list(content, "content", read_block)
    return message


def _copy_field(source: JSON, target: JSON, steps: list[str]) -> None:
    """Copies what a JSON Pointer names, if it is there, to the same place in `target`."""
    if not steps or steps[0] not in source:
        return
    name, value = steps[0], source[steps[0]]
    if len(steps) == 1:
        target[name] = value
    elif isinstance(value, dict):
        inner = dict(target.get(name, {}))
        _copy_field(value, inner, steps[1:])
        if inner:
            target[name] = inner
