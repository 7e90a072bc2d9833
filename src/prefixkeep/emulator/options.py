"""How an emulator behaves."""

from collections.abc import Callable

from msgspec import Struct, field

from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.models import Models


class Options(Struct, frozen=True):
    old_account: bool = False
    keep_going: bool = False
    strict: bool = False
    seed: int | None = None
    tool_rounds: int = 2
    multi_block: bool = False
    token_scale: float = 1
    cautious: bool = False
    call: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    every_tool: bool = False
    long_loop: int = 0
    max_rounds: int = 0
    files: tuple[str, ...] = ()
    large_results: bool = False
    fill_context: bool = False
    long_answers: int = 0
    rising_counts: bool = False
    faults: tuple[str, ...] = ()
    arguments: dict[str, JSON] = {}
    linked_keys: tuple[tuple[str, ...], ...] = ()
    fetch_from: tuple[str, ...] = ()
    on_left_alone: Callable[[list[str]], None] | None = None  # hears once of each tool that `cautious` avoids
    models: Models = field(default_factory=Models)
