"""Plain helpers for text: clipping, quoting, and the changed characters of two texts."""

import json
from collections.abc import Sequence
from itertools import compress, count
from operator import ne
from typing import Any

from prefixkeep.support.regex import lazy_regex

# Controls, line and direction overrides, and what XML cannot hold.
_UNPRINTABLE = lazy_regex(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)
_CONTEXT = 48
_CHANGE = 120
_STRETCH = 256
_SENTENCE_END = lazy_regex(r"(?<=[.!?])\s+|\n+")


def show(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def clip(text: str, length: int = _CHANGE) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def sentences(text: str) -> list[str]:
    return [part for part in _SENTENCE_END.split(text) if part.strip()]


def shared_ends(before: Sequence[object], after: Sequence[object]) -> tuple[int, int]:
    """Returns how many characters or items two sequences share at the start, and then at the end."""
    start = _shared_start(before, after)
    return start, _shared_start(before[start:][::-1], after[start:][::-1])


def _shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    start = 0
    while (stretch := one[start : start + _STRETCH]) and stretch == other[start : start + _STRETCH]:
        start += len(stretch)  # comparing a stretch at once is far quicker than each of its items
    rest = one[start : start + _STRETCH], other[start : start + _STRETCH]
    return next(compress(count(start), map(ne, *rest)), min(len(one), len(other)))


def difference(before: str, after: str) -> tuple[str, str]:
    start, end = shared_ends(before, after)

    def excerpt(text: str) -> str:
        lead, changed, rest = text[:start], text[start : len(text) - end], text[len(text) - end :]
        lead = lead if len(lead) <= _CONTEXT else f"…{lead[-_CONTEXT:]}"
        return lead + clip(changed) + (clip(rest, _CONTEXT) if len(changed) <= _CHANGE else "")

    return excerpt(before), excerpt(after)


def printable(text: str) -> str:
    """Returns users' text on one line, with nothing in it that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
