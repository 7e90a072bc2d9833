"""How we know each thing that the judge and the emulator do. The manual's evidence page is made from this."""

from enum import StrEnum
from typing import NamedTuple


class Label(StrEnum):
    DOCUMENTED = "documented"  # Anthropic's documentation or SDK says so
    OBSERVED = "observed"  # somebody has reported it from the live API
    ASSUMED = "assumed"  # our choice, where no source decides


class Fact(NamedTuple):
    name: str
    label: Label
    statement: str
    source: str


_DOCUMENTED, _OBSERVED, _ASSUMED = Label
_OVERVIEW = 'Claude docs, "Preserved thinking"'
_CHECKS = "Claude docs, the page on prefix checks"
_SKILL = "anthropics/skills, the preserved-thinking migration guide"
_SCRIPT = "anthropics/skills, its comparison script, which only approximates the server"
_SDK = "Python SDK 2.25, type docstrings"
_COMPACTION = "Claude docs, the pages on compaction"
_SYSTEM_MESSAGES = "Claude docs, the page on mid-conversation system messages"
_LOGS = "public logs of live calls"
_ONE_RUN = f"{_LOGS}; one run"
_AWS = "Amazon Bedrock user guide"
_NONE = "none"

FACTS = (
    Fact(
        "prefix",
        _DOCUMENTED,
        "A block is bound to `system`, `tools` and all content before it, in its own message too.",
        _CHECKS,
    ),
    Fact(
        "parameters",
        _DOCUMENTED,
        "Other parameters, key order and `cache_control` markers do not count.",
        _CHECKS,
    ),
    Fact(
        "spelling",
        _DOCUMENTED,
        "A string equals one text block, `1` equals `1.0`, and whitespace at a text's edges and the order "
        "of tools do not count.",
        _SKILL,
    ),
    Fact(
        "deferred-tools", _DOCUMENTED, "A deferred tool does not count until something refers to it.", _CHECKS
    ),
    Fact(
        "chain",
        _DOCUMENTED,
        "Each block but the first must follow the block that it followed when it was made.",
        _CHECKS,
    ),
    Fact(
        "runs",
        _DOCUMENTED,
        "Adjacent thinking blocks are kept all or none.",
        "Claude docs, the pages on thinking and on errors",
    ),
    Fact(
        "cascade",
        _DOCUMENTED,
        "Under enforcement a failing block takes the later thinking of its turn with it.",
        _OVERVIEW,
    ),
    Fact(
        "reasons",
        _DOCUMENTED,
        "A block gets one reason: account before model before prefix. The first two only ever drop.",
        _SDK,
    ),
    Fact(
        "old-models",
        _DOCUMENTED,
        "Blocks from a model without the check survive edits, and do not break the chain.",
        _SKILL,
    ),
    Fact(
        "urls",
        _DOCUMENTED,
        "A URL counts by its bytes, and an unpinned MCP toolset by the list that the server gives.",
        _CHECKS,
    ),
    Fact(
        "threshold",
        _DOCUMENTED,
        "The check starts anew at the last threshold compaction block. Context editing never counts.",
        _CHECKS,
    ),
    Fact(
        "summary",
        _DOCUMENTED,
        "Thinking kept behind a signed summary holds if a checking model wrote the summary, the kept "
        "turns follow directly with the other role, and `system` and `tools` never changed.",
        _COMPACTION,
    ),
    Fact(
        "fallback-echo",
        _DOCUMENTED,
        "Thinking and open calls from before the last `fallback` block are not sent back.",
        "Claude docs, the page on refusals and fallback",
    ),
    Fact(
        "batches",
        _DOCUMENTED,
        'A batch item fails only under an explicit "error". With the behaviour unset it never does: its '
        "failing blocks are dropped or let through.",
        _CHECKS,
    ),
    Fact(
        "tool-limits",
        _DOCUMENTED,
        "At most 10,000 tools may be deferred and 10,000 defined in `messages`. Those defined there, and "
        "all that are available, may each take 4 MB. The emulator measures their JSON, at the end of the "
        "history.",
        _SYSTEM_MESSAGES,
    ),
    Fact(
        "inline-tools",
        _DOCUMENTED,
        "A definition in `messages` may replace a tool of its own type, in any version, but not one of "
        "another. Computer use cannot be defined there, and `cache_control` goes on the addition or on "
        "its definition.",
        _SYSTEM_MESSAGES,
    ),
    Fact(
        "running-calls",
        _DOCUMENTED,
        "While a programmatic call or a server tool is pending, the user turn holds only tool results.",
        "Claude docs, the page on changing tools and instructions",
    ),
    Fact(
        "resumption",
        _DOCUMENTED,
        "With `resumption` enabled, a turn that stops early gives a token, which continues only that "
        "turn. The emulator compares `system`, `tools` and `messages`, and gives no token after a "
        "refusal.",
        _SDK,
    ),
    Fact(
        "attribution",
        _OBSERVED,
        "A first `system` block that begins `x-anthropic-billing-header:` does not count, under "
        "`--strict` either.",
        f"{_LOGS}; Claude Code's gateway guide says that the API strips it",
    ),
    Fact(
        "effort-level",
        _OBSERVED,
        "The effort level of a system message does not count. `--strict` counts it.",
        f"{_LOGS}, on Opus 5.5 and Fable 5.1",
    ),
    Fact(
        "effort-behind-text",
        _OBSERVED,
        "An effort-only message directly behind a system message with text does not count. `--strict` "
        "counts it.",
        _ONE_RUN,
    ),
    Fact(
        "late-reference",
        _OBSERVED,
        "Blocks from before a deferred tool's first reference are not bound to it.",
        _LOGS,
    ),
    Fact(
        "joined-replies",
        _OBSERVED,
        'Thinking blocks of two replies that are made adjacent get the "cannot be modified" 400, also '
        "where mismatches are let through.",
        _LOGS,
    ),
    Fact(
        "final-thinking",
        _OBSERVED,
        "An assistant turn that ends in thinking is a 400 as the last message. Before a user turn it got a "
        "200, in one run.",
        _LOGS,
    ),
    Fact(
        "marked-thinking",
        _OBSERVED,
        "`cache_control` on a thinking block is a 400.",
        _LOGS,
    ),
    Fact(
        "marked-deferred",
        _OBSERVED,
        "`cache_control` on a deferred tool is a 400.",
        "router-for-me/CLIProxyAPI",
    ),
    Fact(
        "five-markers",
        _OBSERVED,
        "More than four `cache_control` markers are a 400.",
        _LOGS,
    ),
    Fact("marker-order", _OBSERVED, "A 1-hour cache marker behind a 5-minute one is a 400.", _LOGS),
    Fact(
        "call-id",
        _OBSERVED,
        "A tool call's id with other than letters, digits, `_` and `-` is a 400.",
        _LOGS,
    ),
    Fact(
        "all-deferred",
        _OBSERVED,
        "A tool list in which every tool is deferred is a 400.",
        _LOGS,
    ),
    Fact(
        "blank-system-message",
        _OBSERVED,
        "A system message of whitespace is a 400.",
        _LOGS,
    ),
    Fact(
        "misplaced-run",
        _OBSERVED,
        "The 400 for a misplaced run of system messages names the last of them.",
        _LOGS,
    ),
    Fact(
        "undeclared-tool",
        _OBSERVED,
        "A tool change that names an undeclared tool is a 400.",
        _LOGS,
    ),
    Fact(
        "user-tool-change",
        _OBSERVED,
        "A tool change in a user message is a 400.",
        _LOGS,
    ),
    Fact(
        "clear-thinking-first",
        _OBSERVED,
        "`clear_thinking` after another context edit is a 400.",
        _LOGS,
    ),
    Fact(
        "unsigned-summary",
        _OBSERVED,
        "An on-demand summary without its signature is a 400.",
        _LOGS,
    ),
    Fact(
        "compaction-beta",
        _OBSERVED,
        "The `compaction` parameter, or a signed summary, without its beta is a 400 that names the beta.",
        _LOGS,
    ),
    Fact(
        "threshold-beta",
        _OBSERVED,
        "A threshold compaction edit or block without its beta is a 400 about an unknown tag.",
        _LOGS,
    ),
    Fact(
        "clearing-beta",
        _OBSERVED,
        "`clear_tool_uses` is accepted under the threshold compaction beta alone. `--strict` refuses it.",
        _LOGS,
    ),
    Fact(
        "per-turn-control",
        _OBSERVED,
        "The beta `per-turn-control-2026-07-01` stands in for that of effort messages. `--strict` refuses "
        "it.",
        _LOGS,
    ),
    Fact(
        "folded-sentence",
        _OBSERVED,
        "Paths in a closing sentence count after system messages and same-role neighbours are folded. A "
        "removed neighbour is named by the first block of the folded message.",
        _LOGS,
    ),
    Fact(
        "inserted-sentence",
        _OBSERVED,
        'The 400 for an inserted system message speaks of content "that was not present". The emulator '
        "says so of any inserted content, and the rest of the sentence is its own.",
        _ONE_RUN,
    ),
    Fact(
        "thinking-tokens",
        _OBSERVED,
        "A thinking block's text does not change the token count, and Haiku 4.5 does not bill the "
        "thinking of earlier turns.",
        _LOGS,
    ),
    Fact(
        "thinking-text",
        _OBSERVED,
        "Editing a block's thinking text is accepted, although the docs promise a 400. `--strict` gives "
        "the 400.",
        "tdavison784/context-runtime; NousResearch/hermes-agent",
    ),
    Fact(
        "open-round", _OBSERVED, "A tool round may go on without its thinking.", "tdavison784/context-runtime"
    ),
    Fact(
        "tools-sentence",
        _OBSERVED,
        "The 400 for a changed tool list ends by naming `tools`.",
        "recordings in 0xPlaygrounds/rig",
    ),
    Fact(
        "content-sentence",
        _OBSERVED,
        "The 400 for changed content ends with the path of the first difference.",
        "tdavison784/context-runtime",
    ),
    Fact(
        "gap-sentence",
        _OBSERVED,
        "The 400 for a gap says that the preceding block is missing.",
        "magic-context",
    ),
    Fact("empty-text", _OBSERVED, "An empty text block is a 400.", "public error logs"),
    Fact(
        "system-placement",
        _OBSERVED,
        "A system message between an assistant turn and a user turn is a 400 with this emulator's wording.",
        "public error logs",
    ),
    Fact(
        "defaults",
        _ASSUMED,
        'Null members and defaults that are written out (`is_error: false`, `type: "custom"`) do not count.',
        _SCRIPT,
    ),
    Fact("call-ids", _ASSUMED, "The id of a `tool_use` counts.", _SCRIPT),
    Fact(
        "direct-caller",
        _ASSUMED,
        '`caller: {"type": "direct"}` equals no caller. `--strict` counts it.',
        'a client that stores no `caller` passed long sessions under "error"',
    ),
    Fact(
        "same-role",
        _ASSUMED,
        "Splitting or joining messages of one role does not count. `--strict` counts it.",
        "the SDK says that they become one turn",
    ),
    Fact(
        "clear-at-never", _ASSUMED, '`clear_at: "never"` equals no `clear_at`. `--strict` counts it.', _NONE
    ),
    Fact(
        "fallback-marker",
        _ASSUMED,
        "A `fallback` block is not content. `--strict` counts it.",
        "the SDK says that it is not rendered into the prompt",
    ),
    Fact("null-in-input", _ASSUMED, "A null inside a tool's `input` counts.", _NONE),
    Fact(
        "cache-control-in-input",
        _ASSUMED,
        "A key named `cache_control` inside a tool's `input` counts.",
        _NONE,
    ),
    Fact(
        "oldest-restored",
        _ASSUMED,
        "Putting the oldest block back fails the blocks made while it was absent, even if their "
        "predecessor never left.",
        f"{_OVERVIEW} says so; the newer page on prefix checks would pass them",
    ),
    Fact(
        "survivor",
        _ASSUMED,
        "After a drop, a new block's predecessor is the last block that survived.",
        "follows from the docs' recovery steps",
    ),
    Fact(
        "effort-on-text",
        _ASSUMED,
        "Adding or removing the effort of a system message with text does not count. `--strict` counts it.",
        "follows from `effort-behind-text`, since neighbours are folded",
    ),
    Fact(
        "effort-alone",
        _ASSUMED,
        "Any other effort-only message counts, whatever its level.",
        _SYSTEM_MESSAGES,
    ),
    Fact("removal-refers", _ASSUMED, "A `tool_removal` is a reference to a deferred tool.", _NONE),
    Fact("file-id", _ASSUMED, "A `file_id` does not equal the same bytes sent inline.", _NONE),
    Fact(
        "unknown-model",
        _ASSUMED,
        "In the emulator an unknown `claude-*` model is like the newest one, and reads only its own "
        "blocks. An audit leaves it unverifiable.",
        _NONE,
    ),
    Fact(
        "own-wording",
        _ASSUMED,
        "Where no source gives an error's text, the emulator's wording is its own. Its status and error "
        "code follow the SDK.",
        _NONE,
    ),
)

