"""Runs an ASGI application on uvicorn, in a thread that starts and stops within milliseconds."""

import asyncio
import logging
import re
import socket
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LOOPBACK = "127.0.0.1"
_H2C_OFFER = re.compile(rb"\r\nupgrade: *h2c *(?=\r\n)", re.IGNORECASE)

# A response is left unfinished on purpose, to play or pass on a cut stream.
logging.getLogger("uvicorn.error").addFilter(
    lambda record: "without completing response" not in str(record.msg)
)


class _Http(HttpToolsProtocol):
    """Java's client and `curl --http2` offer an upgrade, at which httptools would drop the request's body."""

    def data_received(self, data: bytes) -> None:
        if (self.cycle is None or self.cycle.response_complete) and data[:5].isupper():
            end = data.find(b"\r\n\r\n", 0, 2**16)
            if end > 0 and (offer := _H2C_OFFER.search(data, 0, end + 2)):
                data = data[: offer.start()] + data[offer.end() :]
        super().data_received(data)


class Host:
    def __init__(
        self, app: ASGIApp, host: str, port: int, on_stop: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Raises `OSError` if the address cannot be had."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family, backlog=2048)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"
        self._on_stop = on_stop
        self._config = uvicorn.Config(
            app,
            http=_Http,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=120,
        )
        self._grace: Future[float] = Future()
        started: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, args=(started,), name="prefixkeep", daemon=True)
        self._thread.start()
        started.result()

    def stop(self, grace: float = 0) -> None:
        """Stops listening, and gives open responses `grace` seconds to finish."""
        if not self._grace.done():
            self._grace.set_result(grace)
        self._thread.join()

    def _run(self, started: Future[None]) -> None:
        try:
            with asyncio.Runner(loop_factory=self._config.get_loop_factory()) as runner:
                runner.run(self._serve(started))
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    async def _serve(self, started: Future[None]) -> None:
        # uvicorn's own main loop and shutdown poll, which would cost each test 0.2 s.
        self._config.load()
        server = uvicorn.Server(self._config)
        server.lifespan = self._config.lifespan_class(self._config)
        await server.startup([self._socket])
        started.set_result(None)
        grace = await asyncio.wrap_future(self._grace)
        state = server.server_state
        for listener in server.servers:
            listener.close()
        for connection in list(state.connections):
            connection.shutdown()
        if state.tasks and grace:
            await asyncio.wait(state.tasks, timeout=grace)
        deadline = asyncio.get_running_loop().time() + min(grace, 5)
        while state.connections and not state.tasks and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)  # their last bytes are still on the way out
        for connection in list(state.connections):
            connection.transport.abort()
        if state.tasks:
            await asyncio.wait(state.tasks, timeout=0.05)
        if self._on_stop:
            await self._on_stop()
