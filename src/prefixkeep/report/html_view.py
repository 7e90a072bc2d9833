"""The report as one self-contained page."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment

from prefixkeep.findings.grid import Row
from prefixkeep.findings.results import Report
from prefixkeep.report import wording
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import printable


def render(report: Report) -> str:
    assets = files(__package__)
    page, style, script = (
        assets.joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    return environment.from_string(page).render(
        report=report,
        wording=wording,
        conversations=_conversations(report),
        style=style,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _conversations(report: Report) -> list[JSON]:
    numbers = {finding: number for number, finding in enumerate(report.findings)}
    grouped: dict[int, list[Row]] = {}
    for row in report.requests:
        grouped.setdefault(row.conversation, []).append(row)
    conversations = [
        {
            "source": printable(rows[0].source),
            "model": printable(rows[0].model),
            "failing": sum(bool(row.failing) for row in rows),
            "rows": [
                {
                    "index": row.index,
                    "source": printable(row.source) if row.source != rows[0].source else "",
                    "status": row.status,
                    "cells": row.cells,
                    "findings": [numbers[finding] for finding in row.findings if finding in numbers],
                }
                for row in rows
            ],
        }
        for rows in grouped.values()
        if any(row.cells for row in rows)
    ]
    return sorted(conversations, key=lambda conversation: not conversation["failing"])
