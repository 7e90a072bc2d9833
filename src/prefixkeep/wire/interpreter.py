"""From HTTP calls of any kind to the Messages exchanges among them."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from prefixkeep.history.body import Body, decode_json
from prefixkeep.history.parse import Parser
from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.support.json_values import dict_or_empty
from prefixkeep.wire.call import Call, Unchecked, Unread, as_response
from prefixkeep.wire.dialects.converse import CONVERSE, counts_converse
from prefixkeep.wire.dialects.converse_request import looks_like_converse
from prefixkeep.wire.dialects.messages import MESSAGES
from prefixkeep.wire.errors import INVALID, status_of
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.paths import SAME_PATHS, Paths
from prefixkeep.wire.routes import (
    Route,
    batch_of_results,
    converse_route,
    find_route,
    platform_of,
    speaks_other_api,
)

_MESSAGE = Kind.MESSAGE  # looking an enum's member up takes as long as a call
_MAX_OPEN_BATCH_BYTES = 128 * 2**20


class Interpreter:
    """Numbers one source's exchanges, and holds batch items until their results appear."""

    def __init__(self, parser: Parser, source: str, *, live: bool = False, count: int = 0) -> None:
        """With `live`, a batch item is yielded at once and again with its result, which may take a day."""
        self._parser, self._source, self._live = parser, source, live
        self.count = count
        self._batches: dict[str, dict[str, Exchange]] = {}
        self._held = 0
        self.on_stray_result: Callable[[str, JSON], None] | None = None  # gets its `batch_item`

    def feed(self, call: Call) -> Iterator[Exchange | Unread]:
        """Raises `Malformed` for a Messages request that cannot be read, unless the API refused it too."""
        route = find_route(call.url)
        if batch := batch_of_results(call.url):
            yield from self._join_results(batch, call.response)
        elif route and route.dialect.is_other_vendor(route.model or ""):
            return
        elif route and _lacks_body(call, route):
            yield self.unread(Unchecked.NO_BODY, call)
        elif call.request:
            try:
                body, route = self._dialect_of(call, route)
                paths = SAME_PATHS
                if route and route.dialect is not MESSAGES:
                    call, paths = _as_messages(call, route)
                yield from self._read(call, body or self._decode(call), route, paths)
            except Malformed:
                if not _meant_for_claude(call, route):
                    return
                other_api = _answers_other_api(call)
                unread = self.unread(Unchecked.OTHER_API if other_api else Unchecked.MALFORMED, call)
                if not other_api and (unread.status or 0) < 400:
                    raise
                yield unread

    def next_index(self) -> int:
        self.count += 1
        return self.count

    def unread(self, reason: Unchecked, call: Call) -> Unread:
        route = find_route(call.url)
        index = 0 if reason is Unchecked.OTHER_API else self.next_index()
        unread = Unread(reason, call, "", route.kind if route else Kind.MESSAGE, self._source, index)
        named = [route.model if route else None]
        named += [part.get("model") for part in (unread.body(), call.response) if isinstance(part, dict)]
        unread.model = next((name for name in named if name and isinstance(name, str)), "")
        return unread

    def finish(self) -> Iterator[Exchange]:
        batches, self._batches, self._held = self._batches, {}, 0
        for items in batches.values():
            yield from (item for item in items.values() if not item.seen_before)

    def _decode(self, call: Call) -> Body:
        if call.parsed:
            return call.parsed[0]
        return call.request if isinstance(call.request, Body) else self._parser.decode(call.request)

    def _dialect_of(self, call: Call, route: Route | None) -> tuple[Body | None, Route | None]:
        """Returns the route as the body shows it, and the body if it was decoded to find that out."""
        sent = call.request if isinstance(call.request, bytes) else b""
        if route:
            return None, route.carrying(sent)
        body = self._decode(call)
        if body.messages is None:
            return (None, converse_route(Kind.COUNT)) if counts_converse(sent) else (body, None)
        if not speaks_other_api(call.url) and looks_like_converse(body):
            named = body.model_id if isinstance(body.model_id, str) else body.model
            return None, converse_route(Kind.MESSAGE, named)
        return body, None

    def _read(self, call: Call, body: Body, route: Route | None, paths: Paths) -> Iterator[Exchange | Unread]:
        data = call.request
        if body.messages is None and speaks_other_api(call.url):
            if "claude" in (body.model or "").lower():
                yield self.unread(Unchecked.OTHER_API, call)
            return
        if body.messages is None:
            if isinstance(data, bytes) and b'"custom_id"' in data and (call.status or 0) < 400:
                yield from self._hold_batch(call, decode_json(data))
            elif route and (call.status or 0) >= 400:
                raise Malformed("messages", "Field required")
            return
        response = dict_or_empty(call.response)
        model = (route.model if route else None) or body.model or str(response.get("model") or "")
        named = "claude" in model.lower()
        if _answers_other_api(call):
            if named:
                yield self.unread(Unchecked.OTHER_API, call)
        elif route and route.dialect.is_other_vendor(model):
            return
        elif (
            named
            or not model
            or body.anthropic_version
            or response.get("type") == "message"
            or (route and not route.model)
            or any(b'"signature"' in bytes(each) for each in body.messages)  # under a gateway's own name
        ):
            yield self._exchange(call, body, route, model, paths)

    def _exchange(
        self, call: Call, body: Body, route: Route | None, model: str, paths: Paths = SAME_PATHS
    ) -> Exchange:
        status = status_of(call.status, call.response)
        response = as_response(call.response)
        kind = route.kind if route else _MESSAGE
        if response and "input_tokens" in response:
            kind = Kind.COUNT
        request = call.parsed[1] if call.parsed else self._parser.parse(body)
        return Exchange(
            request,
            model,
            response=response,
            status=status,
            kind=kind,
            platform=call.platform or platform_of(route, model),
            account=call.account,
            time=call.time,
            source=self._source,
            index=self.next_index(),
            paths=paths,
            app=call.app,
            user_agent=call.user_agent,
        )

    def _hold_batch(self, call: Call, batch: JSON) -> Iterator[Exchange]:
        items = batch.get("requests")
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            return
        if self._held > _MAX_OPEN_BATCH_BYTES:
            yield from self.finish()
        batch_id = dict_or_empty(call.response).get("id")
        held = self._batches.setdefault(str(batch_id or self.count), {})
        for item in items:
            body = self._parser.decode(encode(item.get("params")))
            unanswered = Call(body, time=call.time, account=call.account, app=call.app)
            exchange = self._exchange(unanswered, body, None, body.model or "")
            exchange.kind = Kind.BATCH
            exchange.batch_item = f"{batch_id} {item.get('custom_id')}" if batch_id else ""
            if self._live:
                yield exchange
                exchange = msgspec.structs.replace(exchange, seen_before=True)
            elif displaced := held.get(str(item.get("custom_id"))):
                yield displaced
            held[str(item.get("custom_id"))] = exchange
            self._held += exchange.request.weight + 1000

    def _join_results(self, batch: str, results: Any) -> Iterator[Exchange]:
        held = self._batches.get(batch, {})
        for line in results if isinstance(results, list) else [results]:
            result = dict_or_empty(line).get("result")
            if not isinstance(result, dict):
                continue
            answer = result.get("message") or result.get("error")
            if exchange := held.pop(str(line.get("custom_id")), None):
                if isinstance(answer, dict):
                    exchange.answer(answer, status_of(None, answer))
                self._held -= exchange.request.weight + 1000
                yield exchange
            elif self.on_stray_result and isinstance(answer, dict):
                self.on_stray_result(f"{batch} {line.get('custom_id')}", answer)
        if not held:
            self._batches.pop(batch, None)


