"""Blocks that were made in another conversation. They differ in every part, and are one cause."""

import re
from itertools import groupby

from prefixkeep.diagnosis.edits import Unit, units_before
from prefixkeep.diagnosis.lines import lines_of
from prefixkeep.history.replies import Replies
from prefixkeep.history.trace import shares_content
from prefixkeep.rules.binding import Origin
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Judgement, Part, Ruling
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.regex import lazy_regex

_ASKS_FOR_SUMMARY = lazy_regex(
    r"\bsummar(?:i[sz]e|y of)\b.{0,80}\b(?:conversation|history|transcript|session)", re.I | re.S
)


def foreign_blocks(judgement: Judgement, originals: Replies) -> list[Ruling]:
    known = [
        (ruling, origin)
        for ruling in judgement.failing
        if Part.MESSAGES in ruling.parts
        and ruling.binding
        and (origin := originals.origin(ruling.binding.id))
    ]
    foreign = []
    for _, run in groupby(
        known, key=lambda pair: (originals.conversation_of(pair[1]), pair[1].system.digest)
    ):
        pairs = list(run)
        if _is_foreign(*pairs[0], judgement.transcript, originals):
            foreign += [ruling for ruling, _ in pairs]
    return foreign


def _is_foreign(ruling: Ruling, origin: Origin, transcript: Transcript, originals: Replies) -> bool:
    link = transcript.nodes[ruling.slot.message]
    old, new = units_before(origin.node, origin.slot), units_before(link, ruling.slot)
    if ruling.slot.context.summary or not old:
        return False
    present = {unit.block.digest for unit in new}
    if old[-1].block.digest not in present and _is_summariser(origin, old):
        return True
    if any(unit.block.digest in present for unit in old):
        return False
    # Nothing before it is as it was. That is also true of a new first message, or of a summary.
    had_content = any(block.type not in THINKING_TYPES for block in origin.node.message.blocks)
    moved_alone = had_content and not shares_content(origin.node.message, link.message)
    after_other_turns = any(unit.role == "assistant" and unit.node.turn != link.turn for unit in new)
    others = originals.answering(link)
    opens_another = bool(others) and all(
        reply.conversation is not originals.conversation_of(origin) for reply in others
    )
    return (
        moved_alone
        or opens_another
        or _is_other_agent(origin, transcript, old, new)
        or (after_other_turns and not any(unit.role == "assistant" for unit in old[:-1] if _kept(unit, new)))
    )


def _kept(unit: Unit, new: list[Unit]) -> bool:
    return "id" in unit.block.data and any(
        other.block.data.get("id") == unit.block.data["id"] for other in new
    )


def _is_summariser(origin: Origin, old: list[Unit]) -> bool:
    prompt = [str(unit.block.data.get("text", "")) for unit in old if unit.node.turn == old[-1].node.turn]
    calls = any(block.type == "tool_use" for block in origin.node.message.blocks)
    return not calls and any(_ASKS_FOR_SUMMARY.search(f"{text[:1000]} {text[-1000:]}") for text in prompt)


def _is_other_agent(origin: Origin, transcript: Transcript, old: list[Unit], new: list[Unit]) -> bool:
    """Another prompt and another question, and not just new values in both."""
    prompts = ({line.text for line in lines_of(each.text)} for each in (origin.system, transcript.system))
    tools = origin.tools.by_name.keys(), transcript.tools.by_name.keys()
    other_tools = tools[0] != tools[1] and tools[0].isdisjoint(tools[1])
    other_words = not _alike(origin.system.text, transcript.system.text) or (
        other_tools and set.isdisjoint(*prompts)
    )
    questions = (" ".join(str(unit.block.data.get("text", "")) for unit in side[:1]) for side in (old, new))
    return other_words and (other_tools or not _alike(*questions))


def _alike(one: str, other: str) -> bool:
    words = set(one.split()), set(other.split())
    return 2 * len(words[0] & words[1]) >= min(map(len, words))
