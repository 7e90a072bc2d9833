"""Turns that came back altered, or without their thinking, although no block failed."""

from bisect import bisect_left
from operator import attrgetter

from prefixkeep.changes.change import Kind
from prefixkeep.changes.diff import diff
from prefixkeep.changes.items import items_of
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.chain_causes import dropped_redacted
from prefixkeep.diagnosis.fingerprints import of_change
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies, Reply
from prefixkeep.history.trace import last_turn, shares_content
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.prefix import Node, Transcript

_MESSAGE = attrgetter("message")


def check_replays(judgement: Judgement, replies: Replies) -> list[Cause]:
    """Compares each assistant turn with the reply that it stands for."""
    transcript, tail = judgement.transcript, judgement.transcript.tail
    turns = replies.unfamiliar_turns(transcript)
    if not turns:
        return []
    has_less_thinking, sent = False, set[str]()
    altered: list[Cause] = []
    stripped: list[tuple[Node, Reply]] = []
    for node in turns:
        reply = replies.ending_in(node)
        if reply is None and (reply := _earlier_version(node, judgement, replies)):
            if not altered and reply.checked and not _is_resent_as_text(node, reply):
                altered = _alterations(reply, node)
        elif reply is None:
            reply = replies.rebuilt_from(node)
        if reply is None and not (tail.turn_thinking or tail.earlier_thinking) and node is last_turn(tail):
            reply = replies.behind_reminder(node)
        if reply and node.turn_thinking < reply.node.turn_thinking and reply.checked:
            has_less_thinking, sent = True, sent or {slot.signature for slot in transcript.slots}
            if not sent.issuperset(reply.signatures):  # a turn that was split may have all of it elsewhere
                stripped.append((node, reply))
    if not (altered or has_less_thinking):
        replies.settle(turns[-1])
    return [*altered, _loss(stripped, sent, transcript)] if stripped else altered


def _loss(stripped: list[tuple[Node, Reply]], sent: set[str], transcript: Transcript) -> Cause:
    cause = Cause(Rule.THINKING_LOST, f"messages.{stripped[0][0].index}")
    origins = [each for _, reply in stripped for each in reply.origins if not each.was_voided]
    missing = [each for each in origins if each.slot.signature not in sent]
    cause.blocks = [each.binding.id for each in missing]
    cause.empty = not any(each.slot.block.size for each in origins)
    head = transcript.system.digest, transcript.tools.digest
    cause.origin = next((o for o in reversed(missing) if (o.system.digest, o.tools.digest) != head), None)
    # Under another head, the repair knows a turn without thinking only by a call's id.
    is_known = not cause.origin or any(b.type == "tool_use" for n, _ in stripped for b in n.message.blocks)
    cause.restorable = is_known and all(reply.node.digest == node.digest for node, reply in stripped)
    cause.detail = dropped_redacted(each.slot for each in missing)
    if _is_resent_as_text(*stripped[0]):
        cause.detail = (
            "it is sent back as text, without its signature, so the model no longer has it as thinking"
        )
    return cause


def _is_resent_as_text(node: Node, reply: Reply) -> bool:
    if node.slots:
        return False
    thoughts = [str(slot.block.data.get("thinking") or "").strip() for slot in reply.node.slots]
    then, now = ("".join(item.text for item in items_of([each.message])) for each in (reply.node, node))
    return any(thought in now and thought not in then for thought in thoughts)


def follows_one_change(cause: Cause, judgement: Judgement, replies: Replies) -> bool:
    """Says whether a loss is only the fix for one change of `system` or `tools`, and notes earlier ones."""
    if cause.rule is not Rule.THINKING_LOST or judgement.failing:
        return False
    transcript, origins = judgement.transcript, map(replies.origin, cause.blocks)
    heads = {origin and (origin.system.digest, origin.tools.digest) for origin in origins}
    if None in heads or (transcript.system.digest, transcript.tools.digest) in heads:
        return False
    cause.detail = "it was made under an earlier `system` or `tools`; append those changes, or it is invalid"
    return len(heads) == 1


def _earlier_version(node: Node, judgement: Judgement, replies: Replies) -> Reply | None:
    for reply in replies.answering(node):
        if node.slots:
            if node.slots[0].signature not in reply.signatures:
                continue
            first = judgement.rulings[bisect_left(judgement.transcript.slots, node.index, key=_MESSAGE)]
            if first.binding and first.binding.id in reply.ids:
                return reply
        elif shares_content(reply.node.message, node.message):
            return reply
    return None


def _alterations(reply: Reply, node: Node) -> list[Cause]:
    old, new = (items_of([each.message], node.index) for each in (reply.node, node))
    causes = []
    for change in diff(old, new):
        if change.kind is not Kind.THINKING_REMOVED:
            cause = Cause(Rule.REPLAY_ALTERED, change.path, change=change)
            cause.places, cause.restorable = of_change(cause.rule, change), change.kind is Kind.TURN_REBUILT
            causes.append(cause)
    return causes
