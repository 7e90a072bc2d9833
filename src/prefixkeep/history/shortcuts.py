"""Spares the JSON parser the messages that a large request shares, byte for byte, with an earlier one."""

import secrets
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from msgspec import Raw

from prefixkeep.support.memo import Memo
from prefixkeep.support.regex import lazy_regex

T = TypeVar("T")

_WORTH_IT_FROM_BYTES = 65_536
_REMEMBERED_BYTES = 64 * 2**20
_KEY_BYTES = 4096
UNSETTLED = 4  # clients move a `cache_control` marker along the last few messages
_OPENING = lazy_regex(rb'"messages"\s*:\s*\[\s*')
_SEPARATOR = lazy_regex(rb"\s*,\s*")
_STAND_IN = Raw(b'"%s"' % secrets.token_hex(16).encode())


class _Run(NamedTuple):
    """Whole elements of an array, with the commas between them."""

    text: memoryview
    elements: list[Raw]


class Skipper:
    def __init__(self, keep: Callable[[Raw], Raw] = Raw.copy) -> None:
        """`keep` gives an equal message that does not hold on to the request around it."""
        self._keep = keep
        self._last_opening = 0
        self._runs: Memo[bytes, _Run] = Memo(_REMEMBERED_BYTES)

    def decode(
        self, data: bytes, decode: Callable[[bytes], T], messages_of: Callable[[T], list[Raw] | None]
    ) -> T:
        """The same result as `decode(data)`, or the same error."""
        if len(data) < _WORTH_IT_FROM_BYTES:
            return decode(data)
        opening = _OPENING.match(data, self._last_opening) or _OPENING.search(data)
        if opening is None:
            return decode(data)
        self._last_opening, start = opening.span()
        key = data[start : start + _KEY_BYTES]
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
            value = decode(b"".join((data[:start], _STAND_IN, memoryview(data)[start + len(run.text) :])))
        except Exception:  # decoding it whole will raise the error with its true position
            return None
        messages = messages_of(value)
        if not messages or messages[0] != _STAND_IN:  # that was some other "messages"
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
            elements.append(self._keep(message))
            end = at + len(message)
        if elements:
            self._runs.forget(key)
            self._runs.put(key, _Run(memoryview(data)[start:end], elements), 2 * len(data))
