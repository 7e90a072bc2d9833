"""The HTTP proxy that the environment names for a URL, by the same rules as Anthropic's SDK."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies

from yarl import URL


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
