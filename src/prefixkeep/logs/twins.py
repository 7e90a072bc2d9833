"""Brings together an unanswered first request, and a second one that edits its opening.

They have no key in common. Only the second's words and its nearness lead to the first, as in `unanswered`.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Raw

from prefixkeep.logs import keys


class Early(NamedTuple):
    """One of the two."""

    number: int
    is_first: bool
    opening: int
    prompt: Raw  # the last message before the first reply
    mark: Callable[[int, int], None]  # gives its strand a key in a role


class Twins:
    def __init__(self) -> None:
        self._recent: deque[Early] = deque(maxlen=keys.NEARBY)
        self._unanswered: set[int] = set()  # openings
        self._pairs: list[tuple[Early, Early]] = []  # a first request, and a second

    def note(self, own: Early) -> None:
        if own.is_first:
            self._unanswered.add(own.opening)
        for other in self._recent:
            first, second = (own, other) if own.is_first else (other, own)
            is_near = other.is_first != own.is_first and own.number - other.number <= keys.NEARBY
            if is_near and second.opening not in self._unanswered:
                self._pairs.append((first, second))
        self._recent.append(own)

    def mark(self) -> None:
        """At the end, since the second's own first request may come later. Many open with the same words."""
        for first, second in self._pairs:
            is_lost = second.opening not in self._unanswered
            if is_lost and keys.words_of(first.prompt) == keys.words_of(second.prompt):
                second.mark(first.opening, keys.SHARES)
