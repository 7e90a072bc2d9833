"""The passes of `run --explore`. Each pushes the program down another path."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Plan(NamedTuple):
    name: str
    purpose: str
    emulator: Mapping[str, Any]  # keywords for `Emulator`
    midnight: bool = False


PLAIN = Plan("plain", "ordinary replies", {})
# Midnight is last, since what the program saves in it bears a date in the future.
PASSES = {
    plan.name: plan
    for plan in (
        PLAIN,
        Plan("tools", "every allowed tool", {"every_tool": True, "long_answers": 1000}),
        Plan("loop", "a long tool loop", {"long_loop": 30}),
        Plan("blocks", "replies of several blocks", {"multi_block": True}),
        Plan("context", "a context that huge replies fill", {"fill_context": True}),
        Plan(
            "counts", "rising token counts and long answers", {"rising_counts": True, "long_answers": 12_000}
        ),
        Plan("faults", "a 429, a 529 and a cut stream", {"faults": True}),
        Plan("midnight", "the date changes between requests", {}, midnight=True),
    )
}


def seed_of(plan: Plan) -> int:
    """Fixed, so that a finding can be reproduced. Distinct, since a program may store the replies' ids."""
    return list(PASSES).index(plan.name) + 1
