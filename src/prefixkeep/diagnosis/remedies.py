"""The ways out of a cause, best first. A change gets those of the one plan, and the rest concern blocks."""

from copy import deepcopy

from prefixkeep.changes import plan
from prefixkeep.changes.change import ChangeKind, How
from prefixkeep.changes.plan import BY_HAND, STRIP
from prefixkeep.changes.situation import Situation
from prefixkeep.changes.stale_thinking import stale_paths
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import Action, Remedy
from prefixkeep.rules.judge import Difference, Judgement


def remedies_of(cause: Cause, judgement: Judgement, situation: Situation) -> list[Remedy]:
    """Returns copies, which the caller may word."""
    remedies = deepcopy(_remedies(cause, judgement, situation))
    for remedy in remedies:
        if remedy.action is Action.STRIP:  # where only the API sees the fault, no block is known to hold
            remedy.paths = stale_paths(judgement) or [slot.path for slot in judgement.transcript.slots]
    return remedies


def _remedies(cause: Cause, judgement: Judgement, situation: Situation) -> list[Remedy]:
    change, origin = cause.change, cause.origin
    as_returned = Remedy(Action.SEND_AS_RETURNED, paths=[cause.path.partition(".content")[0]])
    match cause.rule:
        case Rule.HISTORY_TRIMMED | Rule.HISTORY_SUMMARIZED if cause.part is not Difference.SUMMARY:
            return plan.for_shortening(situation, is_summary=cause.rule is Rule.HISTORY_SUMMARIZED)
        case Rule.THINKING_GAP | Rule.THINKING_RUN_BROKEN:
            return [as_returned, STRIP]
        case Rule.ASSISTANT_TURN_CHANGED if cause.after_fallback or not change:
            return [as_returned, STRIP]
        case Rule.THINKING_LOST:
            return [as_returned, *_showing_thinking(cause, situation)]
        case Rule.REPLAY_ALTERED:
            return [BY_HAND, as_returned] if change and plan.takes_words_out(change) else [as_returned]
        case Rule.FOREIGN_BLOCK:
            return [Remedy(Action.LEAVE_OUT, paths=stale_paths(judgement))]
        case Rule.THINKING_RESTORED:
            return [Remedy(Action.LEAVE_OUT, paths=_restored_paths(judgement)), STRIP]
        case Rule.BAD_SIGNATURE if cause.not_claudes:
            return [Remedy(Action.LEAVE_OUT, paths=cause.not_claudes)]
        case Rule.BAD_SIGNATURE if judgement.flaws:
            return [as_returned, Remedy(Action.LEAVE_OUT, paths=stale_paths(judgement))]
        case Rule.UNEXPLAINED_MISMATCH:
            return [BY_HAND, STRIP]
    if not (change and origin):
        return [BY_HAND, *([STRIP] if cause.part else [])]
    # What a client takes out of the very next request was most likely meant for one request only.
    is_removal = cause.rule is Rule.CONTENT_REMOVED and change.kind is not ChangeKind.MOVED
    if is_removal and not cause.lasted and change.how is not How.TOOL_ROUNDS:
        return plan.for_one_turn(change)
    return plan.remedies_for(change, (origin.system, origin.tools), situation)


def _showing_thinking(cause: Cause, situation: Situation) -> list[Remedy]:
    """Returns the remedy for a framework that drops only the blocks whose text is empty."""
    thinking = situation.body.thinking or {"type": "adaptive"}
    if thinking.get("display") not in (None, "omitted") or not cause.empty:
        return []
    return [Remedy(Action.BY_HAND, fields={"thinking": thinking | {"display": "summarized"}})]


def _restored_paths(judgement: Judgement) -> list[str]:
    """Returns all but the chain that the first failing block was made behind, and what follows that."""
    rulings = [ruling for ruling in judgement.rulings if ruling.binding and ruling.binding.checked]
    first = next(position for position, ruling in enumerate(rulings) if ruling.parts)
    bindings = [ruling.binding for ruling in rulings if ruling.binding]
    kept, wanted, room = [first], bindings[first].chain.last, bindings[first].chain.length
    for position in reversed(range(first)):
        if room and bindings[position].id == wanted:
            kept.insert(0, position)
            wanted, room = bindings[position].chain.last, room - 1
    for position in range(first + 1, len(rulings)):
        made = bindings[position].chain
        if made.last == bindings[kept[-1]].id and len(kept) <= made.length:
            kept.append(position)
    staying = set(kept)
    return [ruling.slot.path for position, ruling in enumerate(rulings) if position not in staying]
