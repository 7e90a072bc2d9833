"""The sentences that all reports share."""

from collections import Counter
from collections.abc import Iterable
from http import HTTPStatus

from prefixkeep.findings.baseline import AcceptedFinding, Review
from prefixkeep.findings.catalog import Severity
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.results import Disagreement, Loss, Report, Source
from prefixkeep.findings.verdict import Verdict
from prefixkeep.report import coverage, describe, repairs
from prefixkeep.report.hints import hints
from prefixkeep.support.text import plural, printable

_NAMED_FILES = 20
_ONE_DROP = "+2.5, 3.9, 4.5 and 20.1% for one drop"
_EVERY_TURN = "+4.6, 9.7, 10.3 and 67.1% for a drop on every turn"


def label(report: Report) -> str:
    if report.exit_code == 2 and not report.problems:
        return "NOT RECORDED"
    return {1: "FAIL", 2: "UNREADABLE", 4: "PROGRAM FAILED"}.get(report.exit_code, report.verdict.upper())


def headline(report: Report) -> str:
    return f"{label(report)}  {summary(report)}"


def summary(report: Report) -> str:
    counts = Counter(finding.severity for finding in report.findings if finding.state is State.NEW)
    found = ", ".join(plural(counts[severity], severity) for severity in Severity if counts[severity])
    states = Counter(finding.state for finding in report.findings if finding.state is not State.NEW)
    if others := ", ".join(f"{count} {state}" for state, count in sorted(states.items())):
        found = f"{found or 'no new findings'} ({others})"
    found, totals = found or "no findings", report.totals
    if report.context.window:
        traffic = report.sources[""]
        return f"{found} in the window's {plural(traffic.calls, 'call')}; {traffic.checked} checked"
    checked, unverifiable = plural(totals.blocks_checked, "replayed block"), totals.blocks_unverifiable
    return f"{found} in {plural(totals.requests, 'request')}; {checked} checked, {unverifiable} unverifiable"


def meaning(report: Report) -> str:
    """Returns the verdict in one plain sentence."""
    failing = [finding for finding in report.findings if report.fails_on(finding)]
    if any(finding.severity is Severity.ERROR for finding in failing):
        return (
            "The client changed something that Claude's earlier thinking depends on, so the API rejects "
            "the request or the model loses or misreads that reasoning."
        )
    if any(finding.severity is Severity.NOTE for finding in failing):
        return "No thinking is invalid, but the client breaks the prompt cache or leaves it unused."
    if failing:
        return "No edit was found, but there are warnings, and in strict mode they fail the run."
    if report.problems:
        return "Some of the input could not be read, so an edit in it would not have been seen."
    if report.exit_code == 2:
        return "No edit was found, but the capture that was asked for is not whole."
    if report.exit_code == 4:
        return "The program itself failed, and it made no new edit up to that point."
    if report.exit_code == 3:
        return "No new edit was found, but too little could be checked to say that there is none."
    if any(finding.severity is Severity.ERROR for finding in report.findings):
        return "The traffic was checked, and its only edits are those that were accepted or repaired."
    if report.check_cache and not report.totals.blocks_checked:
        return "The use of the prompt cache was checked. No thinking was sent back to a model with the check."
    return "The thinking that the client sent back was checked, and nothing that it depends on had changed."


def new_first(report: Report) -> list[Finding]:
    return sorted(report.findings, key=lambda finding: finding.state is not State.NEW)


def disagreement(item: Disagreement) -> str:
    api, ours = (", ".join(paths) or "no block" for paths in (item.api, item.ours))
    request = describe.request(item.source, item.index)
    return f"{request}: for {item.about} the API names {api}; prefixkeep names {ours}"


def loss(report: Report) -> str | None:
    if not report.totals.blocks_lost:
        return None
    when = {Loss.EVERY_TURN: "on every turn", Loss.REPEATEDLY: "on several turns"}.get(report.loss, "once")
    return f"{plural(report.totals.blocks_lost, 'distinct thinking block')} invalid or left out, {when}"


def cost(how_often: Loss = Loss.REPEATEDLY) -> str:
    both = f"{_ONE_DROP}, {_EVERY_TURN}"
    figures = {Loss.ONCE: _ONE_DROP, Loss.EVERY_TURN: _EVERY_TURN}.get(how_often, both)
    return (
        "Anthropic's estimates of the extra output tokens, which have a wide error, at low, medium, high "
        f"and max effort: {figures}."
    )


