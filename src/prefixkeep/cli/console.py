"""Prints results and errors. An output that takes nothing gives a message, and no traceback."""

import os
import sys
import traceback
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


def describe_fault(error: Exception) -> str:
    """Words an error that nothing expected."""
    if os.environ.get("PREFIXKEEP_TRACEBACK"):
        traceback.print_exception(error)
    if isinstance(error, MemoryError):
        return "out of memory, so there is no verdict"
    if isinstance(error, OSError):
        return describe(error)
    # Its own text could quote a conversation or a key.
    return f"a fault in prefixkeep itself ({type(error).__name__}); PREFIXKEEP_TRACEBACK=1 shows where"


def show(text: str | bytes) -> None:
    """Prints on standard output, in colour only if that is a terminal."""
    if sys.stdout is None:
        raise BadInput("standard output is closed")
    with explained(name="standard output"):
        click.echo(text, nl=False, color=_colour())


def remark(text: str) -> None:
    """Prints on standard error. Neither a request nor a verdict is lost because nobody listens there."""
    with suppress(OSError):
        click.echo(text, nl=False, err=True, color=_colour())


def _colour() -> bool | None:
    return False if os.environ.get("NO_COLOR") else None


def save_and_show(path: str, saved: str, shown: str, *, private: bool) -> None:
    """Writes one text to the file and prints the other, each even if the other fails."""
    try:
        write_file(path, saved, private=private)
    except OSError as error:
        show(shown)
        raise BadInput(describe(error, path)) from None
    show(shown)
