"""What the repair knows about one request before it decides anything."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from prefixkeep.changes.situation import Situation
from prefixkeep.history.body import Body
from prefixkeep.history.parse import Parser, Request
from prefixkeep.repair.known import Known
from prefixkeep.repair.records import SentRequest, StoredReply, key_of
from prefixkeep.repair.rounds import Outgoing, Round, Rounds
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.judge import Judgement, Walk, judge
from prefixkeep.rules.prefix import Node


class Readers(NamedTuple):
    """Reads messages, and remembers what it has worked out about them."""

    parser: Parser
    rounds: Rounds
    walks: dict[Node, Walk]  # not the auditor's, which binds each block to the client's view

    @classmethod
    def over(cls, parser: Parser) -> "Readers":
        return cls(parser, Rounds(parser.tree), parser.tree.table())

    def piece(self, message: JSON | bytes, place: int | None = None) -> Outgoing:
        raw = message if isinstance(message, bytes) else msgspec.json.encode(message)
        return Outgoing(self.parser.message(raw), place, Raw(raw))

    def head_of(self, start: SentRequest) -> Request:
        return self.parser.parse(Body([], Raw(start.system), Raw(start.tools)))


class RepairInput(Struct):
    request: Request
    rounds: Sequence[Round]
    situation: Situation
    known: Known
    readers: Readers

    def certain_replies(self) -> list[StoredReply]:
        """Returns the replies that the request has an unguessable mark of, newest first."""
        return [reply for reply, _, _ in self.known.traces(self.rounds)]

    def judge(self, request: Request) -> Judgement:
        known = self.known
        transcript = self.readers.parser.transcript(request, known.summary)
        return judge(
            transcript,
            self.situation.recipient,
            lambda slots: [known.binding(key_of(slot.signature)) for slot in slots],
            self.readers.walks,
            known.scope,
        )
