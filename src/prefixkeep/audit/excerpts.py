"""The changed characters of two texts, with a little context."""

import json
import re
from typing import Any

from prefixkeep.audit.edits import Unit
from prefixkeep.rules.canonical import canonical_block

_CONTEXT = 48
_CHANGE = 120
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")


def show(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def clip(text: str, length: int = _CHANGE) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def sentences(text: str) -> list[str]:
    return [part for part in _SENTENCE_END.split(text) if part.strip()]


def shared_ends(before: str, after: str) -> tuple[int, int]:
    """How many characters the two have in common at the start, and then at the end."""
    start = _shared_start(before, after)
    return start, _shared_start(before[start:][::-1], after[start:][::-1])


def _shared_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def difference(before: str, after: str) -> tuple[str, str]:
    start, end = shared_ends(before, after)

    def excerpt(text: str) -> str:
        lead, changed, rest = text[:start], text[start : len(text) - end], text[len(text) - end :]
        lead = lead if len(lead) <= _CONTEXT else f"…{lead[-_CONTEXT:]}"
        return lead + clip(changed) + (clip(rest, _CONTEXT) if len(changed) <= _CHANGE else "")

    return excerpt(before), excerpt(after)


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
