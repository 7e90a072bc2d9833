"""Ends a command that reports: finds the sources, reviews the baseline, and shows the report."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from prefixkeep.cli.choices import Choices
from prefixkeep.cli.console import BadInput, describe, remark, save_and_show, show
from prefixkeep.findings.baseline import Baseline, Review, review
from prefixkeep.findings.finding import State
from prefixkeep.findings.frameworks import name_cure
from prefixkeep.findings.results import Report
from prefixkeep.findings.verdict import Verdict
from prefixkeep.report import render, text_view
from prefixkeep.report.redact import without_content
from prefixkeep.support.text import printable
from prefixkeep.support.writing import write_file

if TYPE_CHECKING:
    from prefixkeep.diagnosis.source_files import Program


def finish(report: Report, choices: Choices, programs: Sequence["Program"] = ()) -> NoReturn:
    """Shows the report, and exits with its code. `programs` are those that made the traffic."""
    baseline = choices.settings.baseline
    _find_sources(report, choices.source, programs, baseline)
    report.context.options = choices.in_force()
    if baseline:
        try:
            report.context.baseline = review_baseline(report, baseline, update=choices.update_baseline)
        except OSError as error:
            remark(text_view.coloured(without_content(report) if choices.no_content else report))
            raise BadInput(describe(error, baseline.path)) from None
    if choices.update_repair_rules:
        from prefixkeep.cli.rules_file import update_rules

        update_rules(report, choices)
    report = without_content(report) if choices.no_content else report
    if choices.output:
        saved = render(report, choices.format)
        save_and_show(choices.output, saved, text_view.coloured(report), private=not choices.no_content)
    elif choices.format == "text":
        show(text_view.coloured(report))
    else:
        show(render(report, choices.format).encode(errors="backslashreplace"))
        for problem in report.problems:
            remark(f"unreadable: {printable(str(problem))}\n")
    sys.exit(report.exit_code)


def _find_sources(
    report: Report, folders: Sequence[str], programs: Sequence["Program"], baseline: Baseline | None
) -> None:
    if baseline:
        for finding in report.findings:
            baseline.put_new_first(finding)
    if folders or programs:
        from prefixkeep.diagnosis.sources import locate, program_file

        locate(report.findings, folders, programs)
        report.context.program_file = program_file(programs)
    if programs and (unnamed := [finding for finding in report.findings if not finding.framework]):
        from prefixkeep.diagnosis.source_files import packages_of

        packages = packages_of(programs)
        for finding in unnamed:
            name_cure(finding, packages=packages)


def review_baseline(report: Report, baseline: Baseline, *, update: bool, ended: bool = True) -> Review:
    """Compares the findings with the baseline, and may update it. A server's traffic has not `ended`."""
    passes = report.coverage.passes
    all_passes = len(passes) != 1 and all(each.completed for each in passes)  # one alone was chosen by --pass
    ended = ended and all_passes and not report.program_exit
    whole = ended and replace(report, findings=[]).verdict is Verdict.PASS
    seen = [each for each in report.findings if each.state is State.NEW or baseline.accepts(each)]
    result = review(baseline, list(map(baseline.occurrence, seen)), whole=whole, update=update)
    if update:
        write_file(baseline.path, result.baseline.text(), private=False)
        for finding in seen:
            if finding.state is State.NEW:
                finding.state = State.ACCEPTED
    return result
