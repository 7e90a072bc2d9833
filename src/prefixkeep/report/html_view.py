"""The report as one self-contained page."""

from base64 import b64encode
from collections import Counter
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment

from prefixkeep.findings.catalog import Severity
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.grid import Cell, Row
from prefixkeep.findings.results import Report
from prefixkeep.report import costs, coverage, describe, wording
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import plural, printable

_WORST_FIRST = ("fail", "unreadable", "inconclusive", "pass", "skipped")


def render(report: Report) -> str:
    script = "".join(map(_asset, ("grid.js", "plot.js", "page.js")))
    window = report.context.window
    current = report.findings if window else wording.new_first(report)
    findings = current + (window.earlier if window else [])
    sources = _files(report)
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"printable": printable, "time": describe.time, "plural": plural}
    return environment.from_string(_asset("page.html")).render(
        report=report,
        window=window,
        wording=wording,
        describe=describe,
        costs=costs,
        apps=costs.apps(report),
        reached=coverage.lines(report),
        findings=findings,
        current=len(current),
        files=sources,
        verdicts=Counter(file["verdict"] for file in sources),
        data={
            "files": {file["name"]: file["verdict"] for file in sources},
            "findings": _filed(report, findings),
            "conversations": _conversations(report, findings),
        },
        style=_asset("page.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _files(report: Report) -> list[JSON]:
    problems = {
        problem.source: f"line {problem.line}: {problem.message}" if problem.line else problem.message
        for problem in reversed(report.problems)
    }
    listed: list[JSON] = []
    for name, verdict in report.verdicts().items():
        source = report.sources.get(name)
        rules = sorted({finding.rule for finding in source.findings}) if source else []
        reason = problems.get(name, "")
        if source and source.skipped:
            reason = source.skipped
        elif source and verdict == "inconclusive" and not reason:
            reason = wording.why_inconclusive(source)
        listed.append(
            {
                "name": printable(name),
                "verdict": verdict or ("unreadable" if name in problems else "skipped"),
                "calls": source.calls if source else 0,
                "rules": rules,
                "reason": printable(reason),
            }
        )
    return sorted(listed, key=lambda file: (_WORST_FIRST.index(file["verdict"]), file["name"]))


def _filed(report: Report, findings: list[Finding]) -> list[JSON]:
    """Returns what the filters need to know of each finding."""
    names = {finding: {finding.source, *finding.other_sources} for finding in findings}
    for name, source in report.sources.items():
        for finding in source.findings & names.keys():
            names[finding].add(name)
    return [
        {"rule": finding.rule, "severity": finding.severity, "files": sorted(map(printable, names[finding]))}
        for finding in findings
    ]


def _conversations(report: Report, findings: list[Finding]) -> list[JSON]:
    numbers = {finding: number for number, finding in enumerate(findings)}
    # Rows are grouped by their columns, since conversations of two runs or workers may have one number.
    grouped: dict[int, list[Row]] = {}
    for row in report.requests:
        grouped.setdefault(id(row.columns), []).append(row)
    drawn = [rows for rows in grouped.values() if any(row.cells for row in rows) or _has_plot(rows)]
    if report.context.window:
        drawn.sort(key=lambda rows: -rows[-1].index)
    else:
        drawn.sort(key=lambda rows: not any(row.wasted_tokens or _outcome(row) for row in rows))
        drawn.sort(key=lambda rows: "failing" not in map(_outcome, rows))
    return [_conversation(rows, numbers) | {"estimated": bool(report.cache.estimated)} for rows in drawn]


def _has_plot(rows: list[Row]) -> bool:
    return len(rows) > 1 and any(row.usage for row in rows)


def _outcome(row: Row) -> str:
    """Returns "failing", "accepted" or "repaired" for a request with an edit, and else nothing."""
    cells = {run.state for run in row.cells}
    if Cell.REPAIRED in cells and cells.isdisjoint((Cell.INVALID, Cell.DROPPED)):
        return "repaired"
    if not row.failing:
        return ""
    states = {finding.state for finding in row.findings if finding.severity is Severity.ERROR}
    if not states or State.NEW in states:
        return "failing"
    return "accepted" if State.ACCEPTED in states else "repaired"


def _conversation(rows: list[Row], numbers: dict[Finding, int]) -> JSON:
    names = {name: number for number, name in enumerate(dict.fromkeys(row.source for row in rows))}
    columns = list((rows[0].columns or {}).values())
    return {
        "files": list(map(printable, names)),
        "app": printable(rows[0].app),
        "model": printable(rows[0].model),
        "outcomes": Counter(filter(None, map(_outcome, rows))),
        "last": printable(describe.time(rows[-1].time or "")),
        "places": [(column.message, column.block) for column in columns],
        "rows": [
            {
                "index": row.index,
                "file": names[row.source],
                "status": row.status,
                "cells": row.cells,
                "usage": row.usage and (row.usage.read, row.usage.written, row.usage.uncached),
                "wasted": row.wasted_tokens,
                "findings": [numbers.get(finding) for finding in row.findings],
            }
            for row in rows
        ],
    }
