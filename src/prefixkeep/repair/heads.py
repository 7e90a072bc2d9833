"""`system` and `tools` as the API first saw them, and the appends that bring them up to date."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from prefixkeep.diagnosis.keeping import named_lines
from prefixkeep.diagnosis.lines import lines_of
from prefixkeep.diagnosis.prompts import Revision, revise
from prefixkeep.diagnosis.remedies import declared_by_name, instruction_for, tool_changes_for
from prefixkeep.diagnosis.values import label_of, template
from prefixkeep.findings.finding import Remedy
from prefixkeep.repair import markers
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import System, Tools, is_deferred, tool_name
from prefixkeep.rules.platforms import Offer
from prefixkeep.rules.tools import Toolbox, changed_name, difference, family
from prefixkeep.support.text import shared_ends


class Head(NamedTuple):
    value: Any  # for the request's field
    markers: list[Any]  # those whose place is gone


def system_to_store(system: System) -> list[JSON]:
    """The API strips an attribution block, and it changes with every request."""
    return markers.unmarked(as_blocks(system.declared or [])[bool(system.attributed) :])


def system_to_send(first: System, current: System) -> Head:
    blocks = as_blocks(current.declared or [])
    marked, left = markers.carry(blocks, as_blocks(first.declared), "text")
    if isinstance(current.declared, str) and len(marked) == 1:
        return Head(marked[0]["text"], [])
    return Head([*blocks[: bool(current.attributed)], *marked], left)


def told_delta(first: str, told: str) -> tuple[int, int, str]:
    start, end = (len(first), 0) if first == told else shared_ends(first, told)
    return start, end, told[start : len(told) - end]


def told_text(first: str, delta: tuple[int, int, str]) -> str:
    start, end, middle = delta
    return first[:start] + middle + first[len(first) - end :]


def instruction(
    told: str, current: str, hoisted: Sequence[str], own: Sequence[str], keep: Sequence[re.Pattern[str]]
) -> str | None:
    """Empty if there is nothing to tell, None if no append will do. `own` are the client's own appends."""
    revision = revise(told, current).without(hoisted) if told != current else None
    if revision is None or revision.is_empty:
        return ""
    text = instruction_for(revision, current, named_lines(told, keep) if revision.withdrawn else ())
    return text and "\n\n".join([text, *_outranking(revision, own)])


def tools_to_send(
    first: Tools, declared: Sequence[JSON], appended: Iterable[JSON], current: Tools, own: Iterable[JSON]
) -> Head | None:
    """Deferred tools are the client's own, since they do not count until something refers to them.

    One that the API already knows from us is left out, if the client's `own` changes name it, so that no
    search has to find it. `appended` are our changes.
    """
    ours = [*first.declared, *declared]
    names = {tool_name(tool) for tool in ours}
    if deferred := [tool for tool in current.declared if is_deferred(tool)]:
        defined = [change for change in appended if change["tool"]["type"] == "tool_definition"]
        known = (names | {*map(changed_name, defined)}) & {*map(changed_name, own)}
        deferred = [tool for tool in deferred if tool_name(tool) not in known]
    # A server's toolset, or a tool that the API defines, needs more of the request than its own entry.
    needy = [
        name
        for name, tool in first.by_name.items()
        if family(tool) != "custom" and name not in current.by_name
    ]
    if needy or any(tool_name(tool) in names for tool in deferred):
        return None
    marked, left = markers.carry([tool for tool in current.declared if not is_deferred(tool)], ours, "name")
    return Head([*marked, *deferred], left)


def tool_changes(
    sent: Sequence[JSON],
    earlier: Sequence[JSON],
    trailing: Sequence[JSON],
    current: Tools,
    own: Sequence[JSON],
    offer: Offer,
) -> Remedy | None:
    """What to put between the changes that the API sees `earlier` and the client's `trailing` ones.

    `own` are all of the client's changes, so that ours never override one of them.
    """
    declared = {tool_name(tool): tool for tool in sent}
    have, want = Toolbox(declared, [*earlier, *trailing]), Toolbox(declared_by_name(current), own)
    remedy = tool_changes_for(have.known, have.offered, want.offered, offer)
    if remedy is None or not own:
        return remedy
    result = Toolbox(declared | {tool_name(tool): tool for tool in remedy.declare})
    for change in (*earlier, *(remedy.append["content"] if remedy.append else ()), *trailing):
        result.apply(change)
        if changed_name(change) not in result.known:
            return None
    added, removed, _ = difference(result.offered, want.offered)
    return None if added or removed else remedy


def _outranking(revision: Revision, own: Sequence[str]) -> list[str]:
    """The client's system messages outrank its `system`, so where both give a value, theirs is said again."""
    subjects = {_subject(each.text) for each in revision.news}
    latest = {_subject(line.text): line.raw for text in own for line in lines_of(text)}
    lines = [line for subject, line in latest.items() if subject in subjects]
    return ["\n".join(["This still takes precedence:", *lines])] if lines else []


def _subject(line: str) -> str:
    return template(label_of(line.strip()) or line.strip())
