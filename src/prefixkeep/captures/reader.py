"""Reads one file of recorded traffic, whatever its format. JSON Lines and YAML are streamed."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, BinaryIO

import msgspec

from prefixkeep.captures import documents
from prefixkeep.captures.documents import BROKEN_JSON, Fault, Record
from prefixkeep.captures.formats import cloudwatch
from prefixkeep.captures.formats.base import CannotJudge, Entry, Format, Surroundings
from prefixkeep.captures.formats.pairs import Pairing, Placed, response_in
from prefixkeep.captures.formats.table import RECORD_FORMATS, TEXT_FORMATS
from prefixkeep.captures.quick import QuickLines
from prefixkeep.findings.results import Problem
from prefixkeep.rules.canonical import Malformed
from prefixkeep.support.compression import decompressed
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.call import Call, Unchecked, Unread
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.interpreter import Interpreter
from prefixkeep.wire.request import Parser
from prefixkeep.wire.routes import batch_of_results, find_route

MAX_LINE_BYTES = 64 * 2**20
MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_PROBLEMS = 1000
_SEARCHED_RECORDS = 50_000  # for a first call, before a file is taken for something else
MAX_BLANK_LINES = 100_000

_CAPTURE_KEY = lazy_regex(
    rb'(?m)"(?:messages|ModelInvocationLog|(?:http_)?interactions|postData)\\?"|(?:^|\r)(?:(?:http_)?interactions|requests|when):'
)
_OPENS_ARRAY = lazy_regex(rb"\s*\[\s*(?:\{|$)")
_NO_RECORD = "not a recorded request"
_LFS_POINTER = b"version https://git-lfs"


class NotACapture(Exception):
    """`obstacle` is what kept us from seeing whether it is one. `kind` is what it is instead."""

    def __init__(self, obstacle: str = "", kind: str = "") -> None:
        super().__init__(obstacle)
        self.obstacle, self.kind = obstacle, kind


class Doubted(Unread):
    """Follows an exchange that has been given to be judged, but whose record could hide an edit."""


class _TooMuch(Exception):
    pass


class Cursor(msgspec.Struct):
    """Where the reading is, for a caller that reads a file in parts or parses its requests later."""

    in_parts: bool = False  # the stream is some whole lines of a file whose first lines stand alone
    line: int | None = None  # of the call that is being interpreted
    place: str = ""
    lines: int = 0  # this and the rest are set at the end
    exchanges: int = 0
    stood_alone: bool = True  # no line seemed to need another


Item = Exchange | Unread | Problem


def read_capture(
    file: io.BufferedReader,
    source: str,
    parser: Parser,
    surroundings: Surroundings | None = None,
    cursor: Cursor | None = None,
) -> Iterator[Item]:
    """Raises `NotACapture`, before it yields anything, for a file that is something else."""
    cursor = cursor or Cursor()
    reader = _Reader(source, parser, surroundings or Surroundings(), cursor)
    try:
        yield from reader.read(file if cursor.in_parts else decompressed(file, reader.damage.append))
    except NotACapture:
        if not reader.damage:
            raise
    except OSError as error:
        yield Problem(source, f"cannot be read to its end: {error.strerror}", reader.line or None)
    except _TooMuch as error:
        reader.lines_stand_alone = False  # no later line is to be read
        yield Problem(source, str(error), reader.line or None)
    for damage in reader.damage:
        state = "cut short" if isinstance(damage, EOFError) else "damaged"
        yield Problem(
            source, f"cannot be read to its end: the compressed data is {state}", reader.line or None
        )
    yield from reader.finish()
    cursor.lines, cursor.exchanges = reader.line, reader.interpreter.count
    cursor.stood_alone = reader.lines_stand_alone


def lines_stand_alone(beginning: bytes, surroundings: Surroundings | None = None) -> bool:
    """Whether a file may be read in parts, cut at line ends, to judge by its first whole lines."""
    reader = _Reader("", Parser(), Surroundings(fields=(surroundings or Surroundings()).fields), Cursor())
    try:
        for _ in reader.read(io.BytesIO(beginning)):
            pass
    except (NotACapture, _TooMuch):
        return False
    return reader.lines_stand_alone


class _Reader:
    def __init__(self, source: str, parser: Parser, surroundings: Surroundings, cursor: Cursor) -> None:
        self.interpreter = Interpreter(parser, source)
        self.interpreter.on_stray_result = surroundings.on_stray_result
        self.line = 0
        self.damage: list[Exception] = []  # what ended the decompression early
        self._source, self._quick = source, QuickLines(parser.skipper)
        self._cursor, self._recognised = cursor, cursor.in_parts
        self._obstacle = self._kind = ""
        self.lines_stand_alone = True
        self._surroundings = surroundings
        self._formats = [each(surroundings) for each in RECORD_FORMATS]
        self._owner: Format | None = None  # of all further records
        self._pairing = Pairing()
        self._refusals: set[str] = set()

    def read(self, stream: BinaryIO) -> Iterator[Item]:
        lines = self._lines(stream)
        head = [line for _, line in zip(range(2), lines, strict=False)]
        if not head:
            return
        self._obstacle = _obstacle(head[0][1][:4096])
        # The first line may be the torn one.
        if self._cursor.in_parts or (
            not _OPENS_ARRAY.match(head[0][1]) and any(_is_object(line) for _, line in head)
        ):
            items = self._read_lines(chain(head, lines))
        else:
            self.lines_stand_alone = False
            items = self._read_document(head, stream)
        items = chain(items, self._settle())
        held: list[Item] = []  # problems count only once the file has shown itself to be a capture
        problems = 0
        for item in filter(self._stands, items):
            if self._recognised or problems < MAX_PROBLEMS:
                held.append(item)
            if self._recognised:
                yield from filter(self._stands, held)
                held = []
            problems += isinstance(item, Problem)
            if problems >= (MAX_PROBLEMS if self._recognised else _SEARCHED_RECORDS):
                break
        if not self._recognised:
            raise NotACapture(self._obstacle, self._kind)
        yield from filter(self._stands, held)
        if problems >= MAX_PROBLEMS:
            raise _TooMuch(f"stopped after {MAX_PROBLEMS} unreadable records")

    def finish(self) -> Iterator[Item]:
        """What is still held back, however the reading has ended."""
        yield from self._settle()
        yield from self.interpreter.finish()

    def _settle(self) -> Iterator[Item]:
        owner = self._owner
        if owner in self._formats:
            self._formats = []  # a format finishes once
            yield from self._queue(owner.finish(), None)
        yield from self._interpret(self._pairing.finish())

    def _stands(self, item: Item) -> bool:
        """A session or a program's log also has records that are no calls."""
        has_others = self._owner is not None or self._surroundings.fields.request is not None
        return not (has_others and isinstance(item, Problem) and item.message.endswith(_NO_RECORD))

    def _lines(self, stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
        last_with_text = 0
        while line := stream.readline(MAX_LINE_BYTES + 1):
            self.line += 1
            line = line.removeprefix(codecs.BOM_UTF8)
            if line[:1].isdigit():
                line = cloudwatch.without_stamp(line)
            if line and not line.isspace():
                last_with_text = self.line
                yield self.line, line
            elif self.line - last_with_text > MAX_BLANK_LINES or len(line) > MAX_LINE_BYTES:
                raise _TooMuch("stopped at an implausible amount of blank space")

    def _read_lines(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[Item]:
        has_fields = self._surroundings.fields.request is not None
        for number, line in lines:
            if len(line) > MAX_LINE_BYTES:
                raise _TooMuch(f"stopped at a line of more than {MAX_LINE_BYTES >> 20} MB")
            # A call counts also behind a file of another format, as after `cat *`.
            if not has_fields and b"{" in line[:64] and (call := self._quick.call(line)):
                self._recognised = True
                if call.response and not self._pairing.has_requests:  # nothing waits, so it need not queue
                    yield from self._feed(call, number)
                else:
                    placed = Placed(Entry(call), number, "", line if self._quick.has_ids else b"", len(line))
                    yield from self._interpret(self._pairing.add(placed))
            elif self._owner and isinstance(self._owner, TEXT_FORMATS):
                yield from self._read_with(self._owner, Record(line, line=number))
            else:
                yield from self._read_line(number, line)

    def _read_line(self, number: int, line: bytes) -> Iterator[Item]:
        try:
            document = msgspec.json.decode(line)
        except BROKEN_JSON as error:
            if cloudwatch.joints_in(line):
                yield from self._read_records(documents.json_records(line), True, number)
            elif not self._recognised and self._give_to_text_format(line):
                yield from self._read_lines([(number, line)])
            else:
                self._recognised |= bool(_CAPTURE_KEY.search(line))
                if line.endswith(b"\n") or not self.damage:  # else the damage explains it
                    yield Problem(self._source, documents.json_fault(error), number)
        else:
            for record in documents.records_of(document, number):
                yield from self._read_record(record, len(line))

    def _give_to_text_format(self, text: bytes) -> bool:
        formats = (each(self._surroundings) for each in TEXT_FORMATS)
        if found := next((each for each in formats if each.fits(text)), None):
            self._formats, self._owner, self._recognised = [found], found, True
        return found is not None

    def _read_document(self, head: list[tuple[int, bytes]], stream: BinaryIO) -> Iterator[Item]:
        self.line = 0
        data = b"\n" * (head[0][0] - 1) + head[0][1]
        if len(head) > 1:
            data += b"\n" * (head[1][0] - head[0][0] - 1) * head[0][1].endswith(b"\n") + head[1][1]
        is_json = head[0][1].lstrip().startswith((b"{", b"["))
        data += stream.read(max(2**20 - len(data), 0))
        plausible = bool(_CAPTURE_KEY.search(data, 0, 2**20))
        if self._give_to_text_format(data):
            whole_lines = io.BytesIO(data + stream.readline(MAX_LINE_BYTES + 1))
            yield from self._read_lines(chain(self._lines(whole_lines), self._lines(stream)))
        elif is_json:
            yield from self._read_records(documents.json_records(_whole(data, stream)), plausible)
        elif plausible:
            beginning = io.BytesIO(data)
            records = documents.yaml_records(lambda size: beginning.read(size) or stream.read(size))
            yield from self._read_records(records, plausible)

    def _read_records(
        self, records: Iterator[Record | Fault], plausible: bool, line: int | None = None
    ) -> Iterator[Item]:
        empty = True
        for record in records:
            empty = False
            if isinstance(record, Fault):
                self._recognised |= plausible
                self._obstacle = self._obstacle or (record.message if record.truncated else "")
                yield Problem(self._source, record.message, line or record.line)
            else:
                yield from self._read_record(record._replace(line=line) if line else record)
        self._recognised |= plausible and empty

    def _read_record(self, record: Record, size: int = 2**20) -> Iterator[Item]:
        """`size` is about what it takes to keep the record."""
        value, place = record.value, _place(record)
        if isinstance(value, Malformed):
            self._recognised = True
            yield Problem(self._source, f"{place}{value}", record.line)
            return
        reading = self._owner or next((each for each in self._formats if each.fits(value)), None)
        if reading:
            yield from self._read_with(reading, record, size)
        elif self._pairing.has_requests and (answer := response_in(value, self._surroundings)):
            self.lines_stand_alone = False
            yield from self._interpret(self._pairing.answer(answer, value, record.line, place))
        elif documents.is_cut(record, None) or record.foreign_tag:
            yield from self._read_damaged(record, None)
        else:
            if self._cursor.in_parts and response_in(value, self._surroundings):  # to an earlier part
                self.lines_stand_alone = False
            yield Problem(self._source, f"{place}{_NO_RECORD}", record.line)

    def _read_with(self, reading: Format, record: Record, size: int = 0) -> Iterator[Item]:
        self.lines_stand_alone &= reading.lines_stand_alone
        if reading.takes_whole_file:
            self._owner = reading
        try:
            entries = list(reading.read(record.value, record.document))
        except CannotJudge as error:
            self._recognised = True
            if str(error) not in self._refusals:
                self._refusals.add(str(error))
                yield Problem(self._source, str(error), None if self._owner else record.line)
            return
        except (Malformed, RecursionError, TypeError) as error:
            self._recognised = True
            yield Problem(self._source, f"{_place(record)}{error}", record.line)
            return
        self._kind = self._kind or reading.if_empty
        self._recognised |= bool(entries) or not reading.if_empty
        entry = entries[0] if entries else None
        if documents.is_cut(record, entry) or record.foreign_tag:
            yield from self._read_damaged(record, entry)
        else:
            yield from self._queue(entries, None if self._owner else record.value, record, size)

    def _read_damaged(self, record: Record, entry: Entry | None) -> Iterator[Item]:
        place = _place(record)
        if documents.is_cut(record, entry):
            self._recognised |= documents.opens_an_exchange(record)
            if entry and documents.has_whole_request(record) and not record.foreign_tag:
                yield from self._queue([Entry(Call(entry.call.request, url=entry.call.url))], None, record)
            yield from self._interpret(self._pairing.finish())
            yield Problem(self._source, f"{place}{documents.CUT}", record.line)
        else:
            yield from self._interpret(self._pairing.finish())
            yield from self._skip_tagged(record, entry.call if entry else None, place)

    def _queue(
        self, entries: Iterable[Entry], pairable: Any, record: Record | None = None, size: int = 0
    ) -> Iterator[Item]:
        """`pairable` is the record's value, if a later record may hold its response."""
        line, place = (record.line, _place(record)) if record else (None, "")
        for entry in entries:
            yield from self._interpret(self._pairing.add(Placed(entry, line, place, pairable, size)))

    def _interpret(self, ready: Iterable[Placed]) -> Iterator[Item]:
        for entry, line, place, _, _ in ready:
            call = entry.call
            if entry.unread:
                yield self.interpreter.unread(entry.unread, call)
                continue
            items = list(self._feed(call, line, place))
            yield from items
            exchange = next((item for item in items if isinstance(item, Exchange)), None)
            if entry.doubt and exchange:
                yield Doubted(
                    entry.doubt, Call(b""), exchange.model, source=self._source, index=exchange.index
                )
            if entry.response_lost and (exchange or "/messages/batches" in call.url):
                yield Problem(self._source, f"{place}the response cannot be decoded", line)

    def _skip_tagged(self, record: Record, call: Call | None, place: str) -> Iterator[Item]:
        """Recorders tag what they cannot store as plain data, which is mostly a file upload."""
        if call and _calls_claude(call):
            call.request = b""
            yield self.interpreter.unread(Unchecked.NO_BODY, call)
        elif call is None or batch_of_results(call.url):
            self._recognised |= bool(record.number)
            message = "holds a YAML tag that is not plain data, and is not read"
            yield Problem(self._source, f"{place}{message}", record.foreign_tag)

    def _feed(self, call: Call, line: int | None, place: str = "") -> Iterator[Item]:
        self._cursor.line, self._cursor.place = line, place
        try:
            yield from self.interpreter.feed(call)
        except Malformed as error:
            yield Problem(self._source, f"{place}{error}", line)


def _place(record: Record) -> str:
    return f"entry {record.number}: " if record.number else ""


def _whole(beginning: bytes, stream: BinaryIO) -> bytes:
    parts, size = [beginning], len(beginning)
    while size <= MAX_DOCUMENT_BYTES and (part := stream.read(2**24)):
        parts.append(part)
        size += len(part)
    if size > MAX_DOCUMENT_BYTES:
        raise _TooMuch(f"more than {MAX_DOCUMENT_BYTES >> 20} MB in one document; JSON Lines has no limit")
    return b"".join(parts)


def _obstacle(beginning: bytes) -> str:
    if beginning.startswith(_LFS_POINTER):
        return "a Git LFS pointer in place of the file; run `git lfs pull`"
    with suppress(UnicodeDecodeError):
        if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(beginning):
            return ""
    return "neither UTF-8 text, gzip nor zstd; unpack it, or save it as UTF-8"


def _calls_claude(call: Call) -> bool:
    if route := find_route(call.url):
        return route.model is None or "claude" in route.model or "arn:" in route.model
    if isinstance(call.response, dict) and call.response.get("type") == "message":
        return True
    return isinstance(call.request, bytes) and b'"messages"' in call.request and b"claude" in call.request


def _is_object(line: bytes) -> bool:
    try:
        return line.lstrip().startswith(b"{") and bool(msgspec.json.decode(line, type=dict[str, msgspec.Raw]))
    except BROKEN_JSON:
        return False
