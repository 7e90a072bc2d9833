"""Which of the replies that we know a request may go on from.

A signature or a call's id in the request shows that a reply is this client's. A reply with neither is found
by all that is visible up to it, and two users who say and hear the same share that. So it must be vouched for
by an earlier reply, or hold nothing that the client does not send itself.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from prefixkeep.repair import heads
from prefixkeep.repair.inputs import RepairInput
from prefixkeep.repair.records import Reply, SentRequest
from prefixkeep.repair.sent_history import SentHistory, Step, Totals

_Chain = list[tuple[Reply, SentRequest]]


class Recognition:
    def __init__(self, given: RepairInput) -> None:
        self._given, self._known, self._history = given, given.known, SentHistory(given)

    def certain(self) -> Iterator[Reply]:
        """Yields the replies that the request holds an unguessable mark of, newest first."""
        keys = (key for own in reversed(self._given.rounds) for key in reversed(own.keys))
        return filter(None, map(self._known.find, keys))

    def candidates(self) -> Iterator[tuple[Reply, Step]]:
        """Yields the replies whose history we can send as the API saw it, newest first."""
        for own in reversed(self._given.rounds):
            marked = list(dict.fromkeys(filter(None, map(self._known.find, own.keys))))
            alike = () if marked else self._known.all_with(own.history_key)
            for reply in marked or alike:
                if not reply.request or reply.request.end != own.number:
                    continue
                step = self._history.up_to(reply)
                if step and (marked or self._is_this_clients(self._chain(reply), alike, step.totals)):
                    yield reply, step

    @cached_property
    def _certain_ids(self) -> set[bytes]:
        return {reply.id for reply in self.certain()}

    def _is_this_clients(self, chain: _Chain, alike: Sequence[Reply], totals: Totals) -> bool:
        if len(alike) > 1 and self._may_be_another_forks(chain, alike, totals):
            return False
        if any(self._certain_ids & {reply.id, request.witness} for reply, request in reversed(chain)):
            return True
        first, now = totals.head, self._given.request
        return (
            bool(self._known.scope.account)
            and (first.system.digest, first.tools.digest) == (now.system.digest, now.tools.digest)
            and not any(
                request.appends or request.user_text or request.client_system[2] for _, request in chain
            )
        )

    def _may_be_another_forks(self, chain: _Chain, alike: Sequence[Reply], totals: Totals) -> bool:
        """Forks of one opening can say and hear the same under different prompts."""
        if all(_unseen_by_client(self._chain(other)) == _unseen_by_client(chain) for other in alike):
            return False
        for reply, request in reversed(chain):
            if reply.id in self._certain_ids:
                return False
            prompt = heads.client_prompt(heads.first_prompt(totals), request)
            is_own = not request.betas and prompt == self._given.request.system.text
            if not request.parent or (request.appends and not is_own):
                # A first request that nothing vouches for is checked by the caller, against the client's own.
                return bool(request.parent or request.witness)
        return False

    def _chain(self, newest: Reply) -> _Chain:
        return [(reply, reply.request) for reply in self._known.ancestry(newest) if reply.request][::-1]


def _unseen_by_client(chain: _Chain) -> list[object]:
    return [(each.system, each.tools, each.appends) for _, each in chain if each.appends or not each.parent]
