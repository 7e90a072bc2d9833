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
    Fact("batches", _DOCUMENTED, 'A batch item fails only under an explicit "error".', _OVERVIEW),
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
        _NONE,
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
        "late-reference",
        _ASSUMED,
        "Blocks from before a deferred tool's first reference are not bound to it.",
        _NONE,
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
        "Which models run the check, and what happens when the behaviour is unset.",
        _CHECKS,
    ),
    Fact(
        "mythos-5-1",
        _DOCUMENTED,
        "Mythos 5.1 runs the check and always answers with the 400. An older page says that it runs none.",
        _CHECKS,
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
        "Amazon Bedrock user guide",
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
        "features-5-6",
        _ASSUMED,
        "The 5.6 models take system messages and per-message effort, and their blocks are not bound to "
        "the account.",
        _NONE,
    ),
    Fact("default-fallback", _ASSUMED, 'In the emulator `fallbacks: "default"` means Opus 4.8.', _NONE),
)
