"""The proxy: a relay, its observer, and three routes of its own."""

import asyncio
from collections.abc import Sequence
from ipaddress import ip_address

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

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
        self._host = Host(self._app, host, port, self._relay.close)
        self.url = self._host.url

    def close(self, grace: float = 0) -> None:
        self._host.stop(grace)
        self._observer.close()
        if self._repairer:
            self._repairer.close()

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._own_routes and scope["path"].startswith(OWN_ROUTES):
            response = await self._own_route(scope["path"].removeprefix(OWN_ROUTES), Request(scope))
            await response(scope, receive, send)
        else:
            await self._relay(scope, receive, send)

    async def _own_route(self, name: str, request: Request) -> Response:
        if name == "health":
            return PlainTextResponse("ok\n")
        if name == "metrics":
            return Response(self._observer.metrics.render(), media_type=CONTENT_TYPE_LATEST)
        if name != "report":
            return PlainTextResponse(f"{OWN_ROUTES} has health, metrics and report\n", 404)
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
