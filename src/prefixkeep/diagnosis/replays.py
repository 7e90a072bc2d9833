"""Turns that came back altered, or without their thinking, although no block failed."""

from bisect import bisect_left
from operator import attrgetter

from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.edits import Edit, Unit
from prefixkeep.diagnosis.identity import of_edit
from prefixkeep.diagnosis.turns import visible
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies, Reply
from prefixkeep.history.trace import shares_content
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.prefix import Node

_MESSAGE = attrgetter("message")


def check_replays(judgement: Judgement, originals: Replies) -> list[Cause]:
    """Compares each assistant turn with the reply recorded at its place."""
    transcript = judgement.transcript
    links = transcript.nodes
    ending_in, final = originals.ending_in, len(links) - 1
    lost: Cause | None = None
    sent: set[str] = set()
    altered: list[Cause] = []
    for link in links[transcript.start :]:
        if link.role != "assistant":
            continue
        reply = ending_in(link)
        if reply and link.turn_thinking >= reply.node.turn_thinking:  # as nearly all are
            continue
        if link.index < final and links[link.index + 1].role == "assistant":
            continue
        if reply is None:
            if reply := _earlier_version(link, judgement, originals):
                # One memory may have forgotten the reply sooner than the other.
                if not altered and reply.checked and reply.node.digest != link.digest:
                    altered.append(_alteration(reply, link))
            elif (reply := originals.rebuilt_from(link)) is None:
                continue
        if link.turn_thinking < reply.node.turn_thinking and reply.checked:
            sent = sent or {slot.signature for slot in transcript.slots}
            if sent.issuperset(reply.signatures):  # the turn was split, and all of it is there
                continue
            lost = lost or Cause(Rule.THINKING_LOST, "", empty=True, restorable=True)
            lost.empty &= not any(slot.block.size for slot in reply.node.slots)
            lost.restorable &= reply.node.digest == link.digest
            lost.blocks += [
                id_
                for id_, signature in zip(reply.ids, reply.signatures, strict=True)
                if signature not in sent
            ]
            lost.path = lost.path or f"messages.{link.index}"
    return altered + ([lost] if lost and lost.blocks else [])


def follows_one_change(cause: Cause, judgement: Judgement, originals: Replies) -> bool:
    """Whether it is only the fix for one change of `system` or `tools`. If there were more, it says so."""
    if cause.rule is not Rule.THINKING_LOST or judgement.failing:
        return False
    transcript, origins = judgement.transcript, map(originals.origin, cause.blocks)
    heads = {origin and (origin.system.digest, origin.tools.digest) for origin in origins}
    if None in heads or (transcript.system.digest, transcript.tools.digest) in heads:
        return False
    cause.restorable = False
    cause.detail = "it was made under an earlier `system` or `tools`; append those changes, or it is invalid"
    return len(heads) == 1


def _earlier_version(link: Node, judgement: Judgement, originals: Replies) -> Reply | None:
    for reply in originals.answering(link):
        if link.slots:
            first = judgement.rulings[bisect_left(judgement.transcript.slots, link.index, key=_MESSAGE)]
            if first.binding and first.binding.id in reply.ids:
                return reply
        elif shares_content(reply.node.message, link.message):
            return reply
    return None


def _alteration(reply: Reply, link: Node) -> Cause:
    old, new = (
        [Unit(each, block) for block in each.message.blocks if block.type not in THINKING_TYPES]
        for each in (reply.node, link)
    )
    while old and new and old[0].block.digest == new[0].block.digest:
        old, new = old[1:], new[1:]
    while old and new and old[-1].block.digest == new[-1].block.digest:
        old, new = old[:-1], new[:-1]
    path = new[0].path if new else f"messages.{link.index}"
    edit = Edit(Rule.REPLAY_ALTERED, path, old, new)
    restorable = visible(unit.block.data for unit in old) == visible(unit.block.data for unit in new)
    return Cause(Rule.REPLAY_ALTERED, path, edit=edit, places=of_edit(edit), restorable=restorable)
