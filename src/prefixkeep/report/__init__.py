"""Shows a `Report` as text, JSON, JUnit, HTML or SARIF.

Each format is a `*_view` module with a function `render`. A view decides nothing, since the verdict is the
report's own. The views share their words: `describe` has those for one finding, and `wording` those for the
whole. `redact` takes conversation text out of a report before a view sees it. The HTML page is one file, made
of `page.html`, `page.css`, `page.js`, `grid.js` and `plot.js`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prefixkeep.findings.results import Report

FORMATS = ("text", "json", "junit", "html", "sarif")


def render(report: "Report", format_name: str) -> str:
    return str(import_module(f"prefixkeep.report.{format_name}_view").render(report))
