"""A prompt as lines, each with the headings, tags and list items that it stands under."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from prefixkeep.support.regex import lazy_regex

_HEADING = lazy_regex(r"(#{1,6}) \S|\*\*[^*]+\*\*:?$")
_TAG = lazy_regex(r"<(/?)([A-Za-z][\w:-]*)(?: [^<>]*)?(?<!/)>")
_ANNOUNCES = lazy_regex(
    r"\bthe following\W*$|\b(?:(?:following|next)(?: \w+)? (?:rule|line|item|instruction)s?"
    r"|(?:rules?|lines?|items?|instructions?|everything) below)\b",
    re.IGNORECASE,
)
_ITEM = lazy_regex(r"(?:[-*+•]|\d{1,3}[.)]) ")
_MAX_ALIGNED = 2000  # aligning costs the square of this at worst
_INTRODUCTION = 120


class Line(NamedTuple):
    number: int
    raw: str
    text: str  # with single spaces, and none at its edges
    context: tuple[str, ...]  # outermost first
    scope: tuple[str, ...]  # the part of the context that surely governs it


class _Open(NamedTuple):
    raw: str
    rank: int  # 0 for a tag, 1 to 7 for a heading, and above that an introduction by its indent
    paragraph: int
    tag: str = ""
    indents: bool = False  # what it introduces is indented


@lru_cache(maxsize=64)
def lines_of(text: str) -> tuple[Line, ...]:
    """Blank lines are left out."""
    lines: list[Line] = []
    stack: list[_Open] = []
    items: list[str] = []  # the list items that are open, outermost first
    paragraph, just_opened = 0, False
    for number, raw in enumerate(text.split("\n")):
        words = " ".join(raw.split())
        if not words:
            paragraph += not just_opened
            continue
        opened, tag = _opened(raw.rstrip(), words, paragraph), _TAG.fullmatch(words)
        if tag and tag[1] and tag[2] in [each.tag for each in stack]:
            while stack.pop().tag != tag[2]:
                pass
        if just_opened and stack and stack[-1].rank >= 8 and _indent(raw) > _indent(stack[-1].raw):
            stack[-1] = stack[-1]._replace(indents=True)
        while stack and _is_ended(stack[-1], opened, paragraph, raw):
            stack.pop()
        scope = tuple(each.raw for each in stack if each.tag or each.paragraph == paragraph)
        while items and _indent(items[-1]) >= _indent(raw):
            items.pop()
        context = tuple(each.raw for each in stack)
        nesting = tuple(each for each in items if each not in context)
        lines.append(Line(number, raw.rstrip(), words, context + nesting, scope + nesting))
        items += [raw.rstrip()] if _ITEM.match(words) else []
        stack += [opened] if opened else []
        just_opened = opened is not None
    return tuple(lines)


def closing_tags(context: Sequence[str]) -> list[str]:
    return [f"</{tag[2]}>" for each in reversed(context) if (tag := _TAG.fullmatch(each.strip()))]


def aligned(old: Sequence[object], new: Sequence[object]) -> Iterator[tuple[bool, range, range]]:
    """Stretches of the two, and whether they are equal."""
    start = next(
        (i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
    )
    end = 0
    while end < min(len(old), len(new)) - start and old[-1 - end] == new[-1 - end]:
        end += 1
    one, other = old[start : len(old) - end], new[start : len(new) - end]
    yield True, range(start), range(start)
    if len(one) == len(other) == 1 or max(len(one), len(other)) > _MAX_ALIGNED:
        yield False, range(start, start + len(one)), range(start, start + len(other))
    else:
        for tag, i, i_end, j, j_end in SequenceMatcher(None, one, other, autojunk=False).get_opcodes():
            yield tag == "equal", range(start + i, start + i_end), range(start + j, start + j_end)
    yield True, range(len(old) - end, len(old)), range(len(new) - end, len(new))


def _opened(raw: str, words: str, paragraph: int) -> _Open | None:
    if heading := _HEADING.match(words):
        return _Open(raw, len(heading[1]) if heading[1] else 7, paragraph)
    if tag := _TAG.fullmatch(words):
        return None if tag[1] else _Open(raw, 0, paragraph, tag[2])
    if (words.endswith(":") or _ANNOUNCES.search(words)) and len(words) <= _INTRODUCTION:
        return _Open(raw, 8 + _indent(raw), paragraph)
    return None


def _indent(raw: str) -> int:
    return len(raw) - len(raw.lstrip())


def _is_ended(outer: _Open, opened: _Open | None, paragraph: int, raw: str) -> bool:
    if outer.tag:
        return False
    if outer.indents and _indent(raw) <= _indent(outer.raw):
        return True
    if outer.rank >= 8 and outer.paragraph != paragraph:
        return True
    return opened is not None and 0 < opened.rank <= outer.rank
