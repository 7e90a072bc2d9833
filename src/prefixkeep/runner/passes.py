"""The passes of `run --explore`. Each pushes the program down another path."""

from collections.abc import Mapping
from typing import Any, NamedTuple

LOOP_ROUNDS = 30
DEFAULT_TURNS = 10


class Plan(NamedTuple):
    name: str
    purpose: str
    condition: str  # under which an edit shows, if this pass is the first to find it
    emulator: Mapping[str, Any]  # keywords for `Emulator`
    turns: int = 0  # that we play
    # These two are how a pass is adapted to a program that did not reach its goal.
    without: frozenset[str] = frozenset()  # tools that end the program
    max_rounds: int = 0  # in a turn, where the program caps its steps

    @property
    def number(self) -> int:
        return list(PASSES).index(self.name) + 1

    def having(self, **keywords: Any) -> "Plan":
        return self._replace(emulator={**self.emulator, **keywords})


PLAIN = Plan("plain", "ordinary replies", "always", {})
# Midnight is last, since what an unconfined program saves in it bears a date in the future.
PASSES = {
    plan.name: plan
    for plan in (
        PLAIN,
        Plan(
            "tools",
            "every allowed tool",
            "once more tools have been called, or answers are longer",
            {"every_tool": True, "long_answers": 1000},
        ),
        Plan(
            "loop",
            "a long tool loop",
            "in long chats, with many tool results",
            {"long_loop": LOOP_ROUNDS, "large_results": True},
        ),
        Plan(
            "blocks",
            "replies of several blocks",
            "only when a reply has several blocks",
            {"multi_block": True},
        ),
        Plan(
            "context",
            "a context that huge replies fill",
            "in long chats, as the context fills",
            {"fill_context": True, "large_results": True},
        ),
        Plan(
            "counts",
            "rising token counts and long answers",
            "in long chats, as the token count rises",
            {"rising_counts": True, "long_answers": 12_000, "large_results": True},
        ),
        Plan("faults", "a 429, a 529 and a cut stream", "only after a request has failed", {"faults": True}),
        Plan("midnight", "the date changes between requests", "only when the date changes", {}),
    )
}
