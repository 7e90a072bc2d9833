"""What the diff finds. A change says what happened, and neither names a rule nor proposes a remedy."""

from enum import StrEnum

from msgspec import Struct

from prefixkeep.changes.items import Item


class ChangeKind(StrEnum):
    SYSTEM_LINES = "system lines"  # `old` and `new` each hold the prompt
    TOOLS = "tools"  # it has no blocks; `tool_changes` says which tools differ
    REPLACED = "replaced"
    REMOVED = "removed"
    INSERTED = "inserted"
    MOVED = "moved"
    TURN_REBUILT = "turn rebuilt"  # an assistant turn has another form, and says what it said


class How(StrEnum):
    """What more can be said of a change than its kind."""

    PLAIN = ""
    MERGED = "merged"  # assistant turns were joined, and what stood between them now follows
    SPLIT = "split"  # an assistant turn was cut, and what followed it now stands between its parts
    REORDERED = "reordered"  # blocks changed places within their turn
    REWRITTEN = "rewritten"  # the blocks of an assistant turn are cut or written differently
    HOISTED = "hoisted"  # a system message is now part of the prompt
    WITHIN_TURN = "within turn"  # the rest of the turn is as it was
    TOOL_ROUNDS = "tool rounds"  # only calls and their results are gone, with what the model said beside them
    TURNS = "turns"  # whole turns of the user and of the model
    OLDEST_TURNS = "oldest turns"  # the same, at the start of the history or right after its first message
    OVERLAP = "overlap"  # a question or a reply of another call that ran at the same time


class Change(Struct, frozen=True):
    kind: ChangeKind
    path: str  # where to look in the new request
    old: tuple[Item, ...] = ()
    new: tuple[Item, ...] = ()
    how: How = How.PLAIN

    @property
    def role(self) -> str:
        """The role of its first block. It is empty if the change has no blocks."""
        return next((item.role for item in self.old or self.new), "")
