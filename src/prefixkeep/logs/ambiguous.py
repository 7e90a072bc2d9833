"""Finds the requests that look fine, unless a request that nothing follows up is what made their thinking.

Such requests may have no mark in common, so this is settled at the end, over all bundles.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from prefixkeep.findings.results import PassedOver, Report
from prefixkeep.logs.ordering import Digested, precedes
from prefixkeep.rules.judge import Doubt
from prefixkeep.wire.call import Unchecked


class Opening(Struct):
    """A request whose conversation seems to have begun before the capture. An edit can look like that."""

    request: Digested
    places: set[int]  # of its turns with thinking
    issued: bool  # Its signatures are real, so they may come from any file.


class Ambiguities(Struct):
    openings: list[Opening] = []
    unclaimed: list[Digested] = []  # the unanswered requests that no block was traced to
    # The sources of requests that fit one unanswered request exactly, while another would make them an edit.
    contested: list[str] = []
    contested_from_behind: list[str] = []  # the same, where that other one stands later in their file
    out_of_order: set[str] = set()  # the sources in which a turn was traced to a later line

    def note_traced(self, traced: list[tuple[Digested, bool]], newest_first: set[str]) -> None:
        """Takes the prefix before each traced turn, with whether the turn's signatures are real."""
        by_messages = defaultdict(list)
        for unanswered in self.unclaimed:
            by_messages[unanswered.messages].append(unanswered)
        certain: dict[tuple[str, int], bool] = {}
        for own, issued in traced:
            for unanswered in by_messages[own.messages]:
                order = precedes(unanswered, own, issued, newest_first)
                if (unanswered.system, unanswered.tools) != (own.system, own.tools) and order is not False:
                    certain[own.source, own.index] = bool(order or certain.get((own.source, own.index)))
                    if order:
                        break
        for (source, _), is_certain in certain.items():
            (self.contested if is_certain else self.contested_from_behind).append(source)

    def absorb(self, other: "Ambiguities") -> None:
        self.openings += other.openings
        self.unclaimed += other.unclaimed
        self.contested += other.contested
        self.contested_from_behind += other.contested_from_behind
        self.out_of_order |= other.out_of_order

    def settle(self, report: Report, newest_first: set[str]) -> None:
        """Counts each request that is in doubt as not checked, where it was checked or passed over."""
        for source in (*self.contested, *filter(self.out_of_order.__contains__, self.contested_from_behind)):
            report.note_doubted(source, Doubt.AMBIGUOUS.value, Unchecked.UNVERIFIABLE.value)
        if self.openings:
            for source in self._disguised(newest_first):
                report.note_unchecked(source, Unchecked.UNVERIFIABLE.value)
                report.passed_over -= Counter([PassedOver.BEGAN_EARLIER.value])

    def _disguised(self, newest_first: set[str]) -> Iterator[str]:
        """Yields the source of each opening that an unclaimed request may have led up to."""

        def rank(request: Digested) -> int:
            return -request.index if request.source in newest_first else request.index

        earliest: dict[tuple[str, object], int] = {}
        alike: dict[tuple[int, bytes], set[str]] = defaultdict(set)  # sources, by length and by agent
        sources: dict[object, set[str]] = defaultdict(set)  # by trait
        for unanswered in self.unclaimed:
            for trait in (unanswered.system, unanswered.tools, unanswered.length):
                earliest[unanswered.source, trait] = min(
                    earliest.get((unanswered.source, trait), rank(unanswered)), rank(unanswered)
                )
                sources[trait].add(unanswered.source)
            for agent in (unanswered.system, unanswered.tools):
                alike[unanswered.length, agent].add(unanswered.source)
        for opening in self.openings:
            own = opening.request
            traits = (own.system, own.tools, *opening.places)
            is_preceded = any(earliest.get((own.source, trait), rank(own)) < rank(own) for trait in traits)
            # Which of two files came first is not known.
            is_preceded |= opening.issued and any(not sources[trait] <= {own.source} for trait in traits)
            # These could have made one of its turns, in whatever order they stand.
            makers = (
                alike.get((place, agent)) for place in opening.places for agent in (own.system, own.tools)
            )
            if is_preceded or any(each and (opening.issued or own.source in each) for each in makers):
                yield own.source
