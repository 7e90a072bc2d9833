"""The client's messages as rounds: an assistant turn, and the messages up to the next one."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec import Raw, Struct
from msgspec.structs import replace

from prefixkeep.changes.visible_content import visible
from prefixkeep.history.parse import Parser
from prefixkeep.history.trace import looks_issued
from prefixkeep.repair.replies import Chain, Marks, Reply, View, signature_key
from prefixkeep.rules.canonical import JSON, digest, encode
from prefixkeep.rules.content import THINKING_TYPES, Message
from prefixkeep.rules.prefix import Node
from prefixkeep.rules.tools import changes_in
from prefixkeep.support.memo import Memo

_UNGUESSABLE_ID = 20
_REMEMBERED_BYTES = 16 * 2**20


class Piece(Struct, gc=False):
    """One message, and its place in the client's request. None for one that is not the client's."""

    raw: Raw
    message: Message
    place: int | None
    tool_changes: list[JSON]


def piece_of(raw: Raw, message: Message, place: int | None) -> Piece:
    may_have_some = message.role == "system" or (message.blocks and message.blocks[0].is_summary)
    return Piece(raw, message, place, list(changes_in([message.data])) if may_have_some else [])


class Turn(Struct, frozen=True):
    marks: Marks
    keys: tuple[bytes, ...]  # of what is unguessable in it
    thinks: bool


class Trail(Struct):
    """The start of a draft, once it has followed `views`. No other `system` could change it."""

    views: list[View]
    last: "Round"
    pieces: list[Piece]
    own_changes: list[JSON]
    betas: list[str]
    restored: int
    has_appends: bool
    changed: bool


class Round(Struct):
    """Two requests share one only if all their messages up to its end are the same."""

    turn: list[Piece]  # empty in the first round
    prompt: list[Piece]
    read: Turn
    prompt_digest: bytes
    tool_changes: list[JSON]
    instructions: list[Message]  # its system messages
    rejoined: bool = False
    trail: Trail | None = None  # only in a conversation's second round, so that it has just one


class History(NamedTuple):
    rounds: list[Round]
    plain_keys: list[bytes]  # as `plain_keys` gives them


class _Read(Struct):
    """A round, behind all that come before it."""

    round: Round
    plain_key: bytes
    history: bytes
    previous: "_Read | None"


class Rounds:
    """Remembers what it has worked out about each message."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._turns: Memo[tuple[Message, ...], Turn] = Memo(_REMEMBERED_BYTES)
        self._ending_in: WeakKeyDictionary[Node, _Read] = WeakKeyDictionary()

    def of(self, messages: Sequence[Raw], links: Sequence[Node], unmarked: int) -> History:
        """Reads only new rounds, and those behind the first `unmarked` messages, since markers move."""
        read, done = self._newest_known(links[: unmarked + 1])
        groups: list[tuple[list[Piece], list[Piece]]] = [] if read else [([], [])]
        for link in links[done:]:
            if _opens_round(link):
                groups.append(([], []))
            turn, prompt = groups[-1]
            piece = piece_of(messages[link.index].copy(), link.message, link.index)
            (turn if link.message.role == "assistant" else prompt).append(piece)
        for turn, prompt in groups:
            own = self._round(turn, prompt)
            read = _Read(own, *_keys_after(read.history if read else b"", own), read)
            if 0 < (done := done + len(turn) + len(prompt)) <= unmarked:
                self._ending_in[links[done - 1]] = read
        assert read
        rounds, keys = [], [read.history]
        while read:
            rounds.append(read.round)
            keys.append(read.plain_key)
            read = read.previous
        return History(rounds[::-1], keys[::-1])

    def rejoined(self, rounds: list[Round], reply_of: Callable[[Round], Reply | None]) -> list[Round]:
        """Some clients give each call of a reply a turn of its own, with its result between them."""
        whole, previous = rounds[:1], None
        for each in rounds[1:]:
            reply, last = reply_of(each), whole[-1]
            if reply and reply is previous and reply.interleaved and _holds_only_results(last.prompt):
                whole[-1] = self._round(last.turn + each.turn, last.prompt + each.prompt)
                whole[-1].rejoined = True
            else:
                whole.append(replace(each, trail=None))  # what stands before it may have changed
            previous = reply
        return whole

    def read(self, messages: tuple[Message, ...]) -> Turn:
        turn = self._turns.get(messages)
        if turn is None:
            size = sum(block.size for message in messages for block in message.blocks)
            self._turns.put(messages, turn := _read_turn(messages), 2 * size + 1000)
        return turn

    def _newest_known(self, links: Sequence[Node]) -> tuple[_Read | None, int]:
        """With the number of messages up to its end."""
        for link in reversed(links):
            if link.index and _opens_round(link) and (read := self._ending_in.get(links[link.index - 1])):
                return read, link.index
        return None, 0

    def _round(self, turn: list[Piece], prompt: list[Piece]) -> Round:
        return Round(
            turn,
            prompt,
            self.read(tuple([piece.message for piece in turn])),
            prompt_digest(prompt),
            [change for piece in turn[:1] + prompt for change in piece.tool_changes],
            [piece.message for piece in prompt if piece.message.role == "system"],
        )


def trail_along(chain: Chain, rounds: Sequence[Round]) -> Trail | None:
    """What an earlier request left, if it holds for this one. Then its views fit these rounds."""
    trail = rounds[1].trail if len(rounds) > 1 else None
    if trail is None or trail.views != [view for _, view in chain[: len(trail.views)]]:
        return None
    return trail if rounds[trail.views[-1].end - 1] is trail.last else None


def _opens_round(link: Node) -> bool:
    return link.message.role == "assistant" and not (link.parent and link.parent.message.role == "assistant")


def prompt_digest(prompt: Iterable[Piece]) -> bytes:
    return digest(b"".join([block.digest for piece in prompt for block in piece.message.blocks]))


def plain_keys(rounds: Sequence[Round]) -> list[bytes]:
    """For each round, a digest of all that is visible up to the end of its assistant turn."""
    keys, history = [], b""
    for each in rounds:
        key, history = _keys_after(history, each)
        keys.append(key)
    return [*keys, history]


def _keys_after(history: bytes, own: Round) -> tuple[bytes, bytes]:
    """Up to the end of its turn, and up to its end."""
    key = plain_key(history, own.read.marks)
    return key, digest(key + own.prompt_digest)


def plain_key(history: bytes, turn: Marks) -> bytes:
    return digest(history + turn.visible)


def _read_turn(messages: tuple[Message, ...]) -> Turn:
    blocks = [block for message in messages for block in message.blocks]
    exact, plain, keys = [], [], []
    for block in blocks:
        call = block.data.get("id")
        if block.signature is not None and looks_issued(block.signature):
            keys.append(signature_key(block.signature))
        elif isinstance(call, str) and len(call) >= _UNGUESSABLE_ID and len(set(call[-16:])) > 4:
            keys.append(digest(call.encode()))
        if block.type in THINKING_TYPES:  # the client may have redacted its text, so only blanking counts
            exact.append(encode([block.type, block.signature, bool(block.size)]))
        else:
            exact.append(block.digest)
            plain.append(block.digest)
    seen = encode(visible(block.data for block in blocks))
    marks = Marks(digest(b"".join(exact)), digest(b"".join(plain)), digest(seen))
    return Turn(marks, tuple(keys), len(plain) < len(blocks))


def _holds_only_results(prompt: list[Piece]) -> bool:
    return all(block.type == "tool_result" for piece in prompt for block in piece.message.blocks)
