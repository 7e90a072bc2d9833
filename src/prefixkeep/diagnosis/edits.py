"""Compares the messages that a block was made behind with those before it now, and names each change."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from prefixkeep.changes.change import Change, ChangeKind, How
from prefixkeep.changes.diff import diff, prompt_change
from prefixkeep.changes.items import Item, items_of
from prefixkeep.changes.visible_content import visible
from prefixkeep.findings.catalog import Rule
from prefixkeep.rules.binding import Origin
from prefixkeep.rules.prefix import Node, Slot, Transcript
from prefixkeep.support.json_values import objects_in
from prefixkeep.wire.prose_hints import mentions_summary

_MEDIA = ("image", "document")


class Edit(NamedTuple):
    rule: Rule
    change: Change


def find_edits(origin: Origin, transcript: Transcript, slot: Slot) -> list[Edit]:
    """Returns what has changed in the messages before the block at `slot`."""
    nodes, then = transcript.nodes, origin.node.path()
    old, new = items_up_to(then, origin.slot), items_up_to(nodes, slot)
    summary = slot.context.summary
    if summary and origin.slot.context.behind != slot.context.behind:
        covered = [node.index for node in then if node.digest == summary.messages]
        if not covered:
            whole = Change(ChangeKind.REPLACED, "messages.0.content.0", tuple(old[:-1]), tuple(new[:-1]))
            return [Edit(Rule.HISTORY_SUMMARIZED, whole)]
        old, new = [item for item in old if item.message > covered[0]] or old[-1:], new[1:]
    later = items_of((node.message for node in nodes[slot.message + 1 :]), slot.message + 1)
    changes = diff(old, new, later, prompt_change(origin.system, transcript.system))
    if changes and _says_the_same(origin.node, nodes[slot.message]):
        changes = [_as_rebuilt(change, origin.node.index, slot.message) for change in changes]
    edits = [Edit(_rule_of(change), change) for change in changes]
    return _with_new_summary(_without_id_echoes(edits), then)


def _says_the_same(reply: Node, turn: Node) -> bool:
    then, now = (visible(block.data for block in node.message.blocks) for node in (reply, turn))
    return then == now


def _as_rebuilt(change: Change, reply: int, turn: int) -> Change:
    """Makes a rebuilt turn of a change inside the block's own turn.

    The diff ends at the block, so it takes what has moved behind the block to be gone.
    """
    is_inside = all(item.message == reply for item in change.old) and all(
        item.message == turn for item in change.new
    )
    if is_inside and change.kind not in (ChangeKind.TURN_REBUILT, ChangeKind.MOVED):
        return replace(change, kind=ChangeKind.TURN_REBUILT, how=How.REWRITTEN)
    return change


def items_up_to(nodes: Sequence[Node], slot: Slot) -> list[Item]:
    """Returns the block at `slot` and those before it, back to the last threshold compaction."""
    start = (0, 0)
    for node in nodes[: slot.message + 1]:
        if node.restart is not None and (node.index, node.restart) < slot.place:
            start = (node.index, node.restart)
    items = items_of((node.message for node in nodes[start[0] : slot.message + 1]), start[0])
    while items[-1].message == slot.message and items[-1].block > slot.block.index:
        items.pop()
    return [item for item in items if (item.message, item.block) >= start] if start[1] else items


def _rule_of(change: Change) -> Rule:
    is_in_reply = change.role == "assistant" and change.how is How.WITHIN_TURN
    if change.kind is ChangeKind.TURN_REBUILT:
        return Rule.ASSISTANT_TURN_CHANGED
    if change.kind is ChangeKind.INSERTED:
        return Rule.ASSISTANT_TURN_CHANGED if is_in_reply else Rule.CONTENT_INSERTED
    if change.kind is ChangeKind.MOVED:
        if all(item.role == "system" for item in change.old):
            return Rule.SYSTEM_MESSAGE_MOVED
        if change.how is How.REORDERED:
            return Rule.ASSISTANT_TURN_CHANGED if change.role == "assistant" else Rule.MESSAGE_CHANGED
        return Rule.CONTENT_REMOVED
    if change.kind is ChangeKind.REMOVED:
        if change.how is How.OLDEST_TURNS:
            return Rule.HISTORY_TRIMMED
        if all(item.type in _MEDIA for item in change.old):
            return Rule.MEDIA_CHANGED
        return Rule.ASSISTANT_TURN_CHANGED if is_in_reply else Rule.CONTENT_REMOVED
    if change.how in (How.TURNS, How.OLDEST_TURNS) and len(change.new) < len(change.old):
        if all(item.type in ("text", "compaction") for item in change.new):
            return Rule.HISTORY_SUMMARIZED
        if change.how is How.OLDEST_TURNS:
            return Rule.HISTORY_TRIMMED
    return _rule_of_replacement(change.old[0], change.new[0])


def _rule_of_replacement(old: Item, new: Item) -> Rule:
    if old.type == "compaction":
        return Rule.HISTORY_SUMMARIZED
    if old.role == "assistant":
        return Rule.ASSISTANT_TURN_CHANGED
    if old.type in _MEDIA:
        return Rule.MEDIA_CHANGED
    if old.type == "tool_result":
        before, after = old.data.get("content"), new.data.get("content")
        only_media = (
            _media(before) and _media(before) != _media(after) and texts_in(before) == texts_in(after)
        )
        return Rule.MEDIA_CHANGED if only_media else Rule.TOOL_RESULT_CHANGED
    if old.role == new.role and vanished_part(old.text, new.text):
        return Rule.CONTENT_REMOVED
    return Rule.FIRST_MESSAGE_CHANGED if old.message == 0 else Rule.MESSAGE_CHANGED


def vanished_part(before: str, after: str) -> str | None:
    """Returns the paragraph or the tagged passage that was joined to one end of `after` and is now gone."""
    before, after = before.strip(), after.strip()
    if after and before.startswith(after) and before[len(after) :].lstrip(" ").startswith(("\n", "<")):
        return before[len(after) :].strip()
    lead = before.removesuffix(after) if after and before.endswith(after) else ""
    if "\n" in lead or lead.rstrip().endswith(">"):
        return lead.strip()
    return None


def texts_in(content: Any) -> list[str]:
    """Returns the texts in the `content` of a tool's result."""
    if isinstance(content, str):
        return [content]
    return [str(block["text"]) for block in objects_in(content) if "text" in block]


