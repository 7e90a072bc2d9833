"""A small client for the gateway test and the probe. It follows no redirect and never retries."""

import asyncio
import io
from collections.abc import Iterable
from typing import Any, NamedTuple

import aiohttp
import msgspec
from yarl import URL

from prefixkeep.rules.canonical import JSON
from prefixkeep.support.egress import keep_alive_socket, proxy_for
from prefixkeep.support.json_values import objects_in
from prefixkeep.wire.dialects.messages import from_sse
from prefixkeep.wire.errors import error_message
from prefixkeep.wire.framing import read_response

MESSAGES = "/v1/messages"


class EndpointError(Exception):
    pass


class HttpResult(NamedTuple):
    status: int
    body: JSON
    events: list[Any]  # of a stream

    @property
    def content(self) -> list[JSON]:
        return objects_in(self.body.get("content"))

    @property
    def error(self) -> str:
        """Returns what went wrong, or "" if the answer is a message or a count of tokens."""
        if self.status == 200 and ("content" in self.body or "input_tokens" in self.body):
            return ""
        return error_message(self.body) or "not an answer of the Messages API"


class Endpoint:
    def __init__(self, url: str, credentials: dict[str, str], timeout: float) -> None:
        self.url = url.rstrip("/").removesuffix("/messages").removesuffix("/v1")
        self._credentials = credentials
        self._timeout = timeout

    def post(
        self, body: JSON, betas: Iterable[str] = (), *, count: bool = False, path: str = MESSAGES
    ) -> HttpResult:
        headers = {"content-type": "application/json", "anthropic-version": "2023-06-01", **self._credentials}
        if names := ",".join(sorted(betas)):
            headers["anthropic-beta"] = names
        url = f"{self.url}{path}{'/count_tokens' if count else ''}"
        try:
            proxy = proxy_for(self.url)
        except OSError as error:
            raise EndpointError(str(error)) from None
        try:
            status, data = asyncio.run(self._exchange(url, msgspec.json.encode(body), headers, proxy))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise EndpointError(f"no answer from the endpoint ({type(error).__name__})") from None
        if status != 200:  # some endpoints quote the key that they refuse
            for secret in self._credentials.values():
                if len(secret) > 7:
                    data = data.replace(secret.removeprefix("Bearer ").encode(), b"[key]")
        answer = read_response(data)
        return HttpResult(status, answer if isinstance(answer, dict) else {}, list(from_sse(data)))

    async def _exchange(
        self, url: str, body: bytes, headers: dict[str, str], proxy: URL | None
    ) -> tuple[int, bytes]:
        timeout = aiohttp.ClientTimeout(connect=self._timeout, sock_read=self._timeout)
        connector = aiohttp.TCPConnector(socket_factory=keep_alive_socket)
        async with (
            aiohttp.ClientSession(timeout=timeout, proxy=proxy, connector=connector) as session,
            session.post(url, data=io.BytesIO(body), headers=headers, allow_redirects=False) as response,
        ):
            return response.status, await response.read()
