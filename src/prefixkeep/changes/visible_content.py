"""Whether a turn that came back altered still says what the model said."""

from collections.abc import Iterable

from prefixkeep.rules.canonical import JSON, encode, plain
from prefixkeep.rules.content import THINKING_TYPES, read_message


def visible(blocks: Iterable[JSON]) -> tuple[object, ...]:
    """Returns what a turn says, without its thinking, and however its blocks are cut, ordered or written."""
    words, others = [], []
    for block in blocks:
        kind = block.get("type")
        if kind == "text":
            words += str(block.get("text", "")).split()
        elif kind == "tool_use":
            others.append(encode([block.get("id"), block.get("name"), plain(block.get("input"))]))
        elif kind not in (*THINKING_TYPES, "fallback"):
            others += [each.digest for each in read_message({"role": "assistant", "content": [block]}).blocks]
    return "".join(words), *sorted(others)
