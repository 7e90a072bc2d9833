"""Gives each record of a file to the format that it fits, and turns what that finds into exchanges."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from prefixkeep.captures import documents
from prefixkeep.captures.documents import Record
from prefixkeep.captures.formats.base import CannotJudge, Format, Logged, Surroundings, as_text
from prefixkeep.captures.formats.own_logs import field_at
from prefixkeep.captures.formats.pairs import Pairing, Placed, response_in
from prefixkeep.captures.formats.table import RECORD_FORMATS, TEXT_FORMATS
from prefixkeep.captures.signs import UNKNOWN_FORM, seems_to_hold_calls
from prefixkeep.findings.results import Problem
from prefixkeep.history.parse import Parser
from prefixkeep.rules.canonical import Malformed
from prefixkeep.wire.call import Call, Unchecked, Unread, app_name
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.interpreter import Interpreter
from prefixkeep.wire.routes import batch_of_results, find_route, speaks_other_api

_NO_RECORD = "not a recorded request"


class Doubted(Unread):
    """Follows an exchange that has been given to be judged, but whose record could hide an edit."""


class Noise(Problem):
    """An unreadable record with no sign of a request. In a program's log it is not reported."""


class Cursor(msgspec.Struct):
    """Where the reading is, for a caller that reads a file in parts."""

    in_parts: bool = False  # the stream is some whole lines of a file whose first lines stand alone
    lines: int = 0  # this and `exchanges` are set at the end
    exchanges: int = 0
    stood_alone: bool = True  # no line seemed to need another
    known_records: int = 0
    other_records: int = 0  # those that fit no format

    @property
    def knew_all(self) -> bool:
        return self.known_records > 0 and not self.other_records


Item = Exchange | Unread | Problem


