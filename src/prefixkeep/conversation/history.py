"""Questions about a history, and the few rewrites of one that leave no stale thinking behind."""

from collections.abc import Iterable, Sequence

from prefixkeep.conversation.state import Entry, State
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import (
    THINKING_TYPES,
    referenced_name,
    tool_name,
)
from prefixkeep.rules.echo import echo
from prefixkeep.rules.tools import Toolbox, tool_addition

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")


def blocks_of(message: JSON) -> list[JSON]:
    blocks: list[JSON] = as_blocks(message.get("content", []))
    return blocks


def as_sent(message: JSON) -> JSON:
    if message["role"] != "assistant" or isinstance(message["content"], str):
        return message
    # The API can return an empty text block, but refuses to take one. It is no part of the prefix.
    return message | {"content": [b for b in echo(message["content"]) if b["type"] != "text" or b["text"]]}


def open_calls(messages: Iterable[JSON], kinds: tuple[str, ...] = ("tool_use",)) -> list[str]:
    waiting: dict[str, None] = {}
    for message in messages:
        for block in blocks_of(as_sent(message)):
            if block["type"] in kinds:
                waiting[block["id"]] = None
            elif "tool_use_id" in block:
                waiting.pop(block["tool_use_id"], None)
    return list(waiting)


def last_spoken(messages: Sequence[JSON]) -> JSON:
    return next((message for message in reversed(messages) if message["role"] != "system"), messages[-1])


def is_paused(messages: Sequence[JSON]) -> bool:
    """Whether the last reply stopped at a server tool, and goes on without a user message."""
    blocks = blocks_of(last_spoken(messages))
    return (
        bool(blocks)
        and blocks[-1]["type"].endswith(("_tool_use", "_tool_result"))
        and not open_calls(messages)
    )


def instructions(messages: Iterable[JSON]) -> list[str]:
    """Those that still apply."""
    lasting = [m for m in messages if m["role"] == "system" and m.get("clear_at") != "next_user_message"]
    return [block["text"] for message in lasting for block in blocks_of(message) if block["type"] == "text"]


def without_repeats(texts: Sequence[str]) -> tuple[str, ...]:
    """Each at its last place, since a later instruction overrides an earlier one."""
    return tuple(dict.fromkeys(reversed(texts)))[::-1]


def last_effort(messages: Sequence[JSON]) -> str | None:
    efforts = (
        message["output_config"].get("effort")
        for message in reversed(messages)
        if message.get("output_config")
    )
    return next(efforts, None)


def declared_tools(state: State) -> dict[str, JSON]:
    return {tool_name(tool): tool for tool in (*state.setup.tools, *state.head.late_tools)}


def offered_tools(state: State, changes: Iterable[JSON]) -> dict[str, JSON]:
    return Toolbox(declared_tools(state), changes).offered


def withdrawn_tools(state: State, changes: Sequence[JSON]) -> list[str]:
    """Declared tools that were removed. A deferred one is not on offer either, but a search could find it."""
    removed = {referenced_name(change["tool"]) for change in changes if change["type"] == "tool_removal"}
    offered = offered_tools(state, changes)
    return [name for name in declared_tools(state) if name in removed and name not in offered]


def addition(state: State, tool: JSON, changes: Iterable[JSON]) -> JSON:
    """By reference where that names this very definition."""
    name = tool_name(tool)
    redefined = any(tool_name(c["tool"]["definition"]) == name for c in changes if "definition" in c["tool"])
    by_reference = declared_tools(state).get(name) == tool and not redefined
    return tool_addition(name, None if by_reference else tool)


def without_thinking(entry: Entry, *also: str) -> Entry:
    blocks = blocks_of(entry.message)
    kept = [block for block in blocks if block["type"] not in (*THINKING_TYPES, *also)]
    if len(kept) == len(blocks):
        return entry
    return Entry(
        entry.message | {"content": kept or [{"type": "text", "text": "(no answer)"}]}, entry.checked
    )


def is_summary(message: JSON) -> bool:
    return any(block["type"] == "compaction" and block.get("signature") for block in blocks_of(message)[:1])


def find_cut(messages: Sequence[JSON], keep_turns: int) -> int:
    """How many messages to summarise so that the last replies stay, with whole tool rounds on both sides."""
    roles = [message["role"] for message in messages]
    replies = [i for i, role in enumerate(roles) if role == "assistant" and i and roles[i - 1] != "assistant"]
    replies += [1] if roles[:2] == ["assistant", "assistant"] else []
    if keep_turns > len(replies):
        return 0
    cut = sorted(replies)[-keep_turns] if keep_turns else len(messages)
    prompt = cut - 1
    while prompt > 0 and roles[prompt] == "system":
        prompt -= 1
    if keep_turns and not open_calls(messages[:prompt], _CALLS):
        cut = prompt  # a new user message stays with its reply
    while cut > 0 and not _is_seam(messages, cut):
        cut -= 1
    return 0 if cut == 1 and is_summary(messages[0]) else cut


def _is_seam(messages: Sequence[JSON], cut: int) -> bool:
    speakers = [message["role"] for message in messages[:cut] if message["role"] != "system"]
    # What is sent next begins with a user message.
    following = messages[cut]["role"] if cut < len(messages) else "user"
    return following not in ("system", *speakers[-1:]) and not open_calls(messages[:cut], _CALLS)
