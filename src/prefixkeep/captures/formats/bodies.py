"""Tells a Messages request body from the other things that have a `messages` key."""

from collections.abc import Mapping
from typing import Any

import msgspec

from prefixkeep.captures.formats.base import RECORD_INSTEAD, CannotJudge, Format, Logged, first, text_at
from prefixkeep.history.body import Body
from prefixkeep.support.json_values import objects_in
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.call import Call, Unchecked
from prefixkeep.wire.routes import speaks_other_api

_BODY_FIELDS = frozenset(Body.__struct_encode_fields__)
_CONVERSE_FIELDS = ("inferenceConfig", "additionalModelRequestFields", "toolConfig", "modelId")
_PREFIX_NAME = lazy_regex(r"(?i)system(?!_fingerprint)|tools|instructions|functions")
_PREFIX_KEY = lazy_regex(rb'"(?:system|tools|messages)\\?"')
_CHAT_FIELDS = ("max_completion_tokens", "reasoning_effort", "response_format", "stream_options", "functions")
_CHAT_MESSAGE_FIELDS = ("tool_calls", "thinking_blocks", "reasoning_content", "reasoning_details")
_CHAT_WORD = lazy_regex(rb'"(?:tool|developer|tool_calls|thinking_blocks|reasoning_\w+|image_url)"')
_CHAT_TOOL = lazy_regex(rb'\[\s*\{\s*"(?:type"\s*:\s*")?function"')
_SYSTEM_ROLE = lazy_regex(rb'\{\s*"role"\s*:\s*"system"')
_SPEAKER = "role info.role message.role type"


def is_request_body(record: Any) -> bool:
    """Says whether a record is a whole body. One with its prompt or tools elsewhere could pass falsely."""
    if not isinstance(record, dict) or record.get("messages") is None:
        return False
    if any(name in record for name in _CONVERSE_FIELDS):
        return True
    others = {name: msgspec.json.encode(record[name]) for name in record.keys() - _BODY_FIELDS}
    if "max_tokens" in record:
        return are_annotations(others)
    return not others and any(name in record for name in ("system", "tools", "anthropic_version"))  # a count


def are_annotations(fields: Mapping[str, bytes | msgspec.Raw]) -> bool:
    """Says whether the fields that a logger or a newer API has added to a body hold none of its prefix."""
    return not any(
        _PREFIX_NAME.search(str(name)) or name in _CHAT_FIELDS or _PREFIX_KEY.search(value)
        for name, value in fields.items()
    )


def is_chat_body(record: Any) -> bool:
    messages = objects_in(first(record, "messages"))
    return bool(messages) and (
        messages[0].get("role") == "system"
        or any(name in record for name in _CHAT_FIELDS)
        or any(tool.get("type") == "function" for tool in objects_in(record.get("tools")))
        or any(map(_is_chat_message, messages))
    )


def may_be_chat_body(body: Body) -> bool:
    """Looks quickly for OpenAI's format, at the tools and at both ends of the messages."""
    messages = body.messages or []
    opens_so = bool(_CHAT_TOOL.match(body.tools) or (messages and _SYSTEM_ROLE.match(messages[0])))
    # Chat has no `system`, which nearly every Messages request has.
    return opens_so or (len(body.system) <= len(b"null") and any(map(_CHAT_WORD.search, messages[-3:])))


def _is_chat_message(message: dict[str, Any]) -> bool:
    return (
        message.get("role") in ("tool", "developer")
        or any(name in message for name in _CHAT_MESSAGE_FIELDS)
        or any(part.get("type") == "image_url" for part in objects_in(message.get("content")))
    )


def chat_entries(body: Any, call: Call) -> list[Logged]:
    """Returns an entry if a chat call went to Claude. Signed thinking shows that under any name."""
    model = text_at(body, "model")
    named = f"{model} {text_at(call.response, 'model')}".lower()
    if "claude" in named or not model or b'"signature"' in msgspec.json.encode([body, call.response]):
        return [Logged(call, Unchecked.OTHER_API)]
    return []


def _is_responses_body(record: Any) -> bool:
    items = objects_in(first(record, "input"))
    has_own_field = first(record, "instructions max_output_tokens previous_response_id") is not None
    return any("role" in item for item in items) or (has_own_field and first(record, "input") is not None)


class ChatLog(Format):
    name = "a log in OpenAI's format"
    if_empty = f"{name}, with no call to Claude"

    def fits(self, record: Any) -> bool:
        if first(record, "request") and first(record, "path"):  # the path says which API it is
            return False
        body = first(record, "request params body .")
        if not text_at(body, "model"):
            return False
        if not first(body, "messages"):
            return _is_responses_body(body)
        answered_so = first(record, "response.choices choices") is not None
        return answered_so or speaks_other_api(text_at(record, "url")) or is_chat_body(body)

    def read(self, record: Any, document: Any) -> list[Logged]:
        body = first(record, "request params body .")
        return chat_entries(body, Call(msgspec.json.encode(body), record.get("response")))


class MessageStore(Format):
    name = "a store that has only messages"

    def fits(self, record: Any) -> bool:
        listed = objects_in(first(record, "messages params.messages body.messages"))
        if listed:
            return any(text_at(each, _SPEAKER) in ("user", "human", "assistant", "ai") for each in listed)
        has_content = first(record, "content parts data.content message.parts message.content") is not None
        return has_content and text_at(record, _SPEAKER) in ("user", "human")

    def read(self, record: Any, document: Any) -> list[Logged]:
        raise CannotJudge(
            f"{self.name}, not whole requests with their `max_tokens`, system prompt and tools; "
            f"{RECORD_INSTEAD}, or name the bodies with --request-field"
        )
