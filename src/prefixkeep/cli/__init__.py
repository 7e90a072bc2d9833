"""The command line.

A command lists its `options`, lays their values over the settings file (`choices`), does its work, and hands
the report to `conclusion`. It imports what it needs when it runs, so that `--help` is instant.
"""

import io
import sys

import click

from prefixkeep.cli.audit import audit, explain
from prefixkeep.cli.endpoints import check_gateway, probe
from prefixkeep.cli.faults import Commands
from prefixkeep.cli.forget import forget
from prefixkeep.cli.proxy import proxy
from prefixkeep.cli.run import demo, run, serve
from prefixkeep.cli.skill import skill


@click.group(
    cls=Commands,
    commands=[run, demo, serve, audit, explain, proxy, check_gateway, probe, forget, skill],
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