MODEL_FACTS = (
    Fact(
        "check",
        _DOCUMENTED,
        "Which models run the check, and which always answer with the 400 when the behaviour is unset. For "
        "the others no outcome is promised. An older page gave the 400 to accounts made from 2026-08-31 on.",
        _CHECKS,
    ),
    Fact(
        "mythos-5-1",
        _DOCUMENTED,
        "Mythos 5.1 runs the check and always answers with the 400, except on Bedrock, where it runs none.",
        f"{_CHECKS}; {_AWS}",
    ),
    Fact(
        "readers",
        _DOCUMENTED,
        "Who reads whom on the Claude API. Nothing is published for the 5.6 models, so those pairs are "
        "unverifiable.",
        _OVERVIEW,
    ),
    Fact(
        "cloud-readers",
        _DOCUMENTED,
        "Bedrock matches the API for the 5.1 and 5.5 models. Other pairs there, and all on Foundry, are "
        "unverifiable.",
        _AWS,
    ),
    Fact(
        "vertex-readers",
        _ASSUMED,
        "On Vertex, Fable 5.1 and Mythos 5.1 do not read Opus 5.5.",
        f"{_OVERVIEW} promises it for the Claude API alone",
    ),
    Fact("account", _DOCUMENTED, "Which models bind their blocks to the account.", _OVERVIEW),
    Fact(
        "features",
        _DOCUMENTED,
        "Thinking types, forced `tool_choice`, system messages, per-message effort and compaction.",
        "Claude docs, the page on each feature",
    ),
    Fact(
        "effort-offer",
        _DOCUMENTED,
        "Effort messages are not offered with thinking off, and on Bedrock only for Opus 5.5 and for "
        "Fable and Mythos 5.1 and 5.2.",
        "Claude docs, the page on effort per message",
    ),
    Fact(
        "effort-thinking-off",
        _OBSERVED,
        "Sonnet 5.5 under `between_tools` and Haiku 5.5 under `disabled` accept an effort message. "
        "`--strict` refuses it.",
        _LOGS,
    ),
    Fact(
        "untyped-thinking",
        _OBSERVED,
        "Fable 5.1 and Opus 5.5 alone accept `block_binding` without `thinking.type`. `--strict` refuses it.",
        _LOGS,
    ),
    Fact(
        "sonnet-5-system",
        _OBSERVED,
        "Sonnet 5 accepts a system message, though no tool change. `--strict` refuses it.",
        f"{_LOGS}; three reports",
    ),
    Fact(
        "bedrock-compaction",
        _OBSERVED,
        "Bedrock InvokeModel accepts on-demand compaction. `--strict` refuses it.",
        f"{_LOGS}; two reports, on Opus 5.5",
    ),
    Fact(
        "features-5-6",
        _ASSUMED,
        "The 5.6 models take system messages and per-message effort, and their blocks are not bound to "
        "the account.",
        _NONE,
    ),
    Fact("default-fallback", _ASSUMED, 'In the emulator `fallbacks: "default"` means Opus 4.8.', _NONE),
)

