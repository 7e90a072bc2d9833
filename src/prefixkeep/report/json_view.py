"""The report for programs."""

import json

import msgspec

from prefixkeep.audit.results import Report
from prefixkeep.report import wording
from prefixkeep.rules.canonical import JSON

REPORT_VERSION = 1


def as_dict(report: Report) -> JSON:
    result: JSON = msgspec.to_builtins(
        {
            "version": REPORT_VERSION,
            "verdict": report.verdict,
            "exit_code": report.exit_code,
            "totals": report.totals,
            "findings": report.findings,
            "requests": [
                {"source": row.source, "index": row.index, "failing": row.failing} for row in report.requests
            ],
            "disagreements": report.disagreements,
            "loss": {
                "blocks": report.totals.blocks_lost,
                "when": report.loss,
                "estimate": wording.loss(report),
            },
            "unverifiable": dict(report.unverifiable),
            "not_checked": dict(report.not_checked),
            "refusals": dict(report.refusals),
            "unlisted_models": sorted(report.unlisted_models),
            "problems": report.problems,
            "program_exit": report.program_exit,
            "hints": wording.hints(report),
        }
    )
    return result


def render(report: Report) -> str:
    # ASCII only, so that no control character of a conversation reaches a terminal.
    return json.dumps(as_dict(report), indent=2) + "\n"
