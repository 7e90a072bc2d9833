"""Spares the JSON parser what a request shares, byte for byte, with an earlier one.

A known stretch is swapped for a random stand-in before decoding. If the stand-in then turns up in the
field where the stretch was expected, the stretch was that field's value. In any other case, and on any error,
the bytes are decoded whole, so a shortcut never changes a result.
"""

import os
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Raw

from prefixkeep.history.body import Body, decode_json
from prefixkeep.history.tree import Tree
from prefixkeep.rules.content import read_system, read_tools
from prefixkeep.support.regex import lazy_regex

T = TypeVar("T")

_UNSETTLED = 4  # clients move a `cache_control` marker along the last few messages
_LONG_BODY_BYTES = 65_536  # the messages of a shorter one are decoded sooner than they are found
_LONG_HEAD_BYTES = 2048
_RUN_KEY_BYTES = 4096
_HEAD_KEY_BYTES = 256
_HEAD_COPIES = 6  # about what a head takes in memory, in multiples of its text
_OPENING = lazy_regex(rb'"messages"\s*:\s*\[\s*')
_SEPARATOR = lazy_regex(rb"\s*,\s*")
_SYSTEM, _TOOLS, _MESSAGES = (Raw(b'"%s"' % os.urandom(16).hex().encode()) for _ in range(3))


class KnownHeads(Generic[T]):
    """The system prompts, or the tool lists, that have been read."""

    def __init__(self, tree: Tree, field: str, read: Callable[[Any], T], stand_in: Raw) -> None:
        self._tree, self._label, self._read, self._stand_in = tree, f'"{field}":'.encode(), read, stand_in
        self._by_text: dict[bytes, tuple[Raw, T]] = tree.table()
        self._by_length: dict[int, tuple[Raw, T]] = tree.table()  # comparing is far cheaper than hashing
        self._by_beginning: dict[bytes, Raw] = tree.table()  # the long ones

    def read(self, raw: Raw) -> T:
        known = self._by_length.get(len(raw))
        if known is None or (known[0] is not raw and known[0] != raw):
            text = bytes(raw)
            known = self._by_text.get(text)
            if known is None:
                known = self._by_text[text] = Raw(text), self._read(decode_json(text))
                self._tree.weight += _HEAD_COPIES * len(text) + 1000
            self._by_length[len(text)] = known
            if len(text) >= _LONG_HEAD_BYTES:
                self._by_beginning[text[:_HEAD_KEY_BYTES]] = known[0]
        return known[1]

    def cut(self, data: bytes) -> tuple[bytes, Raw | None]:
        """Returns the data with the stand-in where one of them seems to be, and which that is."""
        if not self._by_beginning or (start := data.find(self._label)) < 0:
            return data, None
        start += len(self._label)
        start += data.startswith(b" ", start)
        text = self._by_beginning.get(data[start : start + _HEAD_KEY_BYTES])
        if text is None or not data.startswith(text, start):
            return data, None
        return b"".join((data[:start], self._stand_in, data[start + len(text) :])), text


class _Run(NamedTuple):
    """Whole elements of an array, with the commas between them."""

    text: memoryview
    elements: list[Raw]


_NO_RUN = _Run(memoryview(b""), [])


class Shortcuts:
    """Knows the heads that were read, and the settled messages of each long conversation's last request."""

    def __init__(self, tree: Tree) -> None:
        self.systems = KnownHeads(tree, "system", read_system, _SYSTEM)
        self.tools = KnownHeads(tree, "tools", read_tools, _TOOLS)
        self._runs: dict[bytes, _Run] = tree.table()
        self._tree, self._last_opening = tree, 0

    def decode(self, data: bytes, decode: Callable[[bytes], T], body_of: Callable[[T], Body]) -> T:
        """Returns the same as `decode(data)` for any JSON that holds a body, or raises the same error."""
        if len(data) < _LONG_BODY_BYTES:
            return self._decode_without_heads(data, decode, body_of)
        return self.decode_messages(
            data,
            lambda rest: self._decode_without_heads(rest, decode, body_of),
            lambda value: body_of(value).messages,
        )

    def decode_messages(
        self, data: bytes, decode: Callable[[bytes], T], messages_of: Callable[[T], list[Raw] | None]
    ) -> T:
        """Does the same, but spares the parser only the messages."""
        is_long = len(data) >= _LONG_BODY_BYTES
        if not (opening := is_long and (_OPENING.match(data, self._last_opening) or _OPENING.search(data))):
            return decode(data)
        self._last_opening, start = opening.span()
        key = data[start : start + _RUN_KEY_BYTES]
        run = self._runs.get(key)
        if run and data.startswith(run.text, start):
            rest = b"".join((data[:start], _MESSAGES, memoryview(data)[start + len(run.text) :]))
            value = _attempt(decode, rest)
            # The stand-in is elsewhere if that was some other "messages".
            if value is not None and (messages := messages_of(value)) and messages[0] == _MESSAGES:
                messages[:1] = run.elements
                self._remember(key, run, data, start, messages)
                return value
        value = decode(data)
        self._remember(key, _NO_RUN, data, start, messages_of(value) or [])
        return value

    def _decode_without_heads(
        self, data: bytes, decode: Callable[[bytes], T], body_of: Callable[[T], Body]
    ) -> T:
        rest, system = self.systems.cut(data)
        rest, tools = self.tools.cut(rest)
        if rest is not data and (value := _attempt(decode, rest)) is not None:
            body = body_of(value)
            if (system is None or body.system == _SYSTEM) and (tools is None or body.tools == _TOOLS):
                body.system, body.tools = system or body.system, tools or body.tools
                return value
        return decode(data)

    def _remember(self, key: bytes, run: _Run, data: bytes, start: int, messages: list[Raw]) -> None:
        elements, end = list(run.elements), start + len(run.text)
        for message in messages[len(elements) : -_UNSETTLED]:
            separator = _SEPARATOR.match(data, end) if elements else None
            at = separator.end() if separator else end
            if (elements and not separator) or not data.startswith(message, at):
                return
            elements.append(message.copy())
            end = at + len(message)
        if elements:
            displaced = self._runs.get(key)
            self._runs[key] = _Run(memoryview(data)[start:end], elements)
            self._tree.weight += end - start - len(displaced.text) if displaced else len(data) + len(key)


def _attempt(decode: Callable[[bytes], T], data: bytes) -> T | None:
    try:
        return decode(data)
    except Exception:  # decoding it whole will raise the error with its true position
        return None
