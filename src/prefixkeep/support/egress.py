"""How we connect to an endpoint, as Anthropic's SDK does: by the environment's proxy, with keep-alive."""

import socket
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.request import getproxies

from yarl import URL

# macOS calls the first of these TCP_KEEPALIVE.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}


def keep_alive_socket(address: tuple[Any, ...]) -> socket.socket:
    """Makes a socket that a NAT or a firewall does not drop while the model thinks for minutes."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


def proxy_for(url: str) -> URL | None:
    """Returns the proxy for a URL. One that we cannot use raises `OSError`, and is never gone around."""
    target, named = URL(url), getproxies()
    scheme = target.scheme if named.get(target.scheme) else "all"
    address = named.get(scheme)
    if not address or any(_covers(entry.strip().lower(), target) for entry in named.get("no", "").split(",")):
        return None
    with suppress(ValueError):
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host and proxy.port:
            return proxy
    # The value is not quoted, since it may hold a password.
    raise OSError(f"{scheme.upper()}_PROXY must be an http:// or https:// URL")


def _covers(entry: str, target: URL) -> bool:
    """Tells whether an entry of `NO_PROXY` stands for `target`."""
    host = target.host or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    try:
        pattern = URL(entry if "://" in entry else f"all://{entry}")
    except ValueError:
        return False
    if pattern.scheme not in ("all", target.scheme) or pattern.explicit_port not in (None, target.port):
        return False
    name = pattern.host or ""
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    if "://" in entry:
        return name in ("", "*", host)
    return name in ("*", host) or (name != "" and host.endswith(f".{name}"))
