"""`run`, `demo` and `serve`: the commands around the emulator."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from prefixkeep.cli import options
from prefixkeep.cli.common import (
    announce_and_wait,
    explained,
    finish,
    log_finding,
    remark,
    show,
    take_reporting,
)

if TYPE_CHECKING:
    from prefixkeep.config import Settings
    from prefixkeep.emulator.server import Emulator
    from prefixkeep.findings.results import Report
    from prefixkeep.runner.child import Child, Ending


def _start(settings: "Settings", **given: Any) -> "Emulator":
    from prefixkeep.emulator.server import Emulator

    given["linked_keys"] = [keys.split(",") for keys in given.get("linked_keys", ())]
    with explained(ValueError):
        return Emulator(settings=settings, **given)


def _prepare(command: list[str], *, keep_stdout_clean: bool = False) -> "Child":
    from prefixkeep.runner.child import Child

    child = Child(command, keep_stdout_clean=keep_stdout_clean)
    child.take_signals()
    return child


def _run_emulated(child: "Child", settings: "Settings", **given: Any) -> "Report":
    with _start(settings, **given) as emulator, explained():
        ending = child.run(emulator.environment(), urlsplit(emulator.url).port)
    return _with_ending(emulator.report(), ending)


def _run_proxied(child: "Child", settings: "Settings", upstream: str, record: str | None) -> "Report":
    from prefixkeep.captures.writer import CaptureWriter
    from prefixkeep.emulator.environment import redirect
    from prefixkeep.proxy.observer import Observer
    from prefixkeep.proxy.server import Proxy

    with explained():
        observer = Observer(settings, CaptureWriter(record, append=False) if record else None)
        proxy = Proxy(upstream, observer)
        try:
            ending = child.run(redirect(proxy.url, os.environ), urlsplit(proxy.url).port)
        finally:
            proxy.close(grace=1)
    report = observer.report()
    report.live = True
    return _with_ending(report, ending)


def _with_ending(report: "Report", ending: "Ending") -> "Report":
    from prefixkeep.support.text import printable

    if ending.left_behind:
        names = printable(", ".join(dict.fromkeys(ending.left_behind)))
        remark(f"prefixkeep: ended what the program left running: {names}\n")
    report.program_exit, report.cut_short = ending.status, ending.cut_short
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
    child = _prepare(list(command), keep_stdout_clean=clean)
    if upstream is None:
        finish(_run_emulated(child, reporting.settings, **given), reporting)
    record = given.pop("record")
    for option in context.command.params:
        if option.name in given and context.get_parameter_source(option.name) is not ParameterSource.DEFAULT:
            raise click.UsageError(
                f"{option.opts[0]} is for the emulator, and cannot be used with --upstream"
            )
    finish(_run_proxied(child, reporting.settings, upstream, record), reporting)


@click.command()
def demo() -> None:
    """Watch a small agent make an edit, and then pass once it is fixed."""
    from prefixkeep.config import Settings
    from prefixkeep.report.text_view import coloured

    agent = [sys.executable, "-I", str(Path(__file__).with_name("demo_agent.py"))]
    codes = []
    for heading, flags in (
        ("1. An agent that writes the date into its system prompt, while midnight passes", []),
        ("2. The same agent, fixed: it appends the new date as a system message", ["--fixed"]),
    ):
        show(f"{click.style(heading, bold=True)}\n\n")
        report = _run_emulated(_prepare([*agent, *flags]), Settings(), seed=1)
        show(f"\n{coloured(report)}\n")
        if report.cut_short:
            sys.exit(3)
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
    reporting = take_reporting(given, for_ever=True)
    with _start(
        reporting.settings, on_finding=partial(log_finding, content=reporting.content), **given
    ) as emulator:
        announce_and_wait(f"prefixkeep emulator: ANTHROPIC_BASE_URL={emulator.url}")
