"""Turns that came back altered, or without their thinking, although no block failed."""

from bisect import bisect_left
from operator import attrgetter

from prefixkeep.changes.change import Kind
from prefixkeep.changes.diff import diff
from prefixkeep.changes.items import items_of
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.fingerprints import of_change
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies, Reply
from prefixkeep.history.trace import shares_content
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.prefix import Node

_MESSAGE = attrgetter("message")


def check_replays(judgement: Judgement, replies: Replies) -> list[Cause]:
    """Compares each assistant turn with the reply recorded at its place."""
    transcript = judgement.transcript
    nodes = transcript.nodes
    ending_in, final = replies.ending_in, len(nodes) - 1
    lost: Cause | None = None
    sent: set[str] = set()
    altered: list[Cause] = []
    for node in nodes[transcript.start :]:
        if node.role != "assistant":
            continue
        reply = ending_in(node)
        if reply and node.turn_thinking >= reply.node.turn_thinking:  # as nearly all are
            continue
        if node.index < final and nodes[node.index + 1].role == "assistant":
            continue
        if reply is None:
            if reply := _earlier_version(node, judgement, replies):
                # One memory may have forgotten the reply sooner than the other.
                if not altered and reply.checked and reply.node.digest != node.digest:
                    altered = _alterations(reply, node)
            elif (reply := replies.rebuilt_from(node)) is None:
                continue
        if node.turn_thinking < reply.node.turn_thinking and reply.checked:
            sent = sent or {slot.signature for slot in transcript.slots}
            if sent.issuperset(reply.signatures):  # the turn was split, and all of it is there
                continue
            lost = lost or Cause(Rule.THINKING_LOST, "", empty=True, restorable=True)
            lost.empty &= not any(slot.block.size for slot in reply.node.slots)
            lost.restorable &= reply.node.digest == node.digest
            lost.blocks += [
                id_
                for id_, signature in zip(reply.ids, reply.signatures, strict=True)
                if signature not in sent
            ]
            lost.path = lost.path or f"messages.{node.index}"
    return altered + ([lost] if lost and lost.blocks else [])


def follows_one_change(cause: Cause, judgement: Judgement, replies: Replies) -> bool:
    """Whether it is only the fix for one change of `system` or `tools`. If there were more, it says so."""
    if cause.rule is not Rule.THINKING_LOST or judgement.failing:
        return False
    transcript, origins = judgement.transcript, map(replies.origin, cause.blocks)
    heads = {origin and (origin.system.digest, origin.tools.digest) for origin in origins}
    if None in heads or (transcript.system.digest, transcript.tools.digest) in heads:
        return False
    cause.restorable = False
    cause.detail = "it was made under an earlier `system` or `tools`; append those changes, or it is invalid"
    return len(heads) == 1


def _earlier_version(node: Node, judgement: Judgement, replies: Replies) -> Reply | None:
    for reply in replies.answering(node):
        if node.slots:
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
