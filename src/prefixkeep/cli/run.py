"""`run`, `demo` and `serve`: the commands around the emulator."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from prefixkeep.cli import options
from prefixkeep.cli.common import (
    REMEMBERED_REQUESTS,
    announce_and_wait,
    explained,
    finish,
    log_finding,
    show,
    take_reporting,
)

if TYPE_CHECKING:
    from prefixkeep.audit.results import Report
    from prefixkeep.audit.settings import Settings
    from prefixkeep.emulator.server import Emulator


def _start(settings: "Settings", **given: Any) -> "Emulator":
    from prefixkeep.emulator.server import Emulator

    given["linked_keys"] = [keys.split(",") for keys in given.get("linked_keys", ())]
    with explained(ValueError):
        return Emulator(settings=settings, **given)


def _run_emulated(command: list[str], settings: "Settings", clean: bool = False, **given: Any) -> "Report":
    from prefixkeep.cli.child import run_child

    with _start(settings, **given) as emulator, explained():
        status = run_child(command, emulator.environment(), keep_stdout_clean=clean)
    report = emulator.report()
    report.program_exit = status
    return report


def _run_proxied(
    command: list[str], settings: "Settings", clean: bool, upstream: str, record: str | None
) -> "Report":
    from prefixkeep.captures.writer import CaptureWriter
    from prefixkeep.cli.child import run_child
    from prefixkeep.emulator.environment import redirect
    from prefixkeep.live.observer import Observer
    from prefixkeep.live.proxy import Proxy

    with explained():
        observer = Observer(settings, CaptureWriter(record, append=False) if record else None)
        proxy = Proxy(upstream, observer)
        try:
            status = run_child(command, redirect(proxy.url, os.environ), keep_stdout_clean=clean)
        finally:
            proxy.close(grace=1)
    report = observer.report()
    report.live, report.program_exit = True, status
    return report


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@options.reporting
@options.record
@options.emulating
@click.option(
    "--upstream", type=options.Url(), help="Use this real endpoint, with your own key, and not the emulator."
)
@click.pass_context
def run(context: click.Context, /, command: tuple[str, ...], upstream: str | None, **given: Any) -> None:
    """Run a program against the emulator and report its edits.

    The program needs no change, no API key and no network: prefixkeep run -- python my_agent.py

    The emulator calls the program's tools with made-up arguments, and the program really runs them.
    """
    reporting = take_reporting(given)
    clean = reporting.format_name != "text" and not reporting.output
    if upstream is None:
        finish(_run_emulated(list(command), reporting.settings, clean, **given), reporting)
    record = given.pop("record")
    for option in context.command.params:
        if option.name in given and context.get_parameter_source(option.name) is not ParameterSource.DEFAULT:
            raise click.UsageError(
                f"{option.opts[0]} is for the emulator, and cannot be used with --upstream"
            )
    finish(_run_proxied(list(command), reporting.settings, clean, upstream, record), reporting)


@click.command()
def demo() -> None:
    """Watch a small agent make an edit, and then pass once it is fixed."""
    from prefixkeep.audit.settings import Settings
    from prefixkeep.report.text_view import coloured

    agent = [sys.executable, "-I", str(Path(__file__).with_name("demo_agent.py"))]
    codes = []
    for heading, flags in (
        ("1. An agent that writes the date into its system prompt, while midnight passes", []),
        ("2. The same agent, fixed: it appends the new date as a system message", ["--fixed"]),
    ):
        show(f"{click.style(heading, bold=True)}\n\n")
        report = _run_emulated([*agent, *flags], Settings(), seed=1)
        show(f"\n{coloured(report)}\n")
        codes.append(report.exit_code)
    show("Now try your own: prefixkeep run -- python my_agent.py\n")
    sys.exit(0 if codes == [1, 0] else 4)


@click.command()
@click.option("--port", type=options.PORT, default=8765, show_default=True, help="0 picks a free one.")
@options.host
@options.judging
@options.record
@options.emulating
def serve(**given: Any) -> None:
    """Run the emulator on its own, and print each finding as it occurs."""
    reporting = take_reporting(given, keep=REMEMBERED_REQUESTS)
    with _start(
        reporting.settings, on_finding=partial(log_finding, content=reporting.content), **given
    ) as emulator:
        announce_and_wait(f"prefixkeep emulator: ANTHROPIC_BASE_URL={emulator.url}")
