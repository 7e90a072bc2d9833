"""Decides whether a pass got where it should, and how to try it again if not."""

import glob
from collections.abc import Callable

from prefixkeep.emulator.replies.faults import chosen_faults
from prefixkeep.findings.coverage import Result
from prefixkeep.findings.verdict import Verdict
from prefixkeep.runner.limits import BOUND
from prefixkeep.runner.passes import LOOP_ROUNDS, Plan
from prefixkeep.runner.runner import STUCK, RunResult
from prefixkeep.support.text import plural

_MOST_TURNS = LOOP_ROUNDS  # enough for a program that allows one round a turn


def assess(plan: Plan, outcome: RunResult, *, reads_input: bool) -> tuple[Result, str]:
    """Returns the result with its reason. `reads_input` is whether the program takes a user's turns."""
    report, progress = outcome.report, outcome.progress
    missing = _missing(plan, outcome)
    # A program that has been pushed to a goal need not go on for ever after.
    has_done_enough = (
        not missing and plan.name != "plain" and (BOUND in report.cut_short or report.cut_short == STUCK)
    )
    if report.cut_short and not has_done_enough:
        return Result.NOT_REACHED, report.cut_short
    ended_well = bool(outcome.requests) and not report.program_exit
    if plan.name in ("tools", "loop") and ended_well and not progress.usable:
        why = "no tool may be called" if report.coverage.offered else "the program has no tools"
        return Result.DOES_NOT_APPLY, why
    if report.program_exit and (missing or plan.name == "plain"):
        exited = f"the program exited with status {report.program_exit}"
        return Result.NOT_REACHED, f"{exited}, and {missing}" if missing else exited
    if not missing:
        return Result.REACHED, ""
    if ended_well and not progress.open_calls and not _takes_more_turns(plan, outcome):
        # The emulator would have gone on calling, so it was the program that ended each turn.
        if plan.name == "loop" and progress.loop_rounds and not report.not_checked:
            return Result.REACHED, "as far as the program's own cap allows"
        if plan.name in ("context", "counts", "faults") and not (progress.usable or reads_input):
            return Result.DOES_NOT_APPLY, "the program calls no tools and reads no input"
    return Result.NOT_REACHED, missing


def ended_early(outcome: RunResult) -> bool:
    """Says whether the program ended on a call, which leaves its later turns unseen whatever the goal."""
    return bool(outcome.progress.open_calls) and not (outcome.took_turns or outcome.progress.faulted)


def adapted(plan: Plan, outcome: RunResult, ends_program: Callable[[str], bool]) -> Plan | None:
    """Returns the next way to try a pass, if there is one. `ends_program` tries a tool on its own."""
    progress, report = outcome.progress, outcome.report
    if not outcome.requests or report.cut_short not in ("", STUCK):
        return None
    has_failed = report.not_checked or report.cut_short or (report.program_exit and not progress.open_calls)
    is_large_loop = plan.name == "loop" and plan.emulator["large_results"]
    if has_failed and is_large_loop and report.verdict is not Verdict.FAIL:
        return plan.having(large_results=False)  # the program may have run out of room before the last round
    if report.not_checked or report.cut_short:
        return None
    if calls := set(progress.open_calls) & progress.usable:
        fatal = {name for name in sorted(calls - progress.returned) if ends_program(name)}
        rounds = progress.rounds_in_turn
        # If the tools are harmless, the program caps its steps. Some count the last answer as one of them.
        shorter = max(rounds - 1, 1)
        if not fatal and rounds >= max(plan.max_rounds - 1, 1) and shorter != plan.max_rounds:
            return plan._replace(max_rounds=shorter)
        if fatal and (progress.usable - fatal or not report.program_exit):
            return plan._replace(without=plan.without | fatal)
        if not fatal and progress.usable - calls:  # it was no cap, but a later call of these
            return plan._replace(without=plan.without | calls, max_rounds=0)
    elif _takes_more_turns(plan, outcome):
        return plan._replace(turns=_MOST_TURNS)
    elif plan.name == "tools" and progress.returned:  # the turns that there are go to the other tools
        return plan.having(skip=[*plan.emulator.get("skip", ()), *map(glob.escape, progress.returned)])
    elif plan.name == "faults" and progress.faults_left:  # its few requests go to the other faults
        is_fewer = len(progress.faults_left) < len(chosen_faults(plan.emulator["faults"]))
        return plan.having(faults=progress.faults_left) if is_fewer else None
    return None


def _takes_more_turns(plan: Plan, outcome: RunResult) -> bool:
    return outcome.took_turns and plan.turns < _MOST_TURNS


def _missing(plan: Plan, outcome: RunResult) -> str:
    """Says what the traffic lacks for the goal of the pass."""
    progress, report = outcome.progress, outcome.report
    if not outcome.requests:
        return "no request arrived"
    match plan.name:
        case "tools" if progress.uncalled:
            return f"no call was made to {plural(len(progress.uncalled), 'tool')}"
        case "tools" if set(progress.open_calls) - progress.returned:
            return "the last call got no result"
        case "loop" if progress.loop_rounds < LOOP_ROUNDS:
            return f"no conversation got beyond {progress.loop_rounds} of {LOOP_ROUNDS} tool rounds"
        case "blocks" if not progress.blocks_followed:
            return "no request followed a reply of several blocks"
        case "context" | "counts" if not (progress.filled or report.coverage.history_shrank):
            return "the context window did not fill, and the history never shrank"
        case "faults" if progress.faults_left and not progress.faulted:  # it may give up on one
            return f"no request was left for the {' or the '.join(progress.faults_left)}"
        case "midnight":
            return outcome.no_midnight
    return ""
