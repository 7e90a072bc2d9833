"""`system` and `tools` as the API first saw them, with the client's present cache markers."""

from collections.abc import Sequence
from typing import Any

from prefixkeep.changes.plan import tools_append
from prefixkeep.changes.situation import Situation
from prefixkeep.changes.tool_changes import declared_by_name
from prefixkeep.findings.finding import Remedy
from prefixkeep.repair import markers
from prefixkeep.repair.records import SentRequest
from prefixkeep.repair.sent_history import Totals
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import System, Tools, is_deferred, tool_name
from prefixkeep.rules.tools import Toolbox, changed_name, difference
from prefixkeep.support.text import shared_ends


def system_to_send(blocks: list[JSON], current: System) -> Any:
    """An attribution block comes from the current request, since it changes with each."""
    marked = markers.carried(current.written, markers.unmarked(blocks), "text")
    if isinstance(current.declared, str) and len(marked) == 1:
        return marked[0]["text"]
    own = as_blocks(current.declared or [])
    return [*own[: len(own) - len(current.written)], *marked]


def first_prompt(totals: Totals) -> str:
    fixed = totals.start.fixed_system
    return totals.head.system.text if fixed is None else fixed


def prompt_delta(first: str, prompt: str) -> tuple[int, int, str]:
    start, end = (len(first), 0) if first == prompt else shared_ends(first, prompt)
    return start, end, prompt[start : len(prompt) - end]


def client_prompt(first: str, request: SentRequest) -> str:
    """Returns the prompt that the client had in this request, without the parts that were moved."""
    start, end, middle = request.client_system
    return first[:start] + middle + first[len(first) - end :]


def loaded(tools: Tools) -> list[JSON]:
    return [tool for tool in tools.declared if not is_deferred(tool)]


def has_first_tools(totals: Totals, current: Tools) -> bool:
    """Their order counts for the prompt cache."""
    first = totals.head.tools
    names = [name for name in current.by_name if name not in current.deferred]
    return first.digest == current.digest and list(first.by_name) == names


def tools_to_send(totals: Totals, current: Tools, own: Sequence[JSON]) -> list[JSON] | None:
    """Deferred tools are the client's own, since they do not count until something refers to them.

    One that the API already knows from us is left out if the client's `own` changes name it, so that no
    search has to find it.
    """
    ours = [*totals.head.tools.declared, *totals.declared]
    names = {tool_name(tool) for tool in ours}
    deferred = [tool for tool in current.declared if is_deferred(tool)]
    if deferred:
        defined = [change for change in totals.defined if change["tool"]["type"] == "tool_definition"]
        known = (names | {*map(changed_name, defined)}) & {*map(changed_name, own)}
        deferred = [tool for tool in deferred if tool_name(tool) not in known]
    if any(tool_name(tool) in names for tool in deferred):
        return None
    return [*markers.carried(loaded(current), ours, "name"), *deferred]


def tool_changes(
    sent: Sequence[JSON],
    earlier: Sequence[JSON],
    trailing: Sequence[JSON],
    own: Sequence[JSON],
    now: Situation,
) -> Remedy | None:
    """Returns what to put between the changes that the API sees `earlier` and the client's `trailing` ones.

    `own` are all of the client's changes, so that ours never override one of them.
    """
    declared = {tool_name(tool): tool for tool in sent}
    want = Toolbox(declared_by_name(now.transcript.tools), own)
    remedy = tools_append(Toolbox(declared, [*earlier, *trailing]), want, now)
    if remedy is None or not own:
        return remedy
    result = Toolbox(declared | {tool_name(tool): tool for tool in remedy.declare})
    for change in (*earlier, *(remedy.append["content"] if remedy.append else ()), *trailing):
        result.apply(change)
        if changed_name(change) not in result.known:
            return None
    added, removed, _ = difference(result.offered, want.offered)
    return None if added or removed else remedy
