"""What is kept of a reply: its bindings, and how the API's view differed from the client's.

Users' messages are not kept, since the client sends them again. A store holds these: only append fields,
with defaults.
"""

from msgspec import Struct

from prefixkeep.rules.binding import Binding
from prefixkeep.rules.canonical import JSON, digest
from prefixkeep.rules.prefix import Summary


class Marks(Struct, frozen=True, array_like=True, gc=False):
    """Three digests of an assistant turn."""

    exact: bytes = b""
    plain: bytes = b""  # without its thinking
    visible: bytes = b""  # and however its blocks are cut, ordered or written


class SentRound(Struct, array_like=True):
    """An assistant turn and the messages that answer it, as the API saw them."""

    marks: Marks
    turn: list[bytes] | None  # its messages; None if it went without thinking, or as it was returned
    as_returned: bool
    prompt: bytes  # a digest
    copy: list[bytes] | None  # the prompt's messages, if they hold something that we may put back


class View(Struct, array_like=True):
    """A request as the API saw it, less what its parent's view holds."""

    parent: bytes  # the reply that it went on from; empty at a fresh start
    end: int  # the number of rounds in the request
    rounds: list[SentRound]
    appends: list[bytes]
    trailing: int  # how many of the client's own system messages follow the appends
    betas: list[str]
    declared: list[JSON]  # deferred tools of our own declaring
    system: bytes  # this and `tools` only at a fresh start
    tools: bytes
    told: tuple[int, int, str]  # the client's `system`: what each end shares with the API's, and the rest
    reply: bytes = b""  # the message to send back; empty once the client has changed it
    reply_marks: Marks = Marks()
    witness: bytes = b""  # at a fresh start, the newest reply in the request that was recognised for certain


class Reply(Struct, array_like=True, eq=False):
    id: bytes
    root: bytes  # the reply to the latest fresh start
    bindings: dict[bytes, Binding]  # by `signature_key`
    summary: Summary | None = None
    interleaved: bool = False  # thinking follows other blocks, so splitting it is an edit
    view: View | None = None  # None if it is not to be built on, or its content was deleted
    expires: int = 0


Chain = list[tuple[Reply, View]]  # from a fresh start to some reply


def signature_key(signature: str) -> bytes:
    return digest(signature.encode())


def account_key(account: str, mark: bytes) -> bytes:
    """What a reply is looked up by. Nothing is ever found across accounts."""
    return digest(account.encode() + b"\0" + mark)
