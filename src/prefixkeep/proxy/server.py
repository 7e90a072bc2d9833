"""The proxy: a relay, its observer, and the routes of its own."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from ipaddress import ip_address

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from prefixkeep.proxy.backends import HealthCheck
from prefixkeep.proxy.observer import Observer
from prefixkeep.proxy.relay import Relay
from prefixkeep.proxy.window import narrowed
from prefixkeep.repair.repairer import Repairer
from prefixkeep.report import render
from prefixkeep.report.redact import without_content
from prefixkeep.support.hosting import LOOPBACK, Host
from prefixkeep.wire.call import now

OWN_ROUTES = "/_prefixkeep/"


class Proxy:
    """Listens from its creation until `close`."""

    def __init__(
        self,
        upstream: str,
        observer: Observer,
        *,
        host: str = LOOPBACK,
        port: int = 0,
        admin_port: int | None = None,
        add_beta: bool = False,
        show_content: bool = False,
        window: int | None = None,
        options: Sequence[str] = (),
        repairer: Repairer | None = None,
        own_routes: bool = True,
    ) -> None:
        """The report page looks back `window` seconds, or to the start, and names the `options`."""
        self._window, self._options = window, list(options)
        self._observer, self._show_content = observer, show_content
        self._repairer, self._own_routes = repairer, own_routes
        self._local_only = _is_loopback(host)
        self._relay = Relay(upstream, add_beta, observer.submit, repairer)
        self._stopping = False
        checks = {"store": repairer and repairer.check_store, "ledger": observer.check_ledger}
        self._backends = [HealthCheck(name, check) for name, check in checks.items() if check and own_routes]
        for backend in self._backends:
            observer.metrics.backend(backend.name, partial(getattr, backend, "is_up"))
        self._admin = None if admin_port is None else Host(self._admin_app, host, admin_port)
        self._host = Host(self._app, host, port, self._relay.close)
        self.url, self.admin_url = self._host.url, (self._admin or self._host).url

    def drain(self, grace: float, delay: float) -> None:
        """Turns `ready` to 503, and serves on for `delay` and until the open requests end. Then it closes."""
        self._stopping = True
        time.sleep(delay)
        deadline = time.monotonic() + grace
        self._host.wait_for_open_requests(grace)
        self.close(max(deadline - time.monotonic(), 0))

    def close(self, grace: float = 0) -> None:
        self._host.stop(grace)
        for backend in self._backends:
            backend.close()
        self._observer.close()
        if self._repairer:
            self._repairer.close()
        if self._admin:
            self._admin.stop()

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (self._own_routes and scope["path"].startswith(OWN_ROUTES)):
            is_reusable = scope["http_version"] == "1.1"
            await self._relay(scope, receive, partial(self._send, send) if is_reusable else send)
        elif self._admin:
            await PlainTextResponse(f"{OWN_ROUTES} is on the admin port\n", 404)(scope, receive, send)
        else:
            await self._admin_app(scope, receive, send)

    async def _send(self, send: Send, message: Message) -> None:
        """While we stop, a client is told not to use its connection again, so that it moves elsewhere."""
        if self._stopping and message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"connection", b"close")]
        await send(message)

    async def _admin_app(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._own_route(scope["path"].removeprefix(OWN_ROUTES), Request(scope))
        await response(scope, receive, send)

    async def _own_route(self, name: str, request: Request) -> Response:
        if name == "health":
            return PlainTextResponse("ok\n")
        if name == "ready":  # traffic flows without the store and the ledger, so they do not fail it
            states = {each.name: "ok" if each.is_up else "unreachable" for each in self._backends}
            return JSONResponse({"ready": not self._stopping, **states}, 503 if self._stopping else 200)
        if name == "metrics":
            return Response(self._observer.metrics.render(), media_type=CONTENT_TYPE_LATEST)
        if name != "report":
            return PlainTextResponse(f"{OWN_ROUTES} has health, ready, metrics and report\n", 404)
        # A web page can point its own host name at 127.0.0.1 to read this.
        if self._local_only and not _is_loopback(request.url.hostname or ""):
            return PlainTextResponse("the report is served only under a loopback address\n", 403)
        return HTMLResponse(await asyncio.to_thread(self._page), headers={"cache-control": "no-store"})

    def _page(self) -> str:
        report = self._observer.report()
        report.context.options = self._options
        if not self._show_content:
            report = without_content(report, "start the proxy with `--show-content`")
        return render(narrowed(report, self._window, now()) if self._window else report, "html")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