def _as_messages(call: Call, route: Route) -> tuple[Call, Paths]:
    """Returns the same call as the Messages API would have carried it."""
    request, paths = call.request, SAME_PATHS
    if isinstance(request, Body) and route.dialect is CONVERSE:
        request = msgspec.json.encode(request)
    if isinstance(request, bytes):
        request, paths = route.dialect.read_request(request, route.kind)
    response = route.dialect.read_reply(call.response)
    return msgspec.structs.replace(call, request=request, response=response), paths


def _lacks_body(call: Call, route: Route) -> bool:
    answer = dict_or_empty(call.response).get("type")
    if route.kind is Kind.BATCH:  # the same path lists the batches
        return call.request in (b"", b"{}") and (answer == "message_batch" or call.status in INVALID)
    answered = answer in ("message", "error")
    return call.request in (b"", b"{}") and (
        answered or route.dialect is CONVERSE or "claude" in (route.model or "") or "anthropic" in call.url
    )


def _meant_for_claude(call: Call, route: Route | None) -> bool:
    """Tells whether an unreadable body was for Claude, and not an upload or another provider's call."""
    if isinstance(call.request, Body):
        return True
    if route:
        return route.model is None or "claude" in route.model or route.dialect is CONVERSE
    return b'"messages"' in call.request and b"claude" in call.request


def _answers_other_api(call: Call) -> bool:
    return speaks_other_api(call.url) or "choices" in dict_or_empty(call.response)
