"""The report for a terminal."""

from click import style, unstyle

from prefixkeep.findings.finding import Finding
from prefixkeep.findings.results import Report
from prefixkeep.report import wording
from prefixkeep.support.text import printable

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def render(report: Report) -> str:
    return unstyle(coloured(report))


def coloured(report: Report) -> str:
    parts = [_finding(finding) for finding in report.findings]
    if notes := wording.notes(report):
        parts.append("\n".join(f"{style(name, bold=True)}: {printable(text)}" for name, text in notes))
    colour = {0: "green", 1: "red"}.get(report.exit_code, "yellow")
    parts.append(f"{style(wording.label(report), fg=colour, bold=True)}  {wording.summary(report)}")
    return "\n\n".join(parts) + "\n"


def diagnostic(finding: Finding) -> str:
    return unstyle(_finding(finding))


def _finding(finding: Finding) -> str:
    heading = style(f"{finding.severity}[{finding.rule}]", fg=_COLOURS[finding.severity], bold=True)
    lines = [f"{heading}: {style(finding.title, bold=True)}", f"  --> {printable(wording.place(finding))}"]
    for sign, lead, changed, rest in wording.diff(finding):
        if finding.severity == "note":
            lines.append(f"   | {changed}")
        else:
            colour = "red" if sign == "-" else "green"
            lines.append(f"   | {style(sign, fg=colour)} {lead}{style(changed, fg=colour, bold=True)}{rest}")
    lines += [f"   = {style(name, bold=True)}: {printable(text)}" for name, text in wording.remarks(finding)]
    return "\n".join(lines)
