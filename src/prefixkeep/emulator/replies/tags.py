"""The tags inside which a prompt wants its answer. Plain text would send its parser down an error path."""

import re
from functools import lru_cache

from prefixkeep.emulator.replies.tool_roles import acts
from prefixkeep.support.regex import lazy_regex

_TAG = r"`?<(?P<tag>[A-Za-z][\w-]{0,40})>"
_GIVE = r"\b(?:answer|respond|reply|output|wrap|put|place|write|provide|return|generate|produce|enclose|give)"
_ASKED = lazy_regex(
    rf"{_GIVE}(?:s|d|ed|ped)?\b(?P<between>[^.<\n]{{0,100}}?\b"
    rf"(?:in|inside|within|between|into|using|with|as|an?|the)(?: [\w-]+){{0,3}}):? {_TAG}",
    re.IGNORECASE,
)
_TEMPLATE = lazy_regex(
    r"\b(?:output|response|answer|reply|structure|format)\b[^.<\n]{0,60}\b(?:xml|tags|follows|format|structured?)\b"
    rf"[^<]{{0,600}}?^[ \t]*(?:<example>\s*)?{_TAG}",
    re.IGNORECASE | re.MULTILINE,
)
_SIBLING = lazy_regex(rf"\s*(?:(?:tags?|blocks?)?,? ?(?:and|then|followed by)[^.<\n]{{0,60}})?{_TAG}")
_ABOUT_THE_INPUT = lazy_regex(r"\b(?:questions?|based on|provided|given|found|from|according to|about)\b")
_NO_ANSWER = lazy_regex(r"example|reminder|tool|function|invoke|bash|shell|command", re.IGNORECASE)
_MAX_TAGS = 4


@lru_cache(maxsize=32)
def asked_for(text: str) -> tuple[str, ...]:
    if "<" not in text:
        return ()
    found = [match for match in _ASKED.finditer(text) if not _ABOUT_THE_INPUT.search(match["between"])]
    tags: list[str] = []
    for first in (*found, *_TEMPLATE.finditer(text)):
        match: re.Match[str] | None = first
        while match and len(tags) < 10 * _MAX_TAGS:
            tags.append(tag := match["tag"])
            closed = text.find(f"</{tag}>", match.end())
            after = _SIBLING.match(text, closed + len(tag) + 3) if closed >= 0 else None
            match = _SIBLING.match(text, match.end()) if closed < 0 else after
    usable = (tag for tag in tags if not (_NO_ANSWER.search(tag) or acts(tag)))
    return tuple(dict.fromkeys(usable))[:_MAX_TAGS]
