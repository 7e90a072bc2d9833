"""The refusals that depend on the request's parameters, its betas, the model and the platform."""

from collections.abc import Callable
from functools import lru_cache

from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.validation import cache_markers
from prefixkeep.emulator.validation.outline import Feature, Outline
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES, Tools, require
from prefixkeep.rules.models import EFFORTS, THINKING_OFF, Model, Models
from prefixkeep.rules.platforms import ACCEPTED, OFFERS, Offer, Platform
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.json_values import list_or_empty
from prefixkeep.wire import betas
from prefixkeep.wire.dialects.aws_errors import BedrockError
from prefixkeep.wire.errors import EXTRA_INPUT, ApiError
from prefixkeep.wire.exchange import Kind

_NO_SAMPLING_SINCE = "2026-10-21"
_DISPLAY_BETAS = {
    "updates": "thinking-display-updates-2026-08-18",
    "titles": "thinking-display-titles-2026-12-01",
}
_MAY_END_A_REQUEST = ("compaction", "server_tool_use", "mcp_tool_use", "_tool_result")  # a paused turn
_FALLBACK_FIELDS = {"model", "max_tokens", "thinking", "output_config", "speed"}
_USE_BETWEEN_TOOLS = (
    'To turn thinking off on this model, send "thinking": {"type": "between_tools"} instead of '
    '{"type": "disabled"}. The model does not think before responding. The short updates it writes '
    "between tool calls come back as thinking blocks."
)


def need_beta(incoming: Incoming, what: str, beta: str) -> None:
    if not betas.has_beta_since(incoming.betas, beta):
        raise ApiError(f"{what} requires anthropic-beta: {beta}")


def need_offer(incoming: Incoming, what: str, offered: Callable[[Offer], bool]) -> None:
    # Of Bedrock's routes only InvokeModel has been measured. It is the one with a version in the body.
    measured = not incoming.strict and incoming.body.anthropic_version is not None
    offer = (ACCEPTED if measured else OFFERS)[incoming.platform]
    if not offered(offer):
        raise ApiError(f"{what} is not available on {offer.name}")


def find_model(name: str, platform: Platform, models: Models) -> Model:
    if not name:
        raise ApiError("model: Field required")
    model = models.find(name).on(platform)
    if platform.is_bedrock:
        if "anthropic.claude" not in name and not name.startswith("arn:"):
            raise ApiError("The provided model identifier is invalid.")
    elif platform is not Platform.FOUNDRY:  # there the name is that of a deployment, freely chosen
        foreign = "anthropic.claude" in name or ("@" in name and platform is Platform.API)
        if foreign or not (model.listed or name.startswith("claude-")):
            raise ApiError(f"model: {name}", 404)
    return model


def check_parameters(incoming: Incoming, model: Model) -> None:
    body = incoming.body
    if incoming.kind is not Kind.COUNT and (body.max_tokens is None or body.max_tokens < 0):
        problem = "Field required" if body.max_tokens is None else "Input should be at least 0"
        raise ApiError(f"max_tokens: {problem}")
    if incoming.version[-10:] >= _NO_SAMPLING_SINCE:
        for name in ("temperature", "top_p", "top_k"):
            if getattr(body, name) is not None:
                raise ApiError(f"{name}: {EXTRA_INPUT}")
    effort = (body.output_config or {}).get("effort")
    if effort is not None and effort not in EFFORTS:
        raise ApiError("output_config.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'")
    if body.thinking is not None:
        _check_thinking(incoming, body.thinking, model, effort)
    if body.tool_choice is not None:
        choice = require(body.tool_choice, "type", "tool_choice")
        if choice not in ("auto", "any", "tool", "none"):
            raise ApiError("tool_choice.type: Input should be 'auto', 'any', 'tool' or 'none'")
        if choice in ("any", "tool") and not model.forced_tool_choice:
            raise ApiError('tool_choice: type "tool" and "any" are not supported for this model.')
    if body.mcp_servers:
        need_offer(incoming, "The MCP connector", lambda offer: offer.mcp_connector)
        need_beta(incoming, "`mcp_servers`", "mcp-client-2025-04-04")


@lru_cache(maxsize=8)  # an agent sends the same list every time
def check_tools(tools: Tools) -> None:
    if len(tools.by_name) < len(tools.declared):
        raise ApiError("tools: Tool names must be unique.")
    for index, tool in enumerate(tools.by_name.values()):
        check_tool(tool, f"tools.{index}")
    if tools.deferred:
        for tool in tools.declared:
            cache_markers.check_tool(tool)
        if all(tool.get("defer_loading") is True for tool in tools.declared):
            raise ApiError("At least one tool must have defer_loading=false. All tools cannot be deferred.")


