"""Forwards each HTTP call, as it is or repaired, and hands a copy to the observer when it has ended."""

import asyncio
from collections.abc import Callable
from functools import partial

import aiohttp
from starlette.requests import Request
from starlette.types import Receive, Scope, Send
from yarl import URL

from prefixkeep.changes.situation import left_alone
from prefixkeep.findings.repairs import Outcome
from prefixkeep.proxy.forwarding import Forwarding, end_to_end, with_beta
from prefixkeep.proxy.observer import Seen
from prefixkeep.proxy.repairing import Repairing
from prefixkeep.repair.attempts import HEADER
from prefixkeep.repair.repairer import Repairer
from prefixkeep.rules.canonical import Malformed
from prefixkeep.support.egress import keep_alive_socket, proxy_for
from prefixkeep.wire.betas import BINDING_CONTROLS
from prefixkeep.wire.routes import Route, batch_of_results, describes_batches, find_route, speaks_other_api

_CONNECT_SECONDS = 30


class Relay:
    def __init__(
        self, upstream: str, add_beta: bool, observe: Callable[[Seen], None], repairer: Repairer | None = None
    ) -> None:
        self._base = str(URL(upstream)).rstrip("/")
        self._egress = proxy_for(self._base)  # aiohttp's `trust_env` would also send what is in .netrc
        self._base_path = URL(self._base).raw_path.rstrip("/")
        self._add_beta, self._observe, self._repairer = add_beta, observe, repairer
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = "/" + scope["raw_path"].decode("latin-1").removeprefix("/")
        query = scope["query_string"].decode("latin-1")
        headers = [
            (name.decode(), value.decode(errors="replace")) for name, value in end_to_end(scope["headers"])
        ]
        route = find_route(self._base + path) if scope["method"] == "POST" else None
        if route and route.dialect.is_other_vendor(route.model or ""):
            route = None
        if route and self._add_beta and not route.dialect.betas_in_body:
            headers = with_beta(headers, BINDING_CONTROLS)
        watched = route or batch_of_results(path) or (scope["method"] == "POST" and speaks_other_api(path))
        seen = Seen(self._base_path + path, headers, bool(watched))
        if self._repairer:
            headers = [(name, value) for name, value in headers if name != HEADER]
        call = self._forwarding(receive, send, seen, route)
        if route and self._add_beta and route.dialect.betas_in_body:
            call.change_body = partial(_with_binding_controls_in_body, route)
        if describes_batches(path):
            headers = [(name, value) for name, value in headers if name != "accept-encoding"]
            call.own_url = _own_url(scope) + path[: path.rindex("/messages/batches")]
        url = URL(f"{self._base}{path}{'?' if query else ''}{query}", encoded=True)

        upstream = partial(self._connections().request, scope["method"], url, allow_redirects=False)
        forwarding = asyncio.ensure_future(call.forward(upstream, headers))
        watching = asyncio.ensure_future(call.cancel_when_client_leaves(forwarding))
        try:
            await asyncio.wait([forwarding])
        finally:
            forwarding.cancel()
            watching.cancel()
            await call.settle()
            if watched and call.whole_request.is_set():
                self._observe(seen)
        if not forwarding.cancelled():
            forwarding.result()

    def _forwarding(self, receive: Receive, send: Send, seen: Seen, route: Route | None) -> Forwarding:
        if self._repairer and route:
            if not (untouched := left_alone(route.kind)):
                return Repairing(receive, send, seen, self._repairer)
            seen.outcome = Outcome(untouched=untouched)
        return Forwarding(receive, send, seen)

    def _connections(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, socket_factory=keep_alive_socket),
                proxy=self._egress,
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
                max_field_size=2**16,
                auto_decompress=False,
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            )
        return self._session


def _own_url(scope: Scope) -> str:
    """Returns the proxy's address as the client knows it, which may be that of a load balancer."""
    request = Request(scope)
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
    return f"{scheme}://{request.url.netloc}"


def _with_binding_controls_in_body(route: Route, body: bytes) -> bytes:
    try:
        return route.carrying(body).dialect.with_beta(body, route.kind, route.model or "", BINDING_CONTROLS)
    except Malformed:  # what is wrong with it is for the upstream to say
        return body
