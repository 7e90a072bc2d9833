"""The client's messages as rounds: an assistant turn, and the messages up to the next one."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Raw, Struct

from prefixkeep.diagnosis.turns import visible
from prefixkeep.ledger.bindings import looks_issued
from prefixkeep.repair.replies import Marks, Reply, signature_key
from prefixkeep.rules.canonical import digest, encode
from prefixkeep.rules.content import THINKING_TYPES, Message
from prefixkeep.rules.prefix import Link
from prefixkeep.support.memo import Memo

_UNGUESSABLE_ID = 20
_REMEMBERED_BYTES = 16 * 2**20


class Piece(Struct, gc=False):
    """One message, and its place in the client's request. None for one that is not the client's."""

    raw: Raw
    message: Message
    place: int | None


class Turn(Struct, frozen=True):
    marks: Marks
    keys: tuple[bytes, ...]  # of what is unguessable in it
    thinks: bool


class Round(Struct):
    turn: list[Piece]  # empty in the first round
    prompt: list[Piece]
    read: Turn
    prompt_digest: bytes
    rejoined: bool = False


class Rounds:
    """Remembers what it has worked out about each message."""

    def __init__(self) -> None:
        self._turns: Memo[tuple[Message, ...], Turn] = Memo(_REMEMBERED_BYTES)

    def of(self, messages: Sequence[Raw], links: Sequence[Link]) -> list[Round]:
        groups: list[tuple[list[Piece], list[Piece]]] = [([], [])]
        for place, (raw, link) in enumerate(zip(messages, links, strict=True)):
            turn, prompt = groups[-1]
            if link.message.role != "assistant":
                prompt.append(Piece(raw, link.message, place))
            elif turn and not prompt:
                turn.append(Piece(raw, link.message, place))
            else:
                groups.append(([Piece(raw, link.message, place)], []))
        return [self._round(turn, prompt) for turn, prompt in groups]

    def rejoined(self, rounds: list[Round], reply_of: Callable[[Round], Reply | None]) -> list[Round]:
        """Some clients give each call of a reply a turn of its own, with its result between them."""
        whole, previous = rounds[:1], None
        for each in rounds[1:]:
            reply, last = reply_of(each), whole[-1]
            if reply and reply is previous and reply.interleaved and _holds_only_results(last.prompt):
                whole[-1] = self._round(last.turn + each.turn, last.prompt + each.prompt)
                whole[-1].rejoined = True
            else:
                whole.append(each)
            previous = reply
        return whole

    def read(self, messages: tuple[Message, ...]) -> Turn:
        turn = self._turns.get(messages)
        if turn is None:
            size = sum(block.size for message in messages for block in message.blocks)
            self._turns.put(messages, turn := _read_turn(messages), 2 * size + 1000)
        return turn

    def _round(self, turn: list[Piece], prompt: list[Piece]) -> Round:
        return Round(turn, prompt, self.read(tuple([piece.message for piece in turn])), prompt_digest(prompt))


def prompt_digest(prompt: Iterable[Piece]) -> bytes:
    return digest(b"".join([block.digest for piece in prompt for block in piece.message.blocks]))


def plain_keys(rounds: Sequence[Round]) -> list[bytes]:
    """For each round, a digest of all that is visible up to the end of its assistant turn."""
    keys, history = [], b""
    for each in rounds:
        keys.append(plain_key(history, each.read.marks))
        history = digest(keys[-1] + each.prompt_digest)
    return [*keys, history]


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
