"""The user's own proxy settings: how other hosts are reached, and what the program gets in their place."""

import asyncio
import ssl
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, urlsplit

from prefixkeep.support.hosting import LOOPBACK
from prefixkeep.support.regex import lazy_regex

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_ALWAYS_DIRECT = ("localhost", "127.0.0.0/8", "::1")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SOCKS_PORT = 1080
_EXEMPTION = lazy_regex(r"(?:\w+://)?\*?\.?(?P<name>.*?)\.?(?::(?P<port>\d+))?")


class Outside:
    def __init__(
        self, current: Mapping[str, str], bundle: str, allowed: Collection[tuple[str, int]] | None
    ) -> None:
        """`bundle` is the file of the authorities to trust. `allowed` is None for an unconfined program."""
        self._current, self._bundle, self._allowed = current, bundle, allowed
        self._exemptions = self._setting("no_proxy").replace(",", " ").split()

    def variables(self, url: str, intercepted: Sequence[str]) -> dict[str, str]:
        """Makes `url` the program's HTTPS proxy, from which no intercepted host is exempt."""
        confined = self._allowed is not None  # then localhost is its own, and the user's proxy out of reach
        exempt = [*self._exemptions, "localhost"] if confined else self._exemptions
        kept = [entry for entry in exempt if not any(_may_exempt(entry, h) for h in intercepted)]
        settings = {"https_proxy": url, "no_proxy": ",".join(dict.fromkeys([*kept, LOOPBACK]))}
        if confined or "*" in self._exemptions:  # which had turned these off
            settings |= {name: "" for name in ("http_proxy", "all_proxy") if self._setting(name)}
        spellings = [*settings, *map(str.upper, settings), *self._current]
        return {name: settings[name.lower()] for name in spellings if name.lower() in settings}

    def allows(self, host: str, port: int) -> bool:
        return self._allowed is None or (host, port) in self._allowed

    async def connect(self, host: str, port: int, *, encrypt: bool = False) -> Streams:
        """Connects by the user's proxy settings. Raises `OSError`, or `ValueError` if they make no sense."""
        proxy = self._setting("https_proxy") or self._setting("all_proxy")
        if proxy and not any(_exempts(entry, host, port) for entry in (*self._exemptions, *_ALWAYS_DIRECT)):
            reader, writer = await self._through(proxy, host, port)
        else:
            reader, writer = await asyncio.open_connection(host, port, happy_eyeballs_delay=0.25)
        if encrypt:
            await writer.start_tls(self._tls, server_hostname=host)
        return reader, writer

    async def _through(self, proxy: str, host: str, port: int) -> Streams:
        from python_socks import ProxyError, ProxyType
        from python_socks.async_.asyncio.v2 import Proxy

        url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme in _DEFAULT_PORTS:
            kind = ProxyType.HTTP
        else:
            kind = ProxyType.SOCKS4 if url.scheme.startswith("socks4") else ProxyType.SOCKS5
        way = Proxy(
            kind,
            url.hostname or "",
            url.port or _DEFAULT_PORTS.get(url.scheme, _SOCKS_PORT),
            unquote(url.username or ""),
            unquote(url.password or ""),
            rdns=url.scheme != "socks4",
            proxy_ssl=self._tls if url.scheme == "https" else None,
        )
        try:
            stream = await way.connect(host, port)
        except ProxyError as error:
            raise ConnectionError(f"your proxy refused: {error}") from error
        return stream.reader, stream.writer

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._bundle)

    def _setting(self, name: str) -> str:
        return (self._current.get(name) or self._current.get(name.upper(), "")).strip()


def _exempts(entry: str, host: str, port: int) -> bool:
    """Says whether an entry of NO_PROXY covers this address, as most clients read it."""
    name, only_port = _parts(entry)
    by_name = (host == name or host.endswith(f".{name}")) and only_port in (None, port)
    return entry == "*" or by_name or _in_network(host, entry)


def _may_exempt(entry: str, host: str) -> bool:
    """Says whether any client might take the entry to cover this host. Some compare just the name's end."""
    return host.endswith(_parts(entry)[0]) or _in_network(host, entry)


def _parts(entry: str) -> tuple[str, int | None]:
    found = _EXEMPTION.fullmatch(entry.lower())
    assert found
    return found["name"], int(found["port"]) if found["port"] else None


def _in_network(host: str, network: str) -> bool:
    try:
        return ip_address(host) in ip_network(network, strict=False)
    except ValueError:
        return False
