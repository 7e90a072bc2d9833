"""On-demand compaction: when a request for it is refused, and when its block is."""

from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.validation.outline import Outline
from prefixkeep.emulator.validation.parameters import need_beta, need_offer
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.models import Model
from prefixkeep.wire import betas
from prefixkeep.wire.errors import ApiError

_MAX_INSTRUCTIONS = 16_384


def check_request(incoming: Incoming, config: JSON, model: Model, outline: Outline) -> None:
    body, output = incoming.body, incoming.body.output_config or {}
    need_offer(incoming, "On-demand compaction", lambda offer: offer.on_demand_compaction)
    need_beta(incoming, "compaction: this parameter", betas.COMPACT_ON_DEMAND)
    if config.get("type") != "summarize":
        raise ApiError("compaction.type: Input should be 'summarize'")
    instructions = config.get("instructions") or ""
    if not isinstance(instructions, str) or len(instructions) > _MAX_INSTRUCTIONS:
        raise ApiError(
            f"compaction.instructions: Input should be a string of at most {_MAX_INSTRUCTIONS} characters"
        )
    if not model.compaction:
        raise ApiError("compaction: this model does not support compaction")
    budget = output.get("task_budget")
    conflicts = {
        "`context_management`": body.context_management is not None,
        "`stop_sequences`": body.stop_sequences,
        "`output_config.format`": output.get("format"),
        "a forced `tool_choice`": (body.tool_choice or {}).get("type") in ("any", "tool"),
        "`task_budget.remaining`": isinstance(budget, dict) and budget.get("remaining") is not None,
    }
    for name, present in conflicts.items():
        if present:
            raise ApiError(f"`compaction` cannot be used with {name}")
    if outline.spoke in ("", "summary"):
        raise ApiError("`messages` holds nothing to summarize", code="compaction_nothing_to_summarize")
    if outline.open_calls or outline.last_block == "server_tool_use":
        raise ApiError(
            "the last assistant turn still awaits a tool result", code="compaction_incomplete_turn"
        )


def check_replayed_block(judgement: Judgement) -> None:
    transcript, at = judgement.transcript, "messages.0.content.0"
    if transcript.summary_block and transcript.first.context.summary is None:
        raise ApiError(
            f"{at}: Invalid `signature` in `compaction` block", code="compaction_signature_invalid"
        )
    if field := judgement.altered_summary:
        message = f"{at}: `compaction` block `{field}` does not match its `signature`"
        raise ApiError(message, code=f"compaction_{field}_mismatch")
