"""Messages and token counting over HTTP, on every platform's route."""

import asyncio
from itertools import islice

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from prefixkeep.emulator.engine import Answer, scripted_error
from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.service import Service
from prefixkeep.emulator.validation.parameters import unsupported
from prefixkeep.history.body import MAX_REQUEST_BYTES
from prefixkeep.history.parse import Parser
from prefixkeep.rules.canonical import Malformed
from prefixkeep.rules.platforms import Platform
from prefixkeep.wire.betas import split_betas
from prefixkeep.wire.call import Call
from prefixkeep.wire.dialects.messages import Dialect
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.routes import Route, platform_of

BODY = "prefixkeep.body"  # where a body that has been read stays, in the scope


async def read_body(request: Request) -> bytes:
    chunks, size = [], 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > 4 * MAX_REQUEST_BYTES:
            break
        # Reading on for a while lets a client that is still sending see the answer.
        chunks += [chunk] if chunk and size <= MAX_REQUEST_BYTES else []
    if size > MAX_REQUEST_BYTES:
        raise ApiError(f"Request exceeds the maximum allowed size of {MAX_REQUEST_BYTES >> 20} MB", 413)
    body = request.scope[BODY] = b"".join(chunks)
    return body


def call_of(request: Request) -> Call:
    """Returns the call, with as much of its body as has been read."""
    headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.scope["headers"]]
    return Call.sent(request.scope["path"], headers, request.scope.get(BODY, b""))


def json_response(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


async def handle_messages(service: Service, request: Request, route: Route) -> Response:
    request_id = f"req_pk{service.engine.responder.unique().hex()}"
    headers = {"request-id": request_id, "server": "prefixkeep-emulator"}
    headers[route.dialect.request_id_header] = request_id
    try:
        route = route.carrying(await read_body(request))
        incoming = read_incoming(service.engine.parser, call_of(request), route)
    except (ApiError, Malformed) as fault:
        error = ApiError.of(fault)
        service.note_refusal(error, call_of(request), route.dialect)
        return _error_response(error, route.dialect, headers)

    answer = await service.handle(incoming)
    if answer.error:
        if answer.step and answer.step.status:
            wait = answer.step.retry_after
            headers |= {"retry-after": f"{wait:.0f}", "retry-after-ms": f"{wait * 1000:.0f}"}
        return _error_response(answer.error, route.dialect, headers)
    return _message_response(answer, incoming, headers)


def read_incoming(parser: Parser, call: Call, route: Route) -> Incoming:
    assert isinstance(call.request, bytes)
    dialect = route.dialect
    if dialect.is_other_vendor(route.model or ""):
        raise unsupported("models other than Claude")
    raw, paths = dialect.read_request(call.request, route.kind)
    body = parser.decode(raw)
    model = route.model or body.model or ""
    platform = platform_of(route, model)
    if route.platform is Platform.API and platform is not Platform.API:  # a cloud's id means nothing here
        raise ApiError(f"model: {model}", 404)
    in_body = dialect.betas_in_body or platform is Platform.VERTEX
    version = body.anthropic_version if in_body else "".join(call.header_lines("anthropic-version")[:1])
    if version is None:
        raise ApiError("anthropic_version: Field required")
    lines = body.anthropic_beta or [] if dialect.betas_in_body else call.header_lines("anthropic-beta")
    return Incoming(
        call,
        raw,
        body,
        kind=route.kind,
        platform=platform,
        model=model,
        betas=split_betas(lines[:1] if platform is Platform.VERTEX else lines),
        version=version,
        stream=route.kind is Kind.MESSAGE and bool(body.stream if route.stream is None else route.stream),
        dialect=dialect,
        paths=paths,
    )


def _error_response(error: ApiError, dialect: Dialect, headers: dict[str, str]) -> Response:
    refusal = dialect.refusal(error, headers["request-id"])
    return json_response(refusal.body, refusal.status, headers | refusal.headers)


def _message_response(answer: Answer, incoming: Incoming, headers: dict[str, str]) -> Response:
    step, dialect = answer.step, incoming.dialect
    cut_after, delay = (step.cut_after, step.delay) if step else (None, 0)
    if incoming.stream:
        events = islice(dialect.events(answer.message, answer.opening, incoming.sent), cut_after)
        chunks, media_type = list(filter(None, map(dialect.frame, events))), dialect.stream_type
        if step and step.status:
            chunks.append(dialect.error_frame(scripted_error(step), headers["request-id"]))
            cut_after = None
    else:
        whole = msgspec.json.encode(dialect.write_reply(answer.message, incoming.kind, incoming.sent))
        chunks, media_type = [whole if cut_after is None else whole[: len(whole) // 2]], "application/json"
        if cut_after is None and not delay:
            return _Whole(whole, headers)
    return _Paced(chunks if delay else [b"".join(chunks)], delay, cut_after is not None, headers, media_type)


class _Whole(Response):
    """The usual answer. Starlette's own way to its headers would be a fiftieth of a small request's cost."""

    def __init__(self, body: bytes, headers: dict[str, str]) -> None:
        self.status_code, self.body, self.background = 200, body, None
        self.raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        self.raw_headers += [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]


class _Paced(Response):
    """Sends its chunks one by one, and can drop the connection before the end."""

    def __init__(
        self, chunks: list[bytes], delay: float, cut: bool, headers: dict[str, str], media_type: str
    ) -> None:
        self._chunks, self._delay, self._cut = chunks, delay, cut
        self.media_type = media_type
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for chunk in self._chunks:
            if self._delay:
                await asyncio.sleep(self._delay)
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        if not self._cut:  # the server closes the connection of a response that is left unfinished
            await send({"type": "http.response.body", "body": b""})
