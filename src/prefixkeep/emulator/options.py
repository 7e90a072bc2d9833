"""How an emulator behaves. The manual's page on the emulator explains each option."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypedDict

from msgspec import Struct, field

from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.models import Models


class Keywords(TypedDict, total=False):
    """The options that `Emulator` passes on, declared so that a user's editor and type checker know them."""

    old_account: bool
    keep_going: bool
    seed: int | None
    tool_rounds: int
    multi_block: bool
    token_scale: float
    cautious: bool
    call: Iterable[str]
    skip: Iterable[str]
    every_tool: bool
    long_loop: int
    max_rounds: int
    files: Sequence[str]
    large_results: bool
    fill_context: bool
    long_answers: int
    rising_counts: bool
    faults: bool | Sequence[str]
    linked_keys: Iterable[Iterable[str]]
    fetch_from: Iterable[str]
    on_left_alone: Callable[[list[str]], None] | None


class Options(Struct):
    old_account: bool = False
    keep_going: bool = False
    strict: bool = False
    seed: int | None = None
    tool_rounds: int = 2
    multi_block: bool = False
    token_scale: float = 1
    cautious: bool = False
    call: Iterable[str] = ()
    skip: Iterable[str] = ()
    every_tool: bool = False
    long_loop: int = 0
    max_rounds: int = 0
    files: Sequence[str] = ()
    large_results: bool = False
    fill_context: bool = False
    long_answers: int = 0
    rising_counts: bool = False
    faults: bool | Sequence[str] = False
    linked_keys: Iterable[Iterable[str]] = ()
    fetch_from: Iterable[str] = ()
    on_left_alone: Callable[[list[str]], None] | None = None  # hears once of each tool that `cautious` avoids
    # These two come from the script and the settings.
    arguments: dict[str, JSON] = {}
    models: Models = field(default_factory=Models)

    def __post_init__(self) -> None:
        if not 0 < self.token_scale <= 1e6:
            raise ValueError("the token scale should be above 0 and at most 1,000,000")
        for name in ("call", "skip", "files", "fetch_from"):
            given = getattr(self, name)
            setattr(self, name, (given,) if isinstance(given, str) else tuple(given))
