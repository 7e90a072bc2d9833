"""Catches the requests of a program that has its base URL written into it."""

import re
from collections.abc import Iterable, Mapping
from typing import Self

API_HOST = "api.anthropic.com"
_HOST = re.compile(r"(?:https?://)?(?P<name>[a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?(?::\d+)?(?:/.*)?")


def host_name(text: str) -> str:
    """The host in a name, with or without a port, or in a URL."""
    if not (found := _HOST.fullmatch(text.strip().lower())):
        raise ValueError(f"{text!r} is not a host name, such as gateway.example.com")
    return found["name"]


class Interceptor:
    """Answers for Anthropic's API host and for `hosts`, from its creation until `close`."""

    def __init__(self, hosts: Iterable[str], current: Mapping[str, str]) -> None:
        """`current` is the user's environment. Raises `ValueError` for a bad host or proxy setting."""
        self._hosts = {API_HOST, *map(host_name, hosts)}
        self.port = 0

    def environment(self, target: str) -> dict[str, str]:
        """Sends what is caught to the local URL `target` from now on. Returns the variables to set last."""
        return {}

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
