"""One request and its answer. Everything that sees traffic yields these."""

from enum import StrEnum
from itertools import repeat

from msgspec import Struct

from prefixkeep.history.parse import Request
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.platforms import Platform
from prefixkeep.wire import errors
from prefixkeep.wire.paths import SAME_PATHS, Paths

_KNOWN_TYPES = ("thinking_dropped", "thinking_mismatch_allowed")
_KNOWN_REASONS = tuple(f"{name}_binding_mismatch" for name in ("organization", "end_user", "model", "prefix"))


class Kind(StrEnum):
    MESSAGE = "message"
    COUNT = "count"
    BATCH = "batch"


class Exchange(Struct):
    request: Request
    model: str
    response: JSON | None = None
    status: int | None = None
    kind: Kind = Kind.MESSAGE
    platform: Platform = Platform.API
    account: str = ""
    time: str | None = None
    source: str = ""
    index: int = 0
    seen_before: bool = False  # a batch item that was counted when it was sent, now with its result
    paths: Paths = SAME_PATHS
    batch_item: str = ""  # the ids of its batch and of itself, where it is an item of one

    def own_path(self, path: str) -> str:
        """A Messages-style path, such as `tools` or `messages.1.content.0`, in the client's own body."""
        return self.paths.own(path)

    @property
    def content(self) -> list[JSON] | None:
        """The reply's blocks, if there was a reply and it was recorded."""
        content = (self.response or {}).get("content")
        if isinstance(content, list) and all(map(isinstance, content, repeat(dict))):
            return content
        return None

    @property
    def refused(self) -> bool:
        return self.status is not None and self.status >= 400

    @property
    def error(self) -> str:
        return errors.error_message(self.response) if self.refused else ""

    @property
    def complaint(self) -> errors.Complaint | None:
        return errors.about_thinking(self.response) if self.refused else None

    @property
    def transformations(self) -> list[JSON] | None:
        return known_transformations(self.response)


def known_transformations(response: JSON | None) -> list[JSON] | None:
    """`input_transformations` without entries of an unknown type or reason; None if it is absent."""
    entries = (response or {}).get("input_transformations")
    if not isinstance(entries, list):
        return None
    return [
        entry
        for entry in entries
        if isinstance(entry, dict)
        and entry.get("type") in _KNOWN_TYPES
        and entry.get("reason") in _KNOWN_REASONS
    ]