_CACHING = "Claude docs, the pages on prompt caching"
_CANARY = "the README of cachecanary 0.4.0, measured on Bedrock"

CACHE_FACTS = (
    Fact(
        "cache-key",
        _DOCUMENTED,
        "One key runs over `tools`, `system` and `messages`, for one model and workspace. The order of "
        "tools counts, and so does that of the keys in a schema or in a call's input. Deferred tools and a "
        "leading attribution block do not.",
        _CACHING,
    ),
    Fact("cache-markers", _OBSERVED, "Markers are outside the key, so moving one keeps the hit.", _LOGS),
    Fact(
        "cache-spelling",
        _ASSUMED,
        "A string equals one text block, a null equals an absent field, and the order of a block's own keys "
        "does not count. Whitespace at the edges of a text block does.",
        _NONE,
    ),
    Fact(
        "cache-entries",
        _DOCUMENTED,
        "An entry is written at each breakpoint whose prefix has the model's minimum length, and nowhere "
        "else. A top-level `cache_control` marks the last block that can take a marker.",
        _CACHING,
    ),
    Fact(
        "cache-lookback",
        _DOCUMENTED,
        "A breakpoint tries 20 positions, itself being the first, and the longest entry is read. A run of "
        "calls is one position, and so is a run of results.",
        _CACHING,
    ),
    Fact("cache-lookback-bedrock", _OBSERVED, "Bedrock hits after 21 added blocks, not after 22.", _CANARY),
    Fact(
        "cache-lifetime",
        _DOCUMENTED,
        "An entry lives for five minutes or an hour from the start of the last request that used it. A "
        "five-minute hit does not count if a later one-hour marker misses.",
        _CACHING,
    ),
    Fact(
        "cache-parameters",
        _DOCUMENTED,
        "Web search or fetch, `speed` and citations spoil the cache from `system` on. `tool_choice`, the "
        "first or last image, the thinking's type or budget and the top-level effort spoil the messages. "
        "A default that is written out spoils nothing.",
        _CACHING,
    ),
    Fact(
        "cache-thinking",
        _OBSERVED,
        "On Opus 5 and on Bedrock, a change of thinking or effort spoils the whole cache. On Bedrock, "
        "`tool_choice` counts only as forced or not.",
        f"{_LOGS}; {_CANARY}",
    ),
    Fact(
        "cache-levels",
        _ASSUMED,
        "The output's format spoils the cache from `system` on. The kinds of context edits and the set of "
        "betas spoil the messages, but for the betas of appends and binding controls. "
        "A context edit's numbers count only through what it clears. The default effort is `high`.",
        "the docs say that these count, and not from where",
    ),
    Fact(
        "cache-omitted",
        _DOCUMENTED,
        "A block that the API drops, strips or clears spoils the cache from its place on.",
        _CACHING,
    ),
    Fact(
        "cache-omitted-again",
        _ASSUMED,
        "While the same blocks are left out, the shorter prefix is cached again. A turn-scoped message is "
        "never cached, and takes no position.",
        _NONE,
    ),
    Fact(
        "cache-appends",
        _DOCUMENTED,
        "An appended system message, tool change or effort message spoils nothing. The first inline tool "
        "spoils everything once, if `tools` has no entry that is not deferred.",
        _CACHING,
    ),
    Fact("cache-minimum", _ASSUMED, "Where no minimum is published, the emulator takes 512 tokens.", _NONE),
)

