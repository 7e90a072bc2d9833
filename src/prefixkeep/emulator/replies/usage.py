"""What a request costs, and what the response says about the blocks that it dropped."""

import time

from msgspec import Struct

from prefixkeep.emulator.features.context_management import Blocks, apply_edits, by_place
from prefixkeep.emulator.replies.context_padding import Padding
from prefixkeep.emulator.validation.cache_markers import markers_in_head
from prefixkeep.emulator.validation.outline import block_tokens
from prefixkeep.emulator.validation.validator import Accepted
from prefixkeep.history.cache import Cache, Layout, prompt_of
from prefixkeep.history.cache_points import BYTES_PER_TOKEN
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.judge import Judgement, Ruling, Validity
from prefixkeep.rules.models import Model
from prefixkeep.rules.prices import Usage

_ROOM_FOR_REPLY = 1000  # the API never reports more input than fits
_ASSUMED_CACHE_MINIMUM = 512  # where none is published


class ModelInput(Struct, gc=False):
    """What the model reads of a request."""

    tokens: int
    edits: list[JSON]  # the context edits that made it less
    omitted: Blocks | None  # None where a summary has replaced it all, so that nothing is cached


class TokenMeter:
    def __init__(self, scale: float, padding: Padding) -> None:
        self._scale, self._padding, self._cache = scale, padding, Cache()

    def input_of(self, accepted: Accepted, judgement: Judgement) -> ModelInput:
        outline, transcript, model = accepted.outline, accepted.transcript, judgement.recipient.model
        omitted = by_place(ruling.slot for ruling in judgement.flagged if _is_dropped(ruling, judgement))
        if not model.bills_earlier_thinking:
            omitted |= by_place(slot for slot in transcript.slots if slot.message < outline.prompt)
        read = head_tokens(judgement) + outline.tokens - sum(map(block_tokens, omitted.values()))
        tokens = max(round(read * self._scale), self._padding.least_tokens(transcript, model))
        tokens = min(tokens, model.window - _ROOM_FOR_REPLY)
        edits, tokens = apply_edits(accepted.strategies, transcript, omitted, tokens, self._scale)
        return ModelInput(max(tokens, 1), edits, omitted)

    def spent(self, accepted: Accepted, model: Model, read: ModelInput, output: int) -> JSON:
        """Returns a reply's `usage`, with the input split into what the cache read, wrote and left."""
        incoming, request, transcript = accepted.incoming, accepted.request, accepted.transcript
        served = Usage(0, 0, read.tokens)
        marked = request.markers or request.body.cache_control or accepted.outline.cache_markers
        if read.omitted is not None and (marked or markers_in_head(transcript.system, transcript.tools)):
            prompt = prompt_of(request, transcript, model, incoming.platform, incoming.betas)
            layout, minimum = Layout(prompt, read.omitted), model.cache_minimum or _ASSUMED_CACHE_MINIMUM
            served = self._cache.serve(layout, read.tokens, minimum, time.time(), incoming.call.account)
        split = {
            "ephemeral_5m_input_tokens": served.written - served.written_long,
            "ephemeral_1h_input_tokens": served.written_long,
        }
        return usage(served.uncached, output, served.written, served.read, cache_creation=split)


def usage(input_tokens: int, output_tokens: int, written: int = 0, read: int = 0, **more: object) -> JSON:
    return {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        **more,
    }


def head_tokens(judgement: Judgement) -> int:
    return (judgement.transcript.system.size + judgement.transcript.tools.size) // BYTES_PER_TOKEN


def input_transformations(judgement: Judgement) -> list[JSON]:
    return [
        {
            "type": "thinking_dropped" if _is_dropped(ruling, judgement) else "thinking_mismatch_allowed",
            "path": ruling.slot.path,
            "reason": ruling.validity.value,
        }
        for ruling in judgement.flagged
        if ruling.validity is not Validity.UNVERIFIABLE
    ]


def _is_dropped(flagged: Ruling, judgement: Judgement) -> bool:
    allowed = flagged.validity is Validity.PREFIX and judgement.recipient.lets_through
    return not allowed and flagged.validity is not Validity.UNVERIFIABLE
