"""Catches the requests of a program that has its base URL written into it.

We become the program's HTTPS proxy. What it sends to an intercepted host is decrypted and handed
to our own server. Everything else goes where it would have gone without us, unless the program is confined.
"""

import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from prefixkeep.runner.intercept.certificates import issue, trust
from prefixkeep.runner.intercept.listener import Listener
from prefixkeep.runner.intercept.outside import Outside
from prefixkeep.support.regex import lazy_regex

API_HOST = "api.anthropic.com"
_NAME = r"(?P<name>[a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?"
_HOST = lazy_regex(rf"(?:https://)?{_NAME}(?::\d+)?(?:/.*)?")
_ADDRESS = lazy_regex(rf"{_NAME}:(?P<port>\d{{1,5}})")
_PRELOAD = Path(__file__).with_name("preload.cjs")


def host_name(text: str) -> str:
    """Returns the host in a name, with or without a port, or in a URL."""
    if text.strip().lower().startswith("http://"):
        raise ValueError(f"{text!r} cannot be intercepted: only HTTPS can")
    if not (found := _HOST.fullmatch(text.strip().lower())):
        raise ValueError(f"{text!r} is not a host name, such as gateway.example.com")
    if found["name"] == "127.0.0.1":
        raise ValueError("127.0.0.1 cannot be intercepted, since prefixkeep itself listens there")
    return found["name"]


def address(text: str) -> tuple[str, int]:
    """Returns the host and the port in `HOST:PORT`."""
    found = _ADDRESS.fullmatch(text.strip().lower())
    if not (found and 0 < int(found["port"]) < 2**16):
        raise ValueError(f"{text!r} is not a host name or IPv4 address with a port, such as localhost:5432")
    return found["name"], int(found["port"])


class Interceptor(ExitStack):
    """Answers for Anthropic's API host and for `hosts` from the local URL `target`, until `close`."""

    def __init__(
        self,
        hosts: Iterable[str],
        target: str,
        current: Mapping[str, str],
        allowed: Collection[tuple[str, int]] | None = None,
    ) -> None:
        """`current` is the user's environment. A confined program reaches only the `allowed` addresses."""
        super().__init__()
        self.hosts = sorted({API_HOST, *hosts})
        self.ports: list[int] = []  # where the program connects to us
        self.refused: set[str] = set()
        self.distrusted: set[str] = set()  # hosts for which a client refused our certificate
        self.variables: dict[str, str] = {}  # for the program, to be set last
        if sys.platform == "win32":
            if self.hosts != [API_HOST]:
                raise ValueError("hosts cannot be intercepted on Windows")
            return
        authority, tls = issue(self.hosts)
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="prefixkeep-"))
        trusting = trust(authority, Path(folder), current)
        outside = Outside(current, trusting["SSL_CERT_FILE"], allowed)
        self.listener = Listener(self.hosts, target, tls, outside, self.distrusted.add, self.refused.add)
        self.callback(self.listener.close)
        self.ports = [self.listener.port, self.listener.tls_port]
        preload = str(_PRELOAD).replace("\\", "\\\\").replace('"', '\\"')
        self.variables = {
            **trusting,
            **outside.variables(self.listener.url, self.hosts),
            "NODE_OPTIONS": f'--require "{preload}" {current.get("NODE_OPTIONS", "")}'.strip(),
            "PREFIXKEEP_INTERCEPT": " ".join([str(self.listener.tls_port), *self.hosts]),
        }
