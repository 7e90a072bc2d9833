"""Counts that the parts of some traffic add up to."""

from typing import Self

from msgspec import Struct


class Counts(Struct):
    def absorb(self, other: Self) -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))
