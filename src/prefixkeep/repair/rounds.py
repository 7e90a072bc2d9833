"""The client's messages as rounds: an assistant turn, and the messages up to the next one."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import Raw, Struct

from prefixkeep.changes.visible_content import visible
from prefixkeep.history.trace import Evidence, unguessable_marks
from prefixkeep.history.tree import Tree
from prefixkeep.repair.records import Scope, SentRequest, StoredReply, TurnDigests, key_of
from prefixkeep.rules.canonical import JSON, digest, encode
from prefixkeep.rules.content import THINKING_TYPES, Message
from prefixkeep.rules.prefix import Node
from prefixkeep.rules.tools import changes_in

if TYPE_CHECKING:
    from prefixkeep.repair.sent_history import SentStep

_ROUND_BYTES = 2500

Marks = tuple[tuple[Evidence, bytes], ...]  # the unguessable ones of a turn, each as the store's key for it


class Outgoing(Struct, frozen=True, gc=False):
    """One message to send. Without `raw` it is the client's message at `place`, with its cache markers."""

    message: Message
    place: int | None  # None for a message that stands for none of the client's
    raw: Raw | None = None


class Round(Struct, eq=False):
    """Two requests share one only if all their messages up to its end are the same."""

    previous: "Round | None"
    number: int
    turn: list[Outgoing]  # empty in the first round
    prompt: list[Outgoing]
    marks: Marks
    digests: TurnDigests
    prompt_digest: bytes
    history_key: bytes  # of all that is visible up to the end of its turn
    tool_changes: tuple[JSON, ...]  # all of the client's, up to its end
    is_joined: bool = False  # the client had split its turn, or taken its calls out
    # This round with such turns up to it in one piece again, or None for itself: a cycle would hold memory.
    joined: "tuple[Scope, Round | None] | None" = None
    # What stands for it once removed calls are back: behind which round, from which requests, and as which.
    put_back: "tuple[Round | None, list[SentRequest | None], list[Round]] | None" = None
    step: "SentStep | None" = None  # what was last rebuilt up to its end

    @property
    def keys(self) -> list[bytes]:
        return [key for _, key in self.marks]

    @property
    def history(self) -> bytes:
        return digest(self.history_key + self.prompt_digest)

    def path(self) -> list["Round"]:
        rounds, each = [self], self.previous
        while each:
            rounds.append(each)
            each = each.previous
        return rounds[::-1]


class Rounds:
    """Reads only the rounds that no earlier request had."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._ending_in: dict[Node, Round] = tree.table()

    def ending_in(self, tail: Node) -> Round:
        groups: list[list[Node]] = [[]]
        node, last = tail, None
        while node.parent is not None and not (last := None if groups[-1] else self._ending_in.get(node)):
            groups[-1].append(node)
            if node.message.role == "assistant" and node.parent.message.role != "assistant":
                groups.append([])
            node = node.parent
        for group in reversed(groups[:-1] if last else groups):
            nodes = [each for each in reversed(group) if each.message.role == "assistant"]
            pieces = [Outgoing(each.message, each.index) for each in reversed(group)]
            last = make_round(last, pieces[: len(nodes)], pieces[len(nodes) :], marks_in(nodes))
            if group:
                self._ending_in[group[0]] = last
                self._tree.weight += _ROUND_BYTES
        assert last
        return last


def with_turns_joined(
    last: Round, scope: Scope, reply_in: Callable[[list[Round]], StoredReply | None]
) -> Round:
    """Returns the last round once each reply that the client has split, call by call, is one turn again."""
    new = []
    each: Round | None = last
    while each and not (each.joined and each.joined[0] == scope):
        new.append(each)
        each = each.previous
    whole = (each.joined[1] or each) if each and each.joined else None
    for own in reversed(new):
        reply = reply_in([own])
        if (
            whole
            and reply
            and reply.interleaved
            and reply is reply_in([whole])
            and _only_results(whole.prompt)
        ):
            whole = make_round(whole.previous, whole.turn + own.turn, whole.prompt + own.prompt, whole.marks)
            whole.is_joined = True
        else:
            whole = own if whole is own.previous else make_round(whole, own.turn, own.prompt, own.marks)
        own.joined = (scope, None if whole is own else whole)
    assert whole
    return whole


def marks_in(turn: Iterable[Node]) -> Marks:
    return tuple([(kind, key_of(str(value))) for node in turn for kind, value in unguessable_marks(node)])


def prompt_digest(messages: Iterable[Message]) -> bytes:
    return digest(b"".join([block.digest for message in messages for block in message.blocks]))


def history_key(previous: Round | None, turn: TurnDigests) -> bytes:
    return digest((previous.history if previous else b"") + turn.visible)


def turn_digests(messages: Iterable[Message]) -> TurnDigests:
    blocks = [block for message in messages for block in message.blocks]
    exact, plain = [], []
    for block in blocks:
        if block.type in THINKING_TYPES:  # the client may have redacted its text, so only blanking counts
            exact.append(encode([block.type, block.signature, bool(block.size)]))
        else:
            exact.append(block.digest)
            plain.append(block.digest)
    seen = encode(visible(block.data for block in blocks))
    return TurnDigests(digest(b"".join(exact)), digest(b"".join(plain)), digest(seen))


def messages_of(pieces: Iterable[Outgoing]) -> list[Message]:
    return [piece.message for piece in pieces]


def tool_changes_in(pieces: Sequence[Outgoing]) -> tuple[JSON, ...]:
    holders = [
        message.data
        for message in messages_of(pieces)
        if message.role == "system" or (message.blocks and message.blocks[0].is_summary)
    ]
    return tuple(changes_in(holders)) if holders else ()


def make_round(previous: Round | None, turn: list[Outgoing], prompt: list[Outgoing], marks: Marks) -> Round:
    digests = turn_digests(messages_of(turn))
    return Round(
        previous,
        previous.number + 1 if previous else 0,
        turn,
        prompt,
        marks,
        digests,
        prompt_digest(messages_of(prompt)),
        history_key(previous, digests),
        (previous.tool_changes if previous else ()) + tool_changes_in(turn[:1] + prompt),
    )


def _only_results(prompt: list[Outgoing]) -> bool:
    return all(block.type == "tool_result" for piece in prompt for block in piece.message.blocks)