def _media(content: Any) -> list[Any]:
    return [block.get("source") for block in objects_in(content) if block.get("type") in _MEDIA]


def _without_id_echoes(edits: list[Edit]) -> list[Edit]:
    """Leaves out each result that only follows its call's new id, which is no edit of its own."""
    if all(rule is not Rule.ASSISTANT_TURN_CHANGED for rule, _ in edits):
        return edits
    return [
        Edit(rule, change)
        for rule, change in edits
        if rule is not Rule.TOOL_RESULT_CHANGED
        or change.old[0].data.get("content") != change.new[0].data.get("content")
    ]


def _with_new_summary(edits: list[Edit], then: list[Node]) -> list[Edit]:
    """Makes one edit of a summary that takes the place of the one before it and of the oldest turns."""
    summary = next((edit for edit in edits if rewrites_summary(*edit)), None)
    if summary is None:
        return edits
    first_reply = next((node.index for node in then if node.role == "assistant"), None)
    removals = (edit for edit in edits if edit.change.kind is ChangeKind.REMOVED)
    oldest = next((edit for edit in removals if any(i.message == first_reply for i in edit.change.old)), None)
    if oldest is None or oldest.change.how is How.WITHIN_TURN:
        return edits
    both = Edit(Rule.HISTORY_SUMMARIZED, replace(summary.change, old=summary.change.old + oldest.change.old))
    return [both if edit is summary else edit for edit in edits if edit is not oldest]


def rewrites_summary(rule: Rule, change: Change) -> bool:
    return rule is Rule.FIRST_MESSAGE_CHANGED and any(mentions_summary(item.text) for item in change.new)
