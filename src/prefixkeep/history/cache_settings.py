"""The parameters of a request that the prompt cache minds, each with the level that a change spoils."""

from collections.abc import Collection, Hashable
from functools import lru_cache
from typing import NamedTuple

import msgspec

from prefixkeep.history.body import Body, decode_json
from prefixkeep.history.cache_points import Level
from prefixkeep.rules.canonical import encode
from prefixkeep.rules.models import Model
from prefixkeep.rules.platforms import Platform

# These only allow appends and reports, which cost nothing.
_FREE_BETAS = ("mid-conversation-", "per-turn-control-", "inline-tools-", "thinking-binding-controls-")
_compact = msgspec.json.Encoder().encode


class Setting(NamedTuple):
    level: Level
    name: str
    value: Hashable


def settings_of(body: Body, model: Model, platform: Platform, betas: Collection[str]) -> tuple[Setting, ...]:
    """Equal parameters give the same object, as a rule. A default that is written out equals none."""
    given = (
        body.thinking,
        body.tool_choice,
        body.output_config,
        body.output_format,
        body.context_management,
        body.speed,
        sorted(beta for beta in betas if not beta.startswith(_FREE_BETAS)) if betas else None,
    )
    return _settings(_compact(given), model.id, model.thinks_unasked, platform)


@lru_cache(maxsize=128)
def _settings(given: bytes, model: str, thinks_unasked: bool, platform: Platform) -> tuple[Setting, ...]:
    thinking, choice, config, output_format, management, speed, betas = (
        each or {} for each in decode_json(given)
    )
    mode = thinking.get("type") or ("adaptive" if thinks_unasked else "disabled")
    of_thinking = Level.TOOLS if platform.is_bedrock or model == "claude-opus-5" else Level.MESSAGES
    kind = choice.get("type") or "auto"
    chosen = kind in ("any", "tool") if platform.is_bedrock else (kind, choice.get("name"))
    edits = management.get("edits")  # their numbers count only through the blocks that they clear
    strategies = (
        [each.get("type") for each in edits if isinstance(each, dict)] if isinstance(edits, list) else []
    )
    rows = (
        (of_thinking, "thinking", (mode, thinking.get("budget_tokens"))),
        (of_thinking, "output_config.effort", config.get("effort") or "high"),
        (Level.SYSTEM, "speed", speed or "standard"),
        (Level.SYSTEM, "output_config.format", _compact(config.get("format") or output_format)),
        (Level.MESSAGES, "tool_choice", (chosen, bool(choice.get("disable_parallel_tool_use")))),
        (Level.MESSAGES, "context_management", strategies),
        (Level.MESSAGES, "betas", betas or []),
    )
    return tuple(Setting(level, name, hash(encode(value))) for level, name, value in rows)
