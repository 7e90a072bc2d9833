"""Prints results and errors. An output that takes nothing gives a message, and no traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from prefixkeep.support.text import printable
from prefixkeep.support.writing import write_file


class BadInput(click.ClickException):
    exit_code = 2


@contextmanager
def explained(*kinds: type[Exception], name: str | None = None) -> Iterator[None]:
    """Shows these errors, and the system's, as a message and not as a traceback. `name` is their place."""
    expected: tuple[type[Exception], ...] = (OSError, *kinds)
    try:
        yield
    except expected as error:
        raise BadInput(describe(error, name)) from None


def describe(error: Exception, name: str | None = None) -> str:
    name = name or getattr(error, "filename", None)
    message = getattr(error, "strerror", None) or str(error)
    return printable(f"{name}: {message}" if name else message)


def show(text: str | bytes) -> None:
    """click takes the colour out when this is not a terminal."""
    if sys.stdout is None:
        raise BadInput("standard output is closed")
    with explained(name="standard output"):
        click.echo(text, nl=False, color=_colour())


def remark(text: str) -> None:
    """On standard error. Neither a request nor a verdict is lost because nobody listens there."""
    with suppress(OSError):
        click.echo(text, nl=False, err=True, color=_colour())


def _colour() -> bool | None:
    return False if os.environ.get("NO_COLOR") else None


def save_and_show(path: str, saved: str, shown: str, *, private: bool) -> None:
    """Each is done even if the other fails."""
    try:
        write_file(path, saved, private=private)
    except OSError as error:
        show(shown)
        raise BadInput(describe(error, path)) from None
    show(shown)
