"""What the auditor has made of one exchange."""

from collections.abc import Collection

from msgspec import Struct

from prefixkeep.audit.accounting import Accounted
from prefixkeep.audit.costs import Bill
from prefixkeep.findings.finding import Finding
from prefixkeep.history.replies import ConversationId, Reply
from prefixkeep.history.trace import Trace
from prefixkeep.rules.judge import Judgement
from prefixkeep.wire.exchange import Exchange

Blame = dict[Finding, list[bytes]]  # a request's findings, each with the ids of the blocks that it harms


class Observation(Struct):
    exchange: Exchange
    judgement: Judgement
    trace: Trace[Reply] | None  # the reply that it goes on from
    conversation: ConversationId
    entry: Accounted
    removed: list[bytes]  # the ids of the blocks that the client left out
    findings: Blame = {}
    bill: Bill | None = None  # of a message that was answered
    reply: Reply | None = None

    # These say what the repair did.
    kept: Collection[bytes] = ()
    stripped: Collection[bytes] = ()
    repaired: bool = False  # none of the request's edits has cost a block
