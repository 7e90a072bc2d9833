"""Keeps exit codes 0 and 1 for verdicts. Python and click would both exit 1 on a fault or on Ctrl-C."""

import gc
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from prefixkeep.cli import log
from prefixkeep.cli.console import BadInput, describe
from prefixkeep.support import signals


class NoVerdict(click.ClickException):
    exit_code = 3


class Commands(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """As the whole of a process."""
        gc.set_threshold(100_000)  # importing makes many objects and no garbage
        logging.getLogger().addHandler(_Remarks(logging.WARNING))
        try:
            return super().main(*arguments, **options)
        except (Exception, signals.Interrupted):  # even the message could not be shown
            sys.exit(BadInput.exit_code)
        finally:
            signals.ignore_stopping()
            _drop_unwritable_output()
            gc.freeze()  # or Python would search all objects for cycles as it exits

    def main(self, *arguments: Any, **options: Any) -> Any:
        """Within another program, such as a test."""
        with signals.handlers_restored():
            return super().main(*arguments, **options)

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _faults_explained():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with _faults_explained():
            return super().invoke(ctx)


class _Remarks(logging.Handler):
    """Warnings and faults from the servers' threads, a line each."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        cause = f": {_fault(error)}" if isinstance(error, Exception) else ""
        log.write(record.levelname.lower(), f"{record.getMessage().strip()}{cause}")


@contextmanager
def _faults_explained() -> Iterator[None]:
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except (KeyboardInterrupt, signals.Interrupted) as stop:
        raise NoVerdict(f"{str(stop) or 'SIGINT'} stopped the work, so there is no verdict") from None
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # they may hold all the memory there is
        raise BadInput(_fault(error)) from None


def _fault(error: Exception) -> str:
    if os.environ.get("PREFIXKEEP_TRACEBACK"):
        traceback.print_exception(error)
    if isinstance(error, MemoryError):
        return "out of memory, so there is no verdict"
    if isinstance(error, OSError):
        return describe(error)
    # Its own text could quote a conversation or a key.
    return f"a fault in prefixkeep itself ({type(error).__name__}); PREFIXKEEP_TRACEBACK=1 shows where"


def _drop_unwritable_output() -> None:
    """Python would try it once more as it exits, complain, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
