"""What the reports say of costs, the prompt cache and apps. A figure that is not known is not made up."""

from typing import NamedTuple

from prefixkeep.findings.costs import App, Cost, total
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.results import Report
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import plural


class AppRow(NamedTuple):
    app: str | None  # None stands for the requests that name no app
    requests: int
    blocks_lost: int
    wasted_usd: float | None


def dollars(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if usd and usd < 0.01:
        return f"${usd:.4f}" if usd >= 0.0001 else "under $0.0001"
    return f"${usd:,.2f}"


def _price(cost: Cost) -> str:
    return f"{'at least ' if cost.unpriced and cost.usd is not None else ''}{dollars(cost.usd)}"


def of_finding(cost: Cost | None) -> str:
    if not (cost and cost.tokens):
        return ""
    tokens = f"{cost.tokens:,} input tokens that the cache could have served"
    text = f"{tokens}; dollars unknown" if cost.usd is None else f"{_price(cost)} for {tokens}"
    return f"{text} (estimated)" if cost.estimated else text


def finding_as_dict(cost: Cost | None) -> JSON:
    if cost is None:
        return {"tokens": None, "usd": None, "estimated": False}
    return {"tokens": cost.tokens, "usd": cost.usd, "estimated": cost.estimated}


def _wasted(findings: list[Finding], priced: int) -> Cost | None:
    """Adds up what was paid, which the cost of a repaired finding was not."""
    costs = (each.cost for each in findings if each.state is not State.REPAIRED)
    return total([Cost(), *costs]) if priced else None


def line(report: Report) -> str:
    use, wasted = report.cache, _wasted(report.findings, report.cache.priced)
    if not use.tokens:
        return "the share read from it and the findings' cost are unknown, since no `usage` has cache counts"
    cost = f"cost {_price(wasted)}" if wasted and wasted.usd is not None else "have an unknown cost"
    remarks = ["estimated"] if use.estimated or (wasted and wasted.estimated and wasted.usd) else []
    remarks += [f"{plural(use.without_usage, 'request')} without `usage`"] if use.without_usage else []
    share = f"{100 * use.read // use.tokens}% of the input was read from the cache"
    return f"{share}, and the findings {cost}" + (f" ({'; '.join(remarks)})" if remarks else "")


def as_dict(report: Report) -> JSON:
    use, wasted = report.cache, _wasted(report.findings, report.cache.priced)
    counts = {"read_tokens": use.read, "written_tokens": use.written, "uncached_tokens": use.uncached}
    return (counts if use.tokens else dict.fromkeys(counts)) | {
        "wasted_usd": wasted and wasted.usd,
        "measured": bool(use.tokens and not use.estimated),
        "requests_without_usage": use.without_usage,
    }


def apps(report: Report) -> list[AppRow]:
    """Returns a row for each app, the dearest first, and none at all if no request names one."""
    named, totals = report.apps.values(), report.totals
    rest = App(
        totals.requests - sum(each.requests for each in named),
        totals.blocks_lost - sum(each.blocks_lost for each in named),
        report.cache.priced - sum(each.priced for each in named),
    )
    findings: dict[str | None, list[Finding]] = {}
    for finding in report.findings:
        findings.setdefault(finding.app if finding.app in report.apps else None, []).append(finding)
    rows = []
    for name, app in [*report.apps.items(), *([(None, rest)] if named and rest.requests else [])]:
        wasted = _wasted(findings.get(name, []), app.priced)
        rows.append(AppRow(name, app.requests, app.blocks_lost, wasted.usd if wasted else None))
    return sorted(rows, key=lambda row: (-(row.wasted_usd or 0), -row.blocks_lost, row.app or ""))
