"""The report for programs."""

import json

import msgspec

from prefixkeep.findings.baseline import Review
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.grid import MAX_FAILING
from prefixkeep.findings.results import Report
from prefixkeep.report import costs, coverage, repairs, wording
from prefixkeep.report.hints import hints
from prefixkeep.rules.canonical import JSON

REPORT_VERSION = 1
_INTERNAL = ("needles", "sites", "outcome", "appended", "newest_block")
_OF_A_REQUEST = ("source", "index", "failing", "failing_count")


def as_dict(report: Report) -> JSON:
    lost, context = wording.loss(report), report.context
    result: JSON = msgspec.to_builtins(
        {
            "version": REPORT_VERSION,
            "verdict": report.verdict,
            "exit_code": report.exit_code,
            "totals": report.totals,
            "sources": _sources(report),
            "findings": list(map(_finding, report.findings)),
            "requests": [{name: getattr(row, name) for name in _OF_A_REQUEST} for row in report.requests],
            "failing_limit": MAX_FAILING,
            "disagreements": report.disagreements,
            "coverage": coverage.as_dict(report),
            "repairs": repairs.as_dict(report.repairs) if report.repairs else None,
            "cache": costs.as_dict(report),
            "apps": [row._asdict() for row in costs.apps(report)],
            "loss": {
                "blocks": report.totals.blocks_lost,
                "when": report.loss,
                "estimate": f"{lost}. {wording.cost(report.loss)}" if lost else None,
            },
            "unverifiable": dict(report.unverifiable),
            "not_checked": dict(report.not_checked),
            "passed_over": dict(report.passed_over),
            "cut_short": report.cut_short or None,
            "not_recorded": report.not_recorded or None,
            "refusals": dict(report.refusals),
            "unlisted_models": sorted(report.unlisted_models),
            "problems": report.problems,
            "program_exit": report.program_exit,
            "options": context.options,
            "baseline": _baseline(context.baseline) if context.baseline else None,
            "hints": hints(report),
        }
    )
    return result


def _finding(finding: Finding) -> JSON:
    fields = msgspec.structs.asdict(finding) | {"requests": [index for index in finding.requests if index]}
    fields["cost"] = costs.finding_as_dict(finding.cost)
    return {name: value for name, value in fields.items() if name not in _INTERNAL}


def _baseline(review: Review) -> JSON:
    return {
        "file": review.baseline.path,
        "stale": review.unseen if review.whole else [],
        "kept": [] if review.whole else review.unseen,
        "outdated": review.outdated,
        "added": review.added,
        "removed": review.removed,
    }


def _sources(report: Report) -> list[JSON]:
    reasons = {name: source.skipped for name, source in report.sources.items()}
    for problem in report.problems:
        reasons[problem.source] = reasons.get(problem.source) or problem.message
    verdicts = report.verdicts()
    return [
        {"source": name, "verdict": verdicts[name]} | ({"reason": reason} if reason else {})
        for name, reason in sorted(reasons.items())
    ]


def render(report: Report) -> str:
    # ASCII only, so that no control character of a conversation reaches a terminal.
    return json.dumps(as_dict(report), indent=2) + "\n"
