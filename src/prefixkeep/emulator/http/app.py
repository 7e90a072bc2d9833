"""The emulator's ASGI application."""

from contextlib import suppress

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from prefixkeep.emulator.environment import DUMMY_KEY, TOKEN_PATH
from prefixkeep.emulator.http.messages import BODY, call_of, handle_messages, json_response, read_body
from prefixkeep.emulator.http.resources import Resources
from prefixkeep.emulator.service import Service
from prefixkeep.emulator.validation.parameters import unsupported
from prefixkeep.rules.canonical import Malformed
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.routes import find_route


def create_app(service: Service) -> ASGIApp:
    async def refuse(request: Request, fault: Exception) -> Response:
        if isinstance(fault, HTTPException) and fault.status_code in (404, 405):
            error = unsupported(f"{request.method} {request.scope['path']}", 404)
        else:
            error = fault if isinstance(fault, ApiError) else ApiError(str(getattr(fault, "detail", fault)))
        if request.method == "POST":
            if BODY not in request.scope:
                with suppress(ApiError, RuntimeError):  # too large, or read in part
                    await read_body(request)
            service.note_refusal(error, call_of(request))
        return json_response(error.body(), error.status)

    async def issue_token(request: Request) -> Response:
        return json_response({"access_token": DUMMY_KEY, "token_type": "Bearer", "expires_in": 86_400})

    resources = Router(Resources(service).routes(), redirect_slashes=False)
    bases = ("/v1", "/anthropic/v1", "/foundry/anthropic/v1", "")
    others = Starlette(
        routes=[
            Route(TOKEN_PATH, issue_token, methods=["POST"]),
            *(Mount(base, resources) for base in bases),
        ],
        exception_handlers=dict.fromkeys((ApiError, Malformed, HTTPException), refuse),
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        route = find_route(scope["path"]) if scope["method"] == "POST" else None
        try:
            if route is None or route.kind is Kind.BATCH:
                await others(scope, receive, send)
            else:
                response = await handle_messages(service, Request(scope, receive), route)
                await response(scope, receive, send)
        except ClientDisconnect:
            pass

    return app
