"""What to try when a result is neither a pass nor a failure. A hint rests only on what the report holds."""

from collections import Counter
from math import ceil

from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.results import Refused, Report
from prefixkeep.findings.verdict import Verdict
from prefixkeep.report import describe
from prefixkeep.report.coverage import ENOUGH_TURNS
from prefixkeep.rules.judge import Doubt
from prefixkeep.support.text import plural
from prefixkeep.wire.call import Unchecked
from prefixkeep.wire.errors import FINAL

_EXAMPLE_MODEL = "claude-fable-5-1"
_NOT_STARTED = (126, 127)  # a shell's statuses for a command that it cannot run
_NOT_RECORDED = (Doubt.SIGNATURE, Doubt.EARLIER, Doubt.SUMMARY, Doubt.CHAIN, Doubt.AMBIGUOUS)


def hints(report: Report) -> list[str]:
    advice = _on_traffic(report)
    return advice + _on_confinement(report) + _on_passes(report) if report.exit_code in (3, 4) else advice


def _on_confinement(report: Report) -> list[str]:
    coverage, is_silent = report.coverage, not report.totals.requests
    has_failed = report.program_exit not in (0, *_NOT_STARTED) and not report.cut_short
    if coverage.hosts_refused and (has_failed or is_silent):
        host = min(coverage.hosts_refused, key=lambda each: (each == "localhost", each))
        name, _, port = (host if coverage.named else "HOST").partition(":")
        advice = [f"the program could not reach {name}; if it needs to, add --allow {name}:{port or 'PORT'}"]
        if name != "localhost" and is_silent:
            advice.append(f"if it calls Claude there, add --intercept {name}")
        return advice
    if coverage.confined and has_failed and not report.refusals:
        return ["if it could not write a file or open a socket, add --writable PATH, or else --unconfined"]
    return []


def _on_passes(report: Report) -> list[str]:
    names, advice = [each.name for each in report.coverage.unreached], []
    if not (names and report.totals.requests_checked) or report.cut_short or report.program_exit:
        return []
    if len(report.coverage.passes) > 1:
        options = " ".join(f"--skip-pass {name}" for name in names)
        advice.append(f"see the program's output with --pass {names[0]}, or do without with {options}")
    if report.coverage.user_turns < ENOUGH_TURNS:
        advice.append("more user turns may get there: pipe them in, or use --turns or --again")
    return advice


def _on_traffic(report: Report) -> list[str]:
    if report.verdict is not Verdict.INCONCLUSIVE or report.problems or report.cut_short:
        return []
    sources, window = report.sources.values(), report.context.window
    calls, unchecked = sum(each.calls for each in sources), sum(each.unchecked for each in sources)
    is_checked = any(each.checked for each in sources)
    share = ceil(1000 * unchecked / (calls or 1)) / 10
    # The option helps only where something was checked.
    accept = f"--allow-unchecked {share:g}" if is_checked and share > report.allow_unchecked else ""
    if not calls:
        return _on_silence(report)
    if report.refused and report.not_checked[Unchecked.REFUSED.value]:
        return [_on_refusal(report.refused[-1 if window else 0], accept)]
    if is_checked:
        hint = f"{share:g}% of the requests could hide an edit; to accept that, use {accept}"
        return [hint] if accept else []
    errors = Counter({each.status: each.count for each in window.errors}) if window else report.errors
    if 2 * errors.total() >= calls:
        return _on_errors(errors, calls)
    # Where no request could be read, the line that says why also says what to do.
    return _on_nothing_checked(report) if report.totals.requests else []


def _on_silence(report: Report) -> list[str]:
    if report.context.window:
        return ["no call has come through in this window; point ANTHROPIC_BASE_URL at the proxy"]
    if report.refusals:
        return []
    if not report.live:
        return ["no Claude Messages request was found; record some with `prefixkeep run --record FILE`"]
    if not report.program_exit:
        return ["no request arrived; let the program take its base URL from ANTHROPIC_BASE_URL"]
    if report.program_exit in _NOT_STARTED:
        return ["the program could not be started; check the command"]
    return ["the program failed before any request arrived; its own output, above, should say why"]


def _on_refusal(refused: Refused, accept: str) -> str:
    request = describe.request(refused.source, refused.index)
    if refused.keep_going_helps:
        return f"{request} got the 400 for an edit; add --keep-going to see the rest"
    otherwise = f", or accept it with {accept}" if accept else ""
    return f"{request} was refused, and its conversation ended there; fix that{otherwise}"


def _on_errors(errors: Counter[int], calls: int) -> list[str]:
    [(status, _)] = errors.most_common(1)
    if status in FINAL:  # the line that quotes the refusal says more
        return []
    remedy = "check the API key" if status in (401, 403) else "check that the upstream is up and takes calls"
    return [f"{errors.total()} of {plural(calls, 'call')} got an error, such as status {status}; {remedy}"]


def _on_nothing_checked(report: Report) -> list[str]:
    if "" in report.unlisted_models:
        return [f"these requests name no model; name it with --as-model, such as {_EXAMPLE_MODEL}"]
    advice = []
    if report.models_without_check:
        names = ", ".join(sorted(report.models_without_check))
        upgrade = "ask for a model that does, such as"
        if not (report.live or report.context.window):
            upgrade = "see what an upgrade breaks with --as-model"
        advice.append(f"the check does not run on {names}; {upgrade} {_EXAMPLE_MODEL}")
    if any(finding.rule is Rule.THINKING_LOST for finding in report.findings):
        amount = "too little thinking" if report.totals.blocks_replayed else "no thinking block"
        advice.append(f"{amount} was sent back, so no edit could show; fix `thinking-lost` first")
    elif report.context.window:
        if not advice:
            advice.append("no call in this window sent thinking back; it takes a conversation's second call")
    elif not report.totals.blocks_replayed:
        if not (advice and report.live and report.replies_think is False):  # a newer model thinks unasked
            advice.append(_on_no_thinking(report))
    elif Doubt.URL in report.unverifiable:
        fetch = ", or have the emulator compare its bytes with --fetch-from" if report.live else ""
        advice.append(f"keep the URL of an image or a document as first sent{fetch}")
    elif any(doubt in report.unverifiable for doubt in _NOT_RECORDED):
        advice.append("capture the conversation from its first request, with its responses")
    elif not (advice or report.unlisted_models):
        advice.append("no replayed block went through the check; stay on one model that runs it")
    return advice


def _on_no_thinking(report: Report) -> str:
    if report.replies_think is False:
        return "no reply held a thinking block, so there was none to send back; turn thinking on"
    if report.totals.requests <= max(len(report.coverage.passes), 1):
        return "no thinking block was sent back, since a first request has none; go on for a second turn"
    return "no request sent a thinking block back; send each reply's whole `content` with the next request"
