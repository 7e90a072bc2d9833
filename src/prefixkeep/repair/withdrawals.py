"""Finds the stored replies that hold what the client has taken out, so that they can be erased."""

import dataclasses

from msgspec.structs import replace

from prefixkeep.changes.values import gains_placeholder, template
from prefixkeep.repair.choice import choose
from prefixkeep.repair.inputs import RepairInput
from prefixkeep.repair.records import StoredReply
from prefixkeep.repair.sent_history import SentTotals
from prefixkeep.repair.updates import prompt_of
from prefixkeep.support.text import sentences


def left_behind(given: RepairInput, base: StoredReply | None) -> list[StoredReply]:
    """Returns the conversation's replies that still have content, apart from `base` and its ancestors."""
    known, found = given.known, []
    latest = known.newest_in(given.rounds)
    if latest is None or (latest is base and not known.asked_store):  # its own request has erased the others
        return []
    seen = set(known.ancestry(base))
    for newest in given.certain_replies():
        for reply in known.ancestry(newest):
            if reply in seen or not reply.request:
                break
            seen.add(reply)
            found.append(reply)
    return [] if found and _is_side_request(given, found[0]) else found


def withdrawn(given: RepairInput) -> list[StoredReply]:
    """Returns the same for a request that is not repaired, since what it takes out must stay out."""
    bindings = (each for reply, _, _ in given.known.traces(given.rounds) for each in reply.bindings.values())
    maker = next((each.model for each in bindings if each.checked), None)
    if maker is None:
        return left_behind(given, None)
    own = given.situation.recipient
    recipient = replace(own, model=own.models.find(maker).on(own.platform))
    given = replace(given, situation=dataclasses.replace(given.situation, recipient=recipient))
    return left_behind(given, choose(given).base)


def _is_side_request(given: RepairInput, newest: StoredReply) -> bool:
    """Tells whether it has a prompt of its own, as for a title or a summary, and so takes nothing back."""
    start = [*given.known.ancestry(newest)][-1].request
    if not (start and newest.request) or start.parent:
        return False
    old_system = SentTotals(start, given.readers.head_of(start)).client_prompt(newest.request)
    prompt = prompt_of(given, start).fixed
    old, new = (set(sentences(template(text))) for text in (old_system, prompt))
    is_related = bool(old & new) and 2 * len(old & new) >= min(len(old), len(new))
    return bool(old) and not is_related and not gains_placeholder(old_system, prompt)
