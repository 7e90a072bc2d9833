"""What the repair did to one request, and to all of them."""

from collections import Counter

from msgspec import Struct, field

from prefixkeep.rules.canonical import JSON


class Outcome(Struct):
    changed: bool = False
    sent: frozenset[str] = frozenset()  # the signatures that went out
    checked: int = 0  # blocks that were judged as they went out
    newest_checked: bool = False
    kept: int = 0  # these two count each block once
    stripped: int = 0
    loses: bool = False  # it is the first request to go without some block
    left_out: frozenset[str] = frozenset()  # the signatures of those blocks
    appends: list[JSON] = []
    retried_after: JSON | None = None  # the 400 of a first attempt
    untouched: str = ""  # why the repair stood aside
    faults: list[str] = []


class Repairs(Struct):
    requests_repaired: int = 0
    blocks_kept: int = 0
    blocks_stripped: int = 0
    retries: int = 0
    faults: int = 0
    untouched: Counter[str] = field(default_factory=Counter)

    def add(self, outcome: Outcome) -> None:
        self.requests_repaired += outcome.changed
        self.blocks_kept += outcome.kept
        self.blocks_stripped += outcome.stripped
        self.retries += outcome.retried_after is not None
        self.faults += len(outcome.faults)
        if outcome.untouched:
            self.untouched[outcome.untouched] += 1

    def absorb(self, other: "Repairs") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))
