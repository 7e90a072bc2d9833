"""Reads one file of recorded traffic: finds out what holds its records, and hands those on one by one.

JSON Lines and YAML are streamed.
"""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import BinaryIO

import msgspec

from prefixkeep.captures import documents
from prefixkeep.captures.dispatch import Cursor, Dispatcher, Item
from prefixkeep.captures.documents import BROKEN_JSON, CAPTURE_KEY, Damage, Record
from prefixkeep.captures.formats import cloudwatch
from prefixkeep.captures.formats.base import Fields, Surroundings
from prefixkeep.captures.quick import QuickLines
from prefixkeep.findings.results import Problem
from prefixkeep.history.parse import Parser
from prefixkeep.support.compression import decompressed
from prefixkeep.support.regex import lazy_regex

MAX_LINE_BYTES = 64 * 2**20
MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_PROBLEMS = 1000
_SEARCHED_RECORDS = 50_000  # for a first call, before a file is taken for something else
MAX_BLANK_LINES = 100_000
_BATCH_BYTES = 2**19
_LINE_BYTES = 2**13  # about what is made of a line, however short it is

_OPENS_ARRAY = lazy_regex(rb"\s*\[\s*(?:\{|$)")
_OBJECT_LINE = lazy_regex(rb"\n(\{.*)")
_LFS_POINTER = b"version https://git-lfs"


class NotACapture(Exception):
    """The file is no capture. `obstacle` is what kept us from looking, and `kind` what it is instead."""

    def __init__(self, obstacle: str = "", kind: str = "") -> None:
        super().__init__(obstacle)
        self.obstacle, self.kind = obstacle, kind


class _TooMuch(Exception):
    pass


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
        cursor.stood_alone = False  # no later line is to be read
        yield Problem(source, str(error), reader.line or None)
    for damage in reader.damage:
        state = "cut short" if isinstance(damage, EOFError) else "damaged"
        yield Problem(
            source, f"cannot be read to its end: the compressed data is {state}", reader.line or None
        )
    yield from reader.records.settle()  # however the reading has ended
    yield from reader.records.interpreter.finish()
    cursor.lines, cursor.exchanges = reader.line, reader.records.interpreter.count


def lines_stand_alone(beginning: bytes, fields: Fields | None = None) -> bool:
    """Says whether a file may be read in parts, cut at line ends, to judge by its first whole lines."""
    cursor = Cursor()
    reader = _Reader("", Parser(), Surroundings(fields=fields or Fields()), cursor)
    try:
        for _ in reader.read(io.BytesIO(beginning)):
            pass
    except (NotACapture, _TooMuch):
        return False
    return cursor.stood_alone


