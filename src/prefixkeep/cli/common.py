"""What the commands share: settings in, a report out, and waiting for a signal."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import click

if TYPE_CHECKING:
    from prefixkeep.audit.results import Finding, Report
    from prefixkeep.audit.settings import Settings

REMEMBERED_REQUESTS = 1000  # by the doors that run for ever


class BadInput(click.ClickException):
    exit_code = 2


class Reporting(NamedTuple):
    settings: "Settings"
    format_name: str
    output: str | None
    content: bool


@contextmanager
def explained(*kinds: type[Exception]) -> Iterator[None]:
    """Shows these errors, and the system's, as a message and not as a traceback."""
    expected: tuple[type[Exception], ...] = (OSError, *kinds)
    try:
        yield
    except expected as error:
        from prefixkeep.report.wording import printable

        name = getattr(error, "filename", None)
        message = getattr(error, "strerror", None) or str(error)
        raise BadInput(printable(f"{name}: {message}" if name else message)) from None


def take_reporting(options: dict[str, Any], *, grid: bool = False, keep: int | None = None) -> Reporting:
    """Takes the report's options out of `options`, and fills in the rest from pyproject.toml."""
    from prefixkeep.audit.config import ConfigError, find_config, to_settings

    with explained(ConfigError):
        config = find_config(Path.cwd())
        config.ignore = [*config.ignore, *options.pop("ignore", ())]
        if "as_model" not in options:  # only a recording can be judged as if for another model
            config.as_model = None
        for name in ("strict", "as_model", "no_content", "models"):
            if (value := options.pop(name, None)) is not None:
                setattr(config, name, value)
        format_name = options.pop("format_name", None) or config.format
        settings = to_settings(config, grid=grid or format_name == "html", keep=keep)
    return Reporting(settings, format_name, options.pop("output", None), not config.no_content)


def show(text: str, *, err: bool = False) -> None:
    """click takes the colour out when this is not a terminal."""
    click.echo(text, nl=False, err=err, color=False if os.environ.get("NO_COLOR") else None)


def write(path: str, text: str) -> None:
    with explained():
        Path(path).write_text(text, "utf-8", "backslashreplace")


def finish(report: "Report", reporting: Reporting) -> NoReturn:
    """With `--output`, the text report is printed as well."""
    from prefixkeep.report import render, text_view
    from prefixkeep.report.redact import without_content
    from prefixkeep.report.wording import printable

    report = report if reporting.content else without_content(report)
    if reporting.output:
        write(reporting.output, render(report, reporting.format_name))
    if reporting.output or reporting.format_name == "text":
        show(text_view.coloured(report))
    else:
        click.echo(render(report, reporting.format_name).encode(errors="backslashreplace"), nl=False)
        for problem in report.problems:
            show(f"unreadable: {printable(str(problem))}\n", err=True)
    sys.exit(report.exit_code)


def log_finding(finding: "Finding", *, content: bool = True) -> None:
    from prefixkeep.report.redact import finding_without_content
    from prefixkeep.report.text_view import diagnostic

    show(diagnostic(finding if content else finding_without_content(finding)) + "\n\n", err=True)


def announce_and_wait(line: str) -> None:
    """Until SIGINT or SIGTERM. A second signal then ends the process at once."""
    from prefixkeep.wire.tuning import tune_process

    tune_process()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    click.echo(line)
    while not stop.wait(0.2):  # a signal that reaches another thread is handled only when this one wakes
        pass
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
