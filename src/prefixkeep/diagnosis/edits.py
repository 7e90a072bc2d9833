"""Names the differences between the messages that a block was made behind and those before it now.

The judge has already found that they differ. This only explains it.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from enum import StrEnum
from typing import Any

from msgspec import Struct

from prefixkeep.findings.catalog import Rule
from prefixkeep.rules.binding import Origin
from prefixkeep.rules.content import THINKING_TYPES, Block
from prefixkeep.rules.prefix import Node, Slot, Transcript
from prefixkeep.support.regex import lazy_regex

_MEDIA = ("image", "document")
_SUMMARY = lazy_regex(r"\bsummary\b", re.IGNORECASE)
_MAX_ALIGNED = 3000  # aligning costs the square of this at worst


class Unit(Struct, frozen=True):
    """One block of content, in its place."""

    node: Node
    block: Block

    @property
    def path(self) -> str:
        return f"messages.{self.node.index}.content.{self.block.index}"

    @property
    def role(self) -> str:
        return self.node.message.role


class Kind(StrEnum):
    """How content was rearranged, where the rule alone does not say it."""

    PLAIN = ""
    MERGED = "merged"
    SPLIT = "split"
    MOVED = "moved"
    REORDERED = "reordered"  # within its message
    HOISTED = "hoisted"  # into the top-level system prompt
    ROUNDS = "tool rounds"


class Edit(Struct):
    rule: Rule
    path: str
    old: list[Unit]
    new: list[Unit]
    kind: Kind = Kind.PLAIN

    @property
    def touched(self) -> set[bytes]:
        return {unit.block.digest for unit in (*self.old, *self.new)}


def find_edits(origin: Origin, transcript: Transcript, slot: Slot) -> list[Edit]:
    link = transcript.nodes[slot.message]
    old, new = units_before(origin.node, origin.slot), units_before(link, slot)
    summary = slot.context.summary
    if summary and origin.slot.context.behind != slot.context.behind:
        covered = [i for i, unit in enumerate(old) if unit.node.digest == summary.messages]
        if not covered:
            return [Edit(Rule.HISTORY_SUMMARIZED, "messages.0.content.0", old, new)]
        old, new = old[covered[-1] + 1 :], new[1:]
    later = _units_after(transcript, slot)
    edits = []
    for i, i_end, j, j_end in _hunks(old, new):
        gone, added = old[i:i_end], new[j:j_end]
        place = _place(gone, added, new, j, slot)
        if len(gone) == len(added) > 1 and all(_same_kind(*pair) for pair in zip(gone, added, strict=True)):
            edits += [Edit(_changed(a, b), b.path, [a], [b]) for a, b in zip(gone, added, strict=True)]
        elif not gone and _turn_around(old, i, i, origin.node) and any(unit.role == "user" for unit in added):
            edits.append(
                Edit(Rule.ASSISTANT_TURN_CHANGED, f"messages.{new[j - 1].node.index}", [], added, Kind.SPLIT)
            )
        elif (
            not added
            and _turn_around(new, j, j, link)
            and gone[0].role == "user"
            and gone[0].block.digest in later
        ):
            edits.append(
                Edit(Rule.ASSISTANT_TURN_CHANGED, f"messages.{new[j - 1].node.turn}", gone, [], Kind.MERGED)
            )
        elif not added and _are_tool_rounds(gone):
            resumes = new[j].node.index if j < len(new) else slot.message
            rule = Rule.HISTORY_TRIMMED if _is_window(gone, transcript, resumes) else Rule.CONTENT_REMOVED
            edits.append(Edit(rule, place, gone, [], Kind.ROUNDS))
        else:
            rule = _name(
                gone, added, _is_partial(old, i, i_end, origin.node), _is_partial(new, j, j_end, link)
            )
            edits.append(Edit(rule, place, gone, added))
    return _with_new_summary(_with_moves(edits, origin, transcript, later))


def units_before(link: Node, slot: Slot) -> list[Unit]:
    units: list[Unit] = []
    for each in link.path():
        for block in each.message.blocks:
            if each is link and block.index >= slot.block.index:
                break
            if block.index == each.restart:
                units = []
            if block.type not in THINKING_TYPES and block.type != "fallback":
                units.append(Unit(each, block))
    return units


def _units_after(transcript: Transcript, slot: Slot) -> dict[bytes, Unit]:
    links = [link for link in transcript.nodes[slot.message + 1 :] if link.role != "assistant"]
    return {block.digest: Unit(link, block) for link in links for block in link.message.blocks}


def _hunks(old: list[Unit], new: list[Unit]) -> Iterator[tuple[int, int, int, int]]:
    a, b = [unit.block.digest for unit in old], [unit.block.digest for unit in new]
    # The end is matched first, so that a repeated "continue" does not hide a trimmed beginning.
    while a and b and a[-1] == b[-1]:
        a.pop()
        b.pop()
    start = 0
    while start < len(a) and start < len(b) and a[start] == b[start]:
        start += 1
    a, b = a[start : start + _MAX_ALIGNED], b[start : start + _MAX_ALIGNED]
    opcodes = SequenceMatcher(None, a, b).get_opcodes()
    truncated = _MAX_ALIGNED in (len(a), len(b)) and len(opcodes) > 1
    for tag, i, i_end, j, j_end in opcodes[:-1] if truncated else opcodes:
        if tag != "equal":
            yield start + i, start + i_end, start + j, start + j_end


def _turn_around(units: list[Unit], start: int, end: int, own: Node) -> bool:
    """Whether one assistant turn goes on from before `start` to `end`, where `own` holds the block."""
    following = units[end].node if end < len(units) else own
    return start > 0 and units[start - 1].role == "assistant" and units[start - 1].node.turn == following.turn


def _are_tool_rounds(gone: list[Unit]) -> bool:
    results = [unit for unit in gone if unit.role != "assistant"]
    return (
        bool(results)
        and all(unit.block.type == "tool_result" for unit in results)
        and gone[0].role == "assistant"
    )


def _is_window(gone: list[Unit], transcript: Transcript, resumes: int) -> bool:
    """The oldest rounds are gone, while later ones stay: in the same turn, or in one that has ended too."""
    if not _is_oldest(gone[0].node):
        return False
    later = [link for link in transcript.nodes[resumes:] if link.role == "user"]
    answers = [any(block.type == "tool_result" for block in link.message.blocks) for link in later]
    return True in answers and (answers[0] or False in answers[answers.index(True) :])


def _is_oldest(link: Node) -> bool:
    """Nothing stands before it but the first message and system messages."""
    before = link.parent
    while before and before.index > 0 and before.role == "system":
        before = before.parent
    return before is None or before.index <= 0


def _is_partial(units: list[Unit], start: int, end: int, own: Node) -> bool:
    """Whether these lie inside one turn that has other content too."""
    if start == end:
        return False
    turn = units[start].node.turn
    neighbours = units[max(start - 1, 0) : start] + units[end : end + 1]
    inside = turn == own.turn or any(unit.node.turn == turn for unit in neighbours)
    return inside and units[end - 1].node.turn == turn


def _name(gone: list[Unit], added: list[Unit], gone_partial: bool, added_partial: bool) -> Rule:
    if not gone:
        inside_reply = added_partial and added[0].role == "assistant"
        return Rule.ASSISTANT_TURN_CHANGED if inside_reply else Rule.CONTENT_INSERTED
    first = gone[0]
    whole_turns = not gone_partial and len({unit.role for unit in gone} - {"system"}) > 1
    oldest = whole_turns and _is_oldest(first.node)
    if not added:
        if oldest or (first.node.index == 0 and not gone_partial):
            return Rule.HISTORY_TRIMMED
        if all(unit.block.type in _MEDIA for unit in gone):
            return Rule.MEDIA_CHANGED
        return (
            Rule.ASSISTANT_TURN_CHANGED
            if gone_partial and first.role == "assistant"
            else Rule.CONTENT_REMOVED
        )
    if (
        whole_turns
        and len(added) < len(gone)
        and all(unit.block.type in ("text", "compaction") for unit in added)
    ):
        return Rule.HISTORY_SUMMARIZED
    return Rule.HISTORY_TRIMMED if oldest and len(added) < len(gone) else _changed(first, added[0])


def _changed(old: Unit, new: Unit) -> Rule:
    if old.block.type == "compaction":
        return Rule.HISTORY_SUMMARIZED
    if old.role == "assistant":
        return Rule.ASSISTANT_TURN_CHANGED
    if old.block.type in _MEDIA:
        return Rule.MEDIA_CHANGED
    if old.block.type == "tool_result":
        before, after = old.block.data.get("content"), new.block.data.get("content")
        media_only = (
            _media(before) != _media(after) and _media(before) and texts_in(before) == texts_in(after)
        )
        return Rule.MEDIA_CHANGED if media_only else Rule.TOOL_RESULT_CHANGED
    if old.role == new.role and vanished_part(
        str(old.block.data.get("text")), str(new.block.data.get("text"))
    ):
        return Rule.CONTENT_REMOVED
    return Rule.FIRST_MESSAGE_CHANGED if old.node.index == 0 else Rule.MESSAGE_CHANGED


def vanished_part(before: str, after: str) -> str | None:
    """The paragraph or the tagged passage that was joined to one end of `after` and is now gone."""
    before, after = before.strip(), after.strip()
    if after and before.startswith(after) and before[len(after) :].lstrip(" ").startswith(("\n", "<")):
        return before[len(after) :].strip()
    lead = before.removesuffix(after) if after and before.endswith(after) else ""
    if "\n" in lead or lead.rstrip().endswith(">"):
        return lead.strip()
    return None


def _media(content: Any) -> list[Any]:
    return [block.get("source") for block in _nested(content) if block.get("type") in _MEDIA]


def texts_in(content: Any) -> list[Any]:
    return [content] if isinstance(content, str) else [b["text"] for b in _nested(content) if "text" in b]


def _nested(content: Any) -> list[dict[str, Any]]:
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def _same_kind(old: Unit, new: Unit) -> bool:
    return (old.role, old.block.type) == (new.role, new.block.type)


def _place(gone: list[Unit], added: list[Unit], new: list[Unit], position: int, slot: Slot) -> str:
    """Where to look in the present request."""
    if added:
        return added[0].path
    if position and new[position - 1].role == gone[0].role and gone[0].block.index:
        return f"messages.{new[position - 1].node.index}.content.{gone[0].block.index}"
    return f"messages.{new[position].node.index if position < len(new) else slot.message}"


def _with_moves(
    edits: list[Edit], origin: Origin, transcript: Transcript, later: dict[bytes, Unit]
) -> list[Edit]:
    """What vanished in one place and appeared in another is one edit."""
    appeared = {unit.block.digest: edit for edit in edits if not edit.old for unit in edit.new}
    prompt, old_prompt = transcript.system.text, origin.system.text
    absorbed = set()
    for edit in edits:
        if not edit.old or edit.new or edit.kind is Kind.ROUNDS:
            continue
        first = edit.old[0]
        text = str(first.block.data.get("text", "")).strip()
        target = appeared.get(first.block.digest)
        one_role = all(unit.role == first.role for unit in edit.old)
        if one_role and first.role == "system" and text and prompt.count(text) > old_prompt.count(text):
            edit.rule, edit.kind = Rule.SYSTEM_MESSAGE_MOVED, Kind.HOISTED
        elif target:
            absorbed.add(id(target))
            edit.new = target.new
            _name_move(edit, one_role)
        elif one_role and not edit.kind and edit.rule is Rule.CONTENT_REMOVED and first.block.digest in later:
            edit.new = [later[first.block.digest]]
            _name_move(edit, one_role)
    # Results that now follow a merged turn are part of that edit.
    merged = {unit.block.digest for edit in edits if edit.kind is Kind.MERGED for unit in edit.old}
    absorbed |= {id(edit) for digest, edit in appeared.items() if digest in merged}
    return _without_id_echoes([edit for edit in edits if id(edit) not in absorbed])


def _with_new_summary(edits: list[Edit]) -> list[Edit]:
    """A later summary takes the place of the one in the first message, and of the oldest turns."""
    summary = next(filter(rewrites_summary, edits), None)
    oldest = next((edit for edit in edits if _removes_oldest_turns(edit)), None)
    if summary is None or oldest is None:
        return edits
    summary.rule, summary.old = Rule.HISTORY_SUMMARIZED, summary.old + oldest.old
    return [edit for edit in edits if edit is not oldest]


def rewrites_summary(edit: Edit) -> bool:
    texts = (str(unit.block.data.get("text")) for unit in edit.new)
    return edit.rule is Rule.FIRST_MESSAGE_CHANGED and any(map(_SUMMARY.search, texts))


def _removes_oldest_turns(edit: Edit) -> bool:
    is_removal = edit.rule in (Rule.HISTORY_TRIMMED, Rule.CONTENT_REMOVED) and not edit.new
    return is_removal and _is_oldest(edit.old[0].node) and any(unit.role == "assistant" for unit in edit.old)


def _name_move(edit: Edit, one_role: bool) -> None:
    old, new = edit.old[0], edit.new[0]
    if one_role and old.role == "system":
        edit.rule, edit.kind = Rule.SYSTEM_MESSAGE_MOVED, Kind.MOVED
    elif one_role and old.role == "assistant":
        same_turn = old.node.turn == new.node.turn
        edit.rule, edit.kind = (
            Rule.ASSISTANT_TURN_CHANGED,
            Kind.REORDERED if same_turn else Kind.MERGED if new.node.turn < old.node.turn else Kind.SPLIT,
        )
    elif one_role and old.node.turn == new.node.turn:
        edit.rule, edit.kind = Rule.MESSAGE_CHANGED, Kind.REORDERED
    elif old.block.type == "tool_result":
        edit.rule, edit.kind = (
            Rule.ASSISTANT_TURN_CHANGED,
            Kind.MERGED if new.node.turn > old.node.turn else Kind.SPLIT,
        )
    else:
        edit.rule, edit.kind = Rule.CONTENT_REMOVED, Kind.MOVED


def _without_id_echoes(edits: list[Edit]) -> list[Edit]:
    """A result that only follows its call's new id is no edit of its own."""
    renamed = any(edit.rule == Rule.ASSISTANT_TURN_CHANGED for edit in edits)
    return [
        edit
        for edit in edits
        if not (
            renamed
            and edit.rule == Rule.TOOL_RESULT_CHANGED
            and edit.old[0].block.data.get("content") == edit.new[0].block.data.get("content")
        )
    ]
