"""Compares a request with stored digests, including those of release 0.1.0's canonical form.

That form counted the attribution block, the level of an effort message, and an effort message behind a
system message with text. A digest does not show whether one of these went into it, so a difference is an
edit only where none of them can explain it. Each function returns None where that cannot be decided.
"""

from functools import lru_cache
from typing import TYPE_CHECKING

from prefixkeep.rules.canonical import JSON, digest
from prefixkeep.rules.content import THINKING_TYPES, System, read_message
from prefixkeep.rules.models import EFFORTS
from prefixkeep.rules.prefix import FORM, Node, Slot, Summary, Transcript

if TYPE_CHECKING:
    from prefixkeep.rules.binding import Binding

_MAX_VERSIONS = 1000


def compare(binding: "Binding", transcript: Transcript, slot: Slot) -> tuple[bool | None, bool | None, bool]:
    """Tells whether `system` and the messages are as bound, and whether that is decidable for a summary."""
    summary = slot.context.summary
    return (
        same_system(binding, transcript.system),
        binding.messages == slot.messages or _same_messages(binding, transcript, slot),
        summary is None or same_system(summary, transcript.system) is not None,
    )


def same_system(record: "Binding | Summary", system: System) -> bool | None:
    if record.system == system.digest:
        return True
    if record.form == FORM or not system.attributed:
        return False
    return record.system == system.attributed or None


def _same_messages(binding: "Binding", transcript: Transcript, slot: Slot) -> bool | None:
    """Tells whether the messages are unchanged although their digest differs from the bound one."""
    if binding.exact == slot.exact:  # this digest is alike in both forms, and covers more
        return True
    summary = slot.context.summary
    if summary and summary.form != binding.form and binding.behind != slot.context.behind:
        return None
    if binding.form == FORM:
        return False
    versions = _versions(transcript).get(slot)
    return None if versions is None else binding.messages in versions


@lru_cache(maxsize=1)
def _versions(transcript: Transcript) -> dict[Slot, set[bytes]]:
    """Returns what each block could have been made behind, up to where the possibilities are too many."""
    found: dict[Slot, set[bytes]] = {}
    root = transcript.nodes[0].parent
    running = {root.digest if root else b""}
    for node in transcript.nodes[transcript.start :]:
        if node.role == "system":
            running = _behind_system_message(running, node)
            if len(running) > _MAX_VERSIONS:
                break
            continue
        slots = {slot.block.index: slot for slot in node.slots}
        for block in node.message.blocks:
            if block.index == node.restart:
                running = {b""}
            if block.index in slots:
                found[slots[block.index]] = running
            elif block.type not in (*THINKING_TYPES, "fallback") and not (
                block.is_summary and node.context.summary
            ):
                running = {digest(each + block.digest) for each in running}
    return found


def _behind_system_message(running: set[bytes], node: Node) -> set[bytes]:
    data = node.message.data
    if node.instructs and not node.message.blocks:  # an effort message, allowed for with the text before it
        return running
    config = data.get("output_config")
    if isinstance(config, dict) and config.get("effort"):
        running = _behind_each_level(running, data)
    else:
        running = _behind(running, data)
    if node.instructs:
        running |= _behind_each_level(running, {"role": "system", "output_config": {}})
    return running


def _behind_each_level(running: set[bytes], data: JSON) -> set[bytes]:
    leveled = [data | {"output_config": data["output_config"] | {"effort": level}} for level in EFFORTS]
    return set().union(*(_behind(running, message) for message in leveled))


def _behind(running: set[bytes], data: JSON) -> set[bytes]:
    for block in read_message(data).blocks:
        running = {digest(each + (block.with_effort or block.digest)) for each in running}
    return set(running)