def check_tool(tool: JSON, at: str) -> None:
    if "type" not in tool and not isinstance(tool.get("input_schema"), dict):
        raise ApiError(f"{at}.custom.input_schema: Field required")


def check_fallbacks(incoming: Incoming, models: Models) -> None:
    fallbacks = incoming.body.fallbacks
    if fallbacks is None:
        return
    need_beta(incoming, "`fallbacks`", betas.FALLBACK)
    if isinstance(fallbacks, str) and fallbacks != "default":
        raise ApiError("fallbacks: Input should be 'default' or a list")
    for index, fallback in enumerate(list_or_empty(fallbacks)):
        at = f"fallbacks.{index}"
        if extra := sorted(fallback.keys() - _FALLBACK_FIELDS):
            raise ApiError(f"{at}.{extra[0]}: {EXTRA_INPUT}")
        model = find_model(require(fallback, "model", at), incoming.platform, models)
        thinking = fallback.get("thinking") or incoming.body.thinking
        if thinking is not None:
            if not isinstance(thinking, dict):
                raise ApiError(f"{at}.thinking: Input should be a valid dictionary")
            _check_thinking(incoming, thinking, model, None)


def _check_thinking(incoming: Incoming, thinking: JSON, model: Model, effort: str | None) -> None:
    if "block_binding" in thinking and model.accepts_untyped_thinking() and not incoming.strict:
        thinking = {"type": "adaptive"} | thinking
    kind = require(thinking, "type", "thinking")
    if kind not in ("adaptive", "enabled", "disabled", "between_tools"):
        raise ApiError("thinking.type: Input should be 'adaptive', 'enabled', 'disabled' or 'between_tools'")
    is_off = kind in THINKING_OFF
    if "block_binding" in thinking:
        if is_off or betas.BINDING_CONTROLS not in incoming.betas:
            raise ApiError(f"thinking.{kind}.block_binding: {EXTRA_INPUT}")
        _check_block_binding(thinking["block_binding"], f"thinking.{kind}.block_binding")
    if kind not in model.thinking:
        raise ApiError(_unsupported_thinking(kind, model))
    if is_off and effort in ("xhigh", "max") and (model.checks or model.id == "claude-opus-5"):
        raise ApiError(
            f"output_config.effort '{effort}' is not supported when thinking is disabled on this model. "
            "Use effort 'high' or below, or enable thinking."
        )
    budget = thinking.get("budget_tokens")
    if kind == "enabled" and not (isinstance(budget, int) and budget >= 1024):
        raise ApiError("thinking.enabled.budget_tokens: Input should be an integer of at least 1024")
    display = thinking.get("display")
    if display not in (None, "summarized", "omitted", *_DISPLAY_BETAS):
        raise ApiError(
            f"thinking.{kind}.display: Input should be 'summarized', 'omitted', 'updates' or 'titles'"
        )
    if display in _DISPLAY_BETAS:
        need_beta(incoming, f"thinking.display '{display}'", _DISPLAY_BETAS[display])


def _check_block_binding(binding: object, at: str) -> None:
    if binding is None:
        return
    if not isinstance(binding, dict):
        raise ApiError(f"{at}: Input should be a valid dictionary")
    for key, value in binding.items():
        if key not in ("prefix_mismatch_behavior", "mismatch_behavior"):
            raise ApiError(f"{at}.{key}: {EXTRA_INPUT}")
        if value not in (None, "error", "drop_block"):
            raise ApiError(f"{at}.{key}: Input should be 'error' or 'drop_block'")
    if len(binding) == 2 and all(binding.values()):
        raise ApiError(
            "cannot set both block_binding.prefix_mismatch_behavior and block_binding.mismatch_behavior; "
            "send only prefix_mismatch_behavior"
        )


def _unsupported_thinking(kind: str, model: Model) -> str:
    if kind == "adaptive":
        return "adaptive thinking is not supported on this model"
    if kind == "disabled" and "between_tools" in model.thinking:
        return _USE_BETWEEN_TOOLS
    instead = ' Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
    refusal = f'"thinking.type.{kind}" is not supported for this model.'
    return refusal if kind == "between_tools" else refusal + instead


