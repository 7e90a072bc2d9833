"""`audit`, which reports the edits in recorded traffic."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from prefixkeep.cli import options, report_file
from prefixkeep.cli.console import explained
from prefixkeep.cli.option_types import not_a_credential
from prefixkeep.cli.options import option
from prefixkeep.support import signals
from prefixkeep.support.tuning import tune_for_files
from prefixkeep.support.writing import same_file

if TYPE_CHECKING:
    from prefixkeep.logs.inputs import Input

_PROGRESS_FROM_BYTES = 5 * 2**20
_OPTIONS = [
    option("--as-model MODEL", "Judge the traffic as if this model had made and read all of it."),
    option("--jobs -j", "Processes to audit with; 0 is one a core.", type=click.IntRange(0), default=1),
    option("--scheduler ADDRESS", "Audit on the Dask cluster that has this scheduler."),
    option("--request-field A.B", "Where the records of your own log have the request body."),
    option("--response-field A.B", "Where they have the response body."),
    option("--app-field A.B", "Where a record names its app.", callback=not_a_credential),
]


@click.command(params=[*options.REPORTING, *options.DRAFTING, *_OPTIONS])
@click.argument("paths", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False))
def audit(paths: tuple[str, ...], jobs: int, scheduler: str | None, **given: Any) -> None:
    """Report the edits in recorded traffic: files, folders, URLs, or - for standard input."""
    signals.handle(signals.STOPPING, signals.interrupt)
    from prefixkeep.captures.formats.base import Fields
    from prefixkeep.cli.choices import take_choices
    from prefixkeep.cli.conclusion import finish
    from prefixkeep.logs.files import audit_files
    from prefixkeep.logs.inputs import find_inputs
    from prefixkeep.logs.storage import Unfinished

    if given["response_field"] is not None and given["request_field"] is None:
        raise click.UsageError("--response-field needs --request-field")
    if scheduler is not None and jobs != 1:
        raise click.UsageError("--jobs does not go with --scheduler, whose workers do the work")
    fields = Fields(given["request_field"], given["response_field"], given["app_field"])
    choices = take_choices(given)
    if scheduler or any("://" in path for path in paths):  # only the clients of other machines log anything
        from prefixkeep.cli import log

        log.take_over_logging()
    inputs = find_inputs(paths)
    if choices.output:
        inputs = _without_earlier_report(inputs, choices.output)
    tune_for_files()
    with _progress_bar(sum(item.size for item in inputs)) as advance, explained(Unfinished):
        report = audit_files(
            inputs, choices.settings, jobs or os.cpu_count() or 1, advance, fields, scheduler
        )
    finish(report, choices)


def _without_earlier_report(inputs: list["Input"], output: str) -> list["Input"]:
    """Leaves out a report that an earlier audit wrote to `--output`. Refuses any other input there."""
    from prefixkeep.logs.storage import STDIN

    same = [item for item in inputs if same_file(output, 0 if item.path == STDIN else item.path)]
    if same:
        found = report_file.audit_of_existing(output)
        if any(item.named for item in same) or (found and not found.totals.files_skipped):
            raise click.UsageError("--output would overwrite one of the inputs")
    return [item for item in inputs if item not in same]


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], None] | None]:
    if total < _PROGRESS_FROM_BYTES or not sys.stderr.isatty():
        yield None
        return
    step = total // 200  # drawing it for every request would slow the audit
    with click.progressbar(length=total, label="Auditing", file=sys.stderr, update_min_steps=step) as bar:
        yield bar.update
        bar.update(total)  # the rest of the last step
