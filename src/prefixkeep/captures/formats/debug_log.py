"""The Python SDK's debug log, which has each request's options as a repr, and no response bodies."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from prefixkeep.captures.formats.base import (
    CannotJudge,
    Format,
    Logged,
    Surroundings,
    TextFormat,
    as_text,
    text_at,
    unreadable,
)
from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import Malformed
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.call import Call, Unchecked
from prefixkeep.wire.errors import INVALID, about_thinking
from prefixkeep.wire.routes import find_route, speaks_other_api

_OPTIONS = b"Request options: {'"
_POST = _OPTIONS + b"method': 'post'"
_WRAPPED_RESPONSE = lazy_regex(rb'HTTP Response: [A-Z]+ \S+ \\*"\d{3}')
# Whatever the logger's format, nothing before it opens a string or an object.
_OWN_LINE = lazy_regex(rb"""(?![ \t])[^"'{]{0,300}?""" + re.escape(_OPTIONS))
_ENDING = lazy_regex(
    rb"""[^\n"'{]{0,300}?(?:HTTP Response: (\w+) (\S+) "(\d{3})"""
    rb"""|Encountered (?:Exception|\w+\.TimeoutException))"""
)
# A string may lack its closing quote. Otherwise each quote inside a cut one would start a new search.
_STRING = r"""'[^'\\]*+(?:\\.[^'\\]*+)*+'?|"[^"\\]*+(?:\\.[^"\\]*+)*+"?"""
_STRING_OR_OBJECT = lazy_regex(rf"({_STRING})|<(?:[^<>]|<[^<>]*+>)*+>")
_TARGET = lazy_regex(r"\{'method': '(\w+)', 'url': '([^']*)'")
_WRAPPED_LEVELS = 3
_NOT_A_LITERAL = (SyntaxError, ValueError, TypeError, MemoryError, RecursionError)


class SdkDebugLog(TextFormat):
    name = "the Python SDK's debug log"

    _latest: Logged | None = None
    _in_flight = 0
    _unanswered = 0  # unlike `_in_flight` it counts failed calls, since any library may have logged a failure
    _has_answers = False
    _overlapping = False  # several calls are in flight, so a status could be that of any of them

    def fits(self, record: Any) -> bool:
        return _OPTIONS in record and any(_OWN_LINE.match(_unwrapped(line)) for line in record.splitlines())

    def read(self, record: Any, document: Any) -> Iterator[Logged]:
        for line in record.splitlines():  # a progress bar ends its own with a carriage return
            yield from self._read_line(_unwrapped(line))

    def _read_line(self, record: bytes) -> Iterator[Logged]:
        if (at := record.find(_OPTIONS)) >= 0:
            yield from self.finish()
            self._latest = _entry(record[record.index(b"{", at) :].decode(errors="replace").rstrip())
            self._overlapping = self._in_flight > 0
            self._in_flight += 1
            self._unanswered += 1
        elif ending := _ENDING.match(record):
            self._in_flight = max(self._in_flight - 1, 0)
            status = int(ending[3] or 500)
            if ending[3] and self._has_lost(ending[1], ending[2]):
                yield unreadable(Unchecked.NO_BODY, "", Call(b"", status=status))
            elif not self._overlapping and self._latest and self._latest.call.status is None:
                self._latest.call.status = status
            elif status in INVALID and b"/chat/completions" not in record:
                yield unreadable(Unchecked.UNPAIRED, "", Call(b"", status=status))
        elif b"`" in record or b"cannot be modified" in record:
            yield from self._note_complaint(record.decode(errors="replace"))

    def finish(self) -> list[Logged]:
        latest, self._latest = self._latest, None
        return [latest] if latest else []

    def _has_lost(self, method: bytes, url: bytes) -> bool:
        """Says whether this response's request is missing, as when the journal leaves out a long line.

        The first response does not count, since a log may begin in the middle of a call.
        """
        is_first, self._has_answers = not self._has_answers, True
        if self._unanswered:
            self._unanswered -= 1
            return False
        return not is_first and method == b"POST" and find_route(url.decode(errors="replace")) is not None

    def _note_complaint(self, line: str) -> Iterator[Logged]:
        """Takes a 400 about thinking from the program's own output, since the SDK logs no error's text."""
        if not (complaint := about_thinking(line)) or "400" not in line:
            return
        response = {"error": {"message": f"{complaint.path}: {complaint.phrase}"}}
        if self._latest and self._latest.call.status == 400:
            self._latest.call.response = response
        elif self._overlapping:
            yield unreadable(Unchecked.UNPAIRED, "", Call(b"", response, 400))


