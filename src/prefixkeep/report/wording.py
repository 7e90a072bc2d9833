"""The sentences that all reports share."""

from collections import Counter
from math import ceil

from prefixkeep.findings.catalog import Severity
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.results import Disagreement, Loss, Report
from prefixkeep.findings.verdict import Verdict
from prefixkeep.support.text import plural, printable, shared_ends
from prefixkeep.wire.call import Unchecked

_NAMED_FILES = 20
_ONE_DROP = "+2.5, 3.9, 4.5 and 20.1% for one drop"
_EVERY_TURN = "+4.6, 9.7, 10.3 and 67.1% for a drop on every turn"


def label(report: Report) -> str:
    if report.exit_code == 2 and not report.problems:
        return "NOT RECORDED"
    return {1: "FAIL", 2: "UNREADABLE", 4: "PROGRAM FAILED"}.get(report.exit_code, report.verdict.upper())


def summary(report: Report) -> str:
    counts = Counter(finding.severity for finding in report.findings)
    found = ", ".join(plural(counts[severity], severity) for severity in Severity if counts[severity])
    totals = report.totals
    return (
        f"{found or 'no findings'} in {plural(totals.requests, 'request')}; "
        f"{plural(totals.blocks_checked, 'replayed block')} checked, {totals.blocks_unverifiable} "
        "unverifiable"
    )


def place(finding: Finding) -> str:
    later = f" (and {len(finding.requests) - 1} later)" if len(finding.requests) > 1 else ""
    source = f"{finding.source}, " if finding.source else ""
    return f"{source}request {finding.requests[0]}{later}, {finding.path}"


def diff(finding: Finding) -> list[tuple[str, str, str, str]]:
    """For each side: its sign, and the text before, in and after the change."""
    before, after = printable(finding.before or ""), printable(finding.after or "")
    start, end = shared_ends(before, after)
    return [
        (sign, text[:start], text[start : len(text) - end], text[len(text) - end :])
        for sign, text in (("-", before), ("+", after))
        if text
    ]


def remarks(finding: Finding) -> list[tuple[str, str]]:
    elsewhere = finding.other_paths + finding.other_sources
    pairs = {
        "what": finding.detail,
        "also at": ", ".join(elsewhere[:4]) + (" and more" if len(elsewhere) > 4 else ""),
        "effect": finding.effect,
        "inferred": "the response that made this thinking was not recorded" if finding.inferred else "",
        "fix": finding.fix,
        "the API said": finding.recorded,
    }
    return [(name, text) for name, text in pairs.items() if text]


def disagreement(item: Disagreement) -> str:
    api, ours = (", ".join(paths) or "no block" for paths in (item.api, item.ours))
    source = f"{item.source}, " if item.source else ""
    return f"{source}request {item.index}: for {item.about} the API names {api}; prefixkeep names {ours}"


def loss(report: Report) -> str | None:
    if not report.totals.blocks_lost:
        return None
    when = {Loss.EVERY_TURN: "on every turn", Loss.REPEATEDLY: "on several turns"}.get(report.loss, "once")
    figures = {Loss.ONCE: _ONE_DROP, Loss.EVERY_TURN: _EVERY_TURN}.get(
        report.loss, f"{_ONE_DROP}, {_EVERY_TURN}"
    )
    return (
        f"{plural(report.totals.blocks_lost, 'distinct thinking block')} invalid or left out, {when}. "
        f"Anthropic's estimates of the extra output tokens, which have a wide error, at low, medium, high "
        f"and max effort: {figures}."
    )


