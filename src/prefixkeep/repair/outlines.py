"""What is kept of the messages that answer a turn, and how they are rebuilt once the client has changed them.

An outline has the shape of the messages, but holds only what we may have to put back: system messages, and
what the repair rules name. The rest comes from the client's present request. In place of a block, null stands
for the client's next block. A list stands for its next text: a string in it is a part, and a number takes
that many characters of the user's own words. The caller checks the result against the stored digest.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from prefixkeep.changes.parts import split_parts, user_parts
from prefixkeep.changes.repair_rules import RepairRules
from prefixkeep.history.body import decode_json
from prefixkeep.repair.markers import unmarked_message
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import Block, Message


def outline_of(messages: Sequence[Message], rules: RepairRules, *, keeps_results: bool) -> list[bytes] | None:
    """Returns None if there is nothing that we may put back."""
    outline, is_needed = [], False
    for message in messages:
        if message.role == "system":
            outline.append(unmarked_message(message.data))
            is_needed = True
        else:
            blocks = [_outlined(block, rules, keeps_results) for block in message.blocks]
            outline.append({"role": message.role, "content": blocks})
            is_needed = is_needed or any(blocks)
    return list(map(msgspec.json.encode, outline)) if is_needed else None


def rebuilt(
    outline: list[bytes] | None, messages: Sequence[Message], rules: RepairRules
) -> list[JSON] | None:
    """Returns the messages as they may have been. None: the client no longer sends what they need."""
    own = [message for message in messages if message.role != "system"]
    blocks = [block for message in own for block in message.blocks if not _is_only_parts(block, rules)]
    outlined = [decode_json(raw) for raw in outline or ()] or [
        {"role": "user", "content": [None] * len(blocks)}
    ]
    rest = iter(blocks)
    for message in outlined:
        if message["role"] != "system":
            content = [_filled(entry, rest, rules) for entry in as_blocks(message["content"])]
            if not all(content):
                return None
            message["content"] = content
    return [unmarked_message(message) for message in outlined]


def parts_in(messages: Sequence[Message], rules: RepairRules) -> list[str]:
    blocks = [block for message in messages if message.role == "user" for block in message.blocks]
    return [
        part for block in blocks if block.type == "text" for part in split_parts(block.data["text"], rules)[1]
    ]


def _outlined(block: Block, rules: RepairRules, keeps_results: bool) -> Any:
    if block.type == "tool_result" and keeps_results:
        return unmarked_message({"content": [block.data]})["content"][0]
    text = block.data["text"] if block.type == "text" and rules else ""
    own, parts = split_parts(text, rules) if text else ([], [])
    if not (own and parts):
        return block.data if parts else None
    entry: list[str | int] = []
    position = start = 0
    for span in [*user_parts(text, rules), range(len(text), len(text))]:
        if words := text[start : span.start].strip():
            found = text.index(words, start)
            entry += [text[position:found], len(words)]
            position = found + len(words)
        start = span.stop
    return [*entry, text[position:]]


def _filled(entry: Any, rest: Iterator[Block], rules: RepairRules) -> JSON | None:
    if isinstance(entry, dict):
        if entry.get("type") != "text":
            next(rest, None)
        return entry
    block = next(rest, None)
    if block is None or block.type != "text":
        return block.data if block and entry is None else None
    own, parts = split_parts(block.data["text"], rules)
    words = "\n".join(own)
    if entry is None:
        return block.data | {"text": words} if parts else block.data
    pieces = []
    for each in entry:
        pieces.append(each if isinstance(each, str) else words[:each])
        words = words if isinstance(each, str) else words[each:].lstrip()
    return block.data | {"text": "".join(pieces)}


def _is_only_parts(block: Block, rules: RepairRules) -> bool:
    return block.type == "text" and not split_parts(block.data["text"], rules)[0]