class Dispatcher:
    def __init__(self, source: str, parser: Parser, surroundings: Surroundings, cursor: Cursor) -> None:
        self.interpreter = Interpreter(parser, source)
        self.interpreter.on_stray_result = surroundings.on_stray_result
        self.recognised = cursor.in_parts  # the file has shown itself to be a capture
        self.kind = ""  # what it is, if it turns out to hold no call
        self._source, self._surroundings, self._cursor = source, surroundings, cursor
        self._formats = [each(surroundings) for each in RECORD_FORMATS]
        self._owner: Format | None = None  # of all further records
        self._log: Format | None = None  # of those that fit no other
        self._pairing = Pairing()
        self._refusals: set[str] = set()

    @property
    def reads_text(self) -> bool:
        return isinstance(self._owner, TEXT_FORMATS)

    def try_text_formats(self, text: bytes) -> bool:
        """Says whether a text format fits. All further records are then lines of text, for that format."""
        formats = (each(self._surroundings) for each in TEXT_FORMATS)
        if found := next((each for each in formats if each.fits(text)), None):
            self._formats, self._owner, self.recognised = [found], found, True
        return found is not None

    def read_call(self, call: Call, line: int, record: bytes, size: int) -> Iterator[Item]:
        """Reads a call that needs no format. `record` is its line, if that has an id for a later response."""
        self.recognised = True
        if call.response and not self._pairing.has_requests:  # nothing waits, so it need not queue
            return self._feed(call, line)
        return self._interpret(self._pairing.add(Placed(Logged(call), line, "", record, size)))

    def name_app(self, call: Call, record: Any) -> None:
        """Takes the app's name from where `--app-field` says, if the record has one there."""
        path = self._surroundings.fields.app
        if path is not None and (name := app_name(field_at(record, path))):
            call.app = name
            self._surroundings.on_field_found(path)

    def read(self, record: Record, size: int = 2**20) -> Iterator[Item]:
        """Reads any record. `size` is about the memory that it takes."""
        value, place = record.value, _place(record)
        if isinstance(value, Malformed):
            self.recognised = True
            yield Problem(self._source, f"{place}{value}", record.line)
            return
        reading = self._owner or next((each for each in self._formats if each.fits(value)), None)
        if reading:
            yield from self._read_with(reading, record, size)
        elif self._pairing.has_requests and (answer := response_in(value, self._surroundings)):
            self._cursor.stood_alone = False
            yield from self._interpret(self._pairing.answer(answer, value, record.line, place))
        elif documents.is_cut(record, None) or record.foreign_tag:
            yield from self._read_damaged(record, None)
        else:
            if self._cursor.in_parts and response_in(value, self._surroundings):  # to an earlier part
                self._cursor.stood_alone = False
            yield from self._read_other(record, as_text(value), f"{place}{_NO_RECORD}")

    def read_broken(self, text: bytes, line: int, fault: str) -> Iterator[Item]:
        """Reads a line among JSON Lines that is no JSON."""
        record = Record(text.decode(errors="replace"), line=line)
        logs = (each for each in self._formats if each.is_among_others and not self._owner)
        if log := next((each for each in logs if each.fits(record.value)), None):
            return self._read_with(log, record)
        return self._read_other(record, text, fault)

    def settle(self) -> Iterator[Item]:
        """Yields what the formats and the pairing still hold back."""
        if unfinished := [each for each in self._formats if each in (self._log, self._owner)]:
            self._formats = []  # a format finishes once
            for each in unfinished:
                yield from self._queue(each.finish(), None)
        yield from self._interpret(self._pairing.finish())

    def stands(self, item: Item) -> bool:
        """Says whether to report an item. In a session or a program's log, other records are no problem."""
        if isinstance(item, Noise) and self._log:
            return False
        has_others = self._owner is not None or self._surroundings.fields.request is not None
        return not (has_others and isinstance(item, Problem) and item.message.endswith(_NO_RECORD))

    def _read_other(self, record: Record, text: bytes, fault: str) -> Iterator[Item]:
        self._cursor.other_records += 1
        if self._log:  # a traceback may tell why a call was refused
            yield from self._read_with(self._log, record)
        yield (Problem if documents.CAPTURE_KEY.search(text) else Noise)(self._source, fault, record.line)

    def _read_with(self, reading: Format, record: Record, size: int = 0) -> Iterator[Item]:
        self._cursor.known_records += 1
        self._cursor.stood_alone &= reading.lines_stand_alone
        if reading.takes_whole_file:
            self._owner = reading
        elif reading.is_among_others:
            self._log = reading
        try:
            entries = list(reading.read(record.value, record.document))
        except CannotJudge as error:
            self.recognised = True
            if str(error) not in self._refusals:
                self._refusals.add(str(error))
                yield Problem(self._source, str(error), None if self._owner else record.line)
            return
        except (Malformed, RecursionError, TypeError) as error:
            self.recognised = True
            yield Problem(self._source, f"{_place(record)}{error}", record.line)
            return
        self.kind = self.kind or reading.if_empty
        self.recognised |= bool(entries) or not reading.if_empty
        for each in entries:
            self.name_app(each.call, record.value)
        entry = entries[0] if entries else None
        if documents.is_cut(record, entry) or record.foreign_tag:
            yield from self._read_damaged(record, entry)
        else:
            pairable = None if self._owner or reading is self._log else record.value
            yield from self._queue(entries, pairable, record, size)

    def _read_damaged(self, record: Record, entry: Logged | None) -> Iterator[Item]:
        """Reads a record that is cut, or that has a YAML tag. Recorders mostly tag a file upload so."""
        place, is_cut = _place(record), documents.is_cut(record, entry)
        self.recognised |= is_cut and documents.opens_an_exchange(record)
        if is_cut and entry and documents.has_whole_request(record) and not record.foreign_tag:
            yield from self._queue([Logged(Call(entry.call.request, url=entry.call.url))], None, record)
        yield from self._interpret(self._pairing.finish())
        if is_cut:
            yield Problem(self._source, f"{place}{documents.CUT}", record.line)
        elif entry and _calls_claude(entry.call):
            entry.call.request = b""
            yield self.interpreter.unread(Unchecked.NO_BODY, entry.call)
        elif entry is None or batch_of_results(entry.call.url):
            self.recognised |= bool(record.number)
            message = "holds a YAML tag that is not plain data, and is not read"
            yield Problem(self._source, f"{place}{message}", record.foreign_tag)

    def _queue(
        self, entries: Iterable[Logged], pairable: Any, record: Record | None = None, size: int = 0
    ) -> Iterator[Item]:
        """`pairable` is the record's value, if a later record may hold its response."""
        line, place = (record.line, _place(record)) if record else (None, "")
        for entry in entries:
            yield from self._interpret(self._pairing.add(Placed(entry, line, place, pairable, size)))

    def _interpret(self, ready: Iterable[Placed]) -> Iterator[Item]:
        for entry, line, place, record, _ in ready:
            call = entry.call
            if entry.unread:
                yield self.interpreter.unread(entry.unread, call)
                continue
            items = list(self._feed(call, line, place))
            yield from items
            if not items and _has_lost_its_body(call, record):
                yield Problem(self._source, f"{place}{UNKNOWN_FORM}", line)
            exchange = next((item for item in items if isinstance(item, Exchange)), None)
            if entry.doubt and exchange:
                yield Doubted(
                    entry.doubt, Call(b""), exchange.model, source=self._source, index=exchange.index
                )
            if entry.response_lost and (exchange or "/messages/batches" in call.url):
                yield Problem(self._source, f"{place}the response cannot be decoded", line)

    def _feed(self, call: Call, line: int | None, place: str = "") -> Iterator[Item]:
        try:
            yield from self.interpreter.feed(call)
        except Malformed as error:
            yield Problem(self._source, f"{place}{error}", line)


def _place(record: Record) -> str:
    return f"entry {record.number}: " if record.number else ""


def _has_lost_its_body(call: Call, record: Any) -> bool:
    """Says whether a record fits a known recorder, but keeps its body or its URL somewhere else."""
    if not (isinstance(record, dict) and isinstance(call.request, bytes)):
        return False
    if batch_of_results(call.url) or speaks_other_api(call.url):
        return False
    with suppress(*documents.BROKEN_JSON):
        if msgspec.json.decode(call.request, type=dict[str, msgspec.Raw]).keys() & {"messages", "requests"}:
            return False  # The body was found. It is for another provider, or a batch that awaits results.
    return seems_to_hold_calls(io.BytesIO(as_text(record)))


def _calls_claude(call: Call) -> bool:
    if route := find_route(call.url):
        return route.model is None or "claude" in route.model or "arn:" in route.model
    if isinstance(call.response, dict) and call.response.get("type") == "message":
        return True
    return isinstance(call.request, bytes) and b'"messages"' in call.request and b"claude" in call.request
