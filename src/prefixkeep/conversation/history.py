"""Answers questions about a history, and takes thinking out of its messages."""

from collections.abc import Iterable, Sequence

from prefixkeep.conversation.state import Entry
from prefixkeep.rules.appends import is_scoped
from prefixkeep.rules.canonical import DIRECT_CALLER, JSON, as_blocks
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.echo import sendable

OWN_CALL = "toolu_prefixkeep_"  # begins the id of a call that we wrote
OWN_SUMMARY = "Summary of the conversation so far:\n\n"
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_CALLS = ("tool_use", *_SERVER_CALLS)
_NO_ANSWER = {"type": "text", "text": "(no answer)"}


def blocks_of(message: JSON) -> list[JSON]:
    blocks: list[JSON] = as_blocks(message.get("content", []))
    return blocks


def as_sent(message: JSON) -> JSON:
    if message["role"] != "assistant" or (isinstance(message["content"], str) and message["content"].strip()):
        return message
    # A stored or adopted reply with nothing left keeps its place, since a system message may precede it.
    return message | {"content": sendable(blocks_of(message)) or [dict(_NO_ANSWER)]}


def open_calls(messages: Iterable[JSON], kinds: tuple[str, ...] = ("tool_use",)) -> list[str]:
    """Returns the ids of the calls that are sent and have no result yet."""
    waiting: dict[str, tuple[JSON, JSON]] = {}
    for message in messages:
        for block in blocks_of(message):
            if block["type"] in kinds:
                waiting[block.get("id", "")] = (block, message)
            elif "tool_use_id" in block and not block.get("incomplete"):
                waiting.pop(block["tool_use_id"], None)
    return [call for call, (block, message) in waiting.items() if block in blocks_of(as_sent(message))]


def running_calls(messages: Iterable[JSON]) -> list[str]:
    """Returns the ids of the calls whose newest result says that another will follow."""
    blocks = (block for message in messages for block in blocks_of(message))
    newest = {b.get("tool_use_id"): b.get("status") for b in blocks if b["type"] == "tool_result"}
    return [str(call) for call, status in newest.items() if status == "running"]


def runs_server_tool(messages: Sequence[JSON]) -> bool:
    """Tells whether the API is within a call of its own, such as code that has called a client's tool."""
    end = start_of_input(messages, len(messages))
    blocks = blocks_of(as_sent(messages[end - 1])) if end else []
    calls = [block for block in blocks if block["type"] == "tool_use"]
    if any((call.get("caller") or DIRECT_CALLER) != DIRECT_CALLER for call in calls):
        return True
    waits = bool(calls) or (bool(blocks) and blocks[-1]["type"] in _SERVER_CALLS)
    return waits and bool(open_calls(messages[end - 1 : end], _SERVER_CALLS))


def is_reply(message: JSON) -> bool:
    return message["role"] == "assistant" and not _is_own_call(message) and not _is_only_summary(message)


def start_of_input(messages: Sequence[JSON], end: int) -> int:
    """Returns the index after the last reply or summary that stands before `end`."""
    while end and not (is_reply(messages[end - 1]) or (end == 1 and _is_only_summary(messages[0]))):
        end -= 1
    return end


def start_of_turns(messages: Sequence[JSON], turns: int) -> int:
    """Returns where the last `turns` begin. Input that has no reply counts as one."""
    cut = len(messages)
    for _ in range(min(turns, cut)):
        has_reply = cut > 0 and is_reply(messages[cut - 1]) and not is_summary(messages[cut - 1])
        cut = start_of_input(messages, cut - 1 if has_reply else cut)
    return cut


def _is_own_call(message: JSON) -> bool:
    return any(str(block.get("id")).startswith(OWN_CALL) for block in blocks_of(message)[:1])


def _is_only_summary(message: JSON) -> bool:
    content = message.get("content")
    if isinstance(content, str):
        return message["role"] == "user" and content.startswith(OWN_SUMMARY)
    return is_summary(message) and (message["role"] == "user" or len(blocks_of(message)) == 1)


