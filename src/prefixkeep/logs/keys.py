"""The numbers by which the requests of one conversation find each other, in whatever file they are.

Two requests that share one by chance are judged side by side, which costs nothing but time.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct

from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import Malformed
from prefixkeep.rules.content import read_message
from prefixkeep.rules.prefix import ROOT, extend

# What a strand has to do with a key. These are bits, since it may have several roles.
MAKES: Final = 1  # a reply has this issued signature, or this id in a thread
REPLAYS: Final = 2  # a request refers to that
SHARES: Final = 4  # it is to be judged with all that have the key
MENTIONS: Final = 8  # the same, but only if some strand SHARES it
# These three are about a place in a conversation, and only say which files belong together.
ANSWERS: Final = 16
LACKS_ANSWER: Final = 32
FOLLOWS: Final = 64  # a turn with thinking stands there

NEARBY = 2  # exchanges, so that a side request may come between
_NULL = Raw(b"null")


class BlockOutline(Struct, gc=False):
    type: Any = None
    signature: Any = None
    data: Any = None
    tool_use_id: Any = None
    content: Raw = _NULL


class MessageOutline(Struct, gc=False):
    role: Any = None
    content: list[BlockOutline] | str = ""


_decode_outline = msgspec.json.Decoder(MessageOutline).decode


def outline_of(message: Raw) -> MessageOutline:
    """Empty for a malformed message, which is reported when its request is parsed."""
    try:
        return _decode_outline(message)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return MessageOutline()


def key_of(text: str) -> int:
    return int.from_bytes(sha256(text.encode(errors="replace")).digest()[:7])


def opening_of(messages: Sequence[Raw]) -> int:
    """The running digest before the first reply. Requests that agree in any later one agree in this."""
    link = ROOT
    try:
        for message in messages:
            link = extend(link, read_message(decode_json(bytes(message))))
    except Malformed:
        pass
    return int.from_bytes(link.digest[:7])


def words_of(message: Raw) -> bytes:
    """The digest of its first block, which may outlast an edit to the rest of it."""
    try:
        blocks = read_message(decode_json(bytes(message))).blocks
    except Malformed:
        return b""
    return blocks[0].digest if blocks else b""


def place_key(opening: int, messages_before: int) -> int:
    return opening ^ (messages_before + 1)
