"""The one diff: what differs between the request that a reply was made behind and the present one.

The blocks of the two are aligned by their digests. Thinking takes no part in that, as it takes none in the
prefix. Each stretch that differs becomes a change. Then changes that are really one are joined: what left one
place and arrived at another, and the pieces of a rebuilt turn.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import chain, groupby, islice

from msgspec.structs import replace

from prefixkeep.changes.change import Change, ChangeKind, How
from prefixkeep.changes.items import HEAD, Item, prompt_item
from prefixkeep.changes.lines import Hunk, align
from prefixkeep.changes.visible_content import visible
from prefixkeep.rules.content import THINKING_TYPES, System

TOOLS_CHANGE = Change(ChangeKind.TOOLS, "tools")
_NOT_IN_PREFIX = frozenset([*THINKING_TYPES, "fallback"])


class _Side:
    """One of the two requests. A turn is a run of messages of one role, and is known by its first message."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.blocks = [item for item in items if item.type not in _NOT_IN_PREFIX]
        self.last = items[-1] if items else None
        self.turns: dict[int, int] = {}  # by message
        role, turn = "", HEAD
        for item in items:
            if item.role != role:
                role, turn = item.role, item.message
            self.turns[item.message] = turn
        # The first message, not counting system messages before it.
        self.opening = next((item.message for item in self.blocks if item.role != "system"), HEAD)
        self._replies = {item.message for item in items if item.type in THINKING_TYPES}

    def turn_of(self, item: Item) -> int:
        return self.turns.get(item.message, item.message)

    def turn(self, number: int) -> list[Item]:
        """Returns the blocks of this turn."""
        start, stop = (bisect_right(self.blocks, each, key=self.turn_of) for each in (number - 1, number))
        return self.blocks[start:stop]

    def before(self, position: int) -> Item | None:
        return self.blocks[position - 1] if position else None

    def at(self, position: int) -> Item | None:
        """Returns the block there, or behind the last one the thinking that the request ends in."""
        if position < len(self.blocks):
            return self.blocks[position]
        return self.last if self.last and self.last.type in THINKING_TYPES else None

    def is_inside_reply(self, position: int) -> bool:
        """Says whether one assistant turn goes on across this position."""
        before, after = self.before(position), self.at(position)
        if before is None or after is None:
            return False
        return before.role == "assistant" and self.turn_of(before) == self.turn_of(after)

    def is_part_of_turn(self, stretch: range) -> bool:
        """Says whether these blocks lie in one turn that has others too."""
        turn = self.turn_of(self.blocks[stretch.start])
        neighbours = (self.before(stretch.start), self.at(stretch.stop))
        shared = any(item and self.turn_of(item) == turn for item in neighbours)
        return shared and self.turn_of(self.blocks[stretch.stop - 1]) == turn

    def is_oldest(self, position: int) -> bool:
        """Says whether only the first message, system messages and its own message precede this block."""
        own, earlier = self.blocks[position].message, islice(self.blocks, position)
        return all(item.message in (self.opening, own) or item.role == "system" for item in earlier)

    def holds_whole_reply(self, stretch: range) -> bool:
        """Says whether these blocks include all of a message that has thinking."""
        messages = {self.blocks[at].message for at in stretch}
        messages -= {item.message for item in (self.before(stretch.start), self.at(stretch.stop)) if item}
        return not messages.isdisjoint(self._replies)


def prompt_change(old: System, new: System) -> Change | None:
    if old.digest == new.digest:
        return None
    return Change(ChangeKind.SYSTEM_LINES, "system", (prompt_item(old),), (prompt_item(new),))


def diff(
    old: Sequence[Item], new: Sequence[Item], later: Sequence[Item] = (), prompt: Change | None = None
) -> list[Change]:
    """Returns what has changed in the messages. Both sides end at the same reply.

    `later` follows that reply in the new request, and `prompt` is the change of `system`. What is gone may
    have moved to either.
    """
    before, after = _Side(old), _Side(new)
    ahead = {item.digest: item for item in later if item.role != "assistant"}
    hunks = _hunks(before.blocks, after.blocks)
    found = [change for hunk in hunks for change in _changes_in(hunk, before, after, later, ahead)]
    return _with_rebuilt_turns(_with_moves(found, before, after, ahead, prompt), before, after)


