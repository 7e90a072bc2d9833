"""From a conversation's state to the arguments of an SDK call."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from prefixkeep.conversation import history, parameters
from prefixkeep.conversation.errors import ConversationError
from prefixkeep.conversation.state import Head, Pending, State, detached
from prefixkeep.rules import appends
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import is_deferred
from prefixkeep.rules.models import Model
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.tools import changes_in
from prefixkeep.wire import betas

_NOT_WITH_COMPACTION = ("context_management", "stop_sequences", "tool_choice", "fallbacks")


def new_messages(state: State, content: Any, model: Model, platform: Platform) -> tuple[list[JSON], Pending]:
    """The user's message and the directives that follow it, and which of the pending ones those are."""
    head, messages = state.head, state.messages
    pending, blocks = head.pending, as_blocks(content) or []
    answered = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
    if missing := [call for call in history.open_calls(messages) if call not in answered]:
        raise ConversationError(f"the last reply awaits a `tool_result` for {', '.join(missing)}")
    if content is None:
        if not messages:
            raise ConversationError("there is nothing to send yet")
        if (
            history.last_spoken(messages)["role"] != "user"
        ):  # a paused turn goes on, and nothing may come between
            return [], Pending()
        if messages[-1]["role"] == "system":  # nor may a user message follow that
            pending = replace(pending, context=())
    if pending.context:
        notes = [{"type": "text", "text": text} for text in pending.context]
        results = [block for block in blocks if block["type"] == "tool_result"]
        content = results + notes + [block for block in blocks if block["type"] != "tool_result"]
    added: list[JSON] = [] if content is None else [{"role": "user", "content": content}]

    if head.effort and _takes_effort(head, model, platform) and head.effort != history.last_effort(messages):
        added.append(appends.effort(head.effort))
    if lasting := [*pending.tool_changes, *({"type": "text", "text": text} for text in pending.instructions)]:
        added.append(appends.instruction(lasting))
    added += [appends.reminder(text) for text in pending.reminders]
    return added, pending


def build(
    state: State,
    messages: Sequence[JSON],
    params: JSON,
    model: Model,
    platform: Platform,
    client_betas: frozenset[str],
) -> JSON:
    head = state.head
    body: JSON = parameters.merged(head.params, params) | {"model": head.model}
    body["messages"] = [history.as_sent(message) for message in messages]
    body |= {"system": state.setup.system} if state.setup.system else {}
    body |= {"tools": tools} if (tools := [*state.setup.tools, *head.late_tools]) else {}
    if not (model.checks or model.message_effort):
        _omit_effort_messages(body)
    if not model.system_messages:
        _flatten(body, state)
    if head.effort and not _takes_effort(head, model, platform):
        body["output_config"] = {**(body.get("output_config") or {}), "effort": head.effort}
    if sends_behavior(body, head, model):
        thinking = body.get("thinking") or {"type": "adaptive"}
        asked = (thinking.get("block_binding") or {}).get("prefix_mismatch_behavior")
        behavior = "drop_block" if asked == "drop_block" else head.behavior
        body["thinking"] = thinking | {"block_binding": {"prefix_mismatch_behavior": behavior}}
    if "compaction" in params:
        _fit_for_compaction(body)

    needed = betas.betas_for(body, platform) | ({betas.BINDING_CONTROLS} if head.sends_behavior else set())
    own = client_betas | {*body.get("betas", ())}
    if betas.MCP_LISTING in needed:  # it takes the place of the older ones
        own = frozenset(
            name for name in own if not (name.startswith("mcp-client-") and name < betas.MCP_LISTING)
        )
    body["betas"] = sorted(needed | own)
    copy: JSON = detached(body)  # middleware may change what it is given
    return copy


def sends_behavior(body: JSON, head: Head, model: Model) -> bool:
    is_off = (body.get("thinking") or {}).get("type") in ("disabled", "between_tools")
    return model.checks and head.sends_behavior and not is_off


def check_switch(state: State, model: Model, platform: Platform) -> None:
    messages = state.messages
    if model.checks and history.last_effort(messages) and not _takes_effort(state.head, model, platform):
        raise ConversationError(
            f"{model.id} cannot take this history's effort changes here; compact with a summarizer first"
        )
    if messages and history.is_summary(messages[0]):
        carries_tools = history.blocks_of(messages[0])[0].get("tool_changes")
        if not model.compaction or (carries_tools and not model.system_messages):
            raise ConversationError(
                f"{model.id} cannot read this history's compaction block; compact with a summarizer first"
            )


def _takes_effort(head: Head, model: Model, platform: Platform) -> bool:
    return model.takes_message_effort(platform, (head.params.get("thinking") or {}).get("type"))


def _omit_effort_messages(body: JSON) -> None:
    messages = ({key: value for key, value in m.items() if key != "output_config"} for m in body["messages"])
    body["messages"] = [message for message in messages if message.get("content")]


def _flatten(body: JSON, state: State) -> None:
    """For a model that takes no system messages. It runs no check, so this one request may differ."""
    messages = body["messages"]
    last_spoken = max(index for index, message in enumerate(messages) if message["role"] != "system")
    reminders = [m for m in messages[last_spoken:] if m.get("clear_at") == "next_user_message"]
    texts = history.instructions(messages) + [
        block["text"] for m in reminders for block in history.blocks_of(m)
    ]
    if texts:
        body["system"] = [
            *as_blocks(body.get("system", [])),
            *({"type": "text", "text": text} for text in texts),
        ]
    if changes := list(changes_in(messages)):
        offered, withdrawn = history.offered_tools(state, changes), history.withdrawn_tools(state, changes)
        searchable = [
            tool
            for name, tool in history.declared_tools(state).items()
            if is_deferred(tool) and name not in offered and name not in withdrawn
        ]
        body["tools"] = [
            {k: v for k, v in tool.items() if k != "defer_loading"} for tool in offered.values()
        ] + searchable
    body["messages"] = [message for message in messages if message["role"] != "system"]


def _fit_for_compaction(body: JSON) -> None:
    if betas.COMPACT_THRESHOLD in betas.betas_for(body, Platform.API):
        raise ConversationError("on-demand compaction cannot be used beside threshold compaction")
    for name in _NOT_WITH_COMPACTION:
        body.pop(name, None)
    if config := body.get("output_config"):
        body["output_config"] = {
            key: value for key, value in config.items() if key not in ("format", "task_budget")
        }
