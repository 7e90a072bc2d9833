"""Keeps `--output` and `--record` off the files that the user has."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from prefixkeep.support.writing import same_file

if TYPE_CHECKING:
    from prefixkeep.findings.results import Report


def refuse_overlap(option: str, path: str | None, others: Mapping[str, str | None]) -> None:
    for name, other in others.items():
        if path and other and same_file(path, other):
            raise click.UsageError(f"{option} would overwrite {other!r}, the file of {name}")


def refuse_program(option: str, path: str | None, command: Sequence[str]) -> None:
    """Keeps off the files that a command line names, also in `--option=FILE` or in a shell's script."""
    from shutil import which

    words = [word for argument in command for word in (argument, *re.split(r"""[\s=;&|<>'"]+""", argument))]
    for file in filter(os.path.isfile, [which(command[0]) or "", *words]):
        refuse_overlap(option, path, {"the program": file})


def refuse_capture(path: str | None) -> None:
    """Refuses to overwrite any capture, since even one that is not named may be feeding our input."""
    if path and (found := audit_of_existing(path)) and found.totals.requests:
        raise click.UsageError(f"--output would overwrite the capture {path!r}")


def audit_of_existing(path: str) -> "Report | None":
    """Audits this file as if it were found in a folder. Returns None if it is missing or empty."""
    if not (os.path.isfile(path) and os.path.getsize(path)):
        return None
    from prefixkeep.config import Settings
    from prefixkeep.logs.files import audit_files
    from prefixkeep.logs.inputs import Input

    return audit_files([Input(path, os.path.abspath(path), named=False)], Settings())