def notes(report: Report) -> list[tuple[str, str]]:
    """Everything beside the findings that bears on how far the verdict can be trusted."""
    totals = report.totals
    lines = [("unreadable", str(problem)) for problem in report.problems]
    lines += [("disagreement", disagreement(item)) for item in report.disagreements]
    lines += [("lost", text)] if (text := loss(report)) else []
    lines += [
        ("unverifiable", f"{plural(n, 'replayed block')}: {why}") for why, n in report.unverifiable.items()
    ]
    lines += [("not checked", f"{plural(n, 'request')}: {why}") for why, n in report.not_checked.items()]
    lines += [("passed over", f"{plural(n, 'request')}: {why}") for why, n in report.passed_over.items()]
    lines += [("cut short", report.cut_short)] if report.cut_short else []
    lines += [("not recorded", report.not_recorded)] if report.not_recorded else []
    lines += _source_notes(report)
    lines += [("refused", f"{plural(n, 'request')}: {why}") for why, n in report.refusals.most_common(3)]
    for name, count, text in (
        ("inferred", totals.blocks_inferred, "{} checked against a binding inferred from requests alone"),
        ("ignored", totals.findings_ignored, "{}"),
    ):
        noun = {"inferred": "replayed block", "ignored": "finding"}[name]
        lines += [(name, text.format(plural(count, noun)))] if count else []
    if unlisted := sorted(report.unlisted_models - {""}):
        assumed = (
            "assumed to run the check and to read only its own thinking" if report.live else "not judged"
        )
        lines.append(("unknown model", f"{', '.join(unlisted)}: {assumed}; add it with --models"))
    if report.program_exit:
        lines.append(("program", f"exited with status {report.program_exit}"))
    return lines + [("try", hint) for hint in hints(report)]


def _source_notes(report: Report) -> list[tuple[str, str]]:
    """The files that do not speak for a pass, where there are several."""
    named: dict[tuple[str, str], list[str]] = {}
    for name, source in report.sources.items():
        if source.skipped:
            named.setdefault(("skipped", source.skipped), []).append(name)
        elif len(report.sources) > 1 and report.verdict_of(name) is Verdict.INCONCLUSIVE:
            why = "some requests were not checked" if source.unchecked else "nothing to check"
            named.setdefault(("inconclusive", why), []).append(name)
    lines = []
    for (heading, why), names in named.items():
        more = ", and others that --format json lists" if len(names) > _NAMED_FILES else ""
        lines.append(
            (heading, f"{plural(len(names), 'file')}, {why}: {', '.join(names[:_NAMED_FILES])}{more}")
        )
    return lines


def hints(report: Report) -> list[str]:
    """What to do about an inconclusive result."""
    totals = report.totals
    if report.verdict is not Verdict.INCONCLUSIVE or report.problems:
        return []
    if report.cut_short:
        return []
    if Unchecked.REFUSED in report.not_checked:
        if report.refusals or not report.live:
            return ["a conversation ended in a refused request, so the rest was not seen; fix that first"]
        return ["a conversation ended in the 400 for an edit; add --keep-going to see the rest"]
    if not totals.requests:
        if totals.requests_not_checked:
            return ["no request could be judged; see why above"]
        if report.live:
            return ["no request arrived; let the program take its base URL from ANTHROPIC_BASE_URL"]
        return ["no Claude Messages request was found; record some with `prefixkeep run --record FILE`"]
    if "" in report.unlisted_models:
        return ["these requests name no model; name it with --as-model, such as claude-fable-5-1"]
    if totals.requests_checked:
        calls = sum(source.calls for source in report.sources.values())
        share = ceil(1000 * totals.requests_not_checked / calls) / 10
        return [
            f"{share:g}% of the requests could hide an edit; to accept that, use --allow-unchecked {share:g}"
        ]
    advice = []
    if report.models_without_check:
        names = ", ".join(sorted(report.models_without_check))
        upgrade = (
            "ask for a model that does, such as"
            if report.live
            else "see what an upgrade breaks with --as-model"
        )
        advice.append(f"the check does not run on {names}; {upgrade} claude-fable-5-1")
    if not totals.blocks_replayed:
        advice.append(
            "no thinking block was sent back; go on for a second turn, and send each reply's whole `content`"
        )
    elif totals.blocks_unverifiable:
        advice.append("capture the conversation from its first request, with its responses")
    return advice or [
        "no replayed block was read by a model that runs the check; stay on one such model for two turns"
    ]
