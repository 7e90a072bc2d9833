"""The ways out of a cause, best first. A change gets those of the one plan, and the rest concern blocks."""

from functools import cached_property

from prefixkeep.changes import plan
from prefixkeep.changes.change import How, Kind
from prefixkeep.changes.diff import diff
from prefixkeep.changes.items import head_items
from prefixkeep.changes.repair_rules import RepairRules
from prefixkeep.changes.situation import Situation, left_alone
from prefixkeep.changes.stale_thinking import stale_paths
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import Action, Remedy
from prefixkeep.findings.repairs import Samples
from prefixkeep.rules.judge import Judgement, Part
from prefixkeep.wire.exchange import Exchange


class Remedies:
    """Finds the remedies for the causes of one request."""

    def __init__(self, exchange: Exchange, judgement: Judgement, rules: RepairRules) -> None:
        self._exchange, self._judgement, self._rules = exchange, judgement, rules
        self.situation = self._situation(rules)

    def of(self, cause: Cause) -> list[Remedy]:
        remedies = self._for(cause)
        for remedy in remedies:
            if remedy.action is Action.STRIP:  # where only the API sees the fault, no block is known to hold
                remedy.paths = self._stale_paths or [slot.path for slot in self._judgement.transcript.slots]
        return remedies

    def repair_size(self, cause: Cause, situation: Situation | None = None) -> int | None:
        """Returns how much the repair appends to cure it. None: it does not cure it."""
        exchange, origin = self._exchange, cause.origin
        if left_alone(exchange.kind, bool(exchange.request.body.thread)):
            return None
        situation = situation or self.situation
        if cause.change and origin and not cause.after_fallback:
            return plan.repair_size(cause.change, (origin.system, origin.tools), situation)
        if cause.restorable and origin:  # thinking that is put back needs the head that it was made under
            then, now = (
                head_items(each.system, each.tools.by_name) for each in (origin, situation.transcript)
            )
            sizes = [
                plan.repair_size(each, (origin.system, origin.tools), situation) for each in diff(then, now)
            ]
            return None if None in sizes else 0
        # The repair sends each turn as it was returned, so no block is ever missing for a while.
        by_turns = cause.rule in (Rule.THINKING_RESTORED, Rule.THINKING_RUN_BROKEN)
        return 0 if by_turns or cause.restorable or cause.after_fallback else None

    def needs_rule(self, cause: Cause) -> bool:
        """Tells whether a rule that can be drafted from this change would let the repair cure it."""
        if cause.change is None:
            return False
        from prefixkeep.changes.drafting import draft, note_change, with_drafts

        note_change(samples := Samples(), cause.change)
        drafts = draft(samples, self._rules, from_one_sample=True)
        situation = self._situation(with_drafts(self._rules, drafts))
        return bool(drafts) and self.repair_size(cause, situation) is not None

    def _situation(self, rules: RepairRules) -> Situation:
        judgement = self._judgement
        return Situation(self._exchange.request.body, judgement.transcript, judgement.recipient, rules)

    @cached_property
    def _stale_paths(self) -> list[str]:
        return stale_paths(self._judgement)

    def _for(self, cause: Cause) -> list[Remedy]:
        strip, by_hand = Remedy(Action.STRIP), Remedy(Action.BY_HAND)
        change, origin = cause.change, cause.origin
        as_returned = Remedy(Action.SEND_AS_RETURNED, paths=[cause.path.partition(".content")[0]])
        match cause.rule:
            case Rule.HISTORY_TRIMMED | Rule.HISTORY_SUMMARIZED if cause.part is not Part.SUMMARY:
                return plan.for_shortening(self.situation, is_summary=cause.rule is Rule.HISTORY_SUMMARIZED)
            case Rule.THINKING_GAP | Rule.THINKING_RUN_BROKEN:
                return [as_returned, strip]
            case Rule.ASSISTANT_TURN_CHANGED if cause.after_fallback or not change:
                return [as_returned, strip]
            case Rule.THINKING_LOST:
                return [as_returned, *self._showing_thinking(cause)]
            case Rule.REPLAY_ALTERED:
                return [by_hand, as_returned] if change and plan.takes_words_out(change) else [as_returned]
            case Rule.FOREIGN_BLOCK:
                return [Remedy(Action.LEAVE_OUT, paths=self._stale_paths)]
            case Rule.THINKING_RESTORED:
                return [Remedy(Action.LEAVE_OUT, paths=self._restored_paths()), strip]
            case Rule.BAD_SIGNATURE if cause.not_claudes:
                return [Remedy(Action.LEAVE_OUT, paths=cause.not_claudes)]
            case Rule.BAD_SIGNATURE if self._judgement.flaws:
                return [as_returned, Remedy(Action.LEAVE_OUT, paths=self._stale_paths)]
            case Rule.UNEXPLAINED_MISMATCH:
                return [by_hand, strip]
        if not (change and origin):
            return [by_hand, *([strip] if cause.part else [])]
        # What a client takes out of the very next request was most likely meant for one request only.
        is_removal = cause.rule is Rule.CONTENT_REMOVED and change.kind is not Kind.MOVED
        if is_removal and not cause.lasted and change.how is not How.TOOL_ROUNDS:
            return plan.for_one_turn(change)
        return plan.remedies_for(change, (origin.system, origin.tools), self.situation)

    def _showing_thinking(self, cause: Cause) -> list[Remedy]:
        """Returns the remedy for a framework that drops only the blocks whose text is empty."""
        thinking = self.situation.body.thinking or {"type": "adaptive"}
        if thinking.get("display") not in (None, "omitted") or not cause.empty:
            return []
        return [Remedy(Action.BY_HAND, fields={"thinking": thinking | {"display": "summarized"}})]

    def _restored_paths(self) -> list[str]:
        """Returns all but the chain that the first failing block was made behind, and what follows that."""
        rulings = [ruling for ruling in self._judgement.rulings if ruling.binding and ruling.binding.checked]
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
