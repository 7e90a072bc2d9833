"""Reads one file of recorded traffic, whatever its format. JSON Lines and YAML are streamed."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import msgspec

from prefixkeep.captures import documents
from prefixkeep.captures.documents import BROKEN_JSON, Fault, Record
from prefixkeep.captures.formats import recorders
from prefixkeep.findings.results import Problem
from prefixkeep.rules.canonical import Malformed
from prefixkeep.support.compression import decompressed
from prefixkeep.wire.call import Call, Unchecked, Unread
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.interpreter import Interpreter
from prefixkeep.wire.request import Body, Parser
from prefixkeep.wire.routes import batch_of_results, find_route
from prefixkeep.wire.skipping import Skipper

MAX_LINE_BYTES = 64 * 2**20
MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_PROBLEMS = 1000
MAX_BLANK_LINES = 100_000

_CAPTURE_KEY = re.compile(
    rb'(?m)"(?:messages|(?:http_)?interactions|postData)\\?"|(?:^|\r)(?:(?:http_)?interactions|requests|when):'
)
_OPENS_ARRAY = re.compile(rb"\s*\[\s*(?:\{|$)")
_LFS_POINTER = b"version https://git-lfs"


class NotACapture(Exception):
    """`obstacle` is what kept us from seeing whether it is one."""

    def __init__(self, obstacle: str = "") -> None:
        super().__init__(obstacle)
        self.obstacle = obstacle


class _TooMuch(Exception):
    pass


class _Line(Body):
    """Our own line, or a bare request body: either way the messages are passed over just once."""

    request: Body | None = None
    response: dict[str, Any] | None = None
    status: int | None = None
    path: str | None = None
    time: str | None = None
    account: str | None = None
    version: int = recorders.CAPTURE_VERSION


_decode_line = msgspec.json.Decoder(_Line).decode
Item = Exchange | Unread | Problem


def read_capture(file: io.BufferedReader, source: str, parser: Parser) -> Iterator[Item]:
    """Raises `NotACapture`, before it yields anything, for a file that is something else."""
    reader = _Reader(source, parser)
    try:
        yield from reader.read(decompressed(file, reader.damage.append))
    except NotACapture:
        if not reader.damage:
            raise
    except OSError as error:
        yield Problem(source, f"cannot be read to its end: {error.strerror}", reader.line or None)
    except _TooMuch as error:
        yield Problem(source, str(error), reader.line or None)
    for damage in reader.damage:
        state = "cut short" if isinstance(damage, EOFError) else "damaged"
        yield Problem(
            source, f"cannot be read to its end: the compressed data is {state}", reader.line or None
        )
    yield from reader.interpreter.finish()


class _Reader:
    def __init__(self, source: str, parser: Parser) -> None:
        self.interpreter = Interpreter(parser, source)
        self.line = 0
        self.damage: list[Exception] = []  # what ended the decompression early
        self._source, self._skipper = source, parser.skipper
        self._recognised = False
        self._obstacle = ""

    def read(self, stream: BinaryIO) -> Iterator[Item]:
        lines = self._lines(stream)
        head = [line for _, line in zip(range(2), lines, strict=False)]
        if not head:
            return
        self._obstacle = _obstacle(head[0][1][:4096])
        # The first line may be the torn one.
        if not _OPENS_ARRAY.match(head[0][1]) and any(_is_object(line) for _, line in head):
            items = self._read_lines(head, lines)
        else:
            items = self._read_document(head, stream)
        held: list[Item] = []  # problems count only once the file has shown itself to be a capture
        problems = 0
        for item in items:
            held.append(item)
            if self._recognised:
                yield from held
                held = []
            problems += isinstance(item, Problem)
            if problems >= MAX_PROBLEMS:
                break
        if not self._recognised:
            raise NotACapture(self._obstacle)
        yield from held
        if problems >= MAX_PROBLEMS:
            raise _TooMuch(f"stopped after {MAX_PROBLEMS} unreadable records")

    def _lines(self, stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
        last_with_text = 0
        while line := stream.readline(MAX_LINE_BYTES + 1):
            self.line += 1
            line = line.removeprefix(codecs.BOM_UTF8)
            if line and not line.isspace():
                last_with_text = self.line
                yield self.line, line
            elif self.line - last_with_text > MAX_BLANK_LINES or len(line) > MAX_LINE_BYTES:
                raise _TooMuch("stopped at an implausible amount of blank space")

    def _read_lines(self, head: list[tuple[int, bytes]], rest: Iterator[tuple[int, bytes]]) -> Iterator[Item]:
        for lines in (head, rest):
            for number, line in lines:
                if len(line) > MAX_LINE_BYTES:
                    raise _TooMuch(f"stopped at a line of more than {MAX_LINE_BYTES >> 20} MB")
                if call := _quick_call(line, self._skipper):
                    self._recognised = True
                    yield from self._feed(call, number)
                    continue
                try:
                    document = msgspec.json.decode(line)
                except BROKEN_JSON as error:
                    self._recognised |= bool(_CAPTURE_KEY.search(line))
                    if line.endswith(b"\n") or not self.damage:  # else the damage explains it
                        yield Problem(self._source, documents.json_fault(error), number)
                else:
                    for record in documents.records_of(document, number):
                        yield from self._read_record(record)

    def _read_document(self, head: list[tuple[int, bytes]], stream: BinaryIO) -> Iterator[Item]:
        self.line = 0
        data = b"\n" * (head[0][0] - 1) + head[0][1]
        if len(head) > 1:
            data += b"\n" * (head[1][0] - head[0][0] - 1) * head[0][1].endswith(b"\n") + head[1][1]
        is_json = head[0][1].lstrip().startswith((b"{", b"["))
        data += stream.read(max(2**20 - len(data), 0))
        plausible = bool(_CAPTURE_KEY.search(data, 0, 2**20))
        if is_json:
            records = documents.json_records(_whole(data, stream))
        elif plausible:
            beginning = io.BytesIO(data)
            records = documents.yaml_records(lambda size: beginning.read(size) or stream.read(size))
        else:
            return
        empty = True
        for record in records:
            empty = False
            if isinstance(record, Fault):
                self._recognised |= plausible
                self._obstacle = self._obstacle or (record.message if record.truncated else "")
                yield Problem(self._source, record.message, record.line)
            else:
                yield from self._read_record(record)
        self._recognised |= plausible and empty

    def _read_record(self, record: Record) -> Iterator[Item]:
        place = f"entry {record.number}: " if record.number else ""
        try:
            entry = recorders.read_entry(record.value, record.document)
        except (Malformed, RecursionError, TypeError) as error:
            self._recognised = True
            yield Problem(self._source, f"{place}{error}", record.line)
            return
        self._recognised |= entry is not None
        if documents.is_cut(record, entry):
            self._recognised |= documents.opens_an_exchange(record)
            if entry and documents.has_whole_request(record) and not record.foreign_tag:
                yield from self._feed(Call(entry.call.request, url=entry.call.url), record.line, place)
            yield Problem(self._source, f"{place}{documents.CUT}", record.line)
        elif record.foreign_tag:
            yield from self._skip_tagged(record, entry.call if entry else None, place)
        elif entry is None:
            yield Problem(self._source, f"{place}not a recorded request", record.line)
        else:
            items = list(self._feed(entry.call, record.line, place))
            yield from items
            for_claude = "/messages/batches" in entry.call.url or any(isinstance(i, Exchange) for i in items)
            if entry.response_lost and for_claude:
                yield Problem(self._source, f"{place}the response cannot be decoded", record.line)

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
        try:
            yield from self.interpreter.feed(call)
        except Malformed as error:
            yield Problem(self._source, f"{place}{error}", line)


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


def _quick_call(data: bytes, skipper: Skipper) -> Call | None:
    try:
        line = skipper.decode(data, _decode_line, lambda line: (line.request or line).messages)
    except BROKEN_JSON:
        return None
    body = line.request or line
    if body.messages is None or line.version != recorders.CAPTURE_VERSION:
        return None
    return Call(body, line.response, line.status, line.path or "", line.time, line.account or "")


def _is_object(line: bytes) -> bool:
    try:
        return line.lstrip().startswith(b"{") and bool(msgspec.json.decode(line, type=dict[str, msgspec.Raw]))
    except BROKEN_JSON:
        return False
