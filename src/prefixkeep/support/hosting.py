"""Serves an ASGI application over HTTP/1.1 and HTTP/2, in a thread that starts and stops at once."""

import asyncio
import logging
import socket
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial

import uvicorn
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.server import ServerState

from prefixkeep.support.http_protocol import HttpProtocol

LOOPBACK = "127.0.0.1"
_THREAD = "prefixkeep-host"
_SECONDS_TO_FLUSH = 5
_BACKLOG = 2048
_log = logging.getLogger("prefixkeep")

# uvicorn's log belongs to the user's process, which may run a server of its own. Ours stays out of it.
logging.getLogger("uvicorn.error").addFilter(lambda record: record.threadName != _THREAD)


class Host:
    """Listens from its creation until `stop`. An application cuts a response by returning before its end."""

    def __init__(
        self, app: ASGIApp, host: str, port: int, on_stop: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Raises `OSError` if the address cannot be had."""
        self._app, self._on_stop = app, on_stop
        self._config = uvicorn.Config(
            self._answer,
            http=HttpProtocol,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=120,
        )
        self._config.load()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"
        self._state = ServerState()
        self._requests = self._state.tasks
        self._grace: Future[float] = Future()
        started: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, args=(started,), name=_THREAD, daemon=True)
        self._thread.start()
        started.result()

    def wait_for_open_requests(self, seconds: float) -> None:
        """Waits for those that are open now, and goes on taking new ones."""

        async def wait() -> None:
            if self._requests:
                await asyncio.wait(self._requests, timeout=seconds)

        asyncio.run_coroutine_threadsafe(wait(), self._loop).result()

    def stop(self, grace: float = 0) -> None:
        """Stops listening, and gives open responses `grace` seconds to finish."""
        if not self._grace.done():
            self._grace.set_result(grace)
        self._thread.join()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except asyncio.CancelledError:
            # We are stopping. If the response has begun, the server refuses this one and cuts that.
            await Response("prefixkeep is stopping\n", 503)(scope, receive, send)
            raise
        except Exception:
            _log.exception("a request failed")
            raise

    def _run(self, started: Future[None]) -> None:
        try:
            with asyncio.Runner(loop_factory=self._config.get_loop_factory()) as runner:
                runner.run(self._serve(started))
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    async def _serve(self, started: Future[None]) -> None:
        # `uvicorn.Server` looks for its end ten times a second, which would cost each test 0.2 s.
        self._loop, connections = asyncio.get_running_loop(), self._state.connections
        connect = partial(HttpProtocol, self._config, self._state, {})
        listener = await self._loop.create_server(connect, sock=self._socket, backlog=_BACKLOG)
        started.set_result(None)
        grace = await asyncio.wrap_future(self._grace)
        listener.close()
        for connection in list(connections):
            connection.shutdown()  # closes an idle one now, and any other after its response
        if self._requests and grace:
            await asyncio.wait(self._requests, timeout=grace)
        deadline = self._loop.time() + min(grace, _SECONDS_TO_FLUSH)
        while connections and not self._requests and self._loop.time() < deadline:
            await asyncio.sleep(0.01)  # the last bytes are still on their way out
        for request in self._requests:
            request.cancel()
        if self._requests:
            await asyncio.wait(self._requests, timeout=0.05)
        if self._on_stop:
            await self._on_stop()
