"""Chooses what the API is sent. It does no I/O.

It goes on from the newest reply from which every change can be appended. If there is none, it starts afresh
with the client's content. Either way the judge has the last word, and what it finds invalid is taken out.
"""

from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from prefixkeep.changes.situation import MAX_CLEARED_BYTES, Situation
from prefixkeep.changes.stale_thinking import stale_paths
from prefixkeep.changes.values import gains_placeholder, template
from prefixkeep.repair import heads, updates
from prefixkeep.repair.drafts import Draft
from prefixkeep.repair.inputs import RepairInput
from prefixkeep.repair.recognition import Recognition
from prefixkeep.repair.records import Reply
from prefixkeep.repair.removed_calls import last_reply_in, with_calls_put_back
from prefixkeep.rules.judge import Flaw, Judgement, Ruling, Validity
from prefixkeep.rules.prefix import Slot
from prefixkeep.support.text import sentences

_BASES_TRIED = 50  # each costs a diff of `system`


class Choice(Struct):
    draft: Draft
    judgement: Judgement  # on what is sent
    prompt: str  # the client's, without the parts that are moved
    base: Reply | None = None  # the reply that it goes on from
    obsolete: list[Reply] = []  # they hold what the client has taken out


def choose(given: RepairInput) -> Choice:
    if given.situation.rules.calls and not given.situation.changes_only_turns:
        newest = next(filter(None, (last_reply_in(own, given) for own in reversed(given.rounds))), None)
        whole = with_calls_put_back(given, newest) if newest else None
        if whole and (chosen := _going_on(whole, Recognition(whole))) and chosen.base is newest:
            return chosen
    recognition = Recognition(given)
    chosen = _going_on(given, recognition) or afresh(given, with_rules=True)
    base, newest = chosen.base, next(recognition.certain(), None)
    if newest and (newest is not base or given.known.asked_store):
        chosen.obsolete = _obsolete(given, list(recognition.certain()), base)
    return chosen


def untouched(given: RepairInput) -> Choice:
    draft = Draft(given)
    return Choice(draft, draft.judge(), given.request.system.text)


def afresh(given: RepairInput, *, with_rules: bool = False, strips_unknown: bool | None = None) -> Choice:
    """Returns the client's own request without its invalid thinking."""
    draft = Draft(given)
    return _begun(given, draft, _made_sound(draft, draft.judge(), strips_unknown), with_rules)


def without_thinking(given: RepairInput, *, with_rules: bool) -> Choice:
    draft = Draft(given)
    draft.strip([slot.path for slot in draft.judge().transcript.slots])
    return _begun(given, draft, draft.judge(), with_rules)


def _begun(given: RepairInput, draft: Draft, judgement: Judgement, with_rules: bool) -> Choice:
    if with_rules and given.situation.rules:
        draft.scope_state_messages()
        if all(ruling.record and not ruling.record.checked for ruling in judgement.rulings):
            updates.begin_rules(draft, given)
        judgement = draft.judge()
    fixed = draft.record.fixed_system
    return Choice(draft, judgement, given.request.system.text if fixed is None else fixed)


def all_kept(given: RepairInput) -> list[Reply]:
    """Returns the replies of this conversation that still have their content."""
    return _obsolete(given, list(Recognition(given).certain()), None)


def withdrawn(given: RepairInput) -> list[Reply]:
    """For a request that is not repaired. What the client takes out now must not return on a later one."""
    bindings = (each for reply in Recognition(given).certain() for each in reply.bindings.values())
    maker = next((each.model for each in bindings if each.checked), None)
    if maker is None:
        return all_kept(given)
    own, transcript = given.recipient, given.situation.transcript
    recipient = replace(own, model=own.models.find(maker).on(own.platform))
    situation = Situation(given.body, transcript, recipient, given.situation.rules)
    return choose(replace(given, recipient=recipient, situation=situation)).obsolete


def _going_on(given: RepairInput, recognition: Recognition) -> Choice | None:
    for base, step in islice(recognition.candidates(), _BASES_TRIED):
        draft, prompt = Draft(given, step), updates.prompt_of(given, step.totals.start)
        if not updates.bring_up_to_date(draft, given, step.request, prompt):
            continue
        totals = draft.totals
        # An older reply would only just fit, and cost the newest thinking on every request.
        if totals.appended_bytes > given.situation.budget or totals.cleared_bytes > MAX_CLEARED_BYTES:
            return None
        judgement = draft.judge()
        if any(ruling.parts and ruling.slot.message < draft.first_new for ruling in _checkable(judgement)):
            continue
        judgement = _made_sound(draft, judgement, True if totals.additions else None)
        # With no thinking to keep, the client's own request is better, unless it would restart the cache.
        if judgement.replayed or totals.start.fixed_system is not None or not draft.appends:
            return Choice(draft, judgement, prompt.fixed, base)
    return None


def _made_sound(draft: Draft, judgement: Judgement, strips_unknown: bool | None) -> Judgement:
    """Takes out the invalid thinking.

    A block that we never saw being made is bound to the client's view, and to that before any edit. So unless
    `strips_unknown` says otherwise, such blocks go when any other does.
    """
    if strips_unknown is None:
        strips_unknown = not _is_sound(judgement)
    while True:
        unknown = [each.slot for each in judgement.flagged if strips_unknown and each.record is None]
        paths = [slot.path for slot in unknown if slot.message >= draft.first_new]
        if not _is_sound(judgement):
            paths += stale_paths(replace(judgement, flaws=_flaws(judgement)))
        if not paths:
            return judgement
        draft.strip(paths)
        judgement = draft.judge()


def _is_sound(judgement: Judgement) -> bool:
    return not (_flaws(judgement) or any(ruling.parts for ruling in _checkable(judgement)))


def _checkable(judgement: Judgement) -> list[Ruling]:
    """Returns the flagged blocks that the API will check, or may."""
    return [ruling for ruling in judgement.flagged if ruling.validity is not Validity.MODEL]


def _flaws(judgement: Judgement) -> list[tuple[Flaw, Slot]]:
    return [(flaw, slot) for flaw, slot in judgement.flaws if flaw is not Flaw.TEXT]


def _obsolete(given: RepairInput, recognised: list[Reply], base: Reply | None) -> list[Reply]:
    seen, obsolete = set(given.known.ancestry(base)), []
    for newest in recognised:
        for reply in given.known.ancestry(newest):
            if reply in seen or not reply.request:
                break
            seen.add(reply)
            obsolete.append(reply)
    return [] if obsolete and _is_side_request(given, obsolete[0]) else obsolete


def _is_side_request(given: RepairInput, newest: Reply) -> bool:
    """A request for a title, a summary or a critique has a prompt of its own, and takes nothing back."""
    start = [*given.known.ancestry(newest)][-1].request
    if not (start and newest.request) or start.parent:
        return False
    first = given.readers.head_of(start).system.text if start.fixed_system is None else start.fixed_system
    old_system, prompt = heads.client_prompt(first, newest.request), updates.prompt_of(given, start).fixed
    old, new = (set(sentences(template(text))) for text in (old_system, prompt))
    is_related = bool(old & new) and 2 * len(old & new) >= min(len(old), len(new))
    return bool(old) and not is_related and not gains_placeholder(old_system, prompt)
