"""Sends `tools` as the API first saw them, and appends the changes that lead to the client's."""

from collections.abc import Sequence

from prefixkeep.changes.plan import tools_append
from prefixkeep.changes.tool_changes import declared_by_name
from prefixkeep.findings.finding import Remedy
from prefixkeep.repair import markers
from prefixkeep.repair.drafts import Draft
from prefixkeep.repair.rounds import tool_changes_in
from prefixkeep.repair.sent_history import SentTotals
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import Tools, is_deferred, tool_name
from prefixkeep.rules.tools import Toolbox, changed_name, difference


def update_tools(draft: Draft) -> bool:
    """Returns False if no append leads to the client's tools."""
    given, totals = draft.given, draft.totals
    first, current, own = totals.head.tools, given.request.tools, given.rounds[-1].tool_changes
    is_same = first.digest == current.digest
    # Their order counts for the prompt cache.
    is_in_order = is_same and list(first.by_name) == [n for n in current.by_name if n not in current.deferred]
    if not (totals.tool_changes or own) and (is_in_order or (is_same and given.situation.changes_only_turns)):
        return True
    if (sent := _tools_to_send(totals, current, own)) is None or not (remedy := _append(draft, sent, own)):
        return False
    if remedy.append:
        draft.append(remedy.append, remedy.betas)
        draft.record.declared = remedy.declare
    if totals.declared or remedy.declare or totals.defined or not is_in_order:
        draft.fields["tools"] = [*sent, *remedy.declare]
    return True


def _tools_to_send(totals: SentTotals, current: Tools, own: Sequence[JSON]) -> list[JSON] | None:
    """Returns the first tools, and the client's deferred ones, which count only when referred to.

    A deferred one that the API already knows from us is left out if the client's `own` changes name it, so
    that no search has to find it.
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
    loaded = [tool for tool in current.declared if not is_deferred(tool)]
    return [*markers.carried(loaded, ours, "name"), *deferred]


def _append(draft: Draft, sent: Sequence[JSON], own: Sequence[JSON]) -> Remedy | None:
    """Returns what to put before the client's trailing changes. It overrides none of the client's `own`."""
    now, cut = draft.given.situation, len(draft.pieces) - draft.trailing
    earlier = draft.totals.tool_changes + tool_changes_in(draft.pieces[draft.first_new : cut])
    trailing = tool_changes_in(draft.pieces[cut:])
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
