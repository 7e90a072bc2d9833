"""Checks the values of options."""

import os
from typing import Any
from urllib.parse import urlsplit

import click

from prefixkeep.wire.credentials import names_credential

PORT = click.IntRange(0, 65535)
FILE = click.Path(dir_okay=False)
EXISTING_FILE = click.Path(exists=True, dir_okay=False)
EXISTING_PATH = click.Path(exists=True)


class Url(click.types.StringParamType):
    name = "url"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            parts = urlsplit(value)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            self.fail("should begin with http:// or https:// and name a host", param, ctx)
        if "@" in parts.netloc or parts.query or parts.fragment:
            self.fail("should be a base URL, without a user, a password or a query", param, ctx)
        return str(value)


class NewFile(click.Path):
    """A file to write, checked before the work begins, so that no result is lost to a typing mistake."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, readable=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not os.path.isdir(folder := os.path.dirname(value) or "."):
            self.fail(f"the folder {folder!r} does not exist", param, ctx)
        return super().convert(value, param, ctx)


class Amount(click.types.FloatParamType):
    """A number in a range. click's own range lets NaN through."""

    def __init__(self, name: str, most: int | None = None) -> None:
        """Takes a number from 0 to `most`, or without that any above 0."""
        self.name, self._most = name, most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if self._most is None and not number > 0:
            self.fail("should be a number above 0", param, ctx)
        if self._most is not None and not 0 <= number <= self._most:
            self.fail(f"should be a number from 0 to {self._most}", param, ctx)
        return number


PERCENT = Amount("percent", 100)


class OnePerLine(click.types.StringParamType):
    """Text that may hold spaces, so an environment variable gives one value a line."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return [line for line in rv.splitlines() if line]


class Header(OnePerLine):
    """A header as `NAME: VALUE`. The value may be a credential, so no error quotes it."""

    name = "header"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        name, _, text = (part.strip() for part in value.partition(":"))
        is_name = name.isascii() and name.replace("-", "").replace("_", "").replace(".", "").isalnum()
        if not (is_name and text and text.isprintable()):
            self.fail("should be 'NAME: VALUE', in quotes and on one line", param, ctx)
        return name.lower(), text


def not_a_credential(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    """Refuses a header or a field that holds a secret, since its value would go into reports."""
    if name and names_credential(name.rpartition(".")[2]):
        raise click.BadParameter("names a credential, which would then be written to reports")
    return name
