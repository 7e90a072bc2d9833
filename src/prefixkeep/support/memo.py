"""A bounded map that forgets what has gone unused the longest."""

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(Generic[K, V]):
    """Holds two generations of entries, each up to half of `capacity` in weight.

    A hit in the young generation is one dict lookup, which matters when every block of every
    request is looked up.
    """

    def __init__(self, capacity: float) -> None:
        self._half = capacity / 2
        self._weight = 0
        self._young: dict[K, tuple[V, int]] = {}
        self._old: dict[K, tuple[V, int]] = {}

    def get(self, key: K) -> V | None:
        entry = self._young.get(key)
        if entry is None:
            entry = self._old.pop(key, None)
            if entry is None:
                return None
            self.put(key, *entry)
        return entry[0]

    def put(self, key: K, value: V, weight: int = 1) -> None:
        if self._weight >= self._half:
            self._old, self._young, self._weight = self._young, {}, 0
        self._young[key] = (value, weight)
        self._weight += weight

    def values(self) -> list[V]:
        return [value for value, _ in (self._old | self._young).values()]
