"""Requests that look fine, unless a request that nothing ever follows up is what made their thinking.

That is known only at the end of a recording.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from prefixkeep.findings.results import PassedOver, Report
from prefixkeep.logs.missing_responses import Leads, Unclaimed
from prefixkeep.rules.judge import Doubt
from prefixkeep.rules.prefix import Transcript
from prefixkeep.wire.call import Unchecked
from prefixkeep.wire.exchange import Exchange


class Opening(Struct):
    """It seems to have begun before the capture. But an edit can disguise a request beyond tracing."""

    request: Unclaimed
    places: set[int]  # of its turns with thinking
    issued: bool  # its signatures are real, so they may come from any file


class Suspicions(Struct):
    """What no bundle can settle alone, since such requests have no key in common."""

    openings: list[Opening] = []
    unclaimed: list[Unclaimed] = []


def outline(exchange: Exchange, transcript: Transcript, messages: bytes = b"") -> Unclaimed:
    digests = (messages, transcript.system.digest, transcript.tools.digest)
    return Unclaimed(exchange.source, exchange.index, len(transcript.nodes), *digests)


def settle_traced(report: Report, traced: list[tuple[Unclaimed, bool]], leads: Leads) -> None:
    """Each fits a lead exactly. One with the same messages but another prefix would make it an edit."""
    by_messages = defaultdict(list)
    for lead in leads.unclaimed.values():
        by_messages[lead.messages].append(lead)
    ambiguous = {
        (own.source, own.index)
        for own, issued in traced
        if any(
            (lead.system, lead.tools) != (own.system, own.tools) and leads.may_precede(lead, own, issued)
            for lead in by_messages[own.messages]
        )
    }
    for source, _ in sorted(ambiguous):
        report.note_doubted(source, Doubt.AMBIGUOUS.value, Unchecked.UNVERIFIABLE.value)


def settle_openings(report: Report, suspicions: Suspicions, newest_first: set[str]) -> None:
    def rank(request: Unclaimed) -> int:
        return -request.index if request.source in newest_first else request.index

    earliest: dict[tuple[str, object], int] = {}
    alike: dict[tuple[int, bytes], set[str]] = defaultdict(set)  # sources, by length and by agent
    sources: dict[object, set[str]] = defaultdict(set)  # by trait
    for lead in suspicions.unclaimed if suspicions.openings else ():
        for trait in (lead.system, lead.tools, lead.length):
            earliest[lead.source, trait] = min(earliest.get((lead.source, trait), rank(lead)), rank(lead))
            sources[trait].add(lead.source)
        for agent in (lead.system, lead.tools):
            alike[lead.length, agent].add(lead.source)
    for opening in suspicions.openings:
        own = opening.request
        traits = (own.system, own.tools, *opening.places)
        is_preceded = any(earliest.get((own.source, trait), rank(own)) < rank(own) for trait in traits)
        # Which of two files came first is not known.
        is_preceded |= opening.issued and any(not sources[trait] <= {own.source} for trait in traits)
        if is_preceded or any(opening.issued or own.source in each for each in _alike(opening, alike)):
            report.note_unchecked(own.source, Unchecked.UNVERIFIABLE.value)
            report.passed_over -= Counter([PassedOver.BEGAN_EARLIER.value])


def _alike(opening: Opening, alike: dict[tuple[int, bytes], set[str]]) -> Iterator[set[str]]:
    """The sources of leads that could have made one of its turns, in whatever order they stand."""
    for place in opening.places:
        for agent in (opening.request.system, opening.request.tools):
            if (place, agent) in alike:
                yield alike[place, agent]
