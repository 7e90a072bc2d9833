"""Which removed text the user has allowed to stay."""

import re
from collections.abc import Sequence

from prefixkeep.support.regex import lazy_regex

_OPENING_TAG = lazy_regex(r"<([A-Za-z][\w:-]*)[^<>]*>")


def named_lines(text: str, patterns: Sequence[re.Pattern[str]]) -> set[int]:
    """The numbers of the lines that a pattern touches. A match at an opening tag names the whole element."""
    lines, named = text.split("\n"), set()
    for pattern in patterns:
        named |= {number for number, line in enumerate(lines) if pattern.search(line.strip())}
        for match in pattern.finditer(text):
            end = match.start() + len(match[0].rstrip("\n"))
            named.update(range(text.count("\n", 0, match.start()), text.count("\n", 0, end) + 1))
    for number in sorted(named):
        if tag := _OPENING_TAG.match(lines[number].strip()):
            closing = (later for later in range(number, len(lines)) if f"</{tag[1]}>" in lines[later])
            named.update(range(number, next(closing, number) + 1))
    return named


def only_named_lines_are_gone(before: str, after: str, patterns: Sequence[re.Pattern[str]]) -> bool:
    if not patterns:
        return False
    named, left, kept = named_lines(before, patterns), after.split("\n"), []
    for number, line in enumerate(before.split("\n")):
        if number not in named or line in left:
            kept.append(line)
    return "\n".join(kept).split() == after.split()
