"""What to show of the blocks that an edit touched."""

import json

from prefixkeep.diagnosis.edits import Unit
from prefixkeep.rules.canonical import canonical_block
from prefixkeep.support.text import clip, difference, show


def block_difference(old: list[Unit], new: list[Unit]) -> tuple[str | None, str | None]:
    if len(old) == len(new) == 1:
        for render in (_text, _whole, _with_message):
            before, after = render(old[0]), render(new[0])
            if before != after:
                return difference(before, after)
    before, after = _outline(old), _outline(new)
    if not (old and new):
        return clip(before) or None, clip(after) or None
    return difference(before, after)


def _text(unit: Unit) -> str:
    data = unit.block.data
    content = data.get("text", data.get("content"))
    if isinstance(content, list) and all(isinstance(item, dict) and "text" in item for item in content):
        return "\n".join(str(item["text"]) for item in content)
    return content if isinstance(content, str) else _whole(unit)


def _whole(unit: Unit) -> str:
    data = unit.block.data
    return json.dumps(canonical_block(data) if "type" in data else data, ensure_ascii=False, sort_keys=True)


def _with_message(unit: Unit) -> str:
    settings = {key: value for key, value in unit.link.message.data.items() if key != "content"}
    return f"{show(settings)} {_text(unit)}"


def _outline(units: list[Unit]) -> str:
    if len(units) == 1:
        return _text(units[0])
    return " ".join(f"[{unit.role} {unit.block.type}] {clip(_text(unit), 60)}" for unit in units[:6])
