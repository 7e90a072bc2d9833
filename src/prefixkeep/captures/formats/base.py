"""What a format is: a reader of one file's records, which gives the calls that they show."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import msgspec

from prefixkeep.wire.call import Call, Unchecked

RECORD_INSTEAD = "record the requests with `prefixkeep proxy --record`"


class Logged(NamedTuple):
    call: Call
    unread: Unchecked | None = None  # why `call` is not the whole request, and must not be judged
    doubt: Unchecked | None = None  # why it can be judged, but not counted towards a pass
    response_lost: bool = False  # a body is stored, and we cannot make it out
    stream_open: bool = False  # the stored stream stops before its last event


class Fields(NamedTuple):
    """Dotted paths to the bodies in a user's own log, and to the app's name in any log."""

    request: str | None = None
    response: str | None = None
    app: str | None = None


class Surroundings(NamedTuple):
    """All that a format may know beyond its file."""

    # The content of the audited file that has one of these relative paths, the likeliest first.
    neighbour: Callable[[list[str]], bytes | None] = lambda paths: None
    fields: Fields = Fields()
    on_field_found: Callable[[str], None] = lambda path: None
    # Takes the result of a batch item that the file has not shown so far.
    on_stray_result: Callable[[str, dict[str, Any]], None] | None = None


class CannotJudge(Exception):
    """The record is of a known kind that does not show the requests. It is reported once for each file."""


class Format:
    """An instance reads one file, from its first record that fits."""

    name: ClassVar[str]
    lines_stand_alone: ClassVar[bool] = True  # so a file may be read in parts, or a line on its own
    takes_whole_file: ClassVar[bool] = False  # once a record fits, all later ones are this format's
    is_among_others: ClassVar[bool] = False  # once a record fits, it also gets all that no format fits
    if_empty: ClassVar[str] = ""  # what to call a file that it gives no call of, which is then no capture

    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings

    def fits(self, record: Any) -> bool:
        raise NotImplementedError

    def read(self, record: Any, document: Any) -> Iterable[Logged]:
        """Raises `Malformed` or `CannotJudge` for a record that cannot be used."""
        raise NotImplementedError

    def finish(self) -> Iterable[Logged]:
        return ()


class TextFormat(Format):
    """Its records are lines of text, as bytes. `fits` is asked about the beginning of the file."""

    lines_stand_alone = False
    takes_whole_file = True


def first(value: Any, paths: str) -> Any:
    """Returns the value at the first of some dotted paths that is present. "." is the value itself."""
    for path in _steps(paths):
        found = value
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        if found is not None:
            return found
    return None


@lru_cache(maxsize=512)
def _steps(paths: str) -> list[list[str]]:
    return [list(filter(None, path.split("."))) for path in paths.split()]


def text_at(value: Any, paths: str) -> str:
    found = first(value, paths)
    return found if isinstance(found, str) else ""


def as_text(record: Any) -> bytes:
    """Returns a record as text to search in, or nothing if JSON cannot hold it."""
    try:
        return record.encode() if isinstance(record, str) else msgspec.json.encode(record)
    except (TypeError, ValueError, RecursionError):
        return b""


def unreadable(reason: Unchecked, model: str, call: Call | None = None) -> Logged:
    """Returns the entry for a call of which we have only the model, and perhaps the answer."""
    stub = msgspec.json.encode({"model": model})
    return Logged(msgspec.structs.replace(call, request=stub) if call else Call(stub), reason)
