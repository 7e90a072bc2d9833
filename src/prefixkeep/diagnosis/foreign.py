"""Blocks that were made elsewhere: in another conversation, or by another vendor's model."""

from itertools import groupby, takewhile

from prefixkeep.changes.items import Item
from prefixkeep.diagnosis.causes import origin_of
from prefixkeep.diagnosis.edits import items_up_to
from prefixkeep.history.replies import Replies
from prefixkeep.history.trace import shares_content
from prefixkeep.rules.binding import Basis, Origin
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Difference, Judgement, Ruling
from prefixkeep.rules.prefix import Transcript
from prefixkeep.wire.errors import error_path
from prefixkeep.wire.prose_hints import asks_for_summary


def not_claudes(path: str, judgement: Judgement, replies: Replies) -> list[str]:
    """Returns the blocks that Claude was not seen to make, if the one that a 400 names is among them."""
    nodes, models = judgement.transcript.nodes, judgement.recipient.models
    slots = []
    for ruling in judgement.rulings:
        turn = nodes[ruling.slot.message]
        alike = (
            reply for reply in replies.answering(turn) if shares_content(reply.node.message, turn.message)
        )
        bindings = [ruling.binding, *(origin.binding for reply in alike for origin in reply.origins)]
        makers = [each.model for each in bindings if each and each.basis is Basis.RESPONSE]
        if not any("claude" in model or models.find(model).listed for model in makers):
            slots.append(ruling.slot)
    is_named = any(path in (slot.path, error_path(nodes, slot)) for slot in slots)
    return [slot.path for slot in slots] if is_named else []


def foreign_blocks(judgement: Judgement, replies: Replies) -> list[Ruling]:
    """Returns the blocks of another conversation. They differ in every part, and are one cause."""
    known = [
        (ruling, origin)
        for ruling in judgement.failing
        if Difference.MESSAGES in ruling.parts and (origin := origin_of(ruling, replies))
    ]
    foreign = []
    for _, run in groupby(known, key=lambda pair: (replies.conversation_of(pair[1]), pair[1].system.digest)):
        pairs = list(run)
        if _is_foreign(*pairs[0], judgement.transcript, replies):
            foreign += [ruling for ruling, _ in pairs]
    return foreign


def _is_foreign(ruling: Ruling, origin: Origin, transcript: Transcript, replies: Replies) -> bool:
    node, question = transcript.nodes[ruling.slot.message], origin.prefix.tail.message
    if node.parent and node.parent.message is question and question.role == "user" and question.blocks:
        return False  # which spares listing both histories
    old, new = (
        [item for item in items_up_to(*side) if item.type not in THINKING_TYPES]
        for side in ((origin.node.path(), origin.slot), (transcript.nodes, ruling.slot))
    )
    if ruling.slot.context.summary or not old:
        return False
    present = {item.digest for item in new}
    if old[-1].digest not in present and _is_summariser(origin, old):
        return True
    if any(item.digest in present for item in old):
        return False
    # Nothing before it is as it was. That is also true of a new first message, or of a summary.
    had_content = any(block.type not in THINKING_TYPES for block in origin.node.message.blocks)
    turn = takewhile(lambda each: each.turn == node.turn, transcript.nodes[node.turn :])  # it may be split up
    moved_alone = had_content and not any(shares_content(origin.node.message, each.message) for each in turn)
    after_other_turns = any(item.role == "assistant" and item.message < node.turn for item in new)
    others = replies.answering(node)
    opens_another = bool(others) and all(
        reply.conversation is not replies.conversation_of(origin) for reply in others
    )
    calls = {item.id for item in new if item.id}
    return (
        moved_alone
        or opens_another
        or _is_other_agent(origin, transcript, old, new)
        or (after_other_turns and not any(item.role == "assistant" and item.id in calls for item in old[:-1]))
    )


def _is_summariser(origin: Origin, old: list[Item]) -> bool:
    prompt = takewhile(lambda item: item.role == old[-1].role, reversed(old))
    calls = any(block.type == "tool_use" for block in origin.node.message.blocks)
    return not calls and any(asks_for_summary(item.text) for item in prompt)


def _is_other_agent(origin: Origin, transcript: Transcript, old: list[Item], new: list[Item]) -> bool:
    """Says whether both the prompt and the question are others, and not the same with new values."""
    then, now = origin.system.text, transcript.system.text
    tools = origin.tools.by_name.keys(), transcript.tools.by_name.keys()
    other_tools = tools[0] != tools[1] and tools[0].isdisjoint(tools[1])
    shared_lines = set(map(str.strip, then.split("\n"))) & set(map(str.strip, now.split("\n"))) - {""}
    other_words = not _alike(then, now) or (other_tools and not shared_lines)
    return other_words and (other_tools or not _alike(old[0].text, new[0].text if new else ""))


def _alike(one: str, other: str) -> bool:
    words = set(one.split()), set(other.split())
    return 2 * len(words[0] & words[1]) >= min(map(len, words))
