"""Reads one file of recorded traffic, whatever its format. JSON Lines is streamed."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from prefixkeep.captures import dialects
from prefixkeep.captures.compression import DAMAGED, decompressed
from prefixkeep.rules.canonical import MAX_NESTING, Malformed
from prefixkeep.wire.calls import Call, Interpreter, Unread
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.request import Body, Parser
from prefixkeep.wire.skipping import Skipper

MAX_LINE_BYTES = 64 * 2**20
MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_YAML_BYTES = 64 * 2**20
MAX_PROBLEMS = 1000
MAX_BLANK_LINES = 100_000

_CAPTURE_KEY = re.compile(
    rb'(?m)"(?:messages|(?:http_)?interactions|postData)\\?"|^(?:(?:http_)?interactions|requests|when):'
)
_NEXT_PRETTY_OBJECT = re.compile(rb"(?<=\n[}\]])\s*(?=[{\[])")
_OPENS_ARRAY = re.compile(rb"\s*\[\s*(?:\{|$)")
_BROKEN_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Problem(Struct):
    """Input that could not be read."""

    source: str
    message: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {self.message}" if self.line else f"{self.source}: {self.message}"


class NotACapture(Exception):
    pass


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
    version: int = dialects.CAPTURE_VERSION


_decode_line = msgspec.json.Decoder(_Line).decode
Item = Exchange | Unread | Problem


def read_capture(file: io.BufferedReader, source: str, parser: Parser) -> Iterator[Item]:
    """Raises `NotACapture`, before it yields anything, for a file that is something else."""
    reader = _Reader(source, parser)
    try:
        yield from reader.read(decompressed(file))
    except DAMAGED as error:
        yield Problem(source, f"cannot be read to its end: {error}", reader.line or None)
    except _TooMuch as error:
        yield Problem(source, str(error), reader.line or None)
    yield from reader.interpreter.finish()


class _Reader:
    def __init__(self, source: str, parser: Parser) -> None:
        self.interpreter = Interpreter(parser, source)
        self.line = 0
        self._source, self._skipper = source, parser.skipper
        self._recognised = False

    def read(self, stream: BinaryIO) -> Iterator[Item]:
        lines = self._lines(stream)
        head = [line for _, line in zip(range(2), lines, strict=False)]
        if not head:
            return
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
            raise NotACapture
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
                except _BROKEN_JSON as error:
                    self._recognised |= bool(_CAPTURE_KEY.search(line))
                    yield Problem(self._source, _json_fault(error), number)
                else:
                    yield from self._read_entries(document, number)

    def _read_document(self, head: list[tuple[int, bytes]], stream: BinaryIO) -> Iterator[Item]:
        self.line = 0
        data = b"\n" * (head[0][0] - 1) + head[0][1]
        if len(head) > 1:
            data += b"\n" * (head[1][0] - head[0][0] - 1) * head[0][1].endswith(b"\n") + head[1][1]
        is_json = head[0][1].lstrip().startswith((b"{", b"["))
        limit = MAX_DOCUMENT_BYTES if is_json else MAX_YAML_BYTES
        data += stream.read(max(2**20 - len(data), 0))
        plausible = bool(_CAPTURE_KEY.search(data, 0, 2**20))
        if not plausible and not is_json:
            return
        parts, size = [data], len(data)
        while size <= limit and (part := stream.read(2**24)):
            parts.append(part)
            size += len(part)
        if size > limit:
            raise _TooMuch(
                f"more than {limit >> 20} MB in one document; save it as JSON Lines, which has no limit"
            )
        data = b"".join(parts)
        del parts
        for document in self._json_documents(data) if is_json else self._yaml_documents(data):
            if isinstance(document, Problem):
                self._recognised |= plausible
                yield document
            elif document is not None:
                yield from self._read_entries(document, None)

    def _json_documents(self, data: bytes) -> Iterator[Any]:
        line = 1
        cuts = [match.end() for match in _NEXT_PRETTY_OBJECT.finditer(data)]  # as `jq .` prints JSON Lines
        for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
            text = data[start:end]
            try:
                yield msgspec.json.decode(text)
            except _BROKEN_JSON as error:
                offset = re.search(r"\(byte (\d+)\)", str(error))
                before = text[: int(offset[1])] if offset else text.rstrip()
                yield Problem(self._source, _json_fault(error), line + before.count(b"\n"))
            line += text.count(b"\n")

    def _yaml_documents(self, data: bytes) -> list[Any]:
        from prefixkeep.captures.safe_yaml import YamlError, load_documents

        try:
            return load_documents(data)
        except YamlError as error:
            return [Problem(self._source, str(error))]

    def _read_entries(self, document: Any, line: int | None) -> Iterator[Item]:
        entries = dialects.entries(document)
        if not entries and isinstance(document, dict) and "interactions" in document:
            self._recognised = True
        for number, entry in enumerate(entries, 1):
            place = f"entry {number}: " if entry is not document else ""
            try:
                call = dialects.read_entry(entry, document)
            except (Malformed, RecursionError, TypeError) as error:
                self._recognised = True
                yield Problem(self._source, f"{place}{error}", line)
                continue
            if call is None:
                yield Problem(self._source, f"{place}not a recorded request", line)
            else:
                self._recognised = True
                yield from self._feed(call, line, place)

    def _feed(self, call: Call, line: int | None, place: str = "") -> Iterator[Item]:
        try:
            yield from self.interpreter.feed(call)
        except Malformed as error:
            yield Problem(self._source, f"{place}{error}", line)


def _quick_call(data: bytes, skipper: Skipper) -> Call | None:
    try:
        line = skipper.decode(data, _decode_line, lambda line: (line.request or line).messages)
    except _BROKEN_JSON:
        return None
    body = line.request or line
    if body.messages is None or line.version != dialects.CAPTURE_VERSION:
        return None
    return Call(body, line.response, line.status, line.path or "", line.time, line.account or "")


def _is_object(line: bytes) -> bool:
    try:
        return line.lstrip().startswith(b"{") and bool(msgspec.json.decode(line, type=dict[str, msgspec.Raw]))
    except _BROKEN_JSON:
        return False


def _json_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"nested more than {MAX_NESTING} levels deep"
    if isinstance(error, UnicodeDecodeError):
        return "not UTF-8; save the file as UTF-8"
    return f"not valid JSON: {error}"
