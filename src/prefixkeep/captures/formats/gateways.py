"""The logs that gateways and clouds keep of the calls that pass through them."""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from prefixkeep.captures.formats.base import Format, Logged, first, text_at, unreadable
from prefixkeep.captures.formats.recorders import stored_response
from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.platforms import Platform
from prefixkeep.support.json_values import dict_or_empty, objects_in
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.accounts import account_label
from prefixkeep.wire.call import Call, Unchecked, app_name, encoded
from prefixkeep.wire.dialects.converse import CONVERSE

_LITELLM_CUT = lazy_regex(
    rb"redacted-by-litellm|litellm_truncated|truncated by litellm|base64_data truncated"
)
_LITELLM_PLATFORMS = {"bedrock": Platform.BEDROCK, "vertex_ai": Platform.VERTEX, "azure_ai": Platform.FOUNDRY}
_MEDIA = ("image", "document")
_PLAIN_REPLY_FIELDS = {"thinking_blocks", "reasoning_content"}
_BEDROCK_ACTIONS = {
    "InvokeModel": "invoke",
    "InvokeModelWithResponseStream": "invoke-with-response-stream",
    "Converse": "converse",
    "ConverseStream": "converse-stream",
}


class LiteLLM(Format):
    name = "LiteLLM's logging payload"

    def fits(self, record: Any) -> bool:
        return isinstance(record, dict) and "call_type" in record and "messages" in record

    def read(self, record: Any, document: Any) -> list[Logged]:
        model = text_at(record, "model")
        call = Call(b"", time=_time_of(record.get("startTime")))
        team = first(record, "metadata.user_api_key_team_alias")
        call.app = app_name(team or first(record, "metadata.user_api_key_alias"))
        call.platform = _LITELLM_PLATFORMS.get(text_at(record, "custom_llm_provider"))
        if record.get("status") == "failure":
            code = str(first(record, "error_information.error_code"))
            call.status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else 500
            message = text_at(record, "error_str error_information.error_message")
            call.response = {"error": {"message": message}}
        else:
            call.status, call.response = 200, _from_chat_response(record.get("response"))

        in_messages_format = record["call_type"] in ("anthropic_messages", "aanthropic_messages")
        for_claude = "claude" in f"{model} {text_at(record, 'response.model')}".lower() or (
            record.get("custom_llm_provider") == "anthropic" or "arn:" in model
        )
        if not for_claude and b'"signature"' not in msgspec.json.encode(first(record, "messages")):
            return []
        if not in_messages_format:
            return [unreadable(Unchecked.OTHER_API, model, call)]
        body = _litellm_body(record, model)
        call.request = msgspec.json.encode(body)
        if body is None or _LITELLM_CUT.search(call.request):
            return [unreadable(Unchecked.ABRIDGED, model, call)]
        return [Logged(call, doubt=_litellm_doubt(body))]


def _litellm_body(record: JSON, model: str) -> JSON | None:
    messages, parameters = record["messages"], record.get("model_parameters")
    if not (messages and isinstance(messages, list) and isinstance(parameters, dict)):
        return None
    body = parameters | {"model": model, "messages": messages}
    if first(messages[0], "role") == "system":  # where LiteLLM puts a `system` that is a string
        return body | {"system": messages[0].get("content"), "messages": messages[1:]}
    return body


def _litellm_doubt(body: JSON) -> Unchecked | None:
    if "system" not in body:
        return Unchecked.SYSTEM_NOT_LOGGED
    turns = [message for message in objects_in(body["messages"]) if message.get("role") == "assistant"]
    kinds = (block.get("type") for turn in turns for block in objects_in(turn.get("content")))
    return Unchecked.MAYBE_STRIPPED if turns and not any(kind in THINKING_TYPES for kind in kinds) else None


def _from_chat_response(response: Any) -> JSON | None:
    """Rebuilds a reply from OpenAI's shape. It gets no content where the blocks' order is in doubt."""
    if first(response, "type") == "message":
        whole: JSON = response
        return None if _LITELLM_CUT.search(msgspec.json.encode(whole)) else whole
    message = first(next(iter(objects_in(first(response, "choices"))), None), "message")
    if not isinstance(message, dict):
        return None
    reply = {"type": "message", "id": response.get("id"), "usage": _from_chat_usage(response.get("usage"))}
    thinking, calls = objects_in(message.get("thinking_blocks")), objects_in(message.get("tool_calls"))
    text, extras = text_at(message, "content"), dict_or_empty(message.get("provider_specific_fields"))
    is_plain = (
        len(thinking) == 1
        and all(call.get("index") == place for place, call in enumerate(calls, 2 if text else 1))
        and not any(text_at(call, "id").startswith(("srvtoolu", "mcptoolu")) for call in calls)
        and not any(extras[name] for name in extras.keys() - _PLAIN_REPLY_FIELDS)
        and not _LITELLM_CUT.search(msgspec.json.encode(message))
    )
    if is_plain:
        with suppress(Malformed):
            said = [{"type": "text", "text": text}] if text else []
            reply["content"] = [*thinking, *said, *map(_tool_use, calls)]
    return reply


