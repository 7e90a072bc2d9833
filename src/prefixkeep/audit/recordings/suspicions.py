"""Requests that look fine, unless a request that nothing ever follows up is what made their thinking.

That is known only at the end of a recording.
"""

from collections import Counter, defaultdict

from prefixkeep.audit.recordings.unanswered import Leads, Unclaimed
from prefixkeep.findings.results import Excuse, Report
from prefixkeep.rules.judge import Doubt
from prefixkeep.rules.prefix import Link, Transcript
from prefixkeep.wire.call import Unchecked
from prefixkeep.wire.exchange import Exchange


class Suspicions:
    def __init__(self, leads: Leads) -> None:
        self._leads = leads
        self._traced: list[Unclaimed] = []
        self._openings: list[tuple[Unclaimed, set[int]]] = []

    def note_traced(self, exchange: Exchange, transcript: Transcript, turn: Link) -> None:
        """`turn` fits a lead exactly. One with the same messages but another prefix would make it an edit."""
        self._traced.append(_outline(exchange, transcript, turn.turn_start))

    def note_opening(self, exchange: Exchange, transcript: Transcript) -> None:
        """It seems to have begun before the capture. But an edit can disguise a request beyond tracing."""
        places = {slot.turn for slot in transcript.slots}
        self._openings.append((_outline(exchange, transcript, b""), places))

    def settle(self, report: Report) -> None:
        by_messages, by_source = defaultdict(list), defaultdict(list)
        for lead in self._leads.unclaimed.values():
            by_messages[lead.source, lead.messages].append(lead)
            by_source[lead.source].append(lead)
        ambiguous = {
            (own.source, own.index)
            for own in self._traced
            if any(
                self._precedes(lead, own) and (lead.system, lead.tools) != (own.system, own.tools)
                for lead in by_messages[own.source, own.messages]
            )
        }
        for source, _ in ambiguous:
            report.note_doubted(source, Doubt.AMBIGUOUS.value, Unchecked.UNVERIFIABLE.value)
        for own, places in self._openings:
            if any(self._could_have_led(lead, own, places) for lead in by_source[own.source]):
                report.note_unchecked(own.source, Unchecked.UNVERIFIABLE.value)
                report.passed_over -= Counter([Excuse.BEGAN_EARLIER.value])

    def _precedes(self, lead: Unclaimed, own: Unclaimed) -> bool:
        return lead.index != own.index and self._leads.precedes(lead.index, own.source, own.index)

    def _could_have_led(self, lead: Unclaimed, own: Unclaimed, places: set[int]) -> bool:
        same_agent = lead.system == own.system or lead.tools == own.tools
        if self._precedes(lead, own):
            return same_agent or lead.length in places
        return same_agent and lead.length in places  # the file may be out of order


def _outline(exchange: Exchange, transcript: Transcript, messages: bytes) -> Unclaimed:
    digests = (messages, transcript.system.digest, transcript.tools.digest)
    return Unclaimed(exchange.source, exchange.index, len(transcript.links), *digests)
