"""What is done between the last request and the report: sources are found, and the baseline is reviewed."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource
from msgspec.structs import replace

from prefixkeep.findings.baseline import Baseline, Review, review
from prefixkeep.findings.finding import State
from prefixkeep.findings.frameworks import name_cure
from prefixkeep.findings.results import Report
from prefixkeep.findings.verdict import Verdict
from prefixkeep.support.writing import write_file

if TYPE_CHECKING:
    from prefixkeep.config import Config
    from prefixkeep.diagnosis.source_files import Program

_SHAPING_THE_TRAFFIC = (
    *("explore", "repair", "old_account", "keep_going", "script", "seed", "tool_rounds", "multi_block"),
    *("token_scale", "timeout", "max_requests", "add_beta", "turns", "skip_pass", "unconfined"),
)


def find_sources(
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
    """`ended`: the traffic had an end of its own, which that of a server has not."""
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


def options_in_force(config: "Config") -> list[str]:
    """As they would be typed, whether they were or come from the settings."""
    names = (
        "strict",
        "check_cache",
        "as_model",
        "ignore",
        "allow_unchecked",
        "baseline",
        "models",
        "repair_rules",
    )
    values = {name: getattr(config, name) for name in names}
    command = click.get_current_context()
    for name in _SHAPING_THE_TRAFFIC:
        source = command.get_parameter_source(name)
        if source is ParameterSource.DEFAULT:
            values[name] = getattr(config, name, None)
        elif source:
            values[name] = command.params[name]
    return [
        _typed(name, each)
        for name, value in values.items()
        for each in (dict.fromkeys(value) if isinstance(value, list) else [value])
        if each
    ]


def _typed(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return flag
    return f"{flag} {value:g}" if isinstance(value, float) else f"{flag} {shlex.quote(str(value))}"
