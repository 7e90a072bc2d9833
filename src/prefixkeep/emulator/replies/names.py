"""The names that a text lists, such as the agents in a handoff tool's description."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from prefixkeep.support.regex import lazy_regex

_NAME = r"\w[\w./-]*(?: [A-Z][\w-]*){0,3}"
_ITEM = lazy_regex(rf"\s*(?:[-*•]|\d+[.)])\s+[*`'\"]*({_NAME})[*`'\"]*\s*(?:$|[:(\u2013\u2014]|- )")
_LABELLED = lazy_regex(
    r"(?:<(?:name|id)>\s*|\b(?:name|id)[\"']?\s*[:=]\s*[\"']?)(" + _NAME + ")", re.IGNORECASE
)
_KEY = lazy_regex(r"[{,]\s*[\"']([^\"'\n]{1,60})[\"']\s*:")
_QUOTED = lazy_regex(rf"(?<!\w)([`'\"])({_NAME})\1")
_INTRODUCED = lazy_regex(
    r"(?::|\b(?i:one of|e\.g\.|such as|for example|either|are|from|include)[:,]?) +(?=(.{1,400}))"
)
_SEPARATOR = lazy_regex(r",? (?:or|and) |[,|]")
_MAX_TEXT = 50_000
_MAX_LINE = 2000


class Listed(NamedTuple):
    name: str
    heading: str  # the words that lead up to it, in lower case


@lru_cache(maxsize=64)
def listed_in(text: str) -> tuple[Listed, ...]:
    found, heading = [], ""
    for line in text[:_MAX_TEXT].splitlines():
        line = line[:_MAX_LINE]
        if item := _ITEM.match(line):
            found.append(Listed(item[1].rstrip("."), heading))
        for start, name in _inline(line, in_item=bool(item)):
            found.append(Listed(name.rstrip("."), f"{heading} {line[max(start - 80, 0) : start].lower()}"))
        stripped = line.strip()
        if not item and (stripped.endswith(":") or re.match(r"#|<[\w-]+>$", stripped)):
            heading = stripped[-120:].lower()
    return tuple(found)


def _inline(line: str, in_item: bool) -> Iterator[tuple[int, str]]:
    for pattern in (_LABELLED, _KEY):
        for match in pattern.finditer(line):
            yield match.start(1), match[1]
    if in_item:  # the rest of the line describes the item
        return
    for match in _INTRODUCED.finditer(line):
        listing = re.split(r"[.;](?:\s|$)|[)\]](?:\s|$|\.)", re.sub(r"(?<=\w) \([^)]*\)", "", match[1]))[0]
        names = [part.strip(" \t[]()`'\"") for part in _SEPARATOR.split(listing)]
        if all(re.fullmatch(_NAME, name) for name in names[:2]):
            yield from ((match.end(), name) for name in names if re.fullmatch(_NAME, name))
    for match in _QUOTED.finditer(line):
        yield match.start(), match[2]
