"""The frameworks that have a cure of their own, and how to tell that one of them is at work.

`make agents` tries each cure on the framework, and fails for one that it did not try.
"""

from collections.abc import Collection
from typing import NamedTuple

from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import Finding


class Framework(NamedTuple):
    name: str
    package: str  # as a program imports it
    product: str = ""  # as it stands before a slash in `User-Agent`, if the framework puts itself there


class Cure(NamedTuple):
    framework: Framework
    rule: Rule
    fix: str
    mark: str = ""  # what the feature writes at the changed place, if that tells it from other causes


_AGNO = Framework("agno", "agno")
_LANGCHAIN = Framework("LangChain", "langchain", "langchain-anthropic")
_LLAMA = Framework("LlamaIndex", "llama_index", "llama-index")
_MASTRA = Framework("Mastra", "@mastra/core")
_PYDANTIC = Framework("pydantic-ai", "pydantic_ai", "pydantic-ai")
_QWEN = Framework("Qwen Code", "@qwen-code/qwen-code")
_STRANDS = Framework("Strands", "strands")

CURES = (
    Cure(
        _AGNO,
        Rule.SYSTEM_CHANGED,
        "turn `add_datetime_to_context` off, and put the time in each new user message",
        "The current time is",
    ),
    Cure(_AGNO, Rule.HISTORY_TRIMMED, "set `num_history_runs` above the length of any conversation"),
    Cure(
        _LANGCHAIN,
        Rule.TOOL_RESULT_CHANGED,
        "in place of `ContextEditingMiddleware`, give `ChatAnthropic` "
        '`context_management={"edits": [{"type": "clear_tool_uses_20250919"}]}` and '
        '`betas=["context-management-2025-06-27"]`',
        "[cleared]",
    ),
    Cure(_LLAMA, Rule.THINKING_LOST, 'set `thinking_dict={"type": "adaptive", "display": "summarized"}`'),
    Cure(_LLAMA, Rule.HISTORY_TRIMMED, "raise the `token_limit` of `Memory` above any conversation's size"),
    Cure(
        _MASTRA,
        Rule.SYSTEM_CHANGED,
        "set `useStateSignals: true` in `workingMemory`, which Mastra calls experimental",
        "working_memory_data",
    ),
    Cure(_MASTRA, Rule.HISTORY_TRIMMED, "set `lastMessages` above the length of any conversation"),
    Cure(
        _PYDANTIC,
        Rule.SYSTEM_CHANGED,
        'declare instructions that change with `@agent.instructions(name=…, on_change="append")`',
    ),
    Cure(
        _QWEN,
        Rule.TOOL_RESULT_CHANGED,
        "in the settings, under `context.clearContextOnIdle`, set `toolResultsTotalCharsThreshold` and "
        "`toolResultsThresholdMinutes` to -1; the context then fills sooner, and its summary is an edit too",
        "[Old tool result content cleared]",
    ),
    Cure(
        _STRANDS,
        Rule.HISTORY_TRIMMED,
        "give the agent a `SlidingWindowConversationManager` whose `window_size` is above the length "
        "of any conversation",
    ),
)
FRAMEWORKS = tuple(dict.fromkeys(cure.framework for cure in CURES))


def product_in(user_agent: str) -> str:
    """Returns the word for a framework in a `User-Agent` header, or nothing if it has none."""
    named = {word.partition("/")[0] for word in user_agent.lower().split()}
    return next((each.product for each in FRAMEWORKS if each.product and each.product in named), "")


def name_cure(finding: Finding, *, product: str = "", packages: Collection[str] = ()) -> None:
    """Names the framework that made the request, and its cure. Where several may have, it names none."""
    found = [each for each in FRAMEWORKS if each.package in packages or (product and each.product == product)]
    if len(found) != 1:
        return
    finding.framework = found[0].name
    texts = [*finding.needles, *(f"{each.before}\n{each.after}" for each in finding.changes)]
    for cure in CURES:
        is_marked = not cure.mark or any(cure.mark in text for text in texts)
        if cure.framework is found[0] and cure.rule is finding.rule and is_marked:
            finding.framework_fix = cure.fix