def _hunks(old: list[Item], new: list[Item]) -> list[Hunk]:
    one, other = [item.digest for item in old], [item.digest for item in new]
    # The end is matched first, so that a repeated "continue" does not hide a trimmed beginning.
    while one and other and one[-1] == other[-1]:
        one.pop()
        other.pop()
    return align(one, other)


def _changes_in(
    hunk: Hunk, old: _Side, new: _Side, later: Sequence[Item], ahead: dict[bytes, Item]
) -> list[Change]:
    gone = tuple(old.blocks[hunk.old.start : hunk.old.stop])
    come = tuple(new.blocks[hunk.new.start : hunk.new.stop])
    if not gone:
        return [_insertion(hunk, come, old, new, later)]
    if not come:
        return [_removal(hunk, gone, old, new, later, ahead)]
    if [(item.role, item.type) for item in gone] == [(item.role, item.type) for item in come]:
        return [Change(ChangeKind.REPLACED, b.path, (a,), (b,)) for a, b in zip(gone, come, strict=True)]
    return [Change(ChangeKind.REPLACED, come[0].path, gone, come, _extent(hunk.old, old))]


def _insertion(hunk: Hunk, come: tuple[Item, ...], old: _Side, new: _Side, later: Sequence[Item]) -> Change:
    earlier, how = new.before(hunk.new.start), How.PLAIN
    if earlier and old.is_inside_reply(hunk.old.start) and any(item.role == "user" for item in come):
        return Change(ChangeKind.TURN_REBUILT, f"messages.{earlier.message}", (), come, How.SPLIT)
    if _is_overlap(hunk.new, come, new, later):
        how = How.OVERLAP
    elif new.is_part_of_turn(hunk.new):
        how = How.WITHIN_TURN
    return Change(ChangeKind.INSERTED, come[0].path, (), come, how)


def _is_overlap(stretch: range, come: tuple[Item, ...], new: _Side, later: Sequence[Item]) -> bool:
    """Says whether this is another reply, or a question whose reply directly follows the one at hand."""
    if new.holds_whole_reply(stretch):
        return True
    reply, last = new.at(stretch.stop), new.last
    if come[-1].role != "user" or reply is None or last is None or reply.message != last.message:
        return False
    following = next((item for item in later if item.message > last.message), None)
    return following is not None and following.type in THINKING_TYPES


def _removal(
    hunk: Hunk,
    gone: tuple[Item, ...],
    old: _Side,
    new: _Side,
    later: Sequence[Item],
    ahead: dict[bytes, Item],
) -> Change:
    position, first = hunk.new.start, gone[0]
    earlier, following = new.before(position), new.at(position)
    if earlier and new.is_inside_reply(position) and first.role == "user" and first.digest in ahead:
        return Change(ChangeKind.TURN_REBUILT, f"messages.{new.turn_of(earlier)}", gone, (), How.MERGED)
    if earlier and earlier.role == first.role and first.block:
        path = f"messages.{earlier.message}.content.{first.block}"
    elif following:
        path = f"messages.{following.message}"
    else:
        path = f"messages.{earlier.message + 1 if earlier else 0}"
    how = _extent(hunk.old, old)
    answers = {item.type for item in gone if item.role != "assistant"}
    if first.role == "assistant" and answers == {"tool_result"}:
        # A window over one long tool loop takes its oldest rounds whole, and the loop goes on after them.
        rest = chain((new.blocks[at] for at in range(position, len(new.blocks))), later)
        goes_on = next((item.type for item in rest if item.role == "user"), "") == "tool_result"
        if not (how is How.OLDEST_TURNS and goes_on) or old.is_inside_reply(hunk.old.start):
            how = How.TOOL_ROUNDS
    elif first.message == old.opening and how is How.PLAIN:
        how = How.OLDEST_TURNS
    return Change(ChangeKind.REMOVED, path, gone, (), how)