def last_spoken(messages: Sequence[JSON]) -> JSON:
    return next((message for message in reversed(messages) if message["role"] != "system"), messages[-1])


def is_paused(messages: Sequence[JSON]) -> bool:
    """Tells whether the last reply stopped at a server tool or a threshold summary, and can go on."""
    return any(
        block["type"].endswith(("_tool_use", "_tool_result"))
        or (block["type"] == "compaction" and not block.get("signature"))
        for block in blocks_of(as_sent(last_spoken(messages)))[-1:]
    ) and not open_calls(messages)


def instructions(messages: Iterable[JSON]) -> list[str]:
    """Returns the texts of the system messages that last beyond one turn."""
    lasting = [m for m in messages if m["role"] == "system" and not is_scoped(m)]
    return [block["text"] for message in lasting for block in blocks_of(message) if block["type"] == "text"]


def without_repeats(texts: Sequence[str]) -> tuple[str, ...]:
    """Keeps each text at its last place, since a later instruction overrides an earlier one."""
    return tuple(dict.fromkeys(reversed(texts)))[::-1]


def last_effort(messages: Sequence[JSON]) -> str | None:
    configs = (message["output_config"] for message in reversed(messages) if message.get("output_config"))
    return next((config.get("effort") for config in configs), None)


def without_thinking(entry: Entry, *also: str) -> Entry:
    blocks = blocks_of(entry.message)
    kept = [block for block in blocks if block["type"] not in (*THINKING_TYPES, *also)]
    if len(kept) == len(blocks):
        return entry
    return Entry(entry.message | {"content": kept or [dict(_NO_ANSWER)]}, entry.checked)


def without_bound_thinking(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    return tuple(without_thinking(entry) if entry.checked else entry for entry in entries)


def without_effort(entries: Iterable[Entry], *, keeps_thinking: bool) -> tuple[Entry, ...]:
    """Removes the effort messages and, unless `keeps_thinking`, the thinking that is bound to them."""
    kept, edited = [], False
    for entry in entries:
        if entry.message.get("output_config"):
            edited = not keeps_thinking
            if entry.message.get("content"):
                kept.append(Entry({k: v for k, v in entry.message.items() if k != "output_config"}))
        else:
            kept.append(without_thinking(entry) if edited and entry.checked else entry)
    return tuple(kept)


def is_summary(message: JSON) -> bool:
    return any(block["type"] == "compaction" and block.get("signature") for block in blocks_of(message)[:1])


def find_cut(messages: Sequence[JSON], keep_turns: int) -> int:
    """Returns how many messages to summarise so that the last replies stay and no tool round is split."""
    roles = [message["role"] for message in messages]
    replies = [i for i, role in enumerate(roles) if role == "assistant" and i and roles[i - 1] != "assistant"]
    replies = [i for i in replies if not _is_own_call(messages[i])]
    replies += [1] if roles[:2] == ["assistant", "assistant"] else []
    if keep_turns > len(replies):
        return 0
    cut = sorted(replies)[-keep_turns] if keep_turns else len(messages)
    prompt = cut - 1
    while prompt > 0 and roles[prompt] == "system":
        prompt -= 1
    if prompt > 1 and _is_own_call(messages[prompt - 1]):
        prompt -= 2
    if keep_turns and not open_calls(messages[:prompt], _CALLS):
        cut = prompt  # a new user message stays with its reply
    while cut > 0 and not _can_cut_at(messages, cut):
        cut -= 1
    return 0 if cut == 1 and is_summary(messages[0]) else cut


def _can_cut_at(messages: Sequence[JSON], cut: int) -> bool:
    speakers = [message["role"] for message in messages[:cut] if message["role"] != "system"]
    # What is sent next begins with a user message.
    following = messages[cut]["role"] if cut < len(messages) else "user"
    return following not in ("system", *speakers[-1:]) and not open_calls(messages[:cut], _CALLS)
