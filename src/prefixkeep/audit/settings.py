"""What a user can set about an audit."""

from msgspec import Struct, field

from prefixkeep.rules.models import Models


class Settings(Struct, frozen=True):
    strict: bool = False
    ignore: frozenset[str] = frozenset()
    as_model: str | None = None
    models: Models = field(default_factory=Models)
    grid: bool = False  # note each block's state in each request, for the HTML report
    keep: int | None = None  # how many requests and findings a door that runs for ever remembers
    allow_unchecked: float = 0  # the percentage of requests that may go unchecked in a pass
