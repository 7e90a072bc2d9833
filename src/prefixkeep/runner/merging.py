"""Adds the report of a later pass to that of the plain one, and the emulator's to that of the repair.

What any pass finds, or cannot check, counts for the whole run.
"""

from prefixkeep.findings.catalog import Severity
from prefixkeep.findings.costs import CacheUse
from prefixkeep.findings.finding import State
from prefixkeep.findings.merging import fold
from prefixkeep.findings.results import Report


def add_pass(report: Report, later: Report, label: str) -> None:
    """Moves `later` into `report`. Each pass numbers its own requests, so `label` becomes their source."""
    becomes = {finding: fold(finding, report.findings) for finding in later.findings}
    later.findings = [finding for finding in later.findings if becomes[finding] is finding]
    for finding in later.findings:
        finding.source = label
    for refused in later.refused:
        refused.source = label
    taken = max((row.conversation for row in report.requests), default=0) + 1
    for row in later.requests:
        row.source, row.conversation = label, row.conversation + taken
        row.findings = [becomes.get(finding, finding) for finding in row.findings]
    for source in later.sources.values():
        source.findings &= set(later.findings)
    later.cut_short = ""  # the entry of the pass tells of that
    later.cache = CacheUse()  # a pass may inflate its token counts
    report.absorb(later)


def behind_repair(report: Report, emulated: Report) -> Report:
    """Adds to the `report` on what the program sent any edit that got through to the emulator."""
    uncured = {finding.rule for finding in report.findings if finding.state is not State.REPAIRED}
    errors = [each for each in emulated.findings if each.severity is Severity.ERROR]
    missed = [each for each in errors if each.state is State.NEW and each.rule not in uncured]
    for finding in missed:
        finding.detail = "; ".join(filter(None, [finding.detail, "the paths are those after the repair"]))
        report.note_read(finding.source).findings.add(finding)
    report.findings += missed
    report.coverage.emulated, report.coverage.avoided = True, emulated.coverage.avoided
    report.sort()
    return report