CONVERSE_FACTS = (
    Fact(
        "converse-fields",
        _DOCUMENTED,
        "Betas and `thinking` go in `additionalModelRequestFields`. There is no `tool_choice: none`, "
        "`defer_loading`, `clear_at` or effort message.",
        _AWS,
    ),
    Fact(
        "converse-faults",
        _DOCUMENTED,
        "Errors and faults in mid-stream are those of the service model, which has no 529.",
        "botocore",
    ),
    Fact(
        "converse-mismatch",
        _OBSERVED,
        'The prefix 400 begins "The model returned the following errors: " and has a path in the style of '
        "the Messages API, on ConverseStream too.",
        _LOGS,
    ),
    Fact(
        "converse-refusals",
        _OBSERVED,
        "A final system message is a 400, and so are tool blocks without `toolConfig`.",
        _LOGS,
    ),
    Fact(
        "converse-reasoning-config",
        _OBSERVED,
        "`reasoning_config` stands for `thinking`.",
        _LOGS,
    ),
    Fact(
        "converse-harmless",
        _ASSUMED,
        'A `cachePoint` does not count and takes no index in the API\'s paths. `status: "success"` equals '
        "no status, and `guardContent` equals the text or image in it.",
        _NONE,
    ),
    Fact(
        "converse-content",
        _ASSUMED,
        "A `json` tool result differs from any `text` one, and the order of its keys does not count. S3 "
        "media counts by its address, and `promptVariables` count as system prompt.",
        _NONE,
    ),
    Fact(
        "converse-reports",
        _ASSUMED,
        "`/input_transformations` comes back when `additionalModelResponseFieldPaths` asks for it, and "
        "CountTokens runs the prefix check.",
        _NONE,
    ),
    Fact(
        "converse-arn",
        _ASSUMED,
        "An ARN that names no model is a Claude model that runs the check.",
        _NONE,
    ),
)
