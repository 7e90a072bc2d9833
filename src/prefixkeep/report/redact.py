"""A report that can be shared: everything that quotes a conversation is gone."""

from collections import Counter
from functools import cache

from msgspec.structs import replace

from prefixkeep.findings.catalog import RULES, Rule
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.results import Report


def finding_without_content(finding: Finding) -> Finding:
    general = RULES[finding.rule].fix
    remedies = [
        replace(each, append=None, declare=[], fix=general if each.append else each.fix)
        for each in finding.remedies
    ]
    return replace(
        finding,
        before=None,
        after=None,
        changes=[],
        needles=[],
        # Of the details, only that of a changed tool list holds the user's words: the tools' names.
        detail=None if finding.rule == Rule.TOOLS_CHANGED else finding.detail,
        fix=general if finding.append else finding.fix,
        append=None,
        remedies=remedies,
        sent_instead=None,
        reproduce=None,  # a command line may hold the prompt
    )


def without_content(report: Report, how_to_get_it: str = "leave out `--no-content`") -> Report:
    bare = cache(finding_without_content)
    return replace(
        report,
        findings=list(map(bare, report.findings)),
        sources={
            name: replace(source, findings=set(map(bare, source.findings)))
            for name, source in report.sources.items()
        },
        requests=[replace(row, findings=list(map(bare, row.findings))) for row in report.requests],
        recent=[replace(moment, findings=list(map(bare, moment.findings))) for moment in report.recent],
        coverage=report.coverage.without_names(),
        refusals=Counter(),
        context=replace(report.context, withheld=how_to_get_it),
    )
