"""`cache_control` markers are no part of the prefix, so a request can leave out those that are refused."""

from collections.abc import Iterator
from typing import Any

from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import is_deferred

_MARK = "cache_control"
_LIMIT = 4


def trim(body: JSON) -> None:
    """In place. A history gathers markers turn by turn; the newest ones cover the most."""
    standing = [*_marked(body.get("tools")), *_marked(body.get("system"))]
    in_messages = [block for message in body["messages"] for block in _marked(message.get("content"))]
    for tool in filter(is_deferred, (*standing, *in_messages)):
        del tool[_MARK]
    room = _LIMIT - sum(bool(each.get(_MARK)) for each in (body, *standing))
    newest_first = [block for block in reversed(in_messages) if _MARK in block]
    for block in newest_first[max(room, 0) :]:
        del block[_MARK]


def _marked(value: Any) -> Iterator[JSON]:
    if isinstance(value, list):
        for item in value:
            yield from _marked(item)
    elif isinstance(value, dict):
        for key in ("content", "tool", "definition"):
            yield from _marked(value.get(key))
        if value.get(_MARK):
            yield value
