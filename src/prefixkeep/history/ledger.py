"""Where an observer looks bindings up. A signature is only ever a key here, never read."""

from collections.abc import Mapping, Sequence

from prefixkeep.rules.binding import Binding
from prefixkeep.rules.prefix import Summary, Transcript
from prefixkeep.support.memo import Memo

LEDGER_BLOCKS = 100_000


class Ledger:
    """The most recently used bindings, in memory."""

    rivals: Mapping[bytes, Sequence[Binding]] | None = None  # by id, what else an inferred binding might be

    def __init__(self, capacity: int = LEDGER_BLOCKS) -> None:
        # Keyed by the string's hash: a real signature can be many kilobytes long.
        self._bindings: Memo[int, Binding] = Memo(capacity)
        self._summaries: Memo[int, Summary] = Memo(capacity // 10)

    def bindings(self, transcript: Transcript, source: str) -> Sequence[Binding | None]:
        find = self._bindings.get
        return [find(hash(slot.signature)) for slot in transcript.slots]

    def summary(self, signature: str, source: str) -> Summary | None:
        return self._summaries.get(hash(signature))

    def add(self, signature: str, source: str, record: Binding | Summary) -> None:
        if isinstance(record, Summary):
            self._summaries.put(hash(signature), record)
        else:
            self._bindings.put(hash(signature), record)
