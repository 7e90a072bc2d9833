"""From HTTP calls of any kind to the Messages exchanges among them."""

from base64 import b64decode
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.request import Body, Parser, decode_json
from prefixkeep.wire.routes import Route, batch_of_results, find_route, platform_of

_MAX_OPEN_BATCH_BYTES = 128 * 2**20
_OTHER_APIS = ("/chat/completions", "/responses", "/complete", "/api/chat")


class Call(Struct):
    """An HTTP call as it was seen or recorded. Its URL may be missing or redacted."""

    request: Body | bytes
    response: Any = None
    status: int | None = None
    url: str = ""
    time: str | None = None
    account: str = ""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Unchecked(StrEnum):
    """Why a call that may carry thinking was not judged."""

    CONVERSE = "Bedrock Converse is not supported"
    OTHER_API = "they reach Claude through another API's format"
    NO_BODY = "their body was not recorded"
    MALFORMED = "the API refused them as malformed"
    THREAD = "they continue a thread whose start was not seen"
    REFUSED = "they were refused before the check"
    MISSED = "they were forwarded, but the observer could not read them or was behind"


class Interpreter:
    """Numbers one source's exchanges, and holds batch items until their results appear."""

    def __init__(self, parser: Parser, source: str) -> None:
        self._parser, self._source = parser, source
        self._count = 0
        self._batches: dict[str, dict[str, Exchange]] = {}
        self._held = 0

    def feed(self, call: Call) -> Iterator[Exchange | Unchecked]:
        """Raises `Malformed` for a Messages request that cannot be read."""
        route = find_route(call.url)
        if batch := batch_of_results(call.url):
            yield from self._join_results(batch, call.response)
        elif route and route.converse:
            if "claude" in (route.model or "") or "arn:" in (route.model or ""):
                yield Unchecked.CONVERSE
        elif route and route.kind is not Kind.BATCH and _lacks_body(call, route):
            self._count += 1
            yield Unchecked.NO_BODY
        elif call.request:
            counted = self._count
            try:
                yield from self._read(call, route)
            except Malformed:
                if not _meant_for_claude(call, route):
                    return
                if _answers_other_api(call):
                    yield Unchecked.OTHER_API
                    return
                self._count = max(self._count, counted + 1)  # it keeps its number
                if call.status is None or call.status < 400:
                    raise
                yield Unchecked.MALFORMED

    def finish(self) -> Iterator[Exchange]:
        batches, self._batches, self._held = self._batches, {}, 0
        for items in batches.values():
            yield from items.values()

    def _read(self, call: Call, route: Route | None) -> Iterator[Exchange | Unchecked]:
        data = call.request
        if isinstance(data, bytes) and route and route.bedrock_runtime and route.kind is Kind.COUNT:
            data = unwrap_bedrock_count(data)
        body = data if isinstance(data, Body) else self._parser.decode(data)
        if body.messages is None:
            if isinstance(data, bytes) and b'"custom_id"' in data:
                yield from self._hold_batch(call, decode_json(data))
            return
        response = call.response if isinstance(call.response, dict) else {}
        model = (route.model if route else None) or body.model or str(response.get("model") or "")
        named = "claude" in model.lower()
        if _answers_other_api(call):
            if named:
                yield Unchecked.OTHER_API
        elif body.inference_config is not None or body.additional_fields is not None:
            if named or not model:
                yield Unchecked.CONVERSE
        elif (
            named
            or not model
            or body.anthropic_version
            or response.get("type") == "message"
            or (route and not route.model)
            or any(
                b'"signature"' in bytes(message) for message in body.messages
            )  # a gateway's own name for it
        ):
            yield self._exchange(call, body, route, model)

    def _exchange(self, call: Call, body: Body, route: Route | None, model: str) -> Exchange:
        self._count += 1
        response = call.response if isinstance(call.response, dict) else None
        status = call.status
        if response and response.get("type") == "error" and (status or 0) < 400:
            status = 400
        elif status is None and response:
            status = 200
        kind = route.kind if route else Kind.MESSAGE
        if response and "input_tokens" in response:
            kind = Kind.COUNT
        request, platform = self._parser.parse(body), platform_of(route, model)
        return Exchange(
            request,
            model,
            response,
            status,
            kind,
            platform,
            call.account,
            call.time,
            self._source,
            self._count,
        )

    def _hold_batch(self, call: Call, batch: JSON) -> Iterator[Exchange]:
        items = batch.get("requests")
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            return
        if self._held > _MAX_OPEN_BATCH_BYTES:
            yield from self.finish()
        batch_id = call.response.get("id") if isinstance(call.response, dict) else None
        held = self._batches.setdefault(str(batch_id or self._count), {})
        for item in items:
            body = self._parser.decode(encode(item.get("params")))
            unanswered = Call(body, time=call.time, account=call.account)
            exchange = self._exchange(unanswered, body, None, body.model or "")
            exchange.kind = Kind.BATCH
            if displaced := held.get(str(item.get("custom_id"))):
                yield displaced
            held[str(item.get("custom_id"))] = exchange
            self._held += exchange.request.weight + 1000

    def _join_results(self, batch: str, results: Any) -> Iterator[Exchange]:
        if not results or batch not in self._batches:
            return
        held = self._batches[batch]
        for line in results if isinstance(results, list) else [results]:
            result = line.get("result") if isinstance(line, dict) else None
            if isinstance(result, dict) and (exchange := held.pop(str(line.get("custom_id")), None)):
                for key, status in (("message", 200), ("error", 400)):
                    if isinstance(result.get(key), dict):
                        exchange.response, exchange.status = result[key], status
                self._held -= exchange.request.weight + 1000
                yield exchange
        if not held:
            del self._batches[batch]


def _lacks_body(call: Call, route: Route) -> bool:
    answered = isinstance(call.response, dict) and call.response.get("type") in ("message", "error")
    return call.request in (b"", b"{}") and (
        answered or "claude" in (route.model or "") or "anthropic" in call.url
    )


def _meant_for_claude(call: Call, route: Route | None) -> bool:
    """For a body that we cannot read: uploads and other providers' calls are none of our business."""
    if isinstance(call.request, Body):
        return True
    if route:
        return route.model is None or "claude" in route.model
    return b'"messages"' in call.request and b"claude" in call.request


def _answers_other_api(call: Call) -> bool:
    return call.url.partition("?")[0].endswith(_OTHER_APIS) or (
        isinstance(call.response, dict) and "choices" in call.response
    )


class _InvokeModel(Struct):
    body: str


class _CountInput(Struct, rename="camel"):
    invoke_model: _InvokeModel


class _BedrockCount(Struct):
    input: _CountInput


def unwrap_bedrock_count(data: bytes) -> bytes:
    wrapped = decode_json(data, _BedrockCount).input.invoke_model.body
    try:
        return b64decode(wrapped, validate=True)
    except ValueError:
        raise Malformed("input.invokeModel.body", "Input should be valid base64") from None
