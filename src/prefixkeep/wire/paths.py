"""Where a part of a Messages request stands in the body that the client sent."""

from msgspec import Struct


class Paths(Struct, frozen=True):
    moved: dict[str, str] = {}  # by top-level field
    skipped: dict[str, list[int]] = {}  # by list, the indexes of elements that the API does not count

    def own(self, path: str) -> str:
        if not (self.moved or self.skipped):
            return path
        steps = path.split(".")
        own = [self.moved.get(steps[0], steps[0])]
        for depth, step in enumerate(steps[1:], 1):
            skipped = self.skipped.get(".".join(steps[:depth]))
            own.append(str(_past(skipped, int(step))) if skipped and step.isdecimal() else step)
        return ".".join(own)


def _past(skipped: list[int], index: int) -> int:
    for position in skipped:
        if position <= index:
            index += 1
    return index


SAME_PATHS = Paths()
