"""The report as SARIF 2.1.0, which code hosts show as annotations on a pull request."""

import json
import os
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from prefixkeep.findings.catalog import RULES
from prefixkeep.findings.finding import Finding, Location, State
from prefixkeep.findings.results import Report
from prefixkeep.report import wording
from prefixkeep.report.text_view import diagnostic
from prefixkeep.rules.canonical import JSON

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_FINGERPRINT = "prefixkeep/v1"
_INSTALLED = frozenset(("site-packages", "dist-packages", "node_modules"))
_INCONCLUSIVE: JSON = {
    "id": "inconclusive",
    "shortDescription": {"text": "the traffic could not be checked in full"},
    "defaultConfiguration": {"level": "error"},
}


def render(report: Report) -> str:
    results = [_result(finding, report) for finding in wording.new_first(report)]
    rules = [_rule(name) for name in sorted({finding.rule for finding in report.findings})]
    headline, notes = wording.headline(report), wording.plain_notes(report)
    complete = report.exit_code <= 1 and not report.problems
    if not complete:  # as a result too, since few viewers show an invocation's notifications
        rules.append(_INCONCLUSIVE)
        results.append(
            {
                "ruleId": _INCONCLUSIVE["id"],
                "level": "error",
                "message": message("\n".join([headline, wording.meaning(report), *notes])),
                "locations": [location(_stand_in(report, _unchecked_source(report)))],
            }
        )
    invocation = {
        "executionSuccessful": complete,
        "exitCode": report.exit_code,
        "exitCodeDescription": headline,
        "toolExecutionNotifications": [{"level": "note", "message": message(note)} for note in notes],
    }
    return document(rules, results, invocation, report.verdict)


def document(rules: list[JSON], results: list[JSON], invocation: JSON, verdict: str) -> str:
    # GitHub tells alerts apart by this key alone. Without it, it takes a hash of the line.
    seen: Counter[str] = Counter()
    for result in results:
        fingerprints = result.setdefault("partialFingerprints", {})
        identity = fingerprints.get(_FINGERPRINT) or result["ruleId"]
        seen[identity] += 1
        fingerprints["primaryLocationLineHash"] = f"{identity}:{seen[identity]}"
    run = {
        "tool": {"driver": {"name": "prefixkeep", "version": version("prefixkeep"), "rules": rules}},
        "invocations": [invocation],
        "results": results,
        "properties": {"verdict": verdict},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def message(text: str) -> JSON:
    """Doubles the braces, since SARIF takes a single one for the start of a placeholder."""
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def location(place: Location) -> JSON:
    physical = {"artifactLocation": {"uri": _uri(place.file)}, "region": {"startLine": place.line}}
    return {"physicalLocation": physical}


def _rule(name: str) -> JSON:
    rule = RULES[name]
    return {
        "id": name,
        "shortDescription": message(rule.title),
        "fullDescription": message(rule.meaning),
        "help": message(f"Fix: {rule.fix}."),
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: Finding, report: Report) -> JSON:
    first, *others = _places(finding, report)
    # Not every viewer heeds a suppression, so what cannot fail the run is a note as well.
    is_new = finding.state is State.NEW
    level = finding.severity if is_new else "note"
    suppression = {"kind": "external", "status": "accepted", "justification": finding.state}
    return {
        "ruleId": finding.rule,
        "level": "error" if report.fails_on(finding) else level,
        "message": message(diagnostic(finding)),
        "locations": [location(first)],
        "relatedLocations": [location(other) | {"id": number} for number, other in enumerate(others)],
        "partialFingerprints": {_FINGERPRINT: finding.fingerprint},
        "suppressions": [] if is_new else [suppression],
        "properties": {
            "state": finding.state,
            "conversations": finding.conversations,
            "firstSeen": finding.first_seen,
            "lastSeen": finding.last_seen,
        },
    }


def _places(finding: Finding, report: Report) -> list[Location]:
    """Puts a file of the project first, since a pull request cannot show a line of an installed package."""
    own = [place for place in finding.likely_sources if _INSTALLED.isdisjoint(Path(place.file).parts)]
    installed = [place for place in finding.likely_sources if place not in own]
    return [*(own or [_stand_in(report, finding.source)]), *installed]


def _unchecked_source(report: Report) -> str:
    damaged = (problem.source for problem in report.problems)
    return next(damaged, "") or next((name for name, each in report.sources.items() if each.unchecked), "")


def _stand_in(report: Report, source: str) -> Location:
    """Returns a place for a result without one, which code hosts would refuse."""
    names = (source, report.context.program_file, *report.sources)
    return Location(next(filter(os.path.isfile, names), "."), 1)


def _uri(file: str) -> str:
    """Returns the path from the root of the repository, wherever in it we were started."""
    here, path = Path.cwd(), Path(os.path.abspath(file))
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    if not path.is_relative_to(root):
        return path.as_uri()
    return quote(os.fsencode(path.relative_to(root).as_posix()))
