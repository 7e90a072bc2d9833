"""Narrows the proxy's report to its latest calls, so that the page says how things stand now."""

from collections import Counter
from datetime import datetime, timedelta

from msgspec.structs import replace

from prefixkeep.config import REMEMBERED_REQUESTS
from prefixkeep.findings.context import UpstreamError, Window
from prefixkeep.findings.grid import Moment
from prefixkeep.findings.results import Report, Source
from prefixkeep.wire.call import Unchecked
from prefixkeep.wire.errors import FINAL


def narrowed(report: Report, seconds: int, now: str) -> Report:
    start = datetime.fromisoformat(now) - timedelta(seconds=seconds)
    timed = [(datetime.fromisoformat(moment.time or now), moment) for moment in report.recent]
    moments = [moment for time, moment in sorted(timed, key=lambda pair: pair[0]) if time >= start]

    listed = set(report.findings)
    seen = dict.fromkeys(finding for moment in reversed(moments) for finding in moment.findings)
    findings = [finding for finding in seen if finding in listed or report.fails_on(finding)]
    earlier = [finding for finding in report.findings if finding not in seen]
    earlier.sort(key=lambda finding: finding.last_seen or "", reverse=True)

    not_checked = Counter(moment.unchecked for moment in moments if moment.unchecked)
    # Only the whole report knows whether a conversation went on after a refusal.
    refused = sum(moment.status in FINAL and not moment.unchecked for moment in moments)
    not_checked[Unchecked.REFUSED.value] = min(refused, report.not_checked[Unchecked.REFUSED.value])
    checked = sum(moment.checked for moment in moments)

    since = moments[0].time if moments else None
    window = Window(seconds, REMEMBERED_REQUESTS, since, now, _errors(moments), earlier)
    return replace(
        report,
        sources={"": Source(len(moments), checked, not_checked.total(), set(findings))},
        findings=findings,
        not_checked=+not_checked,
        context=replace(report.context, window=window),
    )


def _errors(moments: list[Moment]) -> list[UpstreamError]:
    errors: dict[int, UpstreamError] = {}
    for moment in reversed(moments):
        if moment.status and moment.status >= 400:
            errors.setdefault(moment.status, UpstreamError(moment.status, 0, moment.time)).count += 1
    return list(errors.values())
