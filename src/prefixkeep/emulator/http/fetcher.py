"""Fetches images and documents, only from the hosts that the user has named."""

import asyncio
from collections.abc import Iterable
from hashlib import sha256
from typing import TYPE_CHECKING

from prefixkeep.wire.errors import ApiError

if TYPE_CHECKING:
    import aiohttp

MAX_BYTES = 32 * 2**20
MAX_SECONDS = 10
_MAX_REDIRECTS = 3


class Fetcher:
    def __init__(self, hosts: Iterable[str]) -> None:
        self._hosts = {host.lower() for host in hosts}

    async def digests(self, urls: Iterable[tuple[str, str]]) -> dict[str, bytes]:
        """Takes pairs of a path and a URL, and returns a digest for each URL that may be fetched."""
        allowed = {url: path for path, url in urls if self._hosts and self._allows(url)}
        if not allowed:
            return {}
        import aiohttp

        digests = {}
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
            deadline = asyncio.get_running_loop().time() + MAX_SECONDS
            for url, path in allowed.items():
                try:
                    async with asyncio.timeout_at(deadline):
                        digests[url] = await self._digest(session, url)
                except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                    # aiohttp's own text would quote the URL, which may be signed.
                    why = str(error) if type(error) is ValueError else type(error).__name__
                    raise ApiError(f"{path}: Unable to download the file ({why}).") from None
        return digests

    def _allows(self, url: str) -> bool:
        from yarl import URL  # the parser that aiohttp connects by

        try:
            parsed = URL(url)
            names = {parsed.host, f"{parsed.host_subcomponent}:{parsed.port}"}
        except ValueError:
            return False
        return parsed.scheme in ("http", "https") and not self._hosts.isdisjoint(names)

    async def _digest(self, session: "aiohttp.ClientSession", url: str) -> bytes:
        from yarl import URL

        for _ in range(_MAX_REDIRECTS + 1):
            async with session.get(url, allow_redirects=False) as response:
                if response.status in (301, 302, 303, 307, 308):
                    url = str(response.url.join(URL(response.headers.get("Location", ""))))
                    if not self._allows(url):
                        raise ValueError("it redirects to a host that was not named with --fetch-from")
                    continue
                if response.status != 200:
                    raise ValueError(f"status {response.status}")
                content, size = sha256(), 0
                async for chunk in response.content.iter_any():
                    content.update(chunk)
                    if (size := size + len(chunk)) > MAX_BYTES:
                        raise ValueError(f"more than {MAX_BYTES >> 20} MB")
                return content.digest()[:8]
        raise ValueError("too many redirects")
