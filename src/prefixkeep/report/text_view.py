"""The report for a terminal."""

from click import style, unstyle

from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.results import Report
from prefixkeep.report import costs, coverage, describe, wording
from prefixkeep.support.text import printable

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_SIGNS = {"-": "red", "+": "green", " ": None}


def render(report: Report) -> str:
    return unstyle(coloured(report))


def coloured(report: Report) -> str:
    shown = [each for each in wording.new_first(report) if each.state is not State.ACCEPTED]
    parts = list(map(_finding, shown))
    if accepted := [_accepted(each) for each in report.findings if each.state is State.ACCEPTED]:
        parts.append("\n".join(accepted))
    if notes := _more_fixes(shown) + wording.notes(report):
        parts.append(_labelled(notes))
    colour = {0: "green", 1: "red"}.get(report.exit_code, "yellow")
    parts.append(f"{style(wording.label(report), fg=colour, bold=True)}  {wording.summary(report)}")
    if reached := coverage.lines(report):
        parts[-1] += f"\n{_labelled(reached)}"
    if report.cache.tokens or report.cache.without_usage:
        parts[-1] += "\n" + _labelled([("cache", costs.line(report))])
    return "\n\n".join(parts) + "\n"


def diagnostic(finding: Finding) -> str:
    return unstyle(_finding(finding))


def _accepted(finding: Finding) -> str:
    rule = style(f"{finding.severity}[{finding.rule}]", bold=True)
    return f"{rule}: {describe.heading(finding)}: {describe.place(finding)}"


def _more_fixes(findings: list[Finding]) -> list[tuple[str, str]]:
    rules = {finding.rule for finding in findings if len(finding.remedies) > describe.SHOWN_FIXES}
    name = min(rules) if len(rules) == 1 else "RULE"
    return [("more fixes", f"`prefixkeep explain {name}`")] if rules else []


def _labelled(lines: list[tuple[str, str]]) -> str:
    return "\n".join(f"{style(name, bold=True)}: {printable(text)}" for name, text in lines)


def _finding(finding: Finding) -> str:
    colour = _COLOURS[finding.severity] if finding.state is State.NEW else None
    rule = style(f"{finding.severity}[{finding.rule}]", fg=colour, bold=True)
    lines = [f"{rule}: {style(describe.heading(finding), bold=True)}", f"  --> {describe.place(finding)}"]
    path = None
    for hunk in describe.diff(finding):
        if path:
            lines.append("   | …" if hunk.path == path else f"  --> {hunk.path}")
        path = hunk.path
        for sign, lead, changed, rest in hunk.lines:
            if finding.rule is Rule.VOLATILE_PREFIX:
                lines.append(f"   | {lead}{changed}{rest}")
            else:
                marked = style(changed, fg=_SIGNS[sign], bold=True)
                lines.append(f"   | {style(sign, fg=_SIGNS[sign])} {lead}{marked}{rest}")
    lines += [f"   = {style(name, bold=True)}: {text}" for name, text, _ in describe.remarks(finding)]
    return "\n".join(lines)
