"""Whether the repair cures a cause. This finds the changes behind it, and the plan answers for each."""

from dataclasses import replace

from prefixkeep.changes import plan
from prefixkeep.changes.change import Change, ChangeKind, How
from prefixkeep.changes.diff import TOOLS_CHANGE, diff, prompt_change
from prefixkeep.changes.items import items_of
from prefixkeep.changes.repair_rules import RepairRules
from prefixkeep.changes.situation import Situation
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.repairs import Samples
from prefixkeep.history.body import Body
from prefixkeep.history.replies import Reply
from prefixkeep.history.trace import last_turn, unguessable_marks
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.prefix import Node, Transcript

# The repair sends each turn as it was returned, so no block is ever missing for a while.
_CURED_BY_WHOLE_TURNS = (Rule.THINKING_GAP, Rule.THINKING_RESTORED, Rule.THINKING_RUN_BROKEN)


def situation_of(body: Body, judgement: Judgement, rules: RepairRules, causes: list[Cause]) -> Situation:
    """Returns the situation that the repair would be in, had it followed the conversation."""
    situation = Situation(body, judgement.transcript, judgement.recipient, rules)
    oldest = next((cause.oldest for cause in causes if cause.oldest), None) if rules else None
    if oldest and oldest.node.parent:
        first = replace(situation, transcript=Transcript(oldest.system, oldest.tools, oldest.node.parent))
        situation.began_moving_parts = first.can_move_parts(from_now_on=True)
    return situation


def repair_size(cause: Cause, judgement: Judgement, situation: Situation) -> int | None:
    """Returns how much the repair appends to cure it. None: it does not cure it."""
    change, origin = cause.change, cause.origin
    if cause.rule in _CURED_BY_WHOLE_TURNS or cause.after_fallback:
        return 0
    if cause.stripped:
        return 0 if _restores(cause.stripped, situation) else None
    if change is None or any(repair_size(each, judgement, situation) is None for each in cause.latest):
        return None
    if origin is None:
        return 0 if change.kind is ChangeKind.TURN_REBUILT else None
    if plan.ends_clearing(change, judgement, situation):
        return 0
    return plan.repair_size(change, (origin.system, origin.tools), situation)


def needs_rule(cause: Cause, judgement: Judgement, situation: Situation) -> bool:
    """Tells whether a rule that can be drafted from this change would let the repair cure it."""
    if cause.change is None:
        return False
    from prefixkeep.changes.drafting import draft, note_change, with_drafts

    note_change(samples := Samples(), cause.change)
    if not (drafts := draft(samples, situation.rules, from_one_sample=True)):
        return False
    with_rule = situation_of(situation.body, judgement, with_drafts(situation.rules, drafts), [cause])
    return repair_size(cause, judgement, with_rule) is not None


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
    prompt, changes = prompt_change(reply.system, now.system), []
    if turn.digest != reply.node.digest:
        then, messages = ([node.message for node in nodes] for nodes in (reply.node.path(), now.nodes))
        end = turn.index + 1
        changes = diff(items_of(then), items_of(messages[:end]), items_of(messages[end:], end), prompt)
    if prompt and all(change.how is not How.HOISTED for change in changes):  # that one covers the prompt's
        changes.append(prompt)
    return changes if reply.tools.digest == now.tools.digest else [*changes, TOOLS_CHANGE]
