"""Every rule, once. Reports, `explain` and the manual all read this table."""

from enum import StrEnum
from typing import NamedTuple


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Rule(StrEnum):
    SYSTEM_CHANGED = "system-changed"
    TOOLS_CHANGED = "tools-changed"
    FIRST_MESSAGE_CHANGED = "first-message-changed"
    TOOL_RESULT_CHANGED = "tool-result-changed"
    ASSISTANT_TURN_CHANGED = "assistant-turn-changed"
    MESSAGE_CHANGED = "message-changed"
    CONTENT_REMOVED = "content-removed"
    CONTENT_INSERTED = "content-inserted"
    HISTORY_TRIMMED = "history-trimmed"
    HISTORY_SUMMARIZED = "history-summarized"
    MEDIA_CHANGED = "media-changed"
    SYSTEM_MESSAGE_MOVED = "system-message-moved"
    THINKING_GAP = "thinking-gap"
    THINKING_RESTORED = "thinking-restored"
    THINKING_RUN_BROKEN = "thinking-run-broken"
    FOREIGN_BLOCK = "foreign-block"
    BAD_SIGNATURE = "bad-signature"
    UNEXPLAINED_MISMATCH = "unexplained-mismatch"
    THINKING_LOST = "thinking-lost"
    REPLAY_ALTERED = "replay-altered"
    ERROR_HIDDEN = "error-hidden"
    ACCOUNT_SWITCH = "account-switch"
    MODEL_SWITCH = "model-switch"
    VOLATILE_PREFIX = "volatile-prefix"
    CACHE_BROKEN = "cache-broken"
    CACHE_UNUSED = "cache-unused"


CACHE_RULES = (Rule.CACHE_BROKEN, Rule.CACHE_UNUSED)


class RuleEntry(NamedTuple):
    name: Rule
    severity: Severity
    title: str
    meaning: str
    fix: str
    usual_causes: tuple[str, ...] = ()


_ERROR, _WARNING, _NOTE = Severity
_AS_RETURNED = "store each reply's `content` and send it back as it came: every block, in order"
COMPACT = (
    'let the API write the summary (`compaction: {"type": "summarize"}`, beta compact-2026-09-04) and send '
    "its block in place of the old turns"
)
START_AFRESH = "replace the whole history with one summary, and keep no turn behind it"
DROP_BLOCK = (
    'set `{field}` to "drop_block" (beta thinking-binding-controls-2026-08-01{where}); '
    "each cut then costs the model its reasoning, and the cache from there on"
)
RAISE_LIMIT = "if a framework does this, turn its window or summary off, or raise its limit"
AS_USER_TEXT = "if your framework cannot send a system message, put that text in the newest user message"
LET_THE_API_CLEAR = (
    'let the API clear old results, with `context_management: {"edits": [{"type": '
    '"clear_tool_uses_20250919"}]}` (beta context-management-2025-06-27)'
)
_COMPACT = f"{COMPACT}; or remove the thinking from the turns that you keep"
_STRIP = "send the new content, and remove the thinking that it invalidates, once"
_SHORTENING = (
    START_AFRESH,
    DROP_BLOCK.format(field="thinking.block_binding.prefix_mismatch_behavior", where=""),
    RAISE_LIMIT,
)
# For the rules that have more fixes than a report shows.
OTHER_FIXES: dict[str, tuple[str, ...]] = {
    Rule.SYSTEM_CHANGED: (AS_USER_TEXT, _STRIP, "move the changing part out of `system`, as above"),
    Rule.CONTENT_REMOVED: (_STRIP,),
    Rule.SYSTEM_MESSAGE_MOVED: (AS_USER_TEXT, _STRIP),
    Rule.HISTORY_TRIMMED: _SHORTENING,
    Rule.HISTORY_SUMMARIZED: _SHORTENING,
}

