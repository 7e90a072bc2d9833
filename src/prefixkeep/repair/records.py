"""What is kept of a reply: its bindings, and how the API's view of its request differed from the client's.

A store holds these, so only append fields, with defaults.
"""

from typing import NamedTuple

from msgspec import Struct

from prefixkeep.rules.binding import Binding
from prefixkeep.rules.canonical import JSON, digest
from prefixkeep.rules.prefix import Summary


class TurnDigests(Struct, frozen=True, array_like=True, gc=False):
    exact: bytes = b""
    plain: bytes = b""  # without its thinking
    visible: bytes = b""  # and however its blocks are cut, ordered or written


class SentRound(Struct, array_like=True):
    """An assistant turn and the messages that answer it, as the API saw them."""

    digests: TurnDigests
    turn: list[bytes] | None  # its messages; None if it went without thinking, or as it was returned
    as_returned: bool
    prompt: bytes  # a digest of the answering messages
    outline: list[bytes] | None  # what we may have to put back into those; see `outlines`
    is_repeat: bool = False  # its system message was left out, since an earlier one says the same


class SentRequest(Struct, array_like=True):
    """A request as the API saw it, less what the request of its parent holds."""

    parent: bytes  # the reply that it went on from; empty at a fresh start
    end: int  # the number of rounds in the request
    rounds: list[SentRound]
    appends: list[bytes]
    trailing: int  # how many of the client's own system messages follow the appends
    betas: list[str]
    declared: list[JSON]  # deferred tools of our own declaring
    system: bytes  # this and `tools` only at a fresh start
    tools: bytes
    client_system: tuple[int, int, str]  # what each end shares with the prompt at the fresh start; the rest
    reply: bytes = b""  # the message to send back; empty once the client has changed it
    reply_digests: TurnDigests = TurnDigests()
    witness: bytes = b""  # at a fresh start, the newest reply in the request that had an unguessable mark
    fixed_system: str | None = None  # at a fresh start that moves parts, the prompt without them
    merged: list[bytes] | None = None  # digests of the system messages that the client has merged into it
    user_text: list[str] = []  # what we added to the newest user message
    versions: dict[int, bytes] = {}  # by round, a digest of the changed parts that the model has been told


class StoredReply(Struct, array_like=True, eq=False):
    id: bytes
    root: bytes  # the reply to the latest fresh start
    bindings: dict[bytes, Binding]  # by the key of their signature
    summary: Summary | None = None
    interleaved: bool = False  # thinking follows other blocks, so splitting it is an edit
    request: SentRequest | None = None  # None if it is not to be built on, or its content was erased
    expires: int = 0
    repaired: bool = True  # the API did not get the client's own request
    refused: list[str] = []  # the additions that the API has refused in this conversation


class Scope(NamedTuple):
    """Whose replies a request may be given. Nothing is ever found across scopes."""

    account: str
    user: bytes  # a digest; empty where requests name no end user

    def account_key(self, key: bytes) -> bytes:
        """Returns what a store of version 1, which knew no end users, filed this key under."""
        return digest(self.account.encode() + b"\0" + key)

    def user_key(self, account_key: bytes) -> bytes:
        return digest(account_key + b"\1" + self.user)


def key_of(mark: str) -> bytes:
    """Returns what a reply is found by, for a signature or a call's id."""
    return digest(mark.encode())


def user_digest(user_id: str) -> bytes:
    return digest(b"prefixkeep end user " + user_id.encode(errors="replace")) if user_id else b""
