"""What findings cost, what the prompt cache has served, and the traffic of each app."""

from collections.abc import Iterable

from msgspec import Struct

from prefixkeep.findings.counts import Counts


class Cost(Struct, frozen=True, gc=False):
    """Input that was written to the cache again, or left uncached, and its price beyond reading it."""

    tokens: int = 0
    nanodollars: int = 0
    unpriced: int = 0  # those of the tokens whose price is unknown
    estimated: bool = False

    @property
    def usd(self) -> float | None:
        """It is None if it is unknown, and a lower bound if only some tokens have no price."""
        return None if self.unpriced and self.unpriced == self.tokens else self.nanodollars / 1e9


def total(costs: Iterable[Cost | None]) -> Cost | None:
    """Adds up those that are known."""
    whole = None
    for cost in costs:
        if whole and cost:
            whole = Cost(
                whole.tokens + cost.tokens,
                whole.nanodollars + cost.nanodollars,
                whole.unpriced + cost.unpriced,
                whole.estimated or cost.estimated,
            )
        else:
            whole = whole or cost
    return whole


class CacheUse(Counts):
    """The input tokens of the answered requests whose `usage` is known."""

    read: int = 0
    written: int = 0
    uncached: int = 0
    without_usage: int = 0  # these three count requests
    priced: int = 0
    estimated: int = 0

    @property
    def tokens(self) -> int:
        return self.read + self.written + self.uncached


class App(Counts):
    requests: int = 0
    blocks_lost: int = 0
    priced: int = 0  # the requests whose `usage` and prices are known
