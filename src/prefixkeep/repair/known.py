"""The replies that the repair knows, and the one walk that finds them in a request.

A signature or a call's id shows that the client was given a reply. A reply with neither is found by all that
is visible up to it. No weaker evidence is accepted, and nothing is found outside the request's scope.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from prefixkeep.history.trace import Evidence
from prefixkeep.repair.records import Scope, StoredReply, key_of
from prefixkeep.repair.rounds import Round
from prefixkeep.rules.binding import Binding
from prefixkeep.rules.prefix import Summary


class Family(Struct):
    """The replies that were built on one fresh start. They are forgotten together."""

    replies: dict[bytes, StoredReply] = {}
    keys: set[tuple[Scope, bytes]] = set()
    weight: int = 0


class Known(NamedTuple):
    """The replies of one scope that are in memory."""

    scope: Scope
    by_key: dict[tuple[Scope, bytes], list[StoredReply]]  # newest first
    families: dict[bytes, Family]
    now: int
    asked_store: bool = False

    def traces(
        self, rounds: Sequence[Round], at_least: Evidence = Evidence.CALL_ID
    ) -> Iterator[tuple[StoredReply, Evidence, Round]]:
        """Yields the replies in these rounds, newest first. A turn that the client has joined has several."""
        for own in reversed(rounds):
            found = None
            for evidence, key in reversed(own.marks):
                if (reply := self.find(key)) and reply is not found:
                    found = reply
                    yield reply, evidence, own
            if found is None and at_least <= Evidence.SAME_HISTORY:
                for reply in self.alike(own):
                    yield reply, Evidence.SAME_HISTORY, own

    def newest_in(self, rounds: Sequence[Round]) -> StoredReply | None:
        """Returns the newest reply that these rounds have an unguessable mark of."""
        return next((reply for reply, _, _ in self.traces(rounds)), None)

    def alike(self, own: Round) -> list[StoredReply]:
        """Returns the replies that say what this turn says, behind the same visible history."""
        filed = self.by_key.get((self.scope, own.history_key), ())
        return [reply for reply in filed if reply.expires > self.now]

    def find(self, key: bytes) -> StoredReply | None:
        found = self.by_key.get((self.scope, key))
        return found[0] if found and found[0].expires > self.now else None

    def binding(self, key: bytes) -> Binding | None:
        return reply.bindings.get(key) if (reply := self.find(key)) else None

    def summary(self, signature: str) -> Summary | None:
        return reply.summary if (reply := self.find(key_of(signature))) else None

    def parent_of(self, reply: StoredReply) -> StoredReply | None:
        family = self.families.get(reply.root)
        return family.replies.get(reply.request.parent) if family and reply.request else None

    def lacks_parent(self, reply: StoredReply) -> bool:
        return bool(reply.request and reply.request.parent and not self.parent_of(reply))

    def ancestry(self, reply: StoredReply | None) -> Iterator[StoredReply]:
        """Yields the reply, and then those that it was built on."""
        while reply:
            yield reply
            reply = self.parent_of(reply)
