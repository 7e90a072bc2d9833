"""What a conversation consists of. The store keeps these as JSON, so only add fields, with defaults."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from prefixkeep.conversation.errors import ConversationError
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.support.json_values import as_plain


class Setup(Struct, frozen=True):
    """The prompt and the tools, which are frozen at creation."""

    system: Any = None
    tools: list[JSON] = []


class Pending(Struct, frozen=True):
    """What goes out with the next user message."""

    instructions: tuple[str, ...] = ()
    reminders: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    tool_changes: tuple[JSON, ...] = ()
    untrusted: tuple[JSON, ...] = ()  # each a `call` and its `result`

    def after(self, sent: "Pending") -> "Pending":
        """Returns what has been added since `sent` was taken."""
        return Pending(*(getattr(self, name)[len(getattr(sent, name)) :] for name in self.__struct_fields__))

    def then(self, later: "Pending") -> "Pending":
        return Pending(*(getattr(self, name) + getattr(later, name) for name in self.__struct_fields__))

    @property
    def input(self) -> "Pending":
        """Returns the part that goes into user messages."""
        return Pending(context=self.context, untrusted=self.untrusted)


class Head(Struct, frozen=True):
    """The part that changes, and that stays small however long the history gets."""

    model: str
    params: JSON = {}
    pending: Pending = Pending()
    effort: str | None = None
    behavior: str = "error"
    sends_behavior: bool = True  # false once the endpoint has refused the setting
    late_tools: tuple[JSON, ...] = ()  # deferred, where a tool cannot be defined in a message


class Entry(Struct, frozen=True, tag="message"):
    message: JSON
    checked: bool = True  # its thinking, if any, may be bound to the prefix


class Drop(Struct, frozen=True, tag="drop"):
    """A thinking block that the model did not get to read."""

    block: str  # a digest of its signature
    path: str
    reason: str


class Snapshot(Struct, frozen=True):
    setup: Setup
    head: Head
    entries: tuple[Entry, ...] = ()
    drops: tuple[Drop, ...] = ()
    revision: int = 0

    @property
    def messages(self) -> list[JSON]:
        return [entry.message for entry in self.entries]

    def with_head(self, **changes: Any) -> "Snapshot":
        return replace(self, head=replace(self.head, **changes))

    def extended(self, entries: Iterable[Entry]) -> "Snapshot":
        return replace(self, entries=(*self.entries, *entries))


def detached(value: Any) -> Any:
    """Returns a copy as plain JSON, which shares nothing with the caller's objects."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_as_json))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ConversationError(f"this cannot be sent as JSON: {error}") from None


def checked(read: Callable[[Any], Any], value: Any, within: str = "") -> Any:
    try:
        return read(value)
    except Malformed as error:
        raise ConversationError(str(error.under(within) if within else error)) from None


def _as_json(value: Any) -> Any:
    try:
        return as_plain(value)
    except TypeError:
        if hasattr(value, "to_dict"):  # such as a tool that the SDK has made of a function
            return value.to_dict()
        if isinstance(value, Iterable) and not hasattr(value, "read"):
            return list(value)
        raise
