"""One request and its answer. Everything that sees traffic yields these."""

from enum import StrEnum
from itertools import repeat

from msgspec import Struct

from prefixkeep.history.parse import Request
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.platforms import Platform
from prefixkeep.wire import errors
from prefixkeep.wire.paths import SAME_PATHS, Paths

_DICTS = repeat(dict)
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
    app: str = ""
    user_agent: str = ""

    # These follow from the response and the status. Set those two only through `answer`.
    content: list[JSON] | None = None  # the reply's blocks, if there was a reply and it was recorded
    refused: bool = False
    complaint: errors.Complaint | None = None
    transformations: list[JSON] | None = None

    def __post_init__(self) -> None:
        self.answer(self.response, self.status)

    def answer(self, response: JSON | None, status: int | None) -> None:
        self.response, self.status = response, status
        self.refused = status is not None and status >= 400
        self.complaint = errors.about_thinking(response) if self.refused else None
        if response is None:
            return
        content = response.get("content")
        is_reply = isinstance(content, list) and all(map(isinstance, content, _DICTS))
        self.content = content if is_reply else None
        if "input_transformations" in response:
            self.transformations = known_transformations(response)

    def own_path(self, path: str) -> str:
        """Returns a Messages-style path, such as `messages.1.content.0`, as it is in the client's body."""
        return self.paths.own(path)

    @property
    def error(self) -> str:
        return errors.error_message(self.response) if self.refused else ""


def known_transformations(response: JSON | None) -> list[JSON] | None:
    """Returns `input_transformations` less unknown types and reasons, or None if it is absent."""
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
