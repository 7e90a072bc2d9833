"""What the repair did to one request and to all of them, and what repair rules are drafted from."""

from collections import Counter
from typing import TypeVar

from msgspec import Struct, field

from prefixkeep.findings.counts import Counts
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.prefix import Transcript

T = TypeVar("T")

_SAMPLES = 300  # of each kind


class Outcome(Struct):
    changed: bool = False
    missing: frozenset[str] = frozenset()  # the signatures in the client's request that did not go out
    newly_missing: frozenset[str] = frozenset()  # it is the first request to go without these
    restored: frozenset[str] = frozenset()  # those that went out although the client had left them out
    checked: int = 0  # blocks that were judged as they went out
    newest_checked: bool = False
    kept: int = 0  # these two count each block once; the auditor works out the first
    stripped: int = 0
    appends: list[JSON] = []
    retried_after: JSON | None = None  # the refusal of a first attempt
    untouched: str = ""  # why the repair stood aside
    outside_share: bool = False  # its conversation is not repaired, and at most gets the retry
    faults: list[str] = []
    sent: Transcript | None = None  # what went out, if that was not the client's request

    @property
    def loses_nothing(self) -> bool:
        """It was repaired, and has all the thinking that the request before it had."""
        return self.changed and not self.newly_missing and self.retried_after is None


class Repairs(Counts):
    requests_repaired: int = 0
    blocks_kept: int = 0
    blocks_stripped: int = 0
    retries: int = 0
    faults: int = 0
    saved_nanodollars: int = 0  # net of what it added
    requests_priced: int = 0
    untouched: Counter[str] = field(default_factory=Counter)

    @property
    def saved_usd(self) -> float | None:
        """It is an estimate, and None if no changed request has a known price."""
        return self.saved_nanodollars / 1e9 if self.requests_priced or not self.requests_repaired else None

    def add(self, outcome: Outcome, saved: int | None) -> None:
        self.saved_nanodollars += saved or 0
        self.requests_priced += saved is not None
        self.requests_repaired += outcome.changed
        self.blocks_kept += outcome.kept
        self.blocks_stripped += outcome.stripped
        self.retries += outcome.retried_after is not None
        self.faults += len(outcome.faults)
        if outcome.untouched:
            self.untouched[outcome.untouched] += 1


class Samples(Struct):
    """Conversation text that no report shows. It is gathered only while rules are being drafted."""

    prompts: set[str] = set()
    prompt_changes: set[tuple[str, str]] = set()
    user_changes: set[tuple[str, str, int]] = set()  # the old text, the new text, and its message
    state_messages: set[str] = set()
    cleared_results: set[tuple[str, str]] = set()  # a call's id, and what stands in place of its result
    removed_calls: set[str] = set()  # the names of tools

    @staticmethod
    def add(kind: set[T], sample: T) -> None:
        if len(kind) < _SAMPLES:
            kind.add(sample)

    def absorb(self, other: "Samples") -> None:
        for name in self.__struct_fields__:
            for sample in sorted(getattr(other, name)):
                self.add(getattr(self, name), sample)
