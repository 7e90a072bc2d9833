"""A changed place, and the parts of a text that stay the same when its values change."""

from itertools import chain

from msgspec import Struct

from prefixkeep.changes.values import split_values
from prefixkeep.findings.finding import Excerpt
from prefixkeep.support.memo import for_short_texts
from prefixkeep.support.regex import lazy_regex

_SHORTEST_NEEDLE = 8
_LONGEST_NEEDLE = 120
_WORD_WITH_DIGIT = lazy_regex(r"(?a)(?<![\w.:/+-])[\w.:/+-]*\d(?:[\w.:/+-]*\w)?(?: [AP]M)?")


class Place(Struct, frozen=True):
    """Its `site` stays the same while one mechanism goes on changing it, so that repeats are one finding.

    Its `variant` tells it from another edit at that site. Both go into the fingerprint, as digests.
    """

    site: str
    variant: str = ""
    excerpt: Excerpt | None = None
    needles: tuple[str, ...] = ()  # the fixed text around the change, best first
    members: tuple[str, ...] = ()  # variants that add up, where others stand for any once they differ
    links: tuple[str, ...] = ()  # places that share one are one finding, though each keeps its own site
    by_line: bool = False  # it is known by the text of a line
    old_lines: tuple[str, ...] = ()  # of a changed text, the whole lines that it lies in
    new_lines: tuple[str, ...] = ()
    span: range | None = None  # which sentences of the new text it covers, unless it is one line's value


def without_ids(text: str) -> str:
    """Returns the text with a `#` in place of each date, number and id."""
    return "#".join(split_values(_WORD_WITH_DIGIT.sub("#", text))[0])


def needles_in(*texts: str) -> tuple[str, ...]:
    """Returns the parts of these texts that probably stand in the program's source as they are."""
    return tuple(dict.fromkeys(chain.from_iterable(map(_needles, texts))))


@for_short_texts
def _needles(text: str) -> list[str]:
    lines = _WORD_WITH_DIGIT.sub("\n", text).split("\n")
    parts = (part.strip() for line in lines for part in split_values(line)[0])
    return [
        part[:_LONGEST_NEEDLE] for part in parts if len(part.encode(errors="replace")) >= _SHORTEST_NEEDLE
    ]
