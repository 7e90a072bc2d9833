"""Turns that came back altered, or without their thinking, although no block failed."""

from bisect import bisect_left

from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.edits import Edit, Unit
from prefixkeep.ledger.originals import Origins, Reply, shares_content
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.prefix import Link


def check_replays(judgement: Judgement, origins: Origins) -> tuple[list[Cause], Reply | None]:
    """Compares each assistant turn with the reply recorded at its place. Also gives the last such reply."""
    transcript = judgement.transcript
    links = transcript.links
    ending_in, final = origins.ending_in.get, len(links) - 1
    lost = Cause("thinking-lost", "")
    altered: list[Cause] = []
    latest = None
    for link in links[transcript.start :]:
        if link.role != "assistant" or (link.index < final and links[link.index + 1].role == "assistant"):
            continue
        reply = ending_in(link.digest)
        if reply is None:
            if reply := _earlier_version(link, judgement, origins):
                if not altered and reply.checked:
                    altered.append(_alteration(reply, link))
            elif (reply := _rebuilt_from(link, origins)) is None:
                continue
        latest = reply
        if link.turn_thinking < reply.link.turn_thinking and reply.checked:
            sent = {slot.signature for each in links[link.turn : link.index + 1] for slot in each.slots}
            lost.blocks += [
                id_
                for id_, signature in zip(reply.ids, reply.signatures, strict=True)
                if signature not in sent
            ]
            lost.path = lost.path or f"messages.{link.index}"
    return altered + ([lost] if lost.blocks else []), latest


def _earlier_version(link: Link, judgement: Judgement, origins: Origins) -> Reply | None:
    for reply in origins.answering.get(link.turn_start) or ():
        if link.slots:
            first = bisect_left(judgement.verdicts, link.index, key=lambda verdict: verdict.slot.message)
            if (binding := judgement.verdicts[first].binding) and binding.id in reply.ids:
                return reply
        elif shares_content(reply.link.message, link.message):
            return reply
    return None


def _rebuilt_from(link: Link, origins: Origins) -> Reply | None:
    """A turn in the client's own words stands where every reply had thinking."""
    replies = origins.answering.get(link.turn_start) or []
    if replies and not link.turn_thinking and all(reply.ids for reply in replies):
        return replies[0]
    return None


def _alteration(reply: Reply, link: Link) -> Cause:
    old, new = (
        [Unit(each, block) for block in each.message.blocks if block.type not in THINKING_TYPES]
        for each in (reply.link, link)
    )
    while old and new and old[0].block.digest == new[0].block.digest:
        old, new = old[1:], new[1:]
    while old and new and old[-1].block.digest == new[-1].block.digest:
        old, new = old[:-1], new[:-1]
    path = new[0].path if new else f"messages.{link.index}"
    return Cause("replay-altered", path, edit=Edit("replay-altered", path, old, new))