def _extent(stretch: range, side: _Side) -> How:
    if side.is_part_of_turn(stretch):
        return How.WITHIN_TURN
    if not {"user", "assistant"} <= {side.blocks[at].role for at in stretch}:
        return How.PLAIN
    return How.OLDEST_TURNS if side.is_oldest(stretch.start) else How.TURNS


def _with_moves(
    changes: list[Change], old: _Side, new: _Side, ahead: dict[bytes, Item], prompt: Change | None
) -> list[Change]:
    """Makes one change of what left one place and arrived at another."""
    arrivals = {item.digest: change for change in changes if not change.old for item in change.new}
    joined, explained = [], set()
    for change in changes:
        if change.how is How.MERGED:  # the results that now follow the merged turn belong to it
            explained |= {id(arrivals[item.digest]) for item in change.old if item.digest in arrivals}
        elif change.kind is ChangeKind.REMOVED and change.how is not How.TOOL_ROUNDS:
            first, one_role = change.old[0], len({item.role for item in change.old}) == 1
            if one_role and prompt and _is_hoisted(first, prompt):
                change = Change(ChangeKind.MOVED, change.path, change.old, prompt.new, How.HOISTED)
            elif arrival := arrivals.get(first.digest):
                explained.add(id(arrival))
                change = _move(change, arrival.new, old, new)
            elif one_role and change.how is not How.OLDEST_TURNS and first.digest in ahead:
                change = _move(change, (ahead[first.digest],), old, new)
        joined.append(change)
    return [change for change in joined if id(change) not in explained]


def _is_hoisted(item: Item, prompt: Change) -> bool:
    text = item.text.strip() if item.role == "system" else ""
    return bool(text) and prompt.new[0].text.count(text) > prompt.old[0].text.count(text)


def _move(removal: Change, arrived: tuple[Item, ...], old: _Side, new: _Side) -> Change:
    first, kind, how = removal.old[0], ChangeKind.MOVED, How.PLAIN
    role = first.role if all(item.role == first.role for item in removal.old) else ""
    shift = new.turn_of(arrived[0]) - old.turn_of(first)
    if role in ("user", "assistant") and not shift:
        how = How.REORDERED
    elif role == "assistant":
        kind, how = ChangeKind.TURN_REBUILT, How.MERGED if shift < 0 else How.SPLIT
    elif first.type == "tool_result":
        kind, how = ChangeKind.TURN_REBUILT, How.MERGED if shift > 0 else How.SPLIT
    return Change(kind, removal.path, removal.old, arrived, how)


def _with_rebuilt_turns(changes: list[Change], old: _Side, new: _Side) -> list[Change]:
    """Makes one change of those within an assistant turn, if all that is visible in it is as it was."""

    def turn_of(change: Change) -> int | None:
        is_inside = change.how in (How.PLAIN, How.WITHIN_TURN, How.REORDERED)
        if not is_inside or any(item.role != "assistant" for item in (*change.old, *change.new)):
            return None
        return new.turns.get(int(change.path.split(".")[1]))

    joined = []
    for turn, run in groupby(changes, turn_of):
        pieces = list(run)
        gone = tuple(item for piece in pieces for item in piece.old)
        come = tuple(item for piece in pieces for item in piece.new)
        if turn is not None and gone and _look_alike(old.turn(old.turn_of(gone[0])), new.turn(turn)):
            how = How.REORDERED if all(piece.how is How.REORDERED for piece in pieces) else How.REWRITTEN
            pieces = [replace(pieces[0], kind=ChangeKind.TURN_REBUILT, old=gone, new=come, how=how)]
        joined += pieces
    return joined


def _look_alike(old: Sequence[Item], new: Sequence[Item]) -> bool:
    return visible(item.data for item in old) == visible(item.data for item in new)
