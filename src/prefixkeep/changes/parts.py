"""Finds the parts that the repair rules name in a text."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from prefixkeep.changes.repair_rules import Part, RepairRules
from prefixkeep.support.regex import lazy_regex

_OPENING_TAG = lazy_regex(r"<([A-Za-z][\w:-]{0,80})(?: [^<>]*)?>")


def system_parts(lines: Sequence[str], rules: RepairRules) -> list[range]:
    """Returns the numbers of the lines in each part, in order."""
    bare = [line.strip() for line in lines]
    found = [_lines_of(part, bare) for part in rules.system_parts]
    return _joined([*found, *_named_lines(lines, rules.patterns)])


def user_parts(text: str, rules: RepairRules) -> list[range]:
    """Returns the positions of the characters in each part, in order."""
    found = [span for part in rules.user_parts for span in _spans_of(part, text)]
    if rules.patterns:
        lines = text.split("\n")
        starts = _line_starts(lines)
        found += [
            range(starts[each.start], starts[each.stop]) for each in _named_lines(lines, rules.patterns)
        ]
    return _joined(found)


def split_parts(text: str, rules: RepairRules) -> tuple[list[str], list[str]]:
    """Returns the stretches of a user's own words and the parts between them, without space at their ends."""
    own, parts, position = [], [], 0
    for span in user_parts(text, rules):
        own.append(text[position : span.start].strip())
        parts.append(text[span.start : span.stop].strip())
        position = span.stop
    return list(filter(None, [*own, text[position:].strip()])), list(filter(None, parts))


def _lines_of(part: Part, lines: Sequence[str]) -> range:
    opening, closing = (part.start or part.after or "").strip(), (part.until or part.through or "").strip()
    start = 0
    if opening:
        places = [number for number, line in enumerate(lines) if line.startswith(opening)]
        if len(places) != 1:
            return range(0)
        start = places[0] + bool(part.after)
    if not closing:
        return range(start, len(lines))
    for number in range(start + bool(part.start and part.until), len(lines)):
        if lines[number].startswith(closing) or (part.through and lines[number].endswith(closing)):
            return range(start, number + bool(part.through))
    return range(0)


def _spans_of(part: Part, text: str) -> list[range]:
    if part.pattern:
        return [range(*match.span()) for match in re.finditer(part.pattern, text)]
    opening = part.start or part.after or ""
    if opening and text.count(opening) != 1:
        return []
    opened = text.find(opening) + len(opening)
    start = opened if part.after else opened - len(opening)
    if not (closing := part.until or part.through):
        return [range(start, len(text))]
    end = text.find(closing, start if part.through else opened)
    return [range(start, max(end + len(part.through or ""), opened))] if end >= 0 else []


def _named_lines(lines: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> list[range]:
    """Returns the lines that a pattern touches. A match at an opening tag names the whole element."""
    if not patterns:
        return []
    text, starts, named = "\n".join(lines), _line_starts(lines), []
    for pattern in patterns:
        named += [range(at, at + 1) for at, line in enumerate(lines) if pattern.search(line.strip())]
        for match in pattern.finditer(text):
            end = match.start() + len(match[0].rstrip("\n"))
            named.append(range(bisect_right(starts, match.start()) - 1, bisect_right(starts, end)))
    closings: dict[str, int] = {}  # where each tag is next closed, so that no stretch is searched twice
    for first in sorted({each.start for each in named}):
        if tag := _OPENING_TAG.match(lines[first].strip()):
            if 0 <= closings.get(tag[1], 0) <= starts[first] and len(closings) < 20:
                closings[tag[1]] = text.find(f"</{tag[1]}>", starts[first])
            named.append(range(first, bisect_right(starts, closings.get(tag[1], -1))))
    return _joined(named)


def _line_starts(lines: Sequence[str]) -> list[int]:
    return [0, *accumulate(len(line) + 1 for line in lines)]


def _joined(spans: Iterable[range]) -> list[range]:
    joined: list[range] = []
    for span in sorted(filter(None, spans), key=lambda each: each.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(span.stop, joined[-1].stop))
        else:
            joined.append(span)
    return joined
