"""Thinking and effort, in the form that the present model takes on this platform."""

from typing import NamedTuple

from prefixkeep.conversation import history
from prefixkeep.conversation.errors import ConversationError
from prefixkeep.conversation.state import Head, Snapshot
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.models import THINKING_OFF, Model, Models
from prefixkeep.rules.platforms import Platform

_MODELS = Models()


class Target(NamedTuple):
    """Where a request goes."""

    model: Model
    platform: Platform

    @classmethod
    def of(cls, name: str, platform: Platform) -> "Target":
        return cls(_MODELS.find(name).on(platform), platform)


def standing_thinking(head: Head, model: Model) -> JSON:
    """Returns the conversation's `thinking`, or the nearest setting that this model takes."""
    thinking: JSON = head.params.get("thinking") or {}
    kind = thinking.get("type")
    if kind in model.thinking or kind not in ("adaptive", "enabled", *THINKING_OFF) or not model.listed:
        return thinking
    if kind in THINKING_OFF:
        return next(({"type": off} for off in THINKING_OFF if off in model.thinking), {})
    if kind == "enabled":
        return {k: v for k, v in thinking.items() if k != "budget_tokens"} | {"type": "adaptive"}
    return {}  # `enabled` needs a budget, which is not ours to choose


def takes_effort(state: Snapshot, target: Target, params: JSON | None = None) -> bool:
    """Tells whether effort messages suit the conversation, and also a request with these `params`."""
    model = target.model
    if not model.listed and not history.last_effort(state.messages):
        return False
    thinking = standing_thinking(state.head, model)
    configs = (thinking, (params or {}).get("thinking") or thinking)
    return all(model.takes_message_effort(target.platform, config.get("type")) for config in configs)


def with_behavior(thinking: JSON, head: Head, model: Model) -> JSON:
    """Adds `prefix_mismatch_behavior` to `thinking`, where that can be sent."""
    # An unlisted name may be a deployment of an old model, which refuses adaptive thinking.
    is_on = thinking.get("type") not in THINKING_OFF if thinking else model.listed
    if not (is_on and model.checks and head.sends_behavior):
        return thinking
    asked = (thinking.get("block_binding") or {}).get("prefix_mismatch_behavior")
    behavior = "drop_block" if asked == "drop_block" else head.behavior
    return {"type": "adaptive"} | thinking | {"block_binding": {"prefix_mismatch_behavior": behavior}}


def check_combination(body: JSON, model: Model) -> None:
    """Refuses what could only be made to fit by changing what the user asked for."""
    if not model.listed:
        return
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") in ("any", "tool") and not model.forced_tool_choice:
        raise ConversationError(f'{model.id} refuses a forced tool; pass tool_choice={{"type": "auto"}}')
    effort = body.get("output_config", {}).get("effort")
    is_off = body.get("thinking", {}).get("type") in THINKING_OFF
    if is_off and effort in ("xhigh", "max") and model.message_effort:
        raise ConversationError(
            f"with thinking off, {model.id} takes an effort of at most high, not {effort}"
        )
