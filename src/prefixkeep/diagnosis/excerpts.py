"""What to show of the blocks that an edit touched."""

import json

from prefixkeep.diagnosis.edits import Unit
from prefixkeep.rules.canonical import canonical_block
from prefixkeep.support.text import clip, difference, shared_ends, show

_SHOWN_LINES = 12
_SHOWN_OF_LINE = 200


def excerpts(before: str, after: str) -> tuple[str | None, str | None]:
    """The part that differs, with a little around it. Where that spans lines, it keeps them."""
    start, end = shared_ends(before, after)
    if any("\n" in text[start : len(text) - end].strip() for text in (before, after)):
        first = before.rfind("\n", 0, start) + 1
        sides = [_lines(text[first:], len(text) - end - first) for text in (before, after)]
    elif before and after:
        sides = list(difference(before, after))
    else:
        sides = [clip(before, _SHOWN_OF_LINE), clip(after, _SHOWN_OF_LINE)]
    return sides[0] or None, sides[1] or None


def block_difference(old: list[Unit], new: list[Unit]) -> tuple[str | None, str | None]:
    if len(old) == len(new) == 1:
        for render in (text_of, _whole, _with_message):
            before, after = render(old[0]), render(new[0])
            if before != after:
                return excerpts(before, after)
    before, after = _outline(old), _outline(new)
    return excerpts(before, after) if before != after else (None, None)


def plain_text(units: list[Unit]) -> str:
    """Their text, if that is all they are and the client wrote it."""
    if any(unit.block.type != "text" or unit.role == "assistant" for unit in units):
        return ""
    return "\n".join(unit.block.data["text"].strip() for unit in units)


def _lines(text: str, changed: int) -> str:
    lines = text.split("\n", _SHOWN_LINES + 1)[: text.count("\n", 0, changed) + 1]
    more = ["…"] if len(lines) > _SHOWN_LINES else []
    return "\n".join([*(clip(line, _SHOWN_OF_LINE) for line in lines[:_SHOWN_LINES]), *more])


def text_of(unit: Unit) -> str:
    data = unit.block.data
    content = data.get("text", data.get("content"))
    if isinstance(content, list) and all(
        isinstance(item, dict) and item.keys() & {"text", "json"} for item in content
    ):
        return "\n".join(
            str(item["text"]) if "text" in item else f"json: {show(item['json'])}" for item in content
        )
    return content if isinstance(content, str) else _whole(unit)


def _whole(unit: Unit) -> str:
    data = unit.block.data
    return json.dumps(canonical_block(data) if "type" in data else data, ensure_ascii=False, sort_keys=True)


def _with_message(unit: Unit) -> str:
    settings = {key: value for key, value in unit.node.message.data.items() if key != "content"}
    return f"{show(settings)} {text_of(unit)}"


def _outline(units: list[Unit]) -> str:
    if len(units) == 1:
        return text_of(units[0])
    shown = [
        f"[{unit.role} {unit.block.type}] {clip(' '.join(text_of(unit)[:200].split()), 60)}"
        for unit in units[:6]
    ]
    return "\n".join([*shown, *(["…"] if len(units) > len(shown) else [])])
