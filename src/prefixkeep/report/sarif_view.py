"""The report as SARIF 2.1.0, which code hosts show as annotations on a pull request."""

import json
import os
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from prefixkeep.findings.catalog import RULES
from prefixkeep.findings.finding import Finding, Location, State
from prefixkeep.findings.results import Report
from prefixkeep.report import coverage, wording
from prefixkeep.report.text_view import diagnostic
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import printable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_INSTALLED = frozenset(("site-packages", "dist-packages", "node_modules"))
_INCONCLUSIVE: JSON = {
    "id": "inconclusive",
    "shortDescription": {"text": "the traffic could not be checked in full"},
    "defaultConfiguration": {"level": "error"},
}


def render(report: Report) -> str:
    results = [_result(finding, report) for finding in wording.new_first(report)]
    rules = [_rule(name) for name in sorted({finding.rule for finding in report.findings})]
    notes = [f"{name}: {printable(text)}" for name, text in wording.notes(report) + coverage.lines(report)]
    headline = f"{wording.label(report)}  {wording.summary(report)}"
    complete = report.exit_code <= 1 and not report.problems
    if not complete:  # as a result too, since few viewers show an invocation's notifications
        rules.append(_INCONCLUSIVE)
        results.append(
            {
                "ruleId": _INCONCLUSIVE["id"],
                "level": "error",
                "message": {"text": "\n".join([headline, wording.meaning(report), *notes])},
                "locations": [location(_stand_in(report, _unchecked_source(report)))],
            }
        )
    invocation = {
        "executionSuccessful": complete,
        "exitCode": report.exit_code,
        "exitCodeDescription": headline,
        "toolExecutionNotifications": [{"level": "note", "message": {"text": note}} for note in notes],
    }
    return document(rules, results, invocation, report.verdict)


def document(rules: list[JSON], results: list[JSON], invocation: JSON, verdict: str) -> str:
    run = {
        "tool": {"driver": {"name": "prefixkeep", "version": version("prefixkeep"), "rules": rules}},
        "invocations": [invocation],
        "results": results,
        "properties": {"verdict": verdict},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def location(place: Location) -> JSON:
    return {
        "physicalLocation": {
            "artifactLocation": {"uri": _uri(place.file)},
            "region": {"startLine": place.line},
        }
    }


def _rule(name: str) -> JSON:
    rule = RULES[name]
    return {
        "id": name,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.meaning},
        "help": {"text": f"Fix: {rule.fix}."},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: Finding, report: Report) -> JSON:
    first, *others = _places(finding, report)
    # Not every viewer heeds a suppression, so what cannot fail the run is a note as well.
    level = (
        "error" if report.fails_on(finding) else finding.severity if finding.state is State.NEW else "note"
    )
    result: JSON = {
        "ruleId": finding.rule,
        "level": level,
        "message": {"text": diagnostic(finding)},
        "locations": [location(first)],
        "relatedLocations": [location(other) | {"id": number} for number, other in enumerate(others)],
        "partialFingerprints": {"prefixkeep/v1": finding.fingerprint},
        "suppressions": [],
        "properties": {
            "state": finding.state,
            "conversations": finding.conversations,
            "firstSeen": finding.first_seen,
            "lastSeen": finding.last_seen,
        },
    }
    if finding.state is not State.NEW:
        result["suppressions"] = [{"kind": "external", "status": "accepted", "justification": finding.state}]
    return result


def _places(finding: Finding, report: Report) -> list[Location]:
    """A file of the project first, since a pull request cannot show a line of an installed package."""
    own = [place for place in finding.likely_sources if _INSTALLED.isdisjoint(Path(place.file).parts)]
    installed = [place for place in finding.likely_sources if place not in own]
    return [*(own or [_stand_in(report, finding.source)]), *installed]


def _unchecked_source(report: Report) -> str:
    damaged = (problem.source for problem in report.problems)
    return next(damaged, "") or next((name for name, each in report.sources.items() if each.unchecked), "")


def _stand_in(report: Report, source: str) -> Location:
    """Code hosts refuse a result that has no place."""
    names = (source, report.context.program_file, *report.sources)
    return Location(next(filter(os.path.isfile, names), "."), 1)


def _uri(file: str) -> str:
    """From the root of the repository, wherever in it we were started."""
    here, path = Path.cwd(), Path(os.path.abspath(file))
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return (
        quote(os.fsencode(path.relative_to(root).as_posix())) if path.is_relative_to(root) else path.as_uri()
    )
