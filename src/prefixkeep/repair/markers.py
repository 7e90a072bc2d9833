"""Cache markers. They come from the current request only, so none is stored and none is added."""

from collections.abc import Sequence
from typing import Any

from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import THINKING_TYPES, is_deferred

_KEY = "cache_control"


def unmarked(items: Sequence[JSON]) -> list[JSON]:
    return [{key: value for key, value in item.items() if key != _KEY} for item in items]


def unmarked_message(message: JSON) -> JSON:
    content = message.get("content")
    return message | {"content": unmarked(content)} if isinstance(content, list) else message


def carry(current: Sequence[JSON], stored: Sequence[JSON], field: str) -> tuple[list[JSON], list[Any]]:
    """`stored` with the markers of those of `current` with the same `field`, and the markers left over."""
    marked, left = list(stored), []
    for item in (item for item in current if item.get(_KEY)):
        places = [
            place for place, own in enumerate(marked) if own.get(field) == item.get(field) and _takes_one(own)
        ]
        if places:
            marked[places[-1]] = marked[places[-1]] | {_KEY: item[_KEY]}
        else:
            left.append(item[_KEY])
    return marked, left


def mark_last(items: Sequence[JSON], marker: Any) -> list[JSON]:
    marked = list(items)
    if places := [place for place, item in enumerate(items) if _takes_one(item)]:
        marked[places[-1]] = {_KEY: marker} | marked[places[-1]]
    return marked


def mark_message(message: JSON, marker: Any) -> JSON:
    return message | {"content": mark_last(as_blocks(message["content"]), marker)}


def markers_in(messages: Sequence[JSON]) -> list[Any]:
    return [
        block[_KEY]
        for message in messages
        for block in as_blocks(message.get("content", []))
        if block.get(_KEY)
    ]


def _takes_one(item: JSON) -> bool:
    return item.get("type") not in THINKING_TYPES and not is_deferred(item)
