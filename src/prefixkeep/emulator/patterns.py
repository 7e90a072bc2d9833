"""Strings that match a schema's `pattern`."""

import re
from random import Random
from typing import Any

from rstr.xeger import Xeger

_TRIES = 60
_MAX_STEPS = 20_000
_PROPERTIES = {r"\p{L}": r"\w", r"\p{N}": r"\d", r"\p{Lu}": "A", r"\p{Ll}": "a"}  # Python has no \p


class _Bounded(Xeger):
    """Nested repeats multiply, so the work on one pattern has a limit."""

    steps = 0

    def _handle_state(self, state: Any) -> Any:
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise OverflowError
        return super()._handle_state(state)


def matching(pattern: str, shortest: int, longest: int, random: Random) -> str | None:
    """None for a pattern that Python cannot read, or for which nothing of that length turns up."""
    for unicode_class, stand_in in _PROPERTIES.items():
        pattern = pattern.replace(unicode_class, stand_in)
    maker = _Bounded(random)
    try:
        for _ in range(_TRIES):
            text: str = maker.xeger(pattern)
            if shortest <= len(text) <= longest:
                return text
    except (re.error, OverflowError, KeyError, ValueError, IndexError):
        pass
    return None
