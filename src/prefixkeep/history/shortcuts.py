"""Spares the JSON parser what a request shares, byte for byte, with an earlier one.

A known stretch is swapped for a random stand-in before decoding. If the stand-in then turns up in the
field where the stretch was expected, the stretch was that field's value. In any other case, and on any error,
the bytes are decoded whole, so a shortcut never changes a result.
"""

import secrets
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Raw

from prefixkeep.history.body import Body, decode_json
from prefixkeep.history.tree import Tree
from prefixkeep.rules.content import System, Tools
from prefixkeep.support.regex import lazy_regex

T = TypeVar("T")

UNSETTLED = 4  # clients move a `cache_control` marker along the last few messages
_RUN_KEY_BYTES = 4096
_HEAD_KEY_BYTES = 256
_LONG_HEAD_BYTES = 2048  # a shorter one is decoded sooner than it is found
_HEAD_COPIES = 6  # about what a head takes in memory, in multiples of its text
_OPENING = lazy_regex(rb'"messages"\s*:\s*\[\s*')
_SEPARATOR = lazy_regex(rb"\s*,\s*")


def _stand_in() -> Raw:
    return Raw(b'"%s"' % secrets.token_hex(16).encode())


class KnownHeads(Generic[T]):
    """The system prompts, or the tool lists, that have been read."""

    def __init__(self, tree: Tree, field: str, read: Callable[[Any], T]) -> None:
        self.stand_in = _stand_in()
        self._tree, self._label, self._read = tree, f'"{field}":'.encode(), read
        self._by_text: dict[bytes, tuple[Raw, T]] = tree.table()
        self._by_length: dict[int, tuple[Raw, T]] = tree.table()  # comparing is far cheaper than hashing
        self._by_beginning: dict[bytes, Raw] = tree.table()  # the long ones
        self._last_found: tuple[int, Raw] | None = None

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

    def find(self, data: bytes) -> tuple[int, Raw] | None:
        """Returns where one of them seems to stand in `data`, and which."""
        if not self._by_beginning:
            return None
        if (found := self._last_found) and data.startswith(found[1], found[0]):
            return found
        if (label := data.find(self._label)) < 0:
            return None
        start = label + len(self._label)
        start += data.startswith(b" ", start)
        text = self._by_beginning.get(data[start : start + _HEAD_KEY_BYTES])
        if text is None or not data.startswith(text, start):
            return None
        self._last_found = start, text
        return self._last_found


def decode_without_heads(
    systems: KnownHeads[System],
    tools: KnownHeads[Tools],
    decode: Callable[[bytes], T],
    body_of: Callable[[T], Body],
    data: bytes,
) -> T:
    """Returns the same as `decode(data)`, or raises the same error."""
    own_system, own_tools = systems.find(data), tools.find(data)
    cuts = [(*own_system, systems.stand_in)] if own_system else []
    if own_tools:
        cuts.insert(bool(own_system and own_system[0] < own_tools[0]), (*own_tools, tools.stand_in))
    if not cuts:
        return decode(data)
    pieces: list[bytes | Raw] = []
    end = 0
    for start, text, stand_in in cuts:
        if start < end:
            return decode(data)
        pieces += data[end:start], stand_in
        end = start + len(text)
    pieces.append(data[end:])
    try:
        value = decode(b"".join(pieces))
    except Exception:  # decoding it whole will raise the error with its true position
        return decode(data)
    body = body_of(value)
    if (own_system and body.system != systems.stand_in) or (own_tools and body.tools != tools.stand_in):
        return decode(data)
    if own_system:
        body.system = own_system[1]
    if own_tools:
        body.tools = own_tools[1]
    return value


class _Run(NamedTuple):
    """Whole elements of an array, with the commas between them."""

    text: memoryview
    elements: list[Raw]


class KnownMessages:
    """The settled messages of each long conversation's latest request."""

    WORTH_IT_FROM_BYTES = 65_536

    def __init__(self, tree: Tree) -> None:
        self._tree, self._stand_in, self._last_opening = tree, _stand_in(), 0
        self._runs: dict[bytes, _Run] = tree.table()

    def decode(
        self, data: bytes, decode: Callable[[bytes], T], messages_of: Callable[[T], list[Raw] | None]
    ) -> T:
        """Returns the same as `decode(data)`, or raises the same error."""
        if len(data) < self.WORTH_IT_FROM_BYTES:
            return decode(data)
        opening = _OPENING.match(data, self._last_opening) or _OPENING.search(data)
        if opening is None:
            return decode(data)
        self._last_opening, start = opening.span()
        key = data[start : start + _RUN_KEY_BYTES]
        run = self._runs.get(key)
        value = self._decode_around(run, data, start, decode, messages_of) if run else None
        if run is None or value is None:
            run, value = _Run(memoryview(b""), []), decode(data)
        self._remember(key, run, data, start, messages_of(value) or [])
        return value

    def _decode_around(
        self,
        run: _Run,
        data: bytes,
        start: int,
        decode: Callable[[bytes], T],
        messages_of: Callable[[T], list[Raw] | None],
    ) -> T | None:
        if not data.startswith(run.text, start):
            return None
        try:
            value = decode(
                b"".join((data[:start], self._stand_in, memoryview(data)[start + len(run.text) :]))
            )
        except Exception:  # decoding it whole will raise the error with its true position
            return None
        messages = messages_of(value)
        if not messages or messages[0] != self._stand_in:  # that was some other "messages"
            return None
        messages[:1] = run.elements
        return value

    def _remember(self, key: bytes, run: _Run, data: bytes, start: int, messages: list[Raw]) -> None:
        elements, end = list(run.elements), start + len(run.text)
        for message in messages[len(elements) : -UNSETTLED]:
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
