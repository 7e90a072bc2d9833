"""Views of a report: text, JSON, JUnit, HTML and SARIF."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prefixkeep.findings.results import Report

FORMATS = ("text", "json", "junit", "html", "sarif")


def render(report: "Report", format_name: str, *, content: bool = True) -> str:
    from prefixkeep.report.redact import without_content

    view = import_module(f"prefixkeep.report.{format_name}_view")
    return str(view.render(report if content else without_content(report)))
