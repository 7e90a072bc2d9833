"""Keeps a request within the API's limit on cache markers, which are no part of the prefix."""

from typing import Any

from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import is_deferred

_MARK = "cache_control"
_LIMIT = 4


def trim(body: JSON) -> None:
    """Removes the markers that are too many, in place. The newest ones stay, since they cover the most."""
    standing = _marked([body.get("tools"), body.get("system")], [])
    in_messages = _marked([message.get("content") for message in body["messages"]], [])
    for tool in filter(is_deferred, (*standing, *in_messages)):
        del tool[_MARK]
    room = _LIMIT - sum(bool(each.get(_MARK)) for each in (body, *standing))
    newest_first = [block for block in reversed(in_messages) if _MARK in block]
    for block in newest_first[max(room, 0) :]:
        del block[_MARK]


def _marked(values: list[Any], found: list[JSON]) -> list[JSON]:
    """Adds the blocks and tools that have a marker to `found`, in the order of the prompt."""
    for value in values:
        if type(value) is list:
            _marked(value, found)
        elif type(value) is dict:
            for key in ("content", "tool", "definition"):
                if key in value and type(value[key]) is not str:
                    _marked([value[key]], found)
            if value.get(_MARK):
                found.append(value)
    return found
