"""The ways out of a cause, best first. A change gets those of the one plan, and the rest concern blocks."""

from functools import cached_property

from prefixkeep.changes import plan
from prefixkeep.changes.change import Change, How, Kind
from prefixkeep.changes.diff import diff
from prefixkeep.changes.items import head_items, items_of
from prefixkeep.changes.repair_rules import RepairRules
from prefixkeep.changes.situation import Situation, left_alone
from prefixkeep.changes.stale_thinking import stale_paths
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import Action, Remedy
from prefixkeep.findings.repairs import Samples
from prefixkeep.history.replies import Reply
from prefixkeep.history.trace import last_turn, unguessable_marks
from prefixkeep.rules.binding import Origin
from prefixkeep.rules.judge import Judgement, Part
from prefixkeep.rules.prefix import Node, Transcript
from prefixkeep.wire.exchange import Exchange

# The repair sends each turn as it was returned, so no block is ever missing for a while.
_CURED_BY_WHOLE_TURNS = (Rule.THINKING_GAP, Rule.THINKING_RESTORED, Rule.THINKING_RUN_BROKEN)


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
        exchange, change, origin = self._exchange, cause.change, cause.origin
        if left_alone(exchange.kind, bool(exchange.request.body.thread)):
            return None
        situation = situation or self.situation
        if cause.rule in _CURED_BY_WHOLE_TURNS or cause.after_fallback:
            return 0
        if cause.stripped:
            return 0 if _restores(cause.stripped, situation) else None
        if change is None or any(self.repair_size(each, situation) is None for each in cause.latest):
            return None
        if origin is None:
            return 0 if change.kind is Kind.TURN_REBUILT else None
        if plan.ends_clearing(change, self._judgement, situation):
            return 0
        return plan.repair_size(change, (origin.system, origin.tools), situation)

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
        body, judgement = self._exchange.request.body, self._judgement
        situation = Situation(body, judgement.transcript, judgement.recipient, rules)
        oldest = judgement.rulings[0].record if judgement.rulings and rules else None
        if isinstance(oldest, Origin) and oldest.node.parent:
            first = Situation(
                body, Transcript(oldest.system, oldest.tools, oldest.node.parent), judgement.recipient, rules
            )
            situation.began_moving_parts = first.can_move_parts(from_now_on=True)
        return situation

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


def _restores(stripped: list[tuple[Node, Reply]], situation: Situation) -> bool:
    """Tells whether the repair knows these turns, and cures what has changed since they were made."""
    now = situation.transcript
    altered = [(turn, reply) for turn, reply in stripped if turn.digest != reply.node.digest]
    headed = [(turn, reply) for turn, reply in stripped if _head(reply) != _head(now)]
    newest, its_reply = stripped[-1]
    if newest is last_turn(now.tail) and not unguessable_marks(newest):
        # Its history alone shows such a reply, and under another head only behind one that has a mark.
        if newest.turn_start != its_reply.node.turn_start:
            return False
        if headed and not any(unguessable_marks(node) for node in now.nodes if node.role == "assistant"):
            return False
    # The oldest and the newest show every change, and comparing each would cost the square of the history.
    return all(
        plan.repair_size(change, (reply.system, reply.tools), situation) is not None
        for turn, reply in (*altered[:1], *altered[1:][-1:], *headed[-1:])
        for change in _changes_since(reply, turn, now)
    )


def _head(request: Reply | Transcript) -> tuple[bytes, bytes]:
    return request.system.digest, request.tools.digest


def _changes_since(reply: Reply, turn: Node, now: Transcript) -> list[Change]:
    old, new = (head_items(each.system, each.tools.by_name) for each in (reply, now))
    if turn.digest == reply.node.digest:
        return diff(old, new)
    then, messages = ([node.message for node in nodes] for nodes in (reply.node.path(), now.nodes))
    end = turn.index + 1
    changes = diff(old + items_of(then), new + items_of(messages[:end]), items_of(messages[end:], end))
    is_hoisted = any(change.how is How.HOISTED for change in changes)  # that change covers the prompt's
    return [change for change in changes if not (is_hoisted and change.kind is Kind.SYSTEM_LINES)]