_ENTRIES = (
    RuleEntry(
        Rule.SYSTEM_CHANGED,
        _ERROR,
        "the system prompt changed mid-conversation",
        "Every thinking block is bound to the top-level `system` that it was made under. For a new value, "
        "append the old and the new line; for added text, append the whole new prompt, since a line can mean "
        "the opposite without its heading. A line that you withdraw or redact would then stay in the "
        "conversation, so for that send the new `system`, and remove the earlier thinking once. State that "
        "keeps changing does not belong in `system`: end each request with it, as a system message with "
        '`clear_at: "next_user_message"`. Text that others can edit belongs in a tool result.',
        'keep `system` as first sent, and say what is new in a `role: "system"` message at the end',
        ("a date, a mode, a memory or a re-read instruction file in the prompt's template",),
    ),
    RuleEntry(
        Rule.TOOLS_CHANGED,
        _ERROR,
        "the tool list changed mid-conversation",
        "Every block is bound to the set of tools, down to one word of a description. Their order does not "
        "count, nor does a deferred tool that nothing has referred to. Bedrock and Vertex take no "
        "definition in a message, so there give a tool's new version a new name.",
        "keep `tools` as first sent, and append a system message with `tool_addition` or `tool_removal` "
        'blocks; to forbid tools for one request, send `tool_choice: {"type": "none"}`',
        (
            "choosing the tools anew for each request",
            "an MCP server that connects late, or whose unpinned list changes",
        ),
    ),
    RuleEntry(
        Rule.FIRST_MESSAGE_CHANGED,
        _ERROR,
        "the first message was rendered anew",
        "The first message comes before every block, so one changed value invalidates them all. If it "
        "changes by itself, as with a clock or a random id, work the value out once and store it.",
        "keep the first message as first sent, and put new values in the newest user message",
        ("a block of context (directory, branch, date, memory) that is rebuilt for each request",),
    ),
    RuleEntry(
        Rule.TOOL_RESULT_CHANGED,
        _ERROR,
        "an earlier tool result was changed",
        "Clearing or shortening a result that was already sent invalidates all later thinking. If you must "
        "take a secret out, remove all later thinking with it.",
        f"shorten a result before you first send it, or {LET_THE_API_CLEAR}",
        ("clearing old results to save room",),
    ),
    RuleEntry(
        Rule.ASSISTANT_TURN_CHANGED,
        _ERROR,
        "an assistant turn did not come back as it was returned",
        "Blocks were merged, reordered, left out or rebuilt, and thinking comes after the change. If you "
        "rewrote the model's words on purpose, remove the later thinking once.",
        _AS_RETURNED,
        (
            "joining texts, or moving `tool_use` behind later thinking",
            "a history kept in another provider's format, which loses citations and server-tool blocks",
        ),
    ),
    RuleEntry(
        Rule.MESSAGE_CHANGED,
        _ERROR,
        "an earlier message was changed",
        "A user or system message differs from what a later block was made behind. If you must take a secret "
        "out, remove all later thinking with it.",
        "leave sent messages as they are, and say what is new in a message at the end",
    ),
    RuleEntry(
        Rule.CONTENT_REMOVED,
        _ERROR,
        "content that was sent earlier is gone",
        "A reminder, a block or a turn was taken out from before later thinking. What you took out on "
        "purpose should stay out: remove the later thinking with it, once.",
        "leave it in place; send a one-turn reminder as a system message with `clear_at: "
        '"next_user_message"` '
        "(beta mid-conversation-system-clear-at-2026-08-21)",
        ("context that is added to the request but not to the stored history",),
    ),
    RuleEntry(
        Rule.CONTENT_INSERTED,
        _ERROR,
        "content was inserted into the history",
        "Something now stands before a block that was not there when the block was made.",
        "add new content at the end, in the newest message",
    ),
    RuleEntry(
        Rule.HISTORY_TRIMMED,
        _ERROR,
        "the oldest turns were cut off",
        "The thinking in the turns that remain was made behind the turns that are gone. If a framework's "
        "window did this, you can turn it off or raise its limit.",
        _COMPACT,
        ("a window that keeps only the last few turns or messages",),
    ),
    RuleEntry(
        Rule.HISTORY_SUMMARIZED,
        _ERROR,
        "older turns were replaced by a summary",
        "The thinking in the kept turns was made behind the original turns. Only the API's signed summary "
        "can stand in for them, and only if the kept turns follow it directly, `system` and `tools` stay the "
        "same, and a model that runs the check wrote it. A summary of your own is safe if it replaces the "
        "whole history, with no turn kept behind it.",
        _COMPACT,
        ("a summariser that keeps the newest turns as they are",),
    ),
    RuleEntry(
        Rule.MEDIA_CHANGED,
        _ERROR,
        "an image or a document changed",
        "Media counts by its bytes: re-encoding or removing it is an edit, and so is a URL that now answers "
        "with other bytes.",
        "resize before you first send it; upload what may change to the Files API and send its `file_id`",
    ),
    RuleEntry(
        Rule.SYSTEM_MESSAGE_MOVED,
        _ERROR,
        "a system message was moved",
        'A `role: "system"` message is part of the prefix at the place where it was first sent. If your '
        "framework cannot leave one there, put that text in the newest user message.",
        "leave each system message where it was first sent; never merge it into `system`",
        ("a library or gateway that gathers system messages into the top-level prompt",),
    ),
    RuleEntry(
        Rule.THINKING_GAP,
        _ERROR,
        "a thinking block is missing between others",
        "Each block records the one before it. You may leave out the oldest, the newest or all, but none "
        "from the middle.",
        "send every thinking block back; if one is lost, remove all thinking before it as well",
        ("keeping thinking only on turns that call a tool", "a serialiser that skips `redacted_thinking`"),
    ),
    RuleEntry(
        Rule.THINKING_RESTORED,
        _ERROR,
        "a thinking block that had been left out is back",
        "Blocks that were made while it was absent are not bound to it.",
        "once you have left a thinking block out, keep leaving it out",
    ),
    RuleEntry(
        Rule.THINKING_RUN_BROKEN,
        _ERROR,
        "adjacent thinking blocks were split up",
        "Thinking blocks that stand next to each other are a unit. The API refuses a part of one, or "
        "blocks of two replies side by side, with "
        '"cannot be modified", whatever `prefix_mismatch_behavior` says.',
        "send all of the adjacent blocks, together and in order, or none of them",
        ("a message type with room for only one thinking block",),
    ),
    RuleEntry(
        Rule.FOREIGN_BLOCK,
        _ERROR,
        "a thinking block belongs to another conversation",
        "A block is valid only behind the history that it was made from.",
        "remove its thinking when you carry a turn into another conversation, or pass on a summary",
        ("a summary that comes back with the summariser's own thinking",),
    ),
    RuleEntry(
        Rule.BAD_SIGNATURE,
        _ERROR,
        "a signature is missing or damaged",
        "The API refuses an empty, cut or altered signature, also under `drop_block`. The emulator knows "
        "only its own signatures, so it refuses real ones too.",
        "send the signed block back untouched; in a stream, the signature arrives in `signature_delta`",
    ),
    RuleEntry(
        Rule.UNEXPLAINED_MISMATCH,
        _ERROR,
        "the API found a prefix mismatch that these requests do not explain",
        "The recorded response names a block whose origin was not seen, or something changed the request "
        "after it was recorded.",
        "record the conversation from its first request, as close to the API as you can; "
        "test a gateway with `prefixkeep check-gateway`",
    ),
    RuleEntry(
        Rule.THINKING_LOST,
        _WARNING,
        "a turn came back without its thinking",
        "The API accepts this, and the model works without its earlier reasoning. It also hides other edits. "
        "On current models the text of a thinking block is empty; the signature is what matters. If a "
        'framework drops only the empty blocks, `"display": "summarized"` in `thinking` fills them.',
        "send `thinking` and `redacted_thinking` blocks back, also when their text is empty",
        (
            "a serialiser that skips empty blocks",
            "keeping only the OpenAI fields of a message",
        ),
    ),
    RuleEntry(
        Rule.REPLAY_ALTERED,
        _WARNING,
        "a turn came back altered",
        "No block is invalid yet, because no thinking was made behind the original. A reply with thinking "
        "after its text or tool call would be.",
        _AS_RETURNED,
    ),
    RuleEntry(
        Rule.ERROR_HIDDEN,
        _WARNING,
        "an edit is masked by a retry or by `drop_block`",
        "The program carries on, so nobody sees the edit, and the model loses its reasoning each time.",
        "log every such recovery, and remove the edit that causes it",
        ("a framework or a gateway that catches the 400 and retries",),
    ),
    RuleEntry(
        Rule.ACCOUNT_SWITCH,
        _WARNING,
        "thinking was sent from another account",
        "Some models' blocks work only in the account that made them, or a linked one. Elsewhere they are "
        "dropped without an error.",
        "keep a conversation on one account, or on linked accounts",
    ),
    RuleEntry(
        Rule.MODEL_SWITCH,
        _NOTE,
        "this model may not read the earlier thinking",
        "The API drops such blocks for this request only. They count again when you switch back. While they "
        "are dropped, an edit before them goes unnoticed.",
        "keep sending the whole history, thinking included",
    ),
    RuleEntry(
        Rule.VOLATILE_PREFIX,
        _NOTE,
        "the prefix holds today's date or a time",
        "If this text is rendered anew for each request, it becomes an edit when the clock moves on.",
        "render it once per conversation and store it, or state the time in the newest message",
    ),
    RuleEntry(
        Rule.CACHE_BROKEN,
        _NOTE,
        "a change restarts the prompt cache",
        "No thinking is invalid, but everything from this place on is paid for again. The cache minds more "
        "than the thinking check does, and it does so on every model. `--check-cache` makes this fail a run.",
        "send the same tools, `system`, parameters and earlier messages each time, in the same order",
        (
            "tools that are collected from a set, or from servers that answer in any order",
            "a clock in `system`, on a model without the check",
            "`tool_choice` or the effort is changed for one request",
        ),
    ),
    RuleEntry(
        Rule.CACHE_UNUSED,
        _NOTE,
        "a long conversation is not read from the prompt cache",
        "Nothing is cached without a marker, and a marker finds only an entry within 20 blocks before it. "
        "`--check-cache` makes this fail a run.",
        'put `cache_control: {"type": "ephemeral"}` on the last block of each request, or at its top level; '
        "on Converse, end the last message with a `cachePoint`",
    ),
)

RULES: dict[str, RuleEntry] = {entry.name: entry for entry in _ENTRIES}
