"""The command line.

A command lists its `options`, lays their values over the settings file (`choices`), does its work, and hands
the report to `conclusion`. Only the module of the chosen command is imported. Since `--help` imports them
all, each leaves the rest of prefixkeep until its command runs.
"""

import io
import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from prefixkeep.cli.faults import Commands

_MODULES = {
    "audit": "audit",
    "check-gateway": "endpoints",
    "demo": "run",
    "explain": "explain",
    "forget": "forget",
    "probe": "endpoints",
    "proxy": "proxy",
    "run": "run",
    "serve": "run",
    "skill": "skill",
}


class _ImportedOnUse(UserDict[str, Any]):
    def __getitem__(self, command: str) -> Any:
        return getattr(import_module(f"prefixkeep.cli.{self.data[command]}"), command.replace("-", "_"))


@click.group(
    cls=Commands,
    commands=_ImportedOnUse(_MODULES),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=(
        "Exit codes: 0 pass, 1 fail, 2 wrong usage, unreadable input or a fault of prefixkeep's own, "
        "3 inconclusive, 4 the program itself failed."
    ),
)
@click.version_option(package_name="prefixkeep")
def main() -> None:
    """Find the edits that invalidate Claude's preserved thinking."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if click.get_current_context().invoked_subcommand != "audit":  # which spares itself `logging` if it can
        from prefixkeep.cli import log

        log.take_over_logging()