class WrappedDebugLog(Format):
    """Reads the debug log where a JSON logger, Docker or a log service has made a record of each line."""

    name = SdkDebugLog.name
    lines_stand_alone = False
    is_among_others = True

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._log = SdkDebugLog(surroundings)

    def fits(self, record: Any) -> bool:
        return any(tells_of_call(text) and _is_own(_unwrapped(text)) for text in _texts_in(record))

    def read(self, record: Any, document: Any) -> Iterator[Logged]:
        texts = list(_texts_in(record))
        # A logger may have a line twice, as loguru has it with its prefix and without.
        own = next((text for text in texts if _is_own(_unwrapped(text))), None)
        for text in [own] if own else texts:
            yield from self._log.read(text, document)

    def finish(self) -> list[Logged]:
        return self._log.finish()


class BuriedDebugLog(Format):
    """Reports a log that is wrapped in an unknown way. Skipping its file could let its folder pass."""

    name = SdkDebugLog.name

    def fits(self, record: Any) -> bool:
        return _POST in as_text(record)

    def read(self, record: Any, document: Any) -> list[Logged]:
        raise CannotJudge(f"{self.name}, wrapped in a way that is not read; export its lines as text")


def tells_of_call(text: bytes) -> bool:
    """Says whether the text holds a line of the log, however it is wrapped."""
    return _OPTIONS in text or (b"HTTP Response: " in text and bool(_WRAPPED_RESPONSE.search(text)))


def _is_own(text: bytes) -> bool:
    return bool(_OWN_LINE.match(text) or _ENDING.match(text))


def _unwrapped(line: bytes) -> bytes:
    """Returns the log's own line, if this one holds it in JSON. Anything may stand before that."""
    if _is_own(line) or not tells_of_call(line):
        return line
    try:
        record = decode_json(line[line.find(b"{") :])
    except Malformed:
        return line
    return next(filter(_is_own, map(_unwrapped, _texts_in(record))), line)


def _texts_in(value: Any, depth: int = 0) -> Iterator[bytes]:
    if isinstance(value, str):
        yield value.encode(errors="replace")
    elif isinstance(value, list) and value and isinstance(value[0], int):  # journald's form for coloured text
        with suppress(TypeError, ValueError):
            yield bytes(value)
    elif isinstance(value, dict) and depth < _WRAPPED_LEVELS:
        for item in value.values():
            yield from _texts_in(item, depth + 1)


def _entry(options: str) -> Logged | None:
    target = _TARGET.match(options)
    if target is None:
        return unreadable(Unchecked.ABRIDGED, "")
    method, url = target.groups()
    if method.lower() != "post" or not (find_route(url) or speaks_other_api(url)):
        return None
    try:
        return Logged(Call(_body(options), url=url))
    except _NOT_A_LITERAL:
        if speaks_other_api(url) and "claude" not in options:
            return None
        return unreadable(Unchecked.ABRIDGED, "", Call(b"", url=url))


def _body(options: str) -> bytes:
    """Parses the repr and takes its literals. Nothing is run, and the headers are never looked at."""
    source = _STRING_OR_OBJECT.sub(lambda match: match[1] or "unknown", options)
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, mode="eval").body
    if not isinstance(tree, ast.Dict):
        raise ValueError
    parts = {
        key.value: ast.literal_eval(value)
        for key, value in zip(tree.keys, tree.values, strict=True)
        if isinstance(key, ast.Constant) and key.value in ("json_data", "extra_json", "content")
    }
    if isinstance(content := parts.get("content"), bytes):
        return content
    body = (parts.get("json_data") or {}) | (parts.get("extra_json") or {})
    if not (encoded := msgspec.json.encode(body) if body else text_at(parts, "content").encode()):
        raise ValueError
    return encoded
