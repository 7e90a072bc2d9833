"""Words for what the traffic reached, and for the one step that would show more."""

import shlex
from collections.abc import Collection

from prefixkeep.findings.coverage import Coverage
from prefixkeep.findings.results import Report
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import clip, plural

_NAMED = 5
_ENOUGH_TURNS = 10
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
        "next_step": next_step(report),
    }


def lines(report: Report) -> list[tuple[str, str]]:
    """What stands under the verdict, each line with its heading."""
    coverage = report.coverage
    pairs = {
        "reached": _reached(coverage) if report.exit_code == 0 else None,
        "passes": _passes(coverage),
        "left alone": _left_alone(coverage),
        "next": next_step(report),
    }
    return [(heading, text) for heading, text in pairs.items() if text]


def next_step(report: Report) -> str | None:
    """Only for a pass: any other result has something to fix first."""
    coverage = report.coverage
    if report.exit_code:
        return None
    if coverage.emulated and len(coverage.passes) < 2:
        return "`prefixkeep run --explore` also tries every tool, a long loop, a full context and faults"
    if coverage.user_turns < _ENOUGH_TURNS and not (coverage.history_shrank and coverage.user_turns > 4):
        verb = "give the program" if report.live else "record a conversation of"
        return f"{verb} ten user turns, since history windows often break at turns 5 to 7"
    if coverage.emulated and coverage.failed:
        name = _first(coverage, coverage.failed)
        return f"give {name} arguments that work, under `arguments` in a --script"
    if avoided := [name for name, why in coverage.left_alone.items() if "--skip" not in why]:
        return f"if it is safe to run, add --call {shlex.quote(_first(coverage, avoided))}"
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


def _passes(coverage: Coverage) -> str:
    if len(coverage.passes) < 2:
        return ""
    by_reason: dict[str, list[str]] = {}
    for each in coverage.passes:
        if not each.completed:
            by_reason.setdefault(each.reason, []).append(each.name)
    done = f"{sum(each.completed for each in coverage.passes)} of {len(coverage.passes)} completed"
    rest = "; ".join(f"{', '.join(names)} ({why})" for why, names in by_reason.items())
    return f"{done}; not completed: {rest}" if rest else done


def _left_alone(coverage: Coverage) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, why in coverage.left_alone.items():
        by_reason.setdefault(why, []).append(name)
    return "; ".join(
        f"{_some(names) if coverage.named else plural(len(names), 'tool')} ({why})"
        for why, names in by_reason.items()
    )


def _listed(coverage: Coverage, names: Collection[str]) -> str:
    return f" ({_some(names)})" if coverage.named else ""


def _some(names: Collection[str]) -> str:
    shown = ", ".join(clip(name, 64) for name in sorted(names)[:_NAMED])
    return f"{shown} and {len(names) - _NAMED} more" if len(names) > _NAMED else shown


def _first(coverage: Coverage, names: Collection[str]) -> str:
    return min(names) if coverage.named else "TOOL"
