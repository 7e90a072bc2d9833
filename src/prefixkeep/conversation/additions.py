"""The messages that a turn adds to a history, each in a place where the API takes it."""

from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from prefixkeep.conversation import history
from prefixkeep.conversation.errors import ConversationError
from prefixkeep.conversation.state import Pending, Snapshot, checked, detached
from prefixkeep.rules import appends
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import THINKING_TYPES, read_message
from prefixkeep.rules.echo import is_blank
from prefixkeep.rules.models import Model
from prefixkeep.support.regex import lazy_regex

_IDENTIFIER = lazy_regex(r"[a-zA-Z0-9_-]+")


def user_content(given: Any) -> Any:
    """Returns a copy of the user's text or blocks, with the tool results first."""
    if given is None:
        return None
    content = _copied(given, "user")
    if isinstance(content, str):
        return content
    blocks = [block for block in content if not is_blank(block)]
    return sorted(blocks, key=lambda block: block["type"] != "tool_result")


def for_request(
    state: Snapshot, content: Any, model: Model, effort: str | None
) -> tuple[list[JSON], Pending]:
    """Returns the messages that a request adds, and the pending things that they carry."""
    pending, messages = state.head.pending, state.messages
    _check_follows(messages, content)
    added = [] if content is None else [_user(content)]
    if history.runs_server_tool(messages):  # nothing may come between a call and its result
        return added, Pending()
    if content is None:
        if not messages:
            raise ConversationError("there is nothing to send yet")
        if history.last_spoken(messages)["role"] != "user":
            if not (history.is_paused(messages) or model.prefill):
                raise ConversationError(f"{model.id} cannot go on from its last reply; send a message")
            return [], Pending()
        if messages[-1]["role"] == "system":  # no user message may follow that
            pending = replace(pending, context=())
    if pending.context:
        blocks = as_blocks(content) or []
        results = [block for block in blocks if block["type"] == "tool_result"]
        added = [_user([*results, *map(_text, pending.context), *blocks[len(results) :]])]
    if pending.untrusted:
        added.append({"role": "assistant", "content": [each["call"] for each in pending.untrusted]})
        added.append(_user([each["result"] for each in pending.untrusted]))

    if effort and effort != history.last_effort(messages):
        added.append(appends.effort(effort))
    if lasting := [*pending.tool_changes, *map(_text, pending.instructions)]:
        added.append(appends.instruction(lasting))
    added += [appends.reminder(text) for text in pending.reminders]
    return added, pending


def untrusted(content: Any, tool: str, arguments: Any) -> JSON:
    """Wraps content that others wrote as a tool call and its result."""
    call = _call({"id": history.OWN_CALL + uuid4().hex, "name": tool, "input": detached(arguments)})
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": user_content(content or "")}
    return {"call": call, "result": result}


def foreign_turn(state: Snapshot, content: Any, reply: Any) -> list[JSON]:
    """Returns the messages of a turn that another provider's model answered, without its thinking."""
    messages = state.messages
    if history.runs_server_tool(messages):
        raise ConversationError("a server tool is still running, so only Claude can take this turn")
    _check_follows(messages, content)
    if content is None and (not messages or history.last_spoken(messages)["role"] != "user"):
        raise ConversationError("give the message that this reply answers")
    blocks = [
        _foreign_block(block)
        for block in as_blocks(_copied(reply, "assistant"))
        if block["type"] not in THINKING_TYPES and not is_blank(block)
    ]
    if not blocks:
        raise ConversationError("the reply holds neither text nor a tool call")
    taken = {block.get("id") for message in messages for block in history.blocks_of(message)}
    for call in (block["id"] for block in blocks if block["type"] == "tool_use"):
        if call in taken:
            raise ConversationError(f"the tool call id {call!r} is already in use; give the call a new one")
        taken.add(call)
    added = [] if content is None else [_user(content)]
    return [*added, {"role": "assistant", "content": blocks}]


def _check_follows(messages: list[JSON], content: Any) -> None:
    blocks = as_blocks(content) or []
    answered = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
    awaited = history.open_calls(messages)
    if missing := [call for call in awaited if call not in answered]:
        raise ConversationError(f"the last reply awaits a `tool_result` for {', '.join(missing)}")
    expected = [*awaited, *history.running_calls(messages)]
    for call in answered:
        if call not in expected:
            raise ConversationError(f"no tool call awaits a `tool_result` with the id {call!r}")
        expected.remove(call)
    if len(blocks) > len(answered) and history.runs_server_tool(messages):
        instead = "send the tool results alone" if awaited else "call send() without content"
        raise ConversationError(
            f"a server tool is still running: {instead}; update_context() holds text until it is done"
        )
    if blocks and messages and messages[-1]["role"] == "system" and messages[-1].get("content"):
        raise ConversationError("the history ends in a system message; call send() without content first")


def _copied(given: Any, role: str) -> Any:
    content = detached(given)
    content = [content] if isinstance(content, dict) else content
    if not checked(read_message, {"role": role, "content": content}).blocks:
        raise ConversationError("a message cannot be empty")
    return content


def _foreign_block(block: JSON) -> JSON:
    if block["type"] == "text":
        return _text(block["text"])
    if block["type"] == "tool_use":
        return _call(block)
    raise ConversationError(f"give the reply as `text` and `tool_use` blocks, not `{block['type']}`")


def _call(block: JSON) -> JSON:
    for key in ("id", "name"):
        if not (isinstance(value := block.get(key), str) and _IDENTIFIER.fullmatch(value)):
            raise ConversationError(
                f"a tool call's {key} should consist of letters, digits, `_` and `-`, unlike {value!r}"
            )
    if not isinstance(block.get("input"), dict):
        raise ConversationError("a tool call's input should be a dictionary")
    return {"type": "tool_use", "id": block["id"], "name": block["name"], "input": block["input"]}


def _user(content: Any) -> JSON:
    return {"role": "user", "content": content}


def _text(text: str) -> JSON:
    return {"type": "text", "text": text}
