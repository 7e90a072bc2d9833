"""What the commands share: settings in, a report out, and waiting for a signal."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import click

from prefixkeep.cli import report_file
from prefixkeep.support import signals
from prefixkeep.support.writing import write_file

if TYPE_CHECKING:
    from prefixkeep.config import Config, Settings
    from prefixkeep.diagnosis.source_files import Program
    from prefixkeep.findings.baseline import Baseline
    from prefixkeep.findings.results import Report


class BadInput(click.ClickException):
    exit_code = 2


class Reporting(NamedTuple):
    settings: "Settings"
    format_name: str
    output: str | None
    content: bool
    config: "Config"
    update_baseline: bool = False
    sources: Sequence[str] = ()

    @property
    def baseline(self) -> "Baseline | None":
        return self.settings.baseline


@contextmanager
def explained(*kinds: type[Exception]) -> Iterator[None]:
    """Shows these errors, and the system's, as a message and not as a traceback."""
    expected: tuple[type[Exception], ...] = (OSError, *kinds)
    try:
        yield
    except expected as error:
        raise BadInput(describe(error)) from None


def describe(error: Exception, name: str | None = None) -> str:
    from prefixkeep.support.text import printable

    name = name or getattr(error, "filename", None)
    message = getattr(error, "strerror", None) or str(error)
    return printable(f"{name}: {message}" if name else message)


def take_reporting(options: dict[str, Any], *, grid: bool = False, for_ever: bool = False) -> Reporting:
    """Takes the report's options out of `options`, and fills in the rest from the settings file."""
    from msgspec.structs import replace

    from prefixkeep.changes.repair_rules import RulesError, read_rules
    from prefixkeep.config import REMEMBERED_REQUESTS, ConfigError, find_config, to_settings

    with explained(ConfigError, RulesError):
        config = find_config(Path.cwd())
        config.ignore = [*config.ignore, *options.pop("ignore", ())]
        if "as_model" not in options:  # only a recording can be judged as if for another model
            config.as_model = None
        if "baseline" not in options:
            config.baseline = None
        if "repair_rules" not in options:
            config.repair_rules = None
        for name in (
            "strict",
            "check_cache",
            "as_model",
            "no_content",
            "models",
            "allow_unchecked",
            "baseline",
            "repair_rules",
        ):
            if (value := options.pop(name, None)) is not None:
                setattr(config, name, value)
        format_name = options.pop("format_name", None) or config.format
        updating = options.pop("update_baseline", False)
        if updating and not config.baseline:
            raise click.UsageError("--update-baseline needs --baseline FILE, or `baseline` in the settings")
        drafting = options.pop("update_repair_rules", False)
        if drafting and not config.repair_rules:
            raise click.UsageError(
                "--update-repair-rules needs --repair-rules FILE, or `repair-rules` in the settings"
            )
        rules = read_rules(config.repair_rules, options.get("repair_keep", ()), may_be_new=drafting)
        settings = to_settings(
            config,
            grid=grid or format_name == "html",
            keep=REMEMBERED_REQUESTS if for_ever else None,
            updating=updating,
        )
        settings = replace(settings, repair_rules=rules, drafts_rules=drafting)
    output, record = options.pop("output", None), options.get("record")
    inputs = {"--models": config.models, "--script": options.get("script"), "--replay": options.get("replay")}
    inputs |= {"--baseline": config.baseline, "--repair-rules": config.repair_rules}
    report_file.refuse_overlap("--record", record, inputs)
    report_file.refuse_overlap("--output", output, inputs | {"--record": record})
    report_file.refuse_capture(output)
    sources = options.pop("sources", ())
    return Reporting(settings, format_name, output, not config.no_content, config, updating, sources)


def show(text: str | bytes) -> None:
    """click takes the colour out when this is not a terminal."""
    if sys.stdout is None:
        raise BadInput("standard output is closed")
    try:
        click.echo(text, nl=False, color=_colour())
    except OSError as error:
        raise BadInput(describe(error, "standard output")) from None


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


def finish(report: "Report", reporting: Reporting, programs: Sequence["Program"] = ()) -> NoReturn:
    """With `--output`, the text report is printed as well. `programs` are those that made the traffic."""
    from prefixkeep.cli import conclusion
    from prefixkeep.report import render, text_view
    from prefixkeep.report.redact import without_content
    from prefixkeep.support.text import printable

    conclusion.find_sources(report, reporting.sources, programs, reporting.baseline)
    report.context.options = conclusion.options_in_force(reporting.config)
    if baseline := reporting.baseline:
        try:
            review = conclusion.review_baseline(report, baseline, update=reporting.update_baseline)
        except OSError as error:
            remark(text_view.coloured(report if reporting.content else without_content(report)))
            raise BadInput(describe(error, baseline.path)) from None
        report.context.baseline = review
    if reporting.settings.drafts_rules:
        from prefixkeep.cli.rules_file import update_rules

        update_rules(report, reporting)
    report = report if reporting.content else without_content(report)
    if reporting.output:
        saved = render(report, reporting.format_name)
        save_and_show(reporting.output, saved, text_view.coloured(report), private=reporting.content)
    elif reporting.format_name == "text":
        show(text_view.coloured(report))
    else:
        show(render(report, reporting.format_name).encode(errors="backslashreplace"))
        for problem in report.problems:
            remark(f"unreadable: {printable(str(problem))}\n")
    sys.exit(report.exit_code)


def close_baseline(report: "Report", reporting: Reporting) -> None:
    """For a server that has stopped. It cannot know that it saw everything, so it removes no entry."""
    from prefixkeep.cli import log
    from prefixkeep.cli.conclusion import review_baseline
    from prefixkeep.report.wording import baseline_notes

    if reporting.baseline:
        with explained():
            review = review_baseline(
                report, reporting.baseline, update=reporting.update_baseline, ended=False
            )
        for name, text in baseline_notes(review):
            log.write("info", f"{name}: {text}")


def announce_and_wait(line: str) -> None:
    """Until SIGINT or SIGTERM. A second signal then ends the process at once."""
    from prefixkeep.cli import log
    from prefixkeep.support.tuning import tune_process

    tune_process()
    stop = threading.Event()
    signals.handle((signal.SIGINT, signal.SIGTERM), lambda _: stop.set())
    log.announce(line)
    while not stop.wait(0.2):  # a signal that reaches another thread is handled only when this one wakes
        pass
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
