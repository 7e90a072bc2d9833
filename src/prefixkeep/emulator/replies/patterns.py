"""Strings that match a schema's `pattern`."""

import re
from random import Random
from typing import Any

from rstr.xeger import Xeger

_TRIES = 12
_MAX_REPEATS = 50_000
_MAX_STEPS = 2_000_000
_PROPERTIES = {r"\p{L}": r"\w", r"\p{N}": r"\d", r"\p{Lu}": "A", r"\p{Ll}": "a"}  # Python has no \p


class _Dice(Random):
    """Rolls for rstr: `spare` repeats beyond the required ones, and an error when a pattern explodes."""

    spare = 0
    repeat_steps = 0  # what one repeat can cost at most
    _steps = 0

    def randint(self, a: int, b: int) -> int:
        extra = min(self.spare, b - a)
        self.spare -= extra
        self._spend((a + extra) * self.repeat_steps)
        return a + extra

    def choice(self, seq: Any) -> Any:
        self._spend(len(seq))
        # Characters may come from a set, whose order differs between runs under one seed.
        return super().choice(sorted(seq) if isinstance(seq[0], str) else seq)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise OverflowError


def matching(pattern: str, shortest: int, longest: int, random: Random) -> str | None:
    """Returns None for a pattern that Python cannot read, or for which nothing of that length turns up."""
    if re.search(r"\\[1-9]|\(\?P=", pattern):  # back-references can multiply a text with no roll to count
        return None
    for unicode_class, stand_in in _PROPERTIES.items():
        pattern = pattern.replace(unicode_class, stand_in)
    dice, spare = _Dice(random.random()), random.randint(2, 6)
    maker = Xeger(dice, star_plus_limit=_MAX_REPEATS)
    dice.repeat_steps = len(pattern)
    try:
        for _ in range(_TRIES):
            dice.spare = spare
            text = maker.xeger(pattern)
            if shortest <= len(text) <= longest:
                return text
            spare = max(spare + (shortest if len(text) < shortest else longest) - len(text), 0)
    except (re.error, OverflowError, KeyError, ValueError, IndexError, RecursionError):
        pass
    return None