class _Reader:
    def __init__(self, source: str, parser: Parser, surroundings: Surroundings, cursor: Cursor) -> None:
        self.records = Dispatcher(source, parser, surroundings, cursor)
        self.line = 0
        self.damage: list[Exception] = []  # what ended the decompression early
        self._source, self._cursor, self._quick, self._tree = source, cursor, QuickLines(parser), parser.tree
        self._has_fields = surroundings.fields.request is not None
        self._names_apps = surroundings.fields.app is not None
        self._obstacle = ""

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
            self._cursor.stood_alone = False
            items = self._read_document(head, stream)
        items = filter(self.records.stands, chain(items, self.records.settle()))
        held = self._until_recognised(items)
        if not self.records.recognised:
            raise NotACapture(self._obstacle, self.records.kind)
        problems = 0
        for item in chain(filter(self.records.stands, held), items):
            yield item
            if isinstance(item, Problem) and (problems := problems + 1) >= MAX_PROBLEMS:
                self.line = item.line or 0
                raise _TooMuch(f"stopped after {MAX_PROBLEMS} unreadable records")

    def _until_recognised(self, items: Iterator[Item]) -> list[Item]:
        """Holds items back until the file has shown itself to be a capture, since only then do they count."""
        held = []
        for item in items:
            held.append(item)
            if self.records.recognised or len(held) >= _SEARCHED_RECORDS:
                break
        return held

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
        """Takes a batch of lines through one step at a time, since the processor runs short loops faster."""
        for batch in _batches(lines):
            self._tree.make_room(
                self._tree.limit // 16
            )  # or it might forget requests that are still to be judged
            # A call counts also behind a file of another format, as after `cat *`.
            calls = [None if self._has_fields else self._quick.call(line) for _, line in batch]
            items: list[Item] = []
            for (number, line), call in zip(batch, calls, strict=True):
                if call:
                    if self._names_apps:
                        self.records.name_app(call, line.decode(errors="replace"))
                    items += self.records.read_call(
                        call, number, line if self._quick.has_ids else b"", len(line)
                    )
                elif self.records.reads_text:
                    items += self.records.read(Record(line, line=number), 0)
                else:
                    items += self._read_line(number, line)
            yield from items

    def _read_line(self, number: int, line: bytes) -> Iterator[Item]:
        try:
            document = msgspec.json.decode(line)
        except BROKEN_JSON as error:
            if cloudwatch.joints_in(line):
                yield from self._read_records(documents.json_records(line), True, number)
            elif not self.records.recognised and self.records.try_text_formats(line):
                yield from self._read_lines([(number, line)])
            else:
                self.records.recognised |= bool(CAPTURE_KEY.search(line))
                if line.endswith(b"\n") or not self.damage:  # else the damage explains it
                    yield from self.records.read_broken(line, number, documents.json_fault(error))
        else:
            for record in documents.records_of(document, number):
                yield from self.records.read(record, len(line))

    def _read_document(self, head: list[tuple[int, bytes]], stream: BinaryIO) -> Iterator[Item]:
        self.line = 0
        data = b"\n" * (head[0][0] - 1) + head[0][1]
        if len(head) > 1:
            data += b"\n" * (head[1][0] - head[0][0] - 1) * head[0][1].endswith(b"\n") + head[1][1]
        is_json = head[0][1].lstrip().startswith((b"{", b"["))
        data += stream.read(max(2**20 - len(data), 0))
        plausible = bool(CAPTURE_KEY.search(data, 0, 2**20))
        if self.records.try_text_formats(data) or (plausible and not self._obstacle and _has_banner(data)):
            whole_lines = io.BytesIO(data + stream.readline(MAX_LINE_BYTES + 1))
            yield from self._read_lines(chain(self._lines(whole_lines), self._lines(stream)))
        elif is_json:
            yield from self._read_records(documents.json_records(_whole(data, stream)), plausible)
        elif plausible:
            beginning = io.BytesIO(data)
            records = documents.yaml_records(lambda size: beginning.read(size) or stream.read(size))
            yield from self._read_records(records, plausible)

    def _read_records(
        self, records: Iterator[Record | Damage], plausible: bool, line: int | None = None
    ) -> Iterator[Item]:
        empty = True
        for record in records:
            empty = False
            if isinstance(record, Damage):
                self.records.recognised |= plausible
                self._obstacle = self._obstacle or (record.message if record.truncated else "")
                yield Problem(self._source, record.message, line or record.line)
            else:
                yield from self.records.read(record._replace(line=line) if line else record)
        self.records.recognised |= plausible and empty


def _batches(lines: Iterable[tuple[int, bytes]]) -> Iterator[list[tuple[int, bytes]]]:
    batch, size = [], 0
    try:
        for numbered in lines:
            if (length := len(numbered[1])) > MAX_LINE_BYTES:
                raise _TooMuch(f"stopped at a line of more than {MAX_LINE_BYTES >> 20} MB")
            batch.append(numbered)
            if (size := size + length + _LINE_BYTES) >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    except (OSError, _TooMuch):
        yield batch
        raise
    yield batch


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


def _has_banner(beginning: bytes) -> bool:
    """Says whether it is JSON Lines behind some other output of the program that wrote them."""
    if beginning.lstrip().startswith(b"{") or _OPENS_ARRAY.match(beginning):
        return False
    return any(map(_is_object, _OBJECT_LINE.findall(beginning)))


def _is_object(line: bytes) -> bool:
    try:
        return line.lstrip().startswith(b"{") and bool(msgspec.json.decode(line, type=dict[str, msgspec.Raw]))
    except BROKEN_JSON:
        return False