def check_history(incoming: Incoming, model: Model, outline: Outline, resumes: bool) -> None:
    for feature, at in outline.features.items():
        _check_feature(incoming, model, feature, at)
    if not outline.spoke:
        raise ApiError("messages: at least one message is required")
    if resumes:
        return
    if outline.last_block in THINKING_TYPES:
        raise ApiError(
            f"messages.{outline.spoke_at}: The final block in an assistant message cannot be "
            f"`{outline.last_block}`."
        )
    _check_results(outline)
    answers = incoming.kind is not Kind.COUNT and incoming.body.compaction is None
    prefilled = outline.spoke == "assistant" and not outline.last_block.endswith(_MAY_END_A_REQUEST)
    if answers and prefilled and not model.prefill:
        raise ApiError(
            "This model does not support assistant message prefill. The conversation must end with a user "
            "message."
        )


def check_converse(incoming: Incoming, transcript: Transcript) -> None:
    """Bedrock itself refuses these, before the model sees them."""
    kinds = (block.type for node in transcript.nodes for block in node.message.blocks)
    if not transcript.tools.declared and not {"tool_use", "tool_result"}.isdisjoint(kinds):
        raise BedrockError(
            "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        )
    if incoming.kind is Kind.MESSAGE and transcript.tail.message.role == "system":
        raise BedrockError("This model requires the last turn in the conversation to be a user message.")


def _check_results(outline: Outline) -> None:
    """While code or a server tool is still running, the turn that answers holds nothing but results."""
    if not (outline.results and outline.beside_results):
        return
    if outline.programmatic:
        raise ApiError(
            f"messages.{outline.spoke_at}: When responding to programmatic tool calling, only tool_result "
            "blocks are allowed"
        )
    if outline.server_calls:
        call, name = next(iter(outline.server_calls.items()))
        raise ApiError(
            f"messages.{outline.caller}: `{name}` tool use with id `{call}` was found without a "
            f"corresponding `{name}_tool_result` block"
        )


def _check_effort(incoming: Incoming, model: Model, at: str) -> None:
    if incoming.strict:
        names = {betas.MESSAGE_EFFORT}
        taken = model.takes_message_effort(incoming.platform, (incoming.body.thinking or {}).get("type"))
    else:
        names = {betas.MESSAGE_EFFORT, betas.PER_TURN_CONTROL}
        taken = model.accepts_message_effort(incoming.platform)
    if not names & incoming.betas:
        raise ApiError(f"{at}.output_config: {EXTRA_INPUT}")
    if not taken:
        raise ApiError(
            "output_config.effort requires a model that supports per-turn effort; this model does not"
        )


def _check_feature(incoming: Incoming, model: Model, feature: Feature, at: str) -> None:
    match feature:
        case Feature.SYSTEM_MESSAGE if not model.system_messages:
            if incoming.strict or not model.accepts_system_messages():
                raise ApiError("role 'system' is not supported on this model")
        case Feature.TOOL_CHANGE | Feature.INLINE_TOOL if not model.system_messages:
            if model.accepts_system_messages():
                raise ApiError("tool_addition/tool_removal is not supported on this model")
            raise ApiError(
                "tool_addition/tool_removal requires a model that supports mid-conversation system content"
            )
        case Feature.CLEAR_AT if betas.CLEAR_AT not in incoming.betas:
            raise ApiError(f"{at}.clear_at: {EXTRA_INPUT}")
        case Feature.EFFORT:
            _check_effort(incoming, model, at)
        case Feature.TOOL_CHANGE if (
            not OFFERS[incoming.platform].inline_tools or betas.INLINE_TOOLS not in incoming.betas
        ):
            need_beta(incoming, f"{at}: a tool change", betas.TOOL_CHANGES)
        case Feature.INLINE_TOOL:
            need_offer(incoming, f"{at}: defining a tool in `messages`", lambda offer: offer.inline_tools)
            need_beta(incoming, f"{at}: defining a tool in `messages`", betas.INLINE_TOOLS)
        case Feature.MCP_LISTING:
            need_beta(incoming, f"{at}: an `mcp_tool_listing` block", betas.MCP_LISTING)
        case Feature.SUMMARY:
            need_offer(incoming, f"{at}: on-demand compaction", lambda offer: offer.on_demand_compaction)
            need_beta(incoming, f"{at}: a `compaction` block with a `signature`", betas.COMPACT_ON_DEMAND)
        case Feature.FILE | Feature.URL:
            need_offer(incoming, f"{at}: a {feature}", lambda offer: offer.remote_media)
