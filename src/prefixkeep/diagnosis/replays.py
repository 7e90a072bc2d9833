"""Turns that came back altered, or without their thinking, although no block failed."""

from bisect import bisect_left
from math import inf
from operator import attrgetter

from prefixkeep.changes.diff import diff
from prefixkeep.changes.items import items_of
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.chain_causes import dropped_redacted
from prefixkeep.diagnosis.fingerprints import of_change
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies, Reply
from prefixkeep.history.trace import last_turn, shares_content
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.prefix import Node

_MESSAGE = attrgetter("message")


def check_replays(judgement: Judgement, replies: Replies, *, drops_thinking: bool) -> list[Cause]:
    """Compares each assistant turn with the reply that it stands for.

    A turn that lacks its thinking behind an edit may be the documented recovery, so it proves no loss. It
    is one if the client drops thinking elsewhere too, or still sends an older block that the edit has spoilt.
    """
    transcript = judgement.transcript
    turns = replies.unfamiliar_turns(transcript)
    if not turns:
        return []
    altered: list[Cause] = []
    found: dict[Node, Reply | None] = {}
    for node in turns:
        reply = replies.ending_in(node)
        if reply is None:
            reply = _earlier_version(node, judgement, replies)
            if reply and not altered and reply.checked and not _is_resent_as_text(node, reply):
                altered = _alterations(reply, node)
        found[node] = reply or _without_thinking(node, transcript.tail, replies)
    drops_thinking |= any(_has_less_thinking(*each) for each in found.items())
    still_sent = judgement.failing[0].slot.message if judgement.failing else inf
    for node in turns:
        if not (found[node] or node.turn_thinking) and (drops_thinking or node.index > still_sent):
            found[node] = replies.behind_edit(node)
    short = [(node, reply) for node, reply in found.items() if reply and _has_less_thinking(node, reply)]
    if not (altered or short):
        replies.settle(turns[-1])
    sent = {slot.signature for slot in transcript.slots} if short else set()
    # A turn that was split may have all of its thinking elsewhere.
    stripped = [(node, reply) for node, reply in short if not sent.issuperset(reply.signatures)]
    return [*altered, _loss(stripped, sent)] if stripped else altered


def _without_thinking(node: Node, tail: Node, replies: Replies) -> Reply | None:
    if reply := replies.rebuilt_from(node):
        return reply
    is_newest_of_none = not (tail.turn_thinking or tail.earlier_thinking) and node is last_turn(tail)
    return replies.behind_reminder(node) if is_newest_of_none else None


def _has_less_thinking(node: Node, reply: Reply | None) -> bool:
    return reply is not None and node.turn_thinking < reply.node.turn_thinking and reply.checked


def _loss(stripped: list[tuple[Node, Reply]], sent: set[str]) -> Cause:
    cause = Cause(Rule.THINKING_LOST, f"messages.{stripped[0][0].index}", stripped=stripped)
    origins = [each for _, reply in stripped for each in reply.origins if not each.was_voided]
    missing = [each for each in origins if each.slot.signature not in sent]
    cause.blocks = [each.binding.id for each in missing]
    cause.empty = not any(each.slot.block.size for each in origins)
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
    return [
        Cause(Rule.REPLAY_ALTERED, change.path, change=change, places=of_change(Rule.REPLAY_ALTERED, change))
        for change in diff(old, new)
    ]
