"""Where an observer looks up what a block is bound to. A signature is only a key here, and is never read."""

from collections.abc import Mapping, Sequence

from prefixkeep.rules.binding import Binding, Origin, Record
from prefixkeep.rules.prefix import Slot, Summary, Transcript
from prefixkeep.support.memo import Memo

LEDGER_BLOCKS = 100_000


class Ledger:
    """The most recently used records, in memory. `source` is the file of a request, if it has one."""

    rivals: Mapping[bytes, Sequence[Binding]] | None = None  # by id, what else an inferred binding might be

    def __init__(self, capacity: int = LEDGER_BLOCKS) -> None:
        # Keyed by the string's hash: a real signature can be many kilobytes long.
        self._records: Memo[int, Record] = Memo(capacity)
        self._summaries: Memo[int, Summary] = Memo(capacity // 10)
        self._revision = 0

    def records(self, transcript: Transcript, source: str, slots: list[Slot]) -> Sequence[Record | None]:
        find = self._records.get
        return [find(hash(slot.signature)) for slot in slots]

    def summary(self, signature: str, source: str) -> Summary | None:
        return self._summaries.get(hash(signature))

    def revision(self, source: str) -> object:
        """Returns a value that changes when a known block gets another record."""
        return self._revision

    def add(self, signature: str, source: str, record: Record | Summary) -> None:
        key = hash(signature)
        if isinstance(record, Summary):
            self._summaries.put(key, record)
        else:
            self._revision += self._records.get(key) is not None
            self._records.put(key, record)

    def release(self, origin: Origin, is_too_large: bool) -> None:
        """Keeps only the binding of a block that is being forgotten, perhaps from the latest conversation."""
        key = hash(origin.slot.signature)
        if self._records.get(key) is origin:
            self._records[key] = origin.binding
