"""Feeds recorded exchanges to the auditor so that each comes after the one that made its blocks."""

from heapq import heappop, heappush
from itertools import count, pairwise

from prefixkeep.audit.recorded import RecordingAuditor, provided
from prefixkeep.wire.exchange import Exchange

_WAITING_BYTES = 96 * 2**20


class Sequencer:
    """An exchange waits for a signature that it replays, since some recorders write newest first."""

    def __init__(self, auditor: RecordingAuditor) -> None:
        self._auditor = auditor
        self._arrivals = count()
        self._waiting: dict[int, Exchange] = {}
        self._by_key: dict[str, list[int]] = {}
        self._promised: dict[str, int] | None = None  # at the end: what the waiting ones will provide
        self._weight = 0

    def feed(self, exchange: Exchange) -> None:
        number = next(self._arrivals)
        self._waiting[number] = exchange
        self._weight += exchange.request.weight + 2000
        self._try(number)
        if not self._waiting:
            self._weight = 0
        elif self._weight > _WAITING_BYTES:
            self.flush()

    def flush(self) -> None:
        """Audits those that still wait, now that what they wait for will not come from outside."""
        order = list(self._waiting)
        sizes = [self._waiting[number].request.tail.index for number in order]
        if (
            sum(b < a for a, b in pairwise(sizes)) > sum(b > a for a, b in pairwise(sizes))
            and self._newest_first()
        ):
            order.reverse()
        self._by_key = {}
        promised = {key: number for number in order for key in provided(self._waiting[number])}
        for self._promised in (promised, {}):
            for number in order:
                self._try(number)
        self._promised, self._by_key, self._weight = None, {}, 0

    def _newest_first(self) -> bool:
        times = [exchange.time for exchange in self._waiting.values() if exchange.time]
        return not times or times[0] >= times[-1]

    def _try(self, number: int) -> None:
        ready = [(0, number)]
        while ready:
            _, number = heappop(ready)
            if (exchange := self._waiting.get(number)) is None:
                continue
            awaited = self._auditor.awaited(exchange)
            if self._promised is not None:
                awaited = [key for key in awaited if self._promised.get(key, number) != number]
            if awaited:
                self._by_key.setdefault(awaited[-1], []).append(number)
                continue
            del self._waiting[number]
            self._auditor.observe(exchange)
            for key in provided(exchange):
                if self._promised:
                    self._promised.pop(key, None)
                for woken in self._by_key.pop(key, ()):
                    if woken in self._waiting:
                        heappush(ready, (self._waiting[woken].request.tail.index, woken))
