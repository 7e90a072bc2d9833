"""The emulator's ASGI application."""

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from prefixkeep.emulator.http.resources import Resources
from prefixkeep.emulator.http.responses import send_answer
from prefixkeep.emulator.service import Service
from prefixkeep.history.body import MAX_REQUEST_BYTES
from prefixkeep.wire.call import Call
from prefixkeep.wire.dialects.messages import MESSAGES
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.routes import find_route

_TOO_LARGE = f"Request exceeds the maximum allowed size of {MAX_REQUEST_BYTES >> 20} MB"


def create_app(service: Service) -> ASGIApp:
    resources = Resources(service)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await _read_body(receive)
        except ClientDisconnect:
            return
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        call = Call.sent(scope["path"], headers, body or b"")
        route = find_route(scope["path"]) if scope["method"] == "POST" else None
        if body is None:
            dialect = route.dialect if route else MESSAGES
            answer = service.refuse(ApiError(_TOO_LARGE, 413), call, dialect)
        elif route and route.kind is not Kind.BATCH:
            route = route.carrying(body)
            dialect, answer = route.dialect, await service.receive(call, route)
        else:
            await resources.serve(call, scope, send)
            return
        await send_answer(send, answer, dialect, f"req_pk{service.engine.responder.unique().hex()}")

    return app


async def _read_body(receive: Receive) -> bytes | None:
    """Returns None for a body that is too large."""
    chunks, size, more = [], 0, True
    # Reading on for a while lets a client that is still sending see the refusal.
    while more and size <= 4 * MAX_REQUEST_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        size, more = size + len(message["body"]), message["more_body"]
        if size <= MAX_REQUEST_BYTES:
            chunks.append(message["body"])
    return b"".join(chunks) if size <= MAX_REQUEST_BYTES else None
