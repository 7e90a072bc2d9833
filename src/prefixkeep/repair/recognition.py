"""Which of the replies in a request it may go on from.

Two users who say and hear the same share a visible history. So a reply that only its history shows must be
vouched for by an earlier reply, or hold nothing that the client does not send itself.
"""

from collections.abc import Iterator

from prefixkeep.history.trace import Evidence
from prefixkeep.repair.inputs import RepairInput
from prefixkeep.repair.records import SentRequest, StoredReply
from prefixkeep.repair.sent_history import SentHistory, SentStep, SentTotals

_Chain = list[tuple[StoredReply, SentRequest]]  # a reply and those that it was built on, newest first


def bases(given: RepairInput) -> Iterator[tuple[StoredReply, SentStep]]:
    """Yields the client's own replies whose history we can send as the API saw it, newest first."""
    known, history = given.known, SentHistory(given)
    for reply, evidence, own in known.traces(given.rounds, Evidence.SAME_HISTORY):
        step = history.up_to(reply) if reply.request and reply.request.end == own.number else None
        if step and (
            evidence > Evidence.SAME_HISTORY or _is_this_clients(reply, known.alike(own), step.totals, given)
        ):
            yield reply, step


def _is_this_clients(
    reply: StoredReply, alike: list[StoredReply], totals: SentTotals, given: RepairInput
) -> bool:
    chain, certain = _chain(reply, given), {each.id for each in given.certain_replies()}
    # Forks of one opening can say and hear the same under different prompts.
    forks = (_unseen_by_client(_chain(other, given)) for other in alike if other is not reply)
    if any(fork != _unseen_by_client(chain) for fork in forks) and _has_unvouched(
        chain, certain, totals, given
    ):
        return False
    if any(certain & {each.id, request.witness} for each, request in chain):
        return True
    first, now = totals.head, given.request
    return (
        bool(given.known.scope.account)
        and (first.system.digest, first.tools.digest) == (now.system.digest, now.tools.digest)
        and not any(request.appends or request.user_text or request.client_system[2] for _, request in chain)
    )


def _has_unvouched(chain: _Chain, certain: set[bytes], totals: SentTotals, given: RepairInput) -> bool:
    """Tells whether, since its newest certain reply, the chain has text that may be another fork's."""
    for reply, request in chain:
        if reply.id in certain:
            return False
        is_own = not request.betas and totals.client_prompt(request) == given.request.system.text
        if not request.parent or (request.appends and not is_own):
            # A first request that nothing vouches for is checked by the caller, against the client's own.
            return bool(request.parent or request.witness)
    return False


def _chain(newest: StoredReply, given: RepairInput) -> _Chain:
    return [(reply, reply.request) for reply in given.known.ancestry(newest) if reply.request]


def _unseen_by_client(chain: _Chain) -> list[object]:
    return [(each.system, each.tools, each.appends) for _, each in chain if each.appends or not each.parent]
