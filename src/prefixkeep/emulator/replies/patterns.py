"""Strings that match a schema's `pattern`."""

import re
from random import Random
from typing import Any

from rstr.xeger import Xeger

_TRIES = 12
_MAX_STEPS = 50_000
_PROPERTIES = {r"\p{L}": r"\w", r"\p{N}": r"\d", r"\p{Lu}": "A", r"\p{Ll}": "a"}  # Python has no \p


class _Bounded(Xeger):
    """Makes `spare` repeats beyond those that are required, and gives up on a pattern that explodes."""

    spare = 0
    steps = 0

    def _handle_repeat(self, start_range: int, end_range: int, value: Any) -> str:
        extra = min(self.spare, end_range - start_range)
        self.spare -= extra
        self.steps += start_range + extra
        if self.steps > _MAX_STEPS:
            raise OverflowError
        return "".join(self._handle_state(state) for _ in range(start_range + extra) for state in value)


def matching(pattern: str, shortest: int, longest: int, random: Random) -> str | None:
    """None for a pattern that Python cannot read, or for which nothing of that length turns up."""
    for unicode_class, stand_in in _PROPERTIES.items():
        pattern = pattern.replace(unicode_class, stand_in)
    maker, spare = _Bounded(random), random.randint(2, 6)
    try:
        for _ in range(_TRIES):
            maker.spare = spare
            text = maker.xeger(pattern)
            if shortest <= len(text) <= longest:
                return text
            spare = max(spare + (shortest if len(text) < shortest else longest) - len(text), 0)
    except (re.error, OverflowError, KeyError, ValueError, IndexError):
        pass
    return None
