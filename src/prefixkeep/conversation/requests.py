"""Turns a conversation's state into the arguments of an SDK call."""

import msgspec

from prefixkeep.conversation import cache_marks, history, parameters, settings
from prefixkeep.conversation.errors import ConversationError
from prefixkeep.conversation.settings import Target
from prefixkeep.conversation.state import Entry, Snapshot
from prefixkeep.conversation.tools import ToolSet
from prefixkeep.rules.appends import is_scoped
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.platforms import Platform
from prefixkeep.support.json_values import as_plain
from prefixkeep.wire import betas

_NOT_WITH_COMPACTION = ("context_management", "stop_sequences", "tool_choice", "fallbacks")


def build(state: Snapshot, added: list[JSON], params: JSON, target: Target) -> JSON:
    head, (model, platform) = state.head, target
    body: JSON = parameters.merged(head.params, params) | {"model": head.model}
    entries = (*state.entries, *map(Entry, added))
    # Where this request differs from the history, a model that checks would find later thinking invalid.
    may_be_checked = model.checks or bool(body.get("fallbacks"))
    if may_be_checked and not model.system_messages and any(e.message["role"] == "system" for e in entries):
        entries = history.without_bound_thinking(entries)
    if not settings.takes_effort(state, target, params):
        entries = history.without_effort(entries, keeps_thinking=not may_be_checked)
        if head.effort:
            body["output_config"] = {**body.get("output_config", {}), "effort": head.effort}
    body["messages"] = [history.as_sent(entry.message) for entry in entries]
    body |= {"system": state.setup.system} if state.setup.system else {}
    body |= {"tools": tools} if (tools := [*state.setup.tools, *head.late_tools]) else {}
    if not model.system_messages:
        _flatten(body, state)
    body.pop("thinking", None)
    thinking = params.get("thinking") or settings.standing_thinking(head, model)
    body |= {"thinking": thinking} if (thinking := settings.with_behavior(thinking, head, model)) else {}
    if "compaction" in params:
        _fit_for_compaction(body)
    settings.check_combination(body, model)

    needed = betas.betas_for(body, platform) | ({betas.BINDING_CONTROLS} if head.sends_behavior else set())
    own = set(body.get("betas", ()))
    if betas.MCP_LISTING in needed:  # it takes the place of the older ones
        own -= {name for name in own if name.startswith("mcp-client-") and name < betas.MCP_LISTING}
    body["betas"] = sorted(needed | own)
    # Middleware may change what it is given. This copies the lists and dictionaries, and shares the text.
    copy: JSON = msgspec.to_builtins(body, enc_hook=as_plain)
    cache_marks.trim(copy)
    return copy


def check_switch(state: Snapshot, target: Target) -> None:
    messages, model = state.messages, target.model
    if model.checks and history.last_effort(messages) and not settings.takes_effort(state, target):
        raise ConversationError(
            f"{model.id} cannot take this history's effort changes here; compact with a summarizer first"
        )
    if messages and history.is_summary(messages[0]):
        carries_tools = history.blocks_of(messages[0])[0].get("tool_changes")
        if not model.compaction or (carries_tools and not model.system_messages):
            raise ConversationError(
                f"{model.id} cannot read this history's compaction block; compact with a summarizer first"
            )


def _flatten(body: JSON, state: Snapshot) -> None:
    """Folds system messages into `system` and `tools`, for a model that takes none and runs no check."""
    messages = body["messages"]
    last_spoken = max(index for index, message in enumerate(messages) if message["role"] != "system")
    reminders = filter(is_scoped, messages[last_spoken:])
    texts = history.instructions(messages)
    texts += [block["text"] for message in reminders for block in history.blocks_of(message)]
    if texts:
        body["system"] = as_blocks(body.get("system", [])) + [{"type": "text", "text": t} for t in texts]
    if (tools := ToolSet(state, messages)).changes:
        body["tools"] = tools.as_list()
    body["messages"] = [message for message in messages if message["role"] != "system"]


def _fit_for_compaction(body: JSON) -> None:
    if betas.COMPACT_THRESHOLD in betas.betas_for(body, Platform.API):
        raise ConversationError("on-demand compaction cannot be used beside threshold compaction")
    for name in _NOT_WITH_COMPACTION:
        body.pop(name, None)
    if config := body.get("output_config"):
        body["output_config"] = {k: v for k, v in config.items() if k not in ("format", "task_budget")}
