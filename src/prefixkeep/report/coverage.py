"""Words for what the traffic reached, and for the one step that would show more."""

import shlex
from collections.abc import Collection

from prefixkeep.findings.coverage import Coverage, Pass, Result
from prefixkeep.findings.results import Report
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import clip, plural

_NAMED = 5
_ENOUGH_TURNS = 10
_RESUME = "if the program can resume a saved session, try that with --again 'COMMAND'"
_NOT_STARTED = (126, 127)  # a shell's statuses for a command that it cannot run


def as_dict(report: Report) -> JSON:
    coverage = report.coverage
    return {
        "user_turns": coverage.user_turns,
        "tools_called": sorted(coverage.called),
        "tools_not_called": sorted(coverage.not_called),
        "tools_failed": sorted(coverage.failed),
        "tools_left_alone": coverage.left_alone,
        "history_shrank": coverage.history_shrank,
        "passes": coverage.passes,
        "confined": coverage.confined,
        "hosts_refused": sorted(coverage.hosts_refused),
        "next_step": next_step(report),
    }


def lines(report: Report) -> list[tuple[str, str]]:
    """What stands under the verdict, each line with its heading."""
    coverage, step = report.coverage, next_step(report)
    pairs = [
        ("reached", _reached(coverage) if report.exit_code == 0 else None),
        *_passes(coverage),
        ("left alone", _left_alone(coverage)),
        ("to call them", None if _to_call(coverage) in (step or "") else _to_call(coverage)),
        ("confined", _confined(coverage)),
        ("next", step),
    ]
    return [(heading, text) for heading, text in pairs if text]


def hints(report: Report) -> list[str]:
    """What to try if confinement may have stopped the program, or a pass missed its goal."""
    coverage, advice = report.coverage, []
    has_failed = report.program_exit not in (0, *_NOT_STARTED) and not report.cut_short
    if coverage.hosts_refused and (has_failed or not report.totals.requests):
        host = min(coverage.hosts_refused, key=lambda each: (each == "localhost", each))
        host = host if coverage.named else "HOST"
        name, _, port = host.partition(":")
        advice.append(
            f"the program could not reach {name}; if it needs to, add --allow {name}:{port or 'PORT'}"
        )
        if name != "localhost" and not report.totals.requests:
            advice.append(f"if it calls Claude there, add --intercept {name}")
    elif coverage.confined and has_failed and not report.refusals:
        advice.append(
            "if it could not write a file or open a socket, add --writable PATH, or else --unconfined"
        )
    if (
        coverage.unreached
        and report.totals.requests_checked
        and not (report.cut_short or report.program_exit)
    ):
        name = coverage.unreached[0].name
        if len(coverage.passes) > 1:
            options = " ".join(f"--skip-pass {each.name}" for each in coverage.unreached)
            advice.append(f"see the program's output with --pass {name}, or do without with {options}")
        if coverage.user_turns < _ENOUGH_TURNS:
            advice.append("more user turns may get there: pipe them in, or use --turns or --again")
    return advice


def next_step(report: Report) -> str | None:
    """Only for a pass: any other result has something to fix first."""
    coverage = report.coverage
    if report.exit_code:
        return None
    is_one_shot = coverage.user_turns < 2 and not coverage.resumed
    if coverage.emulated and len(coverage.passes) < 2:
        step = "`prefixkeep run --explore` also tries every tool, a long loop, a full context and faults"
        return f"{step}; {_RESUME}" if is_one_shot else step
    if coverage.emulated and is_one_shot:
        return _RESUME
    if coverage.user_turns < _ENOUGH_TURNS and not (coverage.history_shrank and coverage.user_turns > 4):
        verb = "give the program" if report.live else "record a conversation of"
        return f"{verb} ten user turns, since history windows often break at turns 5 to 7"
    if coverage.emulated and coverage.failed:
        name = _first(coverage, coverage.failed)
        return f"give {name} arguments that work, under `arguments` in a --script"
    if options := _to_call(coverage):
        return f"if they are safe to run, add {options}"
    if coverage.emulated:
        return None
    if not coverage.history_shrank:
        return "go on until the program trims or summarises its history, or use `prefixkeep run --explore`"
    if coverage.not_called:
        return "`prefixkeep run --explore` calls the tools that this traffic did not"
    return None


def why_no_request(report: Report) -> str:
    if not report.program_exit:
        return "no request arrived; let the program take its base URL from ANTHROPIC_BASE_URL"
    if report.program_exit in _NOT_STARTED:
        return "the program could not be started; check the command"
    return "the program failed before any request arrived; its own output, above, should say why"


def _reached(coverage: Coverage) -> str:
    parts = [plural(coverage.user_turns, "user turn")]
    if tools := coverage.offered | coverage.called:
        counts = [f"{len(coverage.called)} of {plural(len(tools), 'tool')} called"]
        for names, what in ((coverage.failed, "failed"), (coverage.not_called, "never called")):
            counts += [f"{len(names)} {what}{_listed(coverage, names)}"] if names else []
        parts.append(", ".join(counts))
    else:
        parts.append("no tools")
    parts.append("the history shrank" if coverage.history_shrank else "the history never shrank")
    return "; ".join(parts)


def _passes(coverage: Coverage) -> list[tuple[str, str]]:
    """A table, with a row for each pass of which there is more to say than that it was reached."""
    if not (passes := coverage.passes):
        return []
    rows: dict[str, list[str]] = {}
    for each in passes:
        rows.setdefault(_result(each), []).append(each.name)
    rows.pop(Result.REACHED, None)
    table = [(f"  {', '.join(names)}", text) for text, names in rows.items()]
    reached = sum(each.result is Result.REACHED for each in passes)
    return [("passes", f"{reached} of {len(passes)} reached"), *table]


def _result(entry: Pass) -> str:
    parts = [f"{entry.result} ({entry.reason})" if entry.reason else str(entry.result)]
    if entry.without:
        parts.append(f"without {_some(entry.without)}, which ended the program")
    if entry.max_rounds:
        parts.append(f"in turns of {plural(entry.max_rounds, 'tool round')}")
    return "; ".join(parts)


def _left_alone(coverage: Coverage) -> str:
    ended_it = {name for each in coverage.passes for name in each.without}
    by_reason: dict[str, list[str]] = {}
    for name, why in coverage.left_alone.items():
        if name not in ended_it:
            by_reason.setdefault(why, []).append(name)
    return "; ".join(
        f"{_some(names) if coverage.named else plural(len(names), 'tool')} ({why})"
        for why, names in by_reason.items()
    )


def _to_call(coverage: Coverage) -> str:
    """The options for the tools that were left alone, but not by the user's wish."""
    names = [name for name, why in coverage.left_alone.items() if "--skip" not in why]
    options = [f"--call {shlex.quote(name) if coverage.named else 'TOOL'}" for name in names]
    return " ".join(dict.fromkeys(options))


def _confined(coverage: Coverage) -> str:
    if not coverage.confined:
        return f"no ({coverage.why_unconfined})" if coverage.why_unconfined else ""
    return f"yes; refused {_some(coverage.hosts_refused)}" if coverage.hosts_refused else "yes"


def _listed(coverage: Coverage, names: Collection[str]) -> str:
    return f" ({_some(names)})" if coverage.named else ""


def _some(names: Collection[str]) -> str:
    shown = ", ".join(clip(name, 64) for name in sorted(names)[:_NAMED])
    return f"{shown} and {len(names) - _NAMED} more" if len(names) > _NAMED else shown


def _first(coverage: Coverage, names: Collection[str]) -> str:
    return min(names) if coverage.named else "TOOL"
