"""Feeds recorded exchanges to the auditor so that each comes after the one that made its blocks."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from prefixkeep.audit.auditor import Auditor, Observation
from prefixkeep.audit.recordings.inference import Inference, provided
from prefixkeep.audit.recordings.stand_ins import RecordedLedger
from prefixkeep.config import Settings
from prefixkeep.findings.results import Report
from prefixkeep.ledger.originals import Originals
from prefixkeep.wire.exchange import Exchange

_WAITING_BYTES = 96 * 2**20
_OUTGROWN = "too many requests came before the responses that made their thinking; sort the file oldest first"


class Sequencer:
    """An exchange waits for a signature that it replays, since some recorders write newest first."""

    def __init__(
        self,
        settings: Settings,
        linking: frozenset[str] = frozenset(),
        on_observed: Callable[[Exchange, Observation], None] | None = None,
    ) -> None:
        originals = Originals()
        ledger = RecordedLedger(originals, linking)
        self.auditor = Auditor(settings, ledger, originals)
        self.inference = Inference(self.auditor.tracker, ledger)
        self._on_observed = on_observed
        self._arrivals = count()
        self._waiting: dict[int, Exchange] = {}
        self._by_key: dict[str, list[int]] = {}
        self._promised: dict[str, int] | None = None  # at the end: what the waiting ones will provide
        self._weight = 0
        self._previous: Exchange | None = None
        self._steps: dict[str, tuple[int, int]] = {}

    def feed(self, exchange: Exchange) -> None:
        self._note_direction(exchange)
        number = next(self._arrivals)
        self._waiting[number] = exchange
        self._weight += exchange.request.weight + 2000
        self._try(number)
        if not self._waiting:
            self._weight = 0
        elif self._weight > _WAITING_BYTES:
            self.auditor.tally.cut_short(_OUTGROWN)
            self._flush()

    def finish(self) -> Report:
        self._flush()
        report = self.auditor.report()
        self.inference.suspicions.settle(report)
        return report

    def _flush(self) -> None:
        """Audits those that still wait, now that what they wait for will not come from outside."""
        backwards = {source for source, steps in self._steps.items() if steps < (0, 0)}
        self.inference.leads.newest_first = backwards
        by_source: dict[str, list[int]] = {}
        for number, exchange in self._waiting.items():
            by_source.setdefault(exchange.source, []).append(number)
        files = [numbers[:: -1 if source in backwards else 1] for source, numbers in by_source.items()]
        files.sort(key=lambda numbers: _age(self._waiting[numbers[0]]))
        order = [number for numbers in files for number in numbers]
        self._by_key = {}
        promised = {key: number for number in order for key in provided(self._waiting[number])}
        for expected in (promised, {}):
            self._promised = expected
            for number in order:
                self._try(number)
        self._promised, self._by_key, self._weight = None, {}, 0

    def _note_direction(self, exchange: Exchange) -> None:
        """Counts the steps forward less those back: in time and, to break a tie, in the history's length."""
        previous, self._previous = self._previous, exchange
        if previous and previous.source == exchange.source:
            (then, short), (now, long) = _age(previous), _age(exchange)
            in_time, in_length = self._steps.get(exchange.source, (0, 0))
            self._steps[exchange.source] = (
                in_time + (now > then) - (now < then),
                in_length + (long > short) - (long < short),
            )

    def _try(self, number: int) -> None:
        ready = [(0, "", number)]
        while ready:
            *_, number = heappop(ready)
            if (exchange := self._waiting.get(number)) is None:
                continue
            awaited = self.inference.awaited(exchange)
            if self._promised is not None:
                awaited = [key for key in awaited if self._promised.get(key, number) != number]
            if awaited:
                self._by_key.setdefault(awaited[-1], []).append(number)
                continue
            del self._waiting[number]
            traced = self.inference.prepare(exchange)
            observation = self.auditor.observe(exchange)
            self.inference.note(exchange, observation, traced)
            if observation and self._on_observed:
                self._on_observed(exchange, observation)
            for key in provided(exchange):
                if self._promised:
                    self._promised.pop(key, None)
                for woken in self._by_key.pop(key, ()):
                    if waiting := self._waiting.get(woken):
                        heappush(ready, (waiting.request.tail.index, waiting.time or "", woken))


def _age(exchange: Exchange) -> tuple[str, int]:
    return exchange.time or "", exchange.request.tail.index
