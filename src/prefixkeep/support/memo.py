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
        self._young: dict[K, V] = {}
        self._old: dict[K, V] = {}
        self._young_weights: dict[K, int] = {}  # those that are not 1
        self._old_weights: dict[K, int] = {}

    def get(self, key: K) -> V | None:
        value = self._young.get(key)
        if value is None and (value := self._old.pop(key, None)) is not None:
            self.put(key, value, self._old_weights.pop(key, 1))
        return value

    def put(self, key: K, value: V, weight: int = 1) -> None:
        if self._weight >= self._half:
            self._old, self._old_weights = self._young, self._young_weights
            self._young, self._young_weights, self._weight = {}, {}, 0
        self._young[key] = value
        if weight != 1:
            self._young_weights[key] = weight
        self._weight += weight

    def replace(self, key: K, value: V, weight: int) -> None:
        """For a value that holds nothing of the one before it, whose weight is given back."""
        self._old.pop(key, None)
        self._weight -= self._young_weights.pop(key, 0)
        self.put(key, value, weight)

    def values(self) -> list[V]:
        return list((self._old | self._young).values())
