"""Logs that have a request and its response on separate lines, or as separate entries."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from prefixkeep.captures.formats.base import Logged, Surroundings, first, unreadable
from prefixkeep.captures.formats.own_logs import field_at
from prefixkeep.captures.formats.recorders import stored_response
from prefixkeep.wire.call import Call, Unchecked

_MAX_WAITING = 64
_MAX_WAITING_BYTES = 8 * 2**20
ID_FIELDS = ("request_id", "requestId", "flow_id", "call_id", "id")


class Placed(NamedTuple):
    entry: Logged
    line: int | None
    place: str = ""
    record: Any = None  # as a value or as JSON text, for its id; empty if it has none
    size: int = 0


def response_in(record: Any, surroundings: Surroundings) -> Call | None:
    """Returns the answer in a record that holds a response and no request."""
    fields = surroundings.fields
    if not isinstance(record, dict) or first(record, "request messages") or field_at(record, fields.request):
        return None
    if stored := field_at(record, fields.response):
        surroundings.on_field_found(str(fields.response))
    stored = stored or record.get("response")
    if stored is None and first(record, "type") in ("message", "error") and first(record, "role error"):
        stored = record
    if stored is None:
        return None
    code = first(record, "status status_code response.status_code response.status")
    status = code if isinstance(code, int) else None
    return Call(b"", stored_response(first(stored, "body") or stored, status), status)


class Pairing:
    """Holds requests back, in order, for a response that may follow. It never guesses whose that is."""

    def __init__(self) -> None:
        self.has_requests = False
        self._waiting: deque[Placed] = deque()
        self._bytes = 0
        self._unanswered = 0

    def add(self, placed: Placed) -> Iterator[Placed]:
        self._waiting.append(placed)
        self._bytes += placed.size
        if _is_open(placed):
            self.has_requests = True
            self._unanswered += 1
        return self._ready()

    def answer(self, answer: Call, record: Any, line: int | None, place: str) -> Iterator[Placed]:
        candidates = [placed for placed in self._waiting if _is_open(placed)]
        own = None if "role" in record else _id_of(record)  # that would be the id of the message
        ids = [_id_of(placed.record) for placed in candidates] if own is not None else []
        if any(each is not None for each in ids) and (own in ids or self._unanswered > 1):
            candidates = [placed for placed, each in zip(candidates, ids, strict=True) if each == own]
        elif self._unanswered > 1:
            candidates = []
        self._unanswered = max(self._unanswered - 1, 0)
        if len(candidates) != 1:
            return self.add(Placed(unreadable(Unchecked.UNPAIRED, "", answer), line, place))
        call = candidates[0].entry.call
        call.response, call.status = answer.response or {}, answer.status
        return self._ready()

    def finish(self) -> Iterator[Placed]:
        self._bytes = 0
        while self._waiting:
            yield self._waiting.popleft()

    def _ready(self) -> Iterator[Placed]:
        waiting = self._waiting
        while waiting and (
            not _is_open(waiting[0])
            or len(waiting) > _MAX_WAITING
            or (len(waiting) > 1 and (self._bytes > _MAX_WAITING_BYTES or not waiting[0].record))
        ):
            self._bytes -= waiting[0].size
            yield waiting.popleft()


def _is_open(placed: Placed) -> bool:
    call = placed.entry.call
    return placed.record is not None and call.response is None and call.status is None


def _id_of(record: Any) -> Any:
    if isinstance(record, bytes):
        fields = msgspec.json.decode(record, type=dict[str, msgspec.Raw])
        return next((msgspec.json.decode(fields[name]) for name in ID_FIELDS if name in fields), None)
    return first(record, " ".join(ID_FIELDS))