def _from_chat_usage(usage: Any) -> JSON | None:
    """Rebuilds the usage. LiteLLM's `prompt_tokens` includes what the cache read and wrote."""
    with suppress(TypeError, KeyError):
        cached = {name: usage[name] for name in ("cache_read_input_tokens", "cache_creation_input_tokens")}
        split = first(usage, "prompt_tokens_details.cache_creation_token_details")
        uncached = usage["prompt_tokens"] - sum(cached.values())
        return cached | {"input_tokens": uncached, "cache_creation": split}
    return None


def _tool_use(call: JSON) -> JSON:
    arguments = decode_json((text_at(call, "function.arguments") or "{}").encode())
    name = first(call, "function.name")
    block = {"type": "tool_use", "id": call.get("id"), "name": name, "input": arguments}
    return block | ({"caller": call["caller"]} if call.get("caller") else {})


def _time_of(moment: Any) -> str | None:
    with suppress(TypeError, ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
    return moment if isinstance(moment, str) else None


class BedrockLog(Format):
    name = "Bedrock invocation logs"

    def fits(self, record: Any) -> bool:
        return bool(first(record, "schemaType") == "ModelInvocationLog")

    def read(self, record: Any, document: Any) -> list[Logged]:
        model, action = text_at(record, "modelId"), _BEDROCK_ACTIONS.get(text_at(record, "operation"))
        request, response = self._body(record, "input"), self._body(record, "output")
        if CONVERSE.is_other_vendor(model):
            return []
        request, lacks_media = self._with_media(request, text_at(record, "requestId"))
        error = text_at(record, "errorCode")
        status = 200 if not error else 400 if error.startswith("Validation") else 500
        call = Call(
            encoded(request),
            stored_response(response, status),
            status,
            f"/model/{model}/{action or 'invoke'}",
            text_at(record, "timestamp") or None,
            account_label(text_at(record, "accountId")),
        )
        if not request:
            elsewhere = first(record, "input.inputBodyS3Path")
            return [unreadable(Unchecked.BODY_ELSEWHERE if elsewhere else Unchecked.NO_BODY, model, call)]
        if action is None:
            return [unreadable(Unchecked.OTHER_API, model, call)]
        lacks_response = not response and first(record, "output.outputBodyS3Path")
        return [Logged(call, doubt=Unchecked.BODY_ELSEWHERE if lacks_response or lacks_media else None)]

    def _with_media(self, request: Any, request_id: str) -> tuple[Any, bool]:
        """Puts back the images and documents that the log keeps in S3, and says whether any is missing.

        Each call gets its own copy of them there, so their addresses would look like an edit.
        """
        sent, missing = encoded(request), False
        if b"s3://" not in sent:
            return request, False
        with suppress(ValueError, RecursionError):
            request = msgspec.json.decode(sent)
            for holder, is_converse in _media_in(first(request, "messages")):
                if address := _log_address(holder["source"], request_id):
                    data = self.surroundings.neighbour(_copies_of(address, request_id))
                    text, missing = b64encode(data or b"in S3").decode(), missing or not data
                    own = {"type": "base64", "media_type": holder["source"].get("media_type"), "data": text}
                    holder["source"] = {"bytes": text} if is_converse else own
        return request, missing

    def _body(self, record: JSON, side: str) -> Any:
        body, address = first(record, f"{side}.{side}BodyJson"), text_at(record, f"{side}.{side}BodyS3Path")
        if address:
            body = self.surroundings.neighbour(_copies_of(address, text_at(record, "requestId"))) or body
        return body.encode() if isinstance(body, str) else body


def _media_in(value: Any) -> Iterator[tuple[JSON, bool]]:
    """Yields each image and document in these messages, and whether it has Converse's form."""
    for block in objects_in(value):
        media = block if block.get("type") in _MEDIA else block.get("image") or block.get("document")
        if isinstance(media, dict) and isinstance(media.get("source"), dict):
            yield media, media is not block
        yield from _media_in(first(block, "content") or first(block, "toolResult.content"))


def _log_address(source: JSON, request_id: str) -> str:
    """Returns the address that the log has put into this source. One that the client gave does not count."""
    for key, value in source.items():
        for address in value.values() if isinstance(value, dict) else [value]:
            if not (isinstance(address, str) and address.startswith("s3://")):
                continue
            if key != "s3Location" or "/AWSLogs/" in address or (request_id and request_id in address):
                return address
    return ""


def _copies_of(address: str, request_id: str) -> list[str]:
    """Returns the paths that an S3 object may have in a copy of its bucket.

    A copy may begin at any folder, and be unpacked. The path must still name the request.
    """
    steps = [step for step in address.removeprefix("s3://").split("/") if step][-32:]
    endings = ["/".join(steps[-count:]) for count in range(1, len(steps) + 1)]
    endings = [ending for ending in endings if request_id in ending or request_id not in address]
    return list(dict.fromkeys(path for ending in endings for path in (ending, ending.removesuffix(".gz"))))
