"""What the cache would do with two prompts in a row, for traffic that does not say what it did."""

import json
from typing import NamedTuple

from prefixkeep.history.cache import Cache, Layout
from prefixkeep.rules.prices import Usage
from prefixkeep.support.regex import lazy_regex

_MARGIN = 2  # an estimate may be this many times too high or too low
_TOOL_PROMPT_TOKENS = (260, 700)  # the API adds a prompt of its own for tools
_NEWER_TOKENIZER = 1.2  # from Opus 4.7 on, the same text has about 30% more tokens
_PIECE = lazy_regex(r"[^\W\d_]+|\d{1,3}|[^\w\s]+")  # each is at least one token


class Forecast(NamedTuple):
    earlier: Usage
    later: Usage
    is_hit: bool | None  # None where a prefix is too near the model's minimum to tell


def forecast(earlier: Layout, later: Layout, seconds: float = 0) -> Forecast | None:
    """Estimates the usage of two prompts, `seconds` apart, that begin with an empty cache."""
    minimum = earlier.prompt.model.cache_minimum
    if minimum is None:
        return None

    def served(least: float) -> tuple[Usage, Usage]:
        cache = Cache()
        return cache.serve(earlier, earlier.tokens, least), cache.serve(later, later.tokens, least, seconds)

    is_long = earlier.tokens > 2 * _MARGIN * minimum
    first, second = served(minimum * (_MARGIN if is_long else earlier.tokens / _fewest_tokens(earlier)))
    if second.read:
        return Forecast(first, second, True)
    hidden = _TOOL_PROMPT_TOKENS[1] if earlier.prompt.tools.declared else 0
    return Forecast(first, second, None if served((minimum - hidden) / _MARGIN)[1].read else False)


def _fewest_tokens(layout: Layout) -> float:
    """Counts words, numbers and signs. Media count for nothing, since their size says little."""
    prompt, point = layout.prompt, layout.ends[2]
    tools = [tool for name, tool in prompt.tools.by_name.items() if name not in prompt.tools.deferred]
    texts = [prompt.system.text, *(json.dumps(tool, ensure_ascii=False) for tool in tools)]
    while point.before and point.block:
        text = point.block.data.get("text", point.block.data.get("content"))
        texts.append(text if isinstance(text, str) else "")
        point = point.before
    pieces = sum(len(_PIECE.findall(text)) for text in texts)
    is_newer = "enabled" not in prompt.model.thinking  # the same models gave up thinking budgets
    return max(pieces * (_NEWER_TOKENIZER if is_newer else 1) + _TOOL_PROMPT_TOKENS[0] * bool(tools), 1)
