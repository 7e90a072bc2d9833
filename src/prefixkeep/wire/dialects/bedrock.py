"""Bedrock's InvokeModel: a Messages body in AWS's envelopes."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.wire.dialects import aws_errors
from prefixkeep.wire.dialects.aws_frames import write_frame
from prefixkeep.wire.dialects.messages import Dialect, Refusal
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.paths import SAME_PATHS, Paths

Fields = dict[str, Raw]  # an object whose values stay byte for byte as they were sent


class _InvokeModel(Struct):
    body: str


class _CountInput(Struct, rename="camel"):
    invoke_model: _InvokeModel


class _Count(Struct):
    input: _CountInput


class Bedrock(Dialect):
    betas_in_body = True
    stream_type = "application/vnd.amazon.eventstream"
    request_id_header = "x-amzn-requestid"
    action, stream_action = "invoke", "invoke-with-response-stream"
    stream_exceptions = aws_errors.IN_STREAM

    def read_request(self, sent: bytes, kind: Kind) -> tuple[bytes, Paths]:
        return self.unwrap(sent) if kind is Kind.COUNT else sent, SAME_PATHS

    def read_reply(self, response: Any) -> Any:
        counted = isinstance(response, dict) and "inputTokens" in response
        return {"input_tokens": response["inputTokens"]} if counted else response

    def rewrite(self, sent: bytes, kind: Kind, change: Callable[[bytes], bytes]) -> bytes:
        return self.wrap(change(self.unwrap(sent))) if kind is Kind.COUNT else change(sent)

    def unwrap(self, sent: bytes) -> bytes:
        """Returns the request inside the envelope of CountTokens."""
        wrapped = decode_json(sent, _Count).input.invoke_model.body
        try:
            return b64decode(wrapped, validate=True)
        except ValueError:
            raise Malformed("input.invokeModel.body", "Input should be valid base64") from None

    def wrap(self, request: bytes) -> bytes:
        return encode({"input": {"invokeModel": {"body": b64encode(request).decode()}}})

    def with_beta(self, sent: bytes, kind: Kind, model: str, beta: str) -> bytes:
        def change(body: bytes) -> bytes:
            fields = decode_json(body, Fields)
            for_claude = "anthropic_version" in fields and "messages" in fields
            return with_listed(body, "anthropic_beta", beta) if for_claude else body

        return self.rewrite(sent, kind, change)

    def write_reply(self, message: JSON, kind: Kind, sent: bytes) -> JSON:
        return {"inputTokens": message["input_tokens"]} if kind is Kind.COUNT else message

    def frame(self, event: JSON) -> bytes:
        if event["type"] == "ping":
            return b""
        return write_frame("chunk", {"bytes": b64encode(encode(event)).decode()})

    def error_frame(self, error: ApiError, request_id: str) -> bytes:
        status = aws_errors.aws_status(error.status)
        payload: JSON = {"message": aws_errors.aws_message(error)}
        if status not in self.stream_exceptions:
            payload |= {"originalStatusCode": error.status, "originalMessage": error.message}
        return write_frame(
            self.stream_exceptions.get(status, aws_errors.OTHER_IN_STREAM), payload, "exception"
        )

    def refusal(self, error: ApiError, request_id: str | None = None) -> Refusal:
        status = aws_errors.aws_status(error.status)
        headers = {"x-amzn-errortype": aws_errors.EXCEPTIONS[status]}
        return Refusal(status, {"message": aws_errors.aws_message(error)}, headers)

    def path(self, model: str, kind: Kind, streams: bool) -> str | None:
        action = "count-tokens" if kind is Kind.COUNT else self.stream_action if streams else self.action
        return f"/model/{quote(model, ':', errors='replace')}/{action}"


BEDROCK = Bedrock()


def with_listed(body: bytes, field: str, name: str, limit: int | None = None) -> bytes:
    """Returns the JSON object with `name` in its list `field`, unless that list is full."""
    fields = decode_json(body, Fields)
    names = decode_json(bytes(fields.get(field, b"null")), list[str] | None) or []
    if name in names or len(names) == limit:
        return body
    return msgspec.json.encode(fields | {field: [*names, name]})


def from_chunks(frames: Iterable[JSON]) -> Iterator[Any]:
    """Yields the Messages events in InvokeModel's frames."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        for frame in frames:
            [(name, payload)] = frame.items()
            yield aws_errors.read_exception(name, payload) or decode_json(b64decode(payload["bytes"]))