def baseline_notes(review: Review) -> list[tuple[str, str]]:
    lines = []
    if review.updated:
        counts = f"{len(review.added)} added, {len(review.removed)} removed"
        lines.append(("baseline", f"wrote {review.baseline.path}: {counts}"))
    lines += [("removed", f"{_entry(entry)} no longer occurs as listed") for entry in review.removed]
    if review.outdated:
        rules = " and ".join(sorted({f"`{entry.rule}`" for entry in review.outdated}))
        advice = "look over the new findings and run once with `--update-baseline`, which keeps the notes"
        lines.append(("baseline", f"its {rules} entries of 0.2.0 or earlier match no changed line; {advice}"))
    if review.unseen and not (review.whole or review.updated):
        count = f"{len(review.unseen)} of its {len(review.baseline.entries)} entries"
        return [*lines, ("baseline", f"{count} did not occur, but the traffic was not seen whole")]
    for entry in review.unseen:
        if review.whole:
            lines.append(("stale", f"{_entry(entry)} no longer occurs as listed; update the baseline"))
        else:
            lines.append(("kept", f"{_entry(entry)} did not occur, but the traffic was not seen whole"))
    return lines


def _entry(entry: AcceptedFinding) -> str:
    return f"the baseline's {entry.fingerprint}" + (f" ({entry.file})" if entry.file else "")


def notes(report: Report, *, name_files: bool = True) -> list[tuple[str, str]]:
    """Returns what, beside the findings, bears on how far the verdict can be trusted."""
    totals = report.totals
    lines = [("unreadable", str(problem)) for problem in report.problems if name_files]
    lines += [("disagreement", disagreement(item)) for item in report.disagreements]
    lines += [("lost", text)] if (text := loss(report)) else []
    lines += repairs.notes(report)
    lines += _by_reason("unverifiable", "replayed block", report.unverifiable.items())
    lines += _by_reason("not checked", "request", report.not_checked.items())
    lines += _by_reason("passed over", "request", report.passed_over.items())
    lines += [("cut short", report.cut_short)] if report.cut_short else []
    lines += [("not recorded", report.not_recorded)] if report.not_recorded else []
    lines += _source_notes(report) if name_files else []
    lines += _by_reason("refused", "request", report.refusals.most_common(3))
    if totals.blocks_inferred:
        blocks = plural(totals.blocks_inferred, "replayed block")
        lines.append(("inferred", f"{blocks} checked against a binding inferred from requests alone"))
    lines += [("ignored", plural(totals.findings_ignored, "finding"))] if totals.findings_ignored else []
    lines += baseline_notes(report.context.baseline) if report.context.baseline else []
    if unlisted := sorted(report.unlisted_models - {""}):
        fate = "assumed to run the check and to read only its own thinking" if report.live else "not judged"
        lines.append(("unknown model", f"{', '.join(unlisted)}: {fate}; add it with --models"))
    if report.program_exit:
        lines.append(("program", f"exited with status {report.program_exit}"))
    return lines + [("try", hint) for hint in hints(report)]


def _by_reason(heading: str, noun: str, counts: Iterable[tuple[str, int]]) -> list[tuple[str, str]]:
    return [(heading, f"{plural(count, noun)}: {why}") for why, count in counts]


def plain_notes(report: Report) -> list[str]:
    """Returns the notes and what the traffic reached, as lines of text."""
    return [f"{name}: {printable(text)}" for name, text in notes(report) + coverage.lines(report)]


def window_notes(report: Report) -> list[tuple[str, str]]:
    """Returns the notes of a proxy's page, where most counts go back further than the verdict does."""
    timeless = ("not cured", "not checked", "not recorded", "disagreement", "unknown model", "try")
    return [(name, text if name in timeless else f"{text} (since the start)") for name, text in notes(report)]


def duration(seconds: int) -> str:
    units = {3600: "hour", 60: "minute", 1: "second"}
    size, unit = next((size, unit) for size, unit in units.items() if not seconds % size)
    return unit if seconds == size else plural(seconds // size, unit)


def status(code: int) -> str:
    own = {502: "Bad Gateway, or the proxy could not reach the upstream", 529: "Overloaded"}
    return own.get(code) or next((status.phrase for status in HTTPStatus if status == code), "")


def why_inconclusive(source: Source) -> str:
    return "some requests were not checked" if source.unchecked else "nothing to check"


def _source_notes(report: Report) -> list[tuple[str, str]]:
    """Names the files that were skipped or are inconclusive."""
    named: dict[tuple[str, str], list[str]] = {}
    verdicts = report.verdicts()
    for name, source in report.sources.items():
        if source.skipped:
            named.setdefault(("skipped", source.skipped), []).append(name)
        elif len(report.sources) > 1 and verdicts[name] is Verdict.INCONCLUSIVE:
            named.setdefault(("inconclusive", why_inconclusive(source)), []).append(name)
    lines = []
    for (heading, why), names in named.items():
        more = ", and others that --format json lists" if len(names) > _NAMED_FILES else ""
        listed = ", ".join(names[:_NAMED_FILES])
        lines.append((heading, f"{plural(len(names), 'file')}, {why}: {listed}{more}"))
    return lines
