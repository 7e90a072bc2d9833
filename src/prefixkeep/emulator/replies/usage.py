"""What a request costs, and what the response says about the blocks that it dropped."""

from prefixkeep.emulator.features.context_management import Strategy, apply_edits
from prefixkeep.emulator.validation.outline import Outline, block_tokens
from prefixkeep.history.cache_points import BYTES_PER_TOKEN
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import Block
from prefixkeep.rules.judge import Judgement, Validity
from prefixkeep.rules.prefix import Slot
from prefixkeep.rules.prices import Usage

_ROOM_FOR_REPLY = 1000  # the API never reports more input than fits


def usage(input_tokens: int, output_tokens: int) -> JSON:
    return {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 0,
    }


def cached_usage(served: Usage, output_tokens: int) -> JSON:
    return {
        "input_tokens": served.uncached,
        "output_tokens": output_tokens,
        "cache_creation_input_tokens": served.written,
        "cache_read_input_tokens": served.read,
        "cache_creation": {
            "ephemeral_5m_input_tokens": served.written - served.written_long,
            "ephemeral_1h_input_tokens": served.written_long,
        },
    }


def head_tokens(judgement: Judgement) -> int:
    return (judgement.transcript.system.size + judgement.transcript.tools.size) // BYTES_PER_TOKEN


def input_tokens(
    judgement: Judgement, outline: Outline, strategies: list[Strategy], scale: float, least: int = 0
) -> tuple[int, list[JSON], set[Block]]:
    """Returns what the model reads, the context edits that made it less, and the blocks left out."""
    omitted = {slot.block for slot in _dropped(judgement)}
    if not judgement.recipient.model.bills_earlier_thinking:
        omitted.update(slot.block for slot in judgement.transcript.slots if slot.message < outline.prompt)
    tokens = head_tokens(judgement) + outline.tokens - sum(map(block_tokens, omitted))
    tokens = min(max(round(tokens * scale), least), judgement.recipient.model.window - _ROOM_FOR_REPLY)
    edits = apply_edits(strategies, judgement.transcript, omitted, tokens, scale)
    return max(tokens - sum(edit["cleared_input_tokens"] for edit in edits), 1), edits, omitted


def input_transformations(judgement: Judgement) -> list[JSON]:
    dropped = set(_dropped(judgement))
    return [
        {
            "type": "thinking_dropped" if ruling.slot in dropped else "thinking_mismatch_allowed",
            "path": ruling.slot.path,
            "reason": ruling.validity.value,
        }
        for ruling in judgement.flagged
        if ruling.validity is not Validity.UNVERIFIABLE
    ]


def _dropped(judgement: Judgement) -> list[Slot]:
    kept = (
        (Validity.UNVERIFIABLE, Validity.PREFIX)
        if judgement.recipient.lets_through
        else (Validity.UNVERIFIABLE,)
    )
    return [ruling.slot for ruling in judgement.flagged if ruling.validity not in kept]
