"""What to show of the blocks that an edit touched."""

import json
from collections.abc import Sequence

from prefixkeep.changes.change import Change, How
from prefixkeep.changes.items import Item
from prefixkeep.findings.finding import Excerpt
from prefixkeep.rules.canonical import canonical_block
from prefixkeep.support.text import clip, difference, shared_ends, show

_SHOWN_LINES = 12
_SHOWN_OF_LINE = 200


def excerpt_of(path: str, before: str, after: str) -> Excerpt:
    """Returns the part that differs, with a little around it. Where that spans lines, it keeps them."""
    start, end = shared_ends(before, after)
    if any("\n" in text[start : len(text) - end].strip() for text in (before, after)):
        first = before.rfind("\n", 0, start) + 1
        sides = [_lines(text[first:], len(text) - end - first) for text in (before, after)]
    elif before and after:
        sides = list(difference(before, after))
    else:
        sides = [clip(before, _SHOWN_OF_LINE), clip(after, _SHOWN_OF_LINE)]
    return Excerpt(path, sides[0] or None, sides[1] or None)


def excerpt_of_blocks(change: Change) -> Excerpt:
    old, new = change.old, () if change.how is How.HOISTED else change.new
    if len(old) == len(new) == 1:
        for render in (text_of, _whole, _with_message):
            before, after = render(old[0]), render(new[0])
            if before != after:
                return excerpt_of(change.path, before, after)
    before, after = _outline(old), _outline(new)
    return excerpt_of(change.path, before, after) if before != after else Excerpt(change.path, None, None)


def plain_text(items: Sequence[Item]) -> str:
    """Returns their text, if that is all they are and the client wrote it."""
    if any(item.type != "text" or item.role == "assistant" for item in items):
        return ""
    return "\n".join(item.text.strip() for item in items)


def _lines(text: str, changed: int) -> str:
    lines = text.split("\n", _SHOWN_LINES + 1)[: text.count("\n", 0, changed) + 1]
    more = ["…"] if len(lines) > _SHOWN_LINES else []
    return "\n".join([*(clip(line, _SHOWN_OF_LINE) for line in lines[:_SHOWN_LINES]), *more])


def text_of(item: Item) -> str:
    data = item.data
    content = data.get("text", data.get("content"))
    if isinstance(content, list) and all(
        isinstance(item, dict) and item.keys() & {"text", "json"} for item in content
    ):
        return "\n".join(
            str(item["text"]) if "text" in item else f"json: {show(item['json'])}" for item in content
        )
    return content if isinstance(content, str) else _whole(item)


def _whole(item: Item) -> str:
    data = item.data
    return json.dumps(canonical_block(data) if "type" in data else data, ensure_ascii=False, sort_keys=True)


def _with_message(item: Item) -> str:
    return f"{show({'role': item.role} | item.settings)} {text_of(item)}"


def _outline(items: Sequence[Item]) -> str:
    if len(items) == 1:
        return text_of(items[0])
    shown = [
        f"[{item.role} {item.type}] {clip(' '.join(text_of(item)[:200].split()), 60)}" for item in items[:6]
    ]
    return "\n".join([*shown, *(["…"] if len(items) > len(shown) else [])])
