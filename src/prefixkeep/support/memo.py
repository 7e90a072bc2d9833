"""A bounded map that forgets what has gone unused the longest."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """Holds two generations of entries, each up to half of `capacity` in weight. Use only the methods here.

    The dict itself is the young generation, so that a hit runs no Python code. That matters when every
    block of every request is looked up.
    """

    __slots__ = ("_half", "_old", "_old_weights", "_weight", "_young_weights")

    def __init__(self, capacity: float) -> None:
        self._half = capacity / 2
        self._weight = 0
        self._old: dict[K, V] = {}
        self._young_weights: dict[K, int] = {}  # those that are not 1
        self._old_weights: dict[K, int] = {}

    if not TYPE_CHECKING:
        get = dict.__getitem__  # which, unlike `dict.get`, asks `__missing__`

    def __missing__(self, key: K) -> V | None:
        if key not in self._old:
            return None
        self.put(key, value := self._old.pop(key), self._old_weights.pop(key, 1))
        return value

    def put(self, key: K, value: V, weight: int = 1) -> None:
        if self._weight >= self._half:
            self._old, self._old_weights = self.copy(), self._young_weights
            self._young_weights, self._weight = {}, 0
            self.clear()
        self[key] = value
        if weight != 1:
            self._young_weights[key] = weight
        self._weight += weight

    def forget(self, key: K) -> None:
        """Removes an entry and gives its weight back, so no other value may hold a part of it."""
        self._old.pop(key, None)
        self.pop(key, None)
        self._weight -= self._young_weights.pop(key, 0)

    def remembered(self) -> list[V]:
        return list((self._old | self).values())


def for_short_texts(work: Callable[[str], V]) -> Callable[[str], V]:
    """Remembers the results for texts as short as a line, since most lines of a prompt come again."""
    remembered = lru_cache(maxsize=4096)(work)
    return wraps(work)(lambda text: remembered(text) if len(text) <= 1000 else work(text))
