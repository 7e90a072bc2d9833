"""Keeps exit codes 0 and 1 for verdicts. Python and click would both exit 1 on a fault or on Ctrl-C."""

import gc
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from prefixkeep.cli.console import BadInput, describe_fault
from prefixkeep.support import signals


class NoVerdict(click.ClickException):
    exit_code = 3


class Commands(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Runs a command as the whole work of this process."""
        gc.set_threshold(100_000)  # importing makes many objects and no garbage
        try:
            return super().main(*arguments, **options)
        except (Exception, signals.Interrupted):  # even the message could not be shown
            sys.exit(BadInput.exit_code)
        finally:
            signals.ignore_stopping()
            _drop_unwritable_output()
            gc.freeze()  # or Python would search all objects for cycles as it exits

    def main(self, *arguments: Any, **options: Any) -> Any:
        """Runs a command within another program, such as a test."""
        with signals.handlers_restored():
            return super().main(*arguments, **options)

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _faults_explained():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with _faults_explained():
            return super().invoke(ctx)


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
        raise BadInput(describe_fault(error)) from None


def _drop_unwritable_output() -> None:
    """Discards what cannot be written. Python would try again as it exits, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
