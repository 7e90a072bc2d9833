"""Context editing and threshold compaction. They change what the model reads, never what was sent."""

from collections.abc import Iterable
from itertools import groupby
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.validation.outline import Feature, Outline, block_tokens
from prefixkeep.emulator.validation.parameters import need_beta
from prefixkeep.history.body import malformed
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import Block
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import BlockPlace, Slot, Transcript
from prefixkeep.wire import betas
from prefixkeep.wire.errors import ApiError

T = TypeVar("T")
Blocks = dict[BlockPlace, Block]

_MIN_COMPACTION_TRIGGER = 50_000


_Count = Annotated[int, Meta(ge=0)]


class _InputTokens(Struct, tag="input_tokens", frozen=True):
    value: _Count


class _ToolUses(Struct, tag="tool_uses", frozen=True):
    value: _Count


class _ThinkingTurns(Struct, tag="thinking_turns", frozen=True):
    value: _Count


class _All(Struct, tag="all", frozen=True):
    pass


class ClearToolUses(Struct, tag="clear_tool_uses_20250919", forbid_unknown_fields=True):
    trigger: _InputTokens | _ToolUses = _InputTokens(100_000)
    keep: _ToolUses = _ToolUses(3)
    clear_at_least: _InputTokens | None = None
    exclude_tools: list[str] | None = None
    clear_tool_inputs: bool | list[str] | None = None


class ClearThinking(Struct, tag="clear_thinking_20251015", forbid_unknown_fields=True):
    keep: _ThinkingTurns | _All | Literal["all"] = _ThinkingTurns(1)

    @property
    def turns(self) -> int | None:
        return self.keep.value if isinstance(self.keep, _ThinkingTurns) else None


class Compact(Struct, tag="compact_20260112", forbid_unknown_fields=True):
    trigger: _InputTokens | None = None
    pause_after_compaction: bool = False
    instructions: str | None = None

    @property
    def threshold(self) -> int:
        return self.trigger.value if self.trigger else 150_000


Strategy = ClearToolUses | ClearThinking | Compact


class _Config(Struct, forbid_unknown_fields=True):
    edits: list[Strategy] = []


def read_strategies(incoming: Incoming, model: Model, outline: Outline) -> list[Strategy]:
    config = incoming.body.context_management
    try:
        strategies = msgspec.convert(config, _Config).edits if config else []
    except msgspec.ValidationError as error:
        raise malformed(error, "context_management") from None
    for index, strategy in enumerate(strategies):
        at = f"context_management.edits.{index}"
        if isinstance(strategy, ClearThinking):
            need_beta(incoming, at, betas.CONTEXT_EDITING)
            if index:
                raise ApiError(
                    "context_management: `clear_thinking_20251015` must be the first strategy in "
                    "`context_management.edits` when provided"
                )
        elif isinstance(strategy, ClearToolUses):
            if incoming.strict or betas.COMPACT_THRESHOLD not in incoming.betas:
                need_beta(incoming, at, betas.CONTEXT_EDITING)
        elif betas.COMPACT_THRESHOLD not in incoming.betas:
            raise _unknown_tag(
                at, "compact_20260112", "'clear_thinking_20251015', 'clear_tool_uses_20250919'"
            )
        elif strategy.threshold < _MIN_COMPACTION_TRIGGER:
            raise ApiError(f"{at}.compact_20260112: trigger.value must be at least {_MIN_COMPACTION_TRIGGER}")
        elif not model.compaction:
            raise ApiError(f"{at}: this model does not support compaction")
        elif Feature.SUMMARY in outline.features:
            raise ApiError(f"{at}: `compact_20260112` cannot be used with a signed `compaction` block")
    if Feature.THRESHOLD in outline.features and not any(isinstance(each, Compact) for each in strategies):
        raise _unsigned_summary(incoming, outline.features[Feature.THRESHOLD])
    return strategies


def _unsigned_summary(incoming: Incoming, at: str) -> ApiError:
    """The betas decide which kind of block the API takes it for."""
    if betas.COMPACT_THRESHOLD in incoming.betas:
        return ApiError(
            "`compaction` blocks require a `compact_20260112` strategy in `context_management.edits`."
        )
    if betas.has_beta_since(incoming.betas, betas.COMPACT_ON_DEMAND):
        return ApiError(f"{at}: a `compaction` block with `content` requires its `signature`")
    tags = "'document', 'image', 'redacted_thinking', 'text', 'thinking', 'tool_result', 'tool_use'"
    return _unknown_tag(at, "compaction", tags)


def _unknown_tag(at: str, tag: str, expected: str) -> ApiError:
    return ApiError(
        f"{at}: Input tag '{tag}' found using 'type' does not match any of the expected tags: {expected}"
    )


def apply_edits(
    strategies: list[Strategy], transcript: Transcript, omitted: Blocks, tokens: int, scale: float
) -> tuple[list[JSON], int]:
    """Returns the `applied_edits` and the tokens that are left. It adds the cleared blocks to `omitted`."""
    applied = []
    for strategy in strategies:
        if isinstance(strategy, ClearThinking):
            counter, groups = "cleared_thinking_turns", _thinking_turns(strategy, transcript, omitted)
        elif isinstance(strategy, ClearToolUses):
            counter, groups = "cleared_tool_uses", _tool_uses(strategy, transcript, tokens)
        else:
            continue
        blocks = {at: block for group in groups for at, block in group.items()}
        cleared = round(sum(map(block_tokens, blocks.values())) * scale)
        least = strategy.clear_at_least if isinstance(strategy, ClearToolUses) else None
        if groups and cleared >= (least.value if least else 0):
            kind = strategy.__struct_config__.tag
            applied.append({"type": kind, counter: len(groups), "cleared_input_tokens": cleared})
            tokens -= cleared
            omitted.update(blocks)
    return applied, tokens


def by_place(slots: Iterable[Slot]) -> Blocks:
    return {slot.place: slot.block for slot in slots}


def _thinking_turns(strategy: ClearThinking, transcript: Transcript, dropped: Blocks) -> list[Blocks]:
    if strategy.turns is None:
        return []
    left = (slot for slot in transcript.slots if slot.place not in dropped)
    turns = [by_place(slots) for _, slots in groupby(left, lambda slot: slot.turn)]
    return _all_but_last(turns, strategy.turns)


def _tool_uses(strategy: ClearToolUses, transcript: Transcript, tokens: int) -> list[Blocks]:
    nodes = transcript.nodes[transcript.start :]
    blocks = [((node.index, block.index), block) for node in nodes for block in node.message.blocks]
    calls = [(at, block) for at, block in blocks if block.type == "tool_use"]
    if (len(calls) if isinstance(strategy.trigger, _ToolUses) else tokens) <= strategy.trigger.value:
        return []
    results = {block.data["tool_use_id"]: {at: block} for at, block in blocks if block.type == "tool_result"}
    inputs = strategy.clear_tool_inputs or []
    cleared = []
    for at, call in _all_but_last(calls, strategy.keep.value):
        name, result = call.data["name"], results.get(call.data["id"], {})
        if name not in (strategy.exclude_tools or []):
            cleared.append(result | {at: call} if inputs is True or name in inputs else result)
    return cleared


def _all_but_last(items: list[T], count: int) -> list[T]:
    return items[: max(len(items) - count, 0)]
