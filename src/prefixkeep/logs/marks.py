"""Notes what each conversation of a part offers to others, and what it needs from them.

The join only brings conversations together: which reply a request goes on from is decided when they are
judged. So two that share a mark by chance are judged side by side, which costs nothing but time.
"""

from array import array
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Final

from msgspec import Struct, field

from prefixkeep.history.trace import answered_call, looks_issued
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.prefix import ROOT, Node
from prefixkeep.wire.call import Unread
from prefixkeep.wire.exchange import Exchange, Kind

# The roles that a conversation can have for a mark. They are bits, since it may have several.
MAKES: Final = 1  # One of its replies has this issued signature, or this id.
REPLAYS: Final = 2  # One of its requests refers to that.
SHARES: Final = 4  # It is to be judged with all that have the mark.
MENTIONS: Final = 8  # The same holds, but only if some conversation SHARES the mark.
# The others are for a place, which is a number of messages behind an opening.
ANSWERS: Final = 16
LACKS_ANSWER: Final = 32
FOLLOWS: Final = 64  # A turn with thinking stands there.
FOLLOWS_UNSIGNED: Final = 128  # A turn without thinking stands there.

NEARBY = 2  # exchanges, so that a side request may come between


class Marks(Struct):
    """The marks of a part, as numbers. The three arrays are the columns of one table."""

    keys: "array[int]" = field(default_factory=lambda: array("q"))
    roles: "array[int]" = field(default_factory=lambda: array("B"))
    conversations: "array[int]" = field(default_factory=lambda: array("i"))


class ConversationMarks:
    """Notes the marks of one conversation."""

    def __init__(self, marks: Marks, conversation: int, source: str) -> None:
        self._marks, self._conversation, self._source = marks, conversation, source
        self.opening = 0  # the digest of the messages before the first reply
        self.opening_length = 1

    def note_exchange(self, exchange: Exchange, new: list[Node], replayed: list[Node], seeks: bool) -> None:
        """Takes the nodes that are new, and those among them that are not the conversation's own replies.

        `seeks` says that its signatures may not find all that belongs to it.
        """
        request, content = exchange.request, exchange.content
        if new and new[0].index < self.opening_length:
            self._note_opening(request.tail)
        if request.continues:
            self.note_name(request.continues, REPLAYS)
        elif seeks or (new and new[0].index < self.opening_length):
            self._add(self.opening, SHARES if seeks else MENTIONS)
        self._note_nodes(replayed, seeks)
        if is_unanswered(exchange):
            self._note_nodes([request.tail] if request.tail not in replayed else [], seeks)
            self._add(self._place(request.tail.index + 1), LACKS_ANSWER)
        elif content is not None:
            self._add(self._place(request.tail.index + 1), ANSWERS)
        self.note_reply(content or ())
        if request.body.thread and content is not None:
            self.note_name(str((exchange.response or {}).get("id")), MAKES)
        if exchange.batch_item and exchange.response is None:
            self.note_name(exchange.batch_item, REPLAYS)

    def note_unread(self, unread: Unread) -> None:
        """Notes a request that was refused as malformed, since a later one may take up its conversation."""
        tail = readable_history(unread)
        self._note_opening(tail)
        self._add(self.opening, SHARES)
        self._note_nodes(tail.path(), True)

    def note_reply(self, content: Sequence[JSON]) -> None:
        for block in content:
            if signature := signature_of(block):
                self.note_name(signature, MAKES)
            elif block.get("type") == "compaction":  # The running digest starts afresh at it.
                self._add(_key(str(block.get("content"))), SHARES)
        if content and content[0].get("type") in THINKING_TYPES:
            self._note_call(content[-1], MAKES)

    def note_name(self, name: str, role: int) -> None:
        if looks_issued(name):
            self._add(_key(name), role)
        else:  # A stand-in means something only in its own file.
            self._add(_key(self._source + name), SHARES)

    def note_words(self, prompt: Node, indexes: Iterable[int], role: int) -> None:
        """Ties a prompt to these exchanges of the file by its first block, which may outlast an edit."""
        for block in prompt.message.blocks[:1]:
            for index in indexes:
                self._add(_key(f"{self._source} {block.digest.hex()} {index}"), role)

    def _note_call(self, block: JSON, role: int) -> None:
        """Lets a turn that has lost its thinking find its reply in another file."""
        if isinstance(call := block.get("id"), str) and looks_issued(call):
            self._add(_key(f"call {call}"), role)

    def _note_opening(self, tail: Node) -> None:
        first = next((node for node in tail.path() if node.role == "assistant"), None)
        last = tail if first is None else first.parent if first.index and first.parent else first
        self.opening, self.opening_length = int.from_bytes(last.digest[:7]), last.index + 1

    def _note_nodes(self, nodes: list[Node], seeks: bool) -> None:
        for node in nodes:
            if node.role == "assistant" and not node.turn_thinking:
                self._add(self._place(node.turn), FOLLOWS_UNSIGNED)
                for block in node.message.blocks:
                    self._note_call(block.data, REPLAYS)
            for block in node.message.blocks:
                if block.signature:
                    self.note_name(block.signature, REPLAYS)
                    if block.type in THINKING_TYPES and looks_issued(block.signature):
                        self._add(self._place(node.index), FOLLOWS)
                elif block.type == "compaction":
                    self._add(_key(str(block.data.get("content"))), SHARES)
                elif call := answered_call(block):
                    self._add(_key(call), SHARES if seeks else MENTIONS)

    def _place(self, messages_before: int) -> int:
        return self.opening ^ (messages_before + 1)

    def _add(self, key: int, role: int) -> None:
        marks = self._marks
        marks.keys.append(key)
        marks.roles.append(role)
        marks.conversations.append(self._conversation)


def signature_of(block: JSON) -> str:
    """Returns the signature of a reply's thinking block or summary, and nothing for any other block."""
    kind = block.get("type")
    if kind == "thinking" or kind == "compaction":
        signature = block.get("signature")
    else:
        signature = block.get("data") if kind == "redacted_thinking" else ""
    return signature if isinstance(signature, str) else ""


def is_unanswered(exchange: Exchange) -> bool:
    """Says whether the request had a reply that was not recorded, or that lost its signatures."""
    if (content := exchange.content) is None:
        return not exchange.refused and exchange.kind is not Kind.COUNT
    return any(block.get("type") in THINKING_TYPES and not signature_of(block) for block in content)


def readable_history(unread: Unread) -> Node:
    """Returns the history of a malformed request, less the messages that cannot be read."""
    before, behind = unread.history()
    return (behind or before or [ROOT])[-1]


def _key(text: str) -> int:
    return int.from_bytes(sha256(text.encode(errors="replace")).digest()[:7])
