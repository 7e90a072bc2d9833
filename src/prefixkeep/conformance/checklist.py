"""A table of named checks, as the gateway test and the probe report them."""

import json
from collections import Counter
from enum import StrEnum
from html import escape
from textwrap import fill
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from click import style

from prefixkeep.findings.finding import Location
from prefixkeep.report import sarif_view
from prefixkeep.report.junit_view import document
from prefixkeep.support.text import printable


class Grade(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNKNOWN = "unknown"
    SKIPPED = "skipped"  # known beforehand not to be testable


class Check(NamedTuple):
    name: str
    outcome: Grade
    evidence: str
    fix: str = ""


class Checklist(NamedTuple):
    title: str
    checks: list[Check]

    @property
    def exit_code(self) -> int:
        outcomes = {check.outcome for check in self.checks}
        return 1 if Grade.FAIL in outcomes else 0 if outcomes - {Grade.SKIPPED} == {Grade.PASS} else 3

    @property
    def verdict(self) -> str:
        return {0: "pass", 1: "fail", 3: "inconclusive"}[self.exit_code]

    @property
    def summary(self) -> str:
        counts = Counter(check.outcome for check in self.checks)
        return ", ".join(f"{counts[each]} {each}" for each in Grade if counts[each]) or "nothing to check"


def render(table: Checklist, format_name: str) -> str:
    """Returns the table in one of the report formats. The text format has colours."""
    checks = [Check(printable(c.name), c.outcome, printable(c.evidence), c.fix) for c in table.checks]
    views = {"text": _text, "json": _json, "junit": _junit, "html": _html, "sarif": _sarif}
    return views[format_name](Checklist(printable(table.title), checks))


def _text(table: Checklist) -> str:
    width = max((len(check.name) for check in table.checks), default=0)
    lines = [table.title, ""]
    for check in table.checks:
        colour = {Grade.PASS: "green", Grade.FAIL: "red"}.get(check.outcome, "yellow")
        label = check.outcome.upper() if check.outcome is Grade.FAIL else check.outcome
        lines.append(f"{style(label.ljust(7), fg=colour)}  {check.name.ljust(width)}  {check.evidence}")
        if check.fix and check.outcome is Grade.FAIL:
            lines.append(fill(f"fix: {check.fix}", 110, initial_indent=" " * 9, subsequent_indent=" " * 14))
    return "\n".join([*lines, "", f"{style(table.verdict.upper(), bold=True)}  {table.summary}", ""])


def _json(table: Checklist) -> str:
    checks = [check._asdict() for check in table.checks]
    whole = {"version": 1, "title": table.title, "verdict": table.verdict, "checks": checks}
    return json.dumps(whole, indent=2) + "\n"


def _junit(table: Checklist) -> str:
    suite = Element("testsuite", name=table.title)
    tags = {Grade.FAIL: "failure", Grade.UNKNOWN: "error", Grade.SKIPPED: "skipped"}
    for check in table.checks:
        case = SubElement(suite, "testcase", classname="prefixkeep", name=check.name)
        if check.outcome in tags:
            SubElement(case, tags[check.outcome], message=check.evidence).text = check.fix
    return document(suite)


def _sarif(table: Checklist) -> str:
    """Makes a warning of a check that showed nothing, so that an inconclusive table does not look clean."""
    levels = {Grade.FAIL: "error", Grade.UNKNOWN: "warning"}
    results = [
        {
            "ruleId": check.name,
            "level": levels[check.outcome],
            "message": sarif_view.message(
                f"{check.outcome}: {check.evidence}" + (check.fix and f"\nfix: {check.fix}")
            ),
            "locations": [sarif_view.location(Location(".", 1))],
        }
        for check in table.checks
        if check.outcome in levels
    ]
    invocation = {
        "executionSuccessful": table.exit_code <= 1,
        "exitCode": table.exit_code,
        "exitCodeDescription": f"{table.title}: {table.summary}",
    }
    rules = [{"id": name} for name in dict.fromkeys(check.name for check in table.checks)]
    return sarif_view.document(rules, results, invocation, table.verdict)


def _html(table: Checklist) -> str:
    rows = ""
    for name, outcome, evidence, fix in table.checks:
        cells = (outcome, name, evidence, fix if outcome is Grade.FAIL else "")
        rows += "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in cells)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        f"<title>{escape(table.title)}</title>"
        "<style>body{font:15px system-ui;margin:2rem}td,th{padding:.3rem "
        ".7rem;text-align:left;vertical-align:top}</style>"
        f"<h1>{table.verdict.upper()}: {table.summary}</h1><p>{escape(table.title)}</p>"
        f"<table><tr><th>Result<th>Check<th>Evidence<th>Fix{rows}</table></html>\n"
    )
