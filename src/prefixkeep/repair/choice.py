"""Chooses what the API is sent. It does no I/O.

It goes on from the newest reply from which every change can be appended. If there is none, it starts afresh
with the client's content. Either way the judge has the last word, and what it finds invalid is taken out.
"""

from itertools import islice

from msgspec.structs import replace

from prefixkeep.changes.situation import MAX_CLEARED_BYTES
from prefixkeep.changes.stale_thinking import stale_paths
from prefixkeep.repair import updates
from prefixkeep.repair.drafts import Draft
from prefixkeep.repair.inputs import RepairInput
from prefixkeep.repair.recognition import bases
from prefixkeep.repair.removed_calls import with_calls_put_back
from prefixkeep.rules.judge import Flaw, Judgement, Ruling, Validity
from prefixkeep.rules.prefix import Slot

_BASES_TRIED = 50  # each costs a diff of `system`


def choose(given: RepairInput) -> Draft:
    if given.situation.rules.calls and not given.situation.changes_only_turns:
        newest = given.known.newest_in(given.rounds)
        whole = with_calls_put_back(given, newest) if newest else None
        if whole and (draft := _going_on(whole)) and draft.base is newest:
            return draft
    return _going_on(given) or _with_rules(afresh(given))


def untouched(given: RepairInput) -> Draft:
    draft = Draft(given)
    draft.judge()
    return draft


def afresh(given: RepairInput, *, strips_unknown: bool | None = None) -> Draft:
    """Returns the client's own request without its invalid thinking."""
    draft = untouched(given)
    _make_sound(draft, strips_unknown)
    return draft


def without_thinking(given: RepairInput, *, with_rules: bool) -> Draft:
    draft = untouched(given)
    draft.strip([slot.path for slot in draft.judgement.transcript.slots])
    return _with_rules(draft) if with_rules else draft


def _with_rules(fresh: Draft) -> Draft:
    if fresh.given.situation.rules:
        fresh.scope_state_messages()
        if all(ruling.record and not ruling.record.checked for ruling in fresh.judgement.rulings):
            updates.begin_rules(fresh)
        fresh.judge()
    return fresh


def _going_on(given: RepairInput) -> Draft | None:
    for base, step in islice(bases(given), _BASES_TRIED):
        draft = Draft(given, base, step)
        if not updates.bring_up_to_date(draft, step.request):
            continue
        totals = draft.totals
        # An older reply would only just fit, and cost the newest thinking on every request.
        if totals.appended_bytes > given.situation.budget or totals.cleared_bytes > MAX_CLEARED_BYTES:
            return None
        draft.judge()
        if any(ruling.slot.message < draft.first_new for ruling in _invalid(draft.judgement)):
            continue
        _make_sound(draft, True if totals.additions else None)
        # With no thinking to keep, the client's own request is better, unless it would restart the cache.
        if draft.judgement.replayed or totals.start.fixed_system is not None or not draft.appends:
            return draft
    return None


def _make_sound(draft: Draft, strips_unknown: bool | None) -> None:
    """Takes out the invalid thinking.

    A block that we never saw being made is bound to the client's view, and to that before any edit. So unless
    `strips_unknown` says otherwise, such blocks go when any other does.
    """
    while True:
        judgement, flaws = draft.judgement, _flaws(draft.judgement)
        is_sound = not (flaws or _invalid(judgement))
        strips_unknown = not is_sound if strips_unknown is None else strips_unknown
        unknown = [each.slot for each in judgement.flagged if strips_unknown and each.record is None]
        paths = [slot.path for slot in unknown if slot.message >= draft.first_new]
        if not is_sound:
            paths += stale_paths(replace(judgement, flaws=flaws))
        if not paths:
            return
        draft.strip(paths)


def _invalid(judgement: Judgement) -> list[Ruling]:
    """Returns the blocks whose prefix has changed, and that the API will check, or may."""
    return [ruling for ruling in judgement.flagged if ruling.parts and ruling.validity is not Validity.MODEL]


def _flaws(judgement: Judgement) -> list[tuple[Flaw, Slot]]:
    return [(flaw, slot) for flaw, slot in judgement.flaws if flaw is not Flaw.TEXT]
