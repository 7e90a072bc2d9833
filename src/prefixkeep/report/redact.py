"""A report that can be shared: everything that quotes a conversation is gone."""

from collections import Counter

from msgspec.structs import replace

from prefixkeep.findings.catalog import RULES, Rule
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.results import Report


def finding_without_content(finding: Finding) -> Finding:
    # Of the details, only that of a changed tool list holds the user's words: the tools' names.
    detail = None if finding.rule == Rule.TOOLS_CHANGED else finding.detail
    fix = RULES[finding.rule].fix if finding.append else finding.fix
    return replace(finding, before=None, after=None, append=None, detail=detail, fix=fix)


def without_content(report: Report) -> Report:
    bare = {finding: finding_without_content(finding) for finding in report.findings}
    rows = [
        replace(row, findings=[bare[each] for each in row.findings if each in bare])
        for row in report.requests
    ]
    return replace(report, findings=list(bare.values()), requests=rows, refusals=Counter())
