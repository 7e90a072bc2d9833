"""Cache markers. They come from the current request only, so none is stored and none is added.

No marker ever passes another, since the API wants those with the longer lifetime first.
"""

from collections.abc import Sequence
from typing import Any

from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import THINKING_TYPES, is_deferred

_KEY = "cache_control"


def unmarked(items: Sequence[JSON]) -> list[JSON]:
    return [
        unmarked_message({key: value for key, value in item.items() if key != _KEY})
        if isinstance(item, dict)
        else item
        for item in items
    ]


def unmarked_message(message: JSON) -> JSON:
    content = message.get("content")
    return message | {"content": unmarked(content)} if isinstance(content, list) else message


def carried(current: Sequence[JSON], stored: Sequence[JSON], field: str) -> list[JSON]:
    """Returns `stored` with the markers of `current`, each on an item of equal `field` or the last."""
    marked = [item for item in current if item.get(_KEY)]
    takers = [place for place, item in enumerate(stored) if _takes_one(item)] if marked else []
    if not takers:
        return list(stored)
    by_field = {str(stored[place].get(field)): place for place in takers}
    places = {
        takers[-1] if item is current[-1] else by_field.get(str(item.get(field)), takers[-1])
        for item in marked
    }
    markers = dict(zip(sorted(places), (item[_KEY] for item in marked), strict=False))
    return [item | {_KEY: markers[place]} if place in markers else item for place, item in enumerate(stored)]


def marked_message(message: JSON, marker: Any) -> JSON | None:
    """Returns the message with this marker on its last block, unless that has one. None: it can take none."""
    blocks = list(as_blocks(message.get("content") or []))
    places = [place for place, block in enumerate(blocks) if _takes_one(block)]
    if not places or message.get("clear_at") == "next_user_message":
        return None
    last = blocks[places[-1]]
    blocks[places[-1]] = last | {_KEY: last.get(_KEY) or marker}
    return message | {"content": blocks}


def _takes_one(item: JSON) -> bool:
    return item.get("type") not in THINKING_TYPES and item.get("text") != "" and not is_deferred(item)
