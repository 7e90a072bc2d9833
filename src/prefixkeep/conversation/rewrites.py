"""The only ways in which a history is ever rewritten. None leaves stale thinking behind."""

from typing import Any

from msgspec.structs import replace

from prefixkeep.conversation import history
from prefixkeep.conversation.state import Entry, Pending, Setup, Snapshot
from prefixkeep.conversation.tools import ToolSet
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES, is_deferred
from prefixkeep.rules.tools import changes_in

# Replacing a part of these would break the request, and they hold nothing of the user's.
_STRUCTURAL = (
    "type",
    "role",
    "id",
    "tool_use_id",
    "signature",
    "clear_at",
    "encrypted_content",
    "encrypted_index",
)


_USERS_OWN = ("input", "input_schema", "input_examples")


def own_summary(text: str) -> JSON:
    return {"role": "user", "content": history.OWN_SUMMARY + text}


def shortened(state: Snapshot, cut: int) -> Snapshot:
    """Keeps the first `cut` messages, and queues the instructions and tool changes of the rest again."""
    removed = [message for message in state.messages[cut:] if message["role"] == "system"]
    again = Pending(tuple(history.instructions(removed)), tool_changes=tuple(changes_in(removed)))
    return replace(state, entries=state.entries[:cut]).with_head(pending=again.then(state.head.pending))


def without_thinking_from(state: Snapshot, first: JSON) -> Snapshot:
    """Removes the block `first`, the run of thinking that it stands in, and all later thinking."""
    index = next(i for i, message in enumerate(state.messages) if first in history.blocks_of(message))
    entry, later = state.entries[index], state.entries[index + 1 :]
    blocks = history.blocks_of(entry.message)
    start = blocks.index(first)
    while start and blocks[start - 1]["type"] in THINKING_TYPES:
        start -= 1
    kept = blocks[:start] + [block for block in blocks[start:] if block["type"] not in THINKING_TYPES]
    entry = replace(entry, message=entry.message | {"content": kept})
    return replace(state, entries=(*state.entries[:index], entry, *map(history.without_thinking, later)))


def with_a_loaded_tool(state: Snapshot) -> Snapshot:
    """Stops deferring the first late tool if all tools are deferred, which the API refuses."""
    late = state.head.late_tools
    if not late or not all(map(is_deferred, (*state.setup.tools, *late))):
        return state
    first = {key: value for key, value in late[0].items() if key not in ("defer_loading", "cache_control")}
    entries = history.without_bound_thinking(state.entries)
    return replace(state, entries=entries).with_head(late_tools=(first, *late[1:]))


def compacted(state: Snapshot, summary: JSON, cut: int, *, keeps_thinking: bool) -> Snapshot:
    """Puts `summary` in place of the first messages, and queues again what they had put in force."""
    tail = state.entries[cut:]
    if not keeps_thinking:
        # With its bound thinking gone, the tail is free to lose what refers to the summarised part too.
        strip_all = not history.is_summary(summary)
        tail = tuple(
            history.without_thinking(entry, "mcp_tool_listing") if entry.checked or strip_all else entry
            for entry in tail
            if entry.message["role"] != "system"
        )
    new = replace(state, entries=(Entry(summary), *tail))
    pending = state.head.pending

    # All are said again, in order, so that an old instruction does not override a newer one.
    said = history.instructions(state.messages)
    restated = said if said != history.instructions(new.messages) else []
    instructions = history.without_repeats([*restated, *pending.instructions])

    changes = ToolSet(new, new.messages).changes_to(ToolSet(state))
    effort = state.head.effort or history.last_effort(state.messages)
    pending = replace(pending, instructions=instructions, tool_changes=changes)
    return new.with_head(pending=pending, effort=effort)


def redacted(state: Snapshot, secret: str, replacement: str) -> tuple[Snapshot, int]:
    """Returns the state without the secret, and how often the secret was found."""
    found = 0

    def clean(value: Any, is_content: bool = False) -> Any:
        nonlocal found
        if isinstance(value, str):
            found += value.count(secret)
            return value.replace(secret, replacement)
        if isinstance(value, list | tuple):
            return type(value)(clean(item, is_content) for item in value)
        if is_content and isinstance(value, int | float) and secret in str(value):
            return clean(str(value))
        if not isinstance(value, dict):
            return value
        if is_content:
            return {clean(key): clean(item, True) for key, item in value.items()}
        opaque = (
            (*_STRUCTURAL, "data") if value.get("type") in ("base64", "redacted_thinking") else _STRUCTURAL
        )
        return {key: item if key in opaque else clean(item, key in _USERS_OWN) for key, item in value.items()}

    setup = Setup(clean(state.setup.system), clean(state.setup.tools))
    late_tools = clean(state.head.late_tools)
    entries = []
    for entry in state.entries:
        cleaned = Entry(clean(entry.message), entry.checked)
        entries.append(_without_opaque(cleaned) if found else entry)
    pending = Pending(*(clean(getattr(state.head.pending, name)) for name in Pending.__struct_fields__))
    head = replace(state.head, params=clean(state.head.params), pending=pending, late_tools=late_tools)
    new = replace(state, setup=setup, head=head, entries=tuple(entries))

    if not (entries and history.is_summary(first := entries[0].message)):
        return new, found
    summary, *rest = history.blocks_of(first)
    if summary != history.blocks_of(state.messages[0])[0]:
        # Its signature does not cover the new text, so it becomes a summary of our own.
        parts = [Entry(first | {"content": blocks}) for blocks in ([summary], rest) if blocks]
        new = replace(new, entries=(*parts, *entries[1:]))
        new = compacted(new, own_summary(summary["content"]), 1, keeps_thinking=False)
    return new, found


def _without_opaque(entry: Entry) -> Entry:
    """Removes thinking and a threshold summary's encrypted part, which may repeat the secret unseen."""
    entry = history.without_thinking(entry)
    for block in history.blocks_of(entry.message):
        if block["type"] == "compaction" and not block.get("signature"):
            block.pop("encrypted_content", None)
    return entry
