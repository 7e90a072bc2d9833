"""What input costs, and how much of a request's input the prompt cache has served."""

from typing import Annotated, Any

from msgspec import Meta, Struct

PRICES_AS_OF = "December 2026"
_MOST_TOKENS = 10**9  # more than any request has had

Price = Annotated[float, Meta(ge=0, le=10**6)]


class Usage(Struct, frozen=True, gc=False):
    """The input tokens of a request."""

    read: int
    written: int
    uncached: int
    written_long: int = 0  # those of the written ones that are kept for an hour

    @property
    def total(self) -> int:
        return self.read + self.written + self.uncached


def read_usage(usage: Any) -> Usage | None:
    """Returns None for a `usage` that is missing, odd, or silent on the cache."""
    try:
        read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
        uncached, split = usage["input_tokens"], usage.get("cache_creation")
        long = split.get("ephemeral_1h_input_tokens") or 0 if split else 0
    except (TypeError, KeyError, AttributeError):
        return None
    if not (type(read) is type(written) is type(uncached) is type(long) is int):
        return None
    is_sound = read >= 0 and uncached >= 0 and written >= long >= 0
    return (
        Usage(read, written, uncached, long)
        if is_sound and 0 < read + written + uncached < _MOST_TOKENS
        else None
    )


class Prices(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million input tokens."""

    input: Price
    write_5m: Price
    write_1h: Price
    read: Price
    up_to: int | None = None  # a longer prompt has the prices `above`
    above: "Prices | None" = None

    def at(self, total: int) -> "Prices":
        """Returns the prices for a prompt of this many tokens."""
        return self.above.at(total) if self.above and self.up_to and total > self.up_to else self

    def nanodollars(self, usage: Usage) -> int:
        """It is a whole number, so that a sum does not depend on its order."""
        short = usage.written - usage.written_long
        written = short * self.write_5m + usage.written_long * self.write_1h
        return round(1000 * (usage.read * self.read + written + usage.uncached * self.input))


_OPUS, _SONNET = Prices(5, 6.25, 10, 0.5), Prices(3, 3.75, 6, 0.3)
_ROWS = (
    ("fable-5-2 mythos-5-2", 512, Prices(8, 10, 16, 0.2)),
    ("fable-5-1 mythos-5-1", 512, Prices(10, 12.5, 20, 0.25)),
    ("fable-5 mythos-5", 512, Prices(10, 12.5, 20, 1)),
    ("opus-5-5", 512, Prices(4, 5, 8, 0.2)),
    ("opus-5", 512, _OPUS),
    ("opus-4-8", 1024, _OPUS),
    ("opus-4-7", 2048, _OPUS),
    ("opus-4-6 opus-4-5", 4096, _OPUS),
    ("sonnet-5-5", 512, Prices(2, 2.5, 4, 0.1)),
    ("sonnet-5", 1024, Prices(2, 2.5, 4, 0.2)),
    ("sonnet-4-6 sonnet-4-5 sonnet-4 sonnet-4-0", 1024, _SONNET),
    ("haiku-5-5", 512, Prices(0.1, 0.125, 0.2, 0.01, 100_000, Prices(0.5, 0.625, 1, 0.05))),
    ("haiku-4-5", 4096, Prices(1, 1.25, 2, 0.1)),
)
# By model: the fewest tokens that the cache stores, and the prices.
PUBLISHED = {
    f"claude-{name}": (minimum, prices) for names, minimum, prices in _ROWS for name in names.split()
}
