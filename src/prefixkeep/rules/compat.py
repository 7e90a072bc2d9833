"""Bindings and summaries that were stored under the first canonical form.

That form counted the attribution block, the level of an effort message, and an effort message behind a
system message with text. A digest does not show whether one of these went into it, so a difference is an
edit only where none of them can explain it. Each function returns None where that cannot be decided.
"""

from functools import lru_cache

from prefixkeep.rules.canonical import JSON, digest
from prefixkeep.rules.content import THINKING_TYPES, System, read_message
from prefixkeep.rules.models import EFFORTS
from prefixkeep.rules.prefix import Node, Slot, Transcript

_MAX_VERSIONS = 1000


def same_system(stored: bytes, system: System) -> bool | None:
    if stored in (system.digest, system.attributed):
        return True
    return None if system.attributed else False


def same_messages(stored: bytes, transcript: Transcript, slot: Slot) -> bool | None:
    """Whether the messages before `slot` had this digest with any effort levels."""
    versions = _versions(transcript).get(slot)
    return None if versions is None else stored in versions


@lru_cache(maxsize=1)
def _versions(transcript: Transcript) -> dict[Slot, set[bytes]]:
    """What each block could have been made behind, up to where the possibilities are too many."""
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
