"""Words for what the traffic reached, and for the one step that would show more."""

import shlex
from collections.abc import Collection

from prefixkeep.findings.coverage import Coverage, Pass, Result
from prefixkeep.findings.results import Report
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import clip, plural

_NAMED = 5
ENOUGH_TURNS = 10
_RESUME = "if the program can resume a saved session, try that with --again 'COMMAND'"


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
    """Returns the lines under the verdict, each with its heading."""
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


def next_step(report: Report) -> str | None:
    """Returns the step that would show more than a pass did. Other results have something to fix first."""
    coverage = report.coverage
    if report.exit_code:
        return None
    is_one_shot = coverage.user_turns < 2 and not coverage.resumed
    if coverage.emulated and len(coverage.passes) < 2:
        step = "`prefixkeep run --explore` also tries every tool, a long loop, a full context and faults"
        return f"{step}; {_RESUME}" if is_one_shot else step
    if coverage.emulated and is_one_shot:
        return _RESUME
    if coverage.user_turns < ENOUGH_TURNS and not (coverage.history_shrank and coverage.user_turns > 4):
        verb = "give the program" if report.live else "record a conversation of"
        return f"{verb} ten user turns, since history windows often break at turns 5 to 7"
    if coverage.emulated and coverage.failed:
        name = min(coverage.failed) if coverage.named else "TOOL"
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


def _reached(coverage: Coverage) -> str:
    parts = [plural(coverage.user_turns, "user turn")]
    if tools := coverage.offered | coverage.called:
        counts = [f"{len(coverage.called)} of {plural(len(tools), 'tool')} called"]
        for names, what in ((coverage.failed, "failed"), (coverage.not_called, "never called")):
            listed = f" ({_some(names)})" if coverage.named else ""
            counts += [f"{len(names)} {what}{listed}"] if names else []
        parts.append(", ".join(counts))
    else:
        parts.append("no tools")
    parts.append("the history shrank" if coverage.history_shrank else "the history never shrank")
    return "; ".join(parts)


def _passes(coverage: Coverage) -> list[tuple[str, str]]:
    """Returns a row for each pass of which there is more to say than that it was reached."""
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
    """Returns the options for the tools that were left alone, but not by the user's wish."""
    names = [name for name, why in coverage.left_alone.items() if "--skip" not in why]
    options = [f"--call {shlex.quote(name) if coverage.named else 'TOOL'}" for name in names]
    return " ".join(dict.fromkeys(options))


def _confined(coverage: Coverage) -> str:
    if not coverage.confined:
        return f"no ({coverage.why_unconfined})" if coverage.why_unconfined else ""
    return f"yes; refused {_some(coverage.hosts_refused)}" if coverage.hosts_refused else "yes"


def _some(names: Collection[str]) -> str:
    shown = ", ".join(clip(name, 64) for name in sorted(names)[:_NAMED])
    return f"{shown} and {len(names) - _NAMED} more" if len(names) > _NAMED else shown
