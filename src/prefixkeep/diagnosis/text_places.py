"""Finds the changed places of a text, such as a prompt, and what each is known by in any language.

The unit is a line, or a sentence where a line has several. A changed one is known by its *lead*: what its old
and new text share before their first value. Failing that, it is known by the lines above and below it. No
word is looked up and no heading is recognised, so a place that changes anew is never taken for its neighbour.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, chain
from string import ascii_letters

from prefixkeep.changes.lines import Hunk, align
from prefixkeep.changes.values import split_values, template
from prefixkeep.diagnosis.excerpts import excerpt_of
from prefixkeep.diagnosis.places import Place, needles_in, without_ids
from prefixkeep.support.memo import for_short_texts
from prefixkeep.support.regex import lazy_regex
from prefixkeep.support.text import shared_ends

_SHORT_LINE = 160
_LONGEST_LEAD = 300
_MOST_HUNKS = 50
_NEARBY = 6  # sentences, on each side
# A full stop ends no sentence in "5 p.m. CET" or "31. Januar 2026", nor before a small letter or a digit.
# The group is atomic, since `*+` on one that looks around can loop for ever in Debian 12's Python 3.11.2.
_SENTENCE = lazy_regex(
    r"[^\n](?>(?:[^.!?\u3002\uff01\uff1f\n]++|[.!?](?! ++[^a-z\d])|(?<=\b[^\W\d])\.|"
    r"(?:(?<= \d)|(?<= \d\d))\.(?= \w++,? \d))*)[.!?\u3002\uff01\uff1f]*+"
)
_COLON = lazy_regex(r"[:\uff1a]")
_LETTER = lazy_regex(r"[^\W\d_]")
_MARK = lazy_regex(r"(?:\[[^\]\d]{0,20}\]|\W)*+")  # as in "- [x] " or "✓ "


def _spans_in(line: str) -> list[tuple[int, int]]:
    return [each.span() for each in _SENTENCE.finditer(line) if not each[0].isspace()]


@for_short_texts
def _sentences_in(line: str) -> list[str]:
    return [line[start:stop].strip() for start, stop in _spans_in(line)]


class _Text:
    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        by_line = list(map(_sentences_in, self._lines))
        self.sentences = list(chain.from_iterable(by_line))
        self._firsts = [0, *accumulate(map(len, by_line))]  # the number of each line's first sentence
        self._spans: dict[int, list[tuple[int, int]]] = {}  # by line, on first use

    def passage(self, stretch: range) -> str:
        if not stretch:
            return ""
        text, first, last = "\n".join(lines := self.lines(stretch)), stretch[0], stretch[-1]
        return text[self._span(first)[0] : len(text) - len(lines[-1]) + self._span(last)[1]].strip()

    def lines(self, stretch: range) -> tuple[str, ...]:
        """Returns the whole lines that these sentences lie in."""
        return tuple(self._lines[self._line(stretch[0]) : self._line(stretch[-1]) + 1]) if stretch else ()

    def _line(self, sentence: int) -> int:
        return bisect_right(self._firsts, sentence) - 1

    def _span(self, sentence: int) -> tuple[int, int]:
        line = self._line(sentence)
        if line not in self._spans:
            self._spans[line] = _spans_in(self._lines[line])
        return self._spans[line][sentence - self._firsts[line]]

    def neighbour(self, start: int, step: int, siblings: str = "") -> str:
        """Returns the nearest sentence with a letter in it, past those that open with one of `siblings`."""
        for at in range(start, len(self.sentences) if step > 0 else -1, step):
            if _LETTER.search(sentence := self.sentences[at]) and sentence[0] not in siblings:
                return sentence
        return ""

    def around(self, stretch: range) -> list[str]:
        """Returns the sentences near these in their paragraph, nearest first. A template may hold any."""
        distances = {}
        for edge, step in ((stretch.start, -1), (stretch.stop - 1, 1)):
            for distance in range(1, _NEARBY + 1):
                at = edge + step * distance
                first, second = sorted((at, at - step))
                if first < 0 or second >= len(self.sentences) or self._line(second) > self._line(first) + 1:
                    break
                distances[at] = distance
        return [self.sentences[at] for at in sorted(distances, key=distances.__getitem__)]

    def ranks(self, leads: set[str]) -> dict[int, int]:
        """Returns, for each sentence with one of these leads, how many before it have the same."""
        length = min(map(len, leads), default=0)
        openings, counts, ranks = {lead[:length] for lead in leads}, dict.fromkeys(leads, 0), {}
        for at, sentence in enumerate(self.sentences):
            if sentence[:length] in openings and (lead := _lead(sentence)) in leads:
                ranks[at], counts[lead] = counts[lead], counts[lead] + 1
        return ranks


_read = lru_cache(maxsize=16)(_Text)


@lru_cache(maxsize=16)
def places_in(old_text: str, new_text: str) -> tuple[Place, ...]:
    """Returns the places in which two texts differ. A difference in spacing alone has none."""
    old, new = _read(old_text), _read(new_text)
    hunks = [part for hunk in _hunks(old, new) for part in _parts(hunk, old, new)]
    leads = {hunk: _shared_lead(*pair) for hunk in hunks if (pair := _pair(hunk, old, new))}
    ranks = old.ranks(set(leads.values()) - {""})
    places: list[Place] = []
    for number, hunk in enumerate(hunks):
        pair = _pair(hunk, old, new)
        if pair and leads[hunk]:
            place = _line_with_value(hunk, old, new, leads[hunk], ranks[hunk.old.start])
        elif not (pair and _only_mark_differs(*pair)):
            place = _stretch(hunk, old, new)
        elif number < _MOST_HUNKS or hunks[number - 1].old.stop != hunk.old.start:
            place = _marked_line(hunk, old, new)
        else:
            continue
        places.append(_with_surroundings(place, hunk, old, new))
    return tuple(places)


def _hunks(old: _Text, new: _Text) -> list[Hunk]:
    """Returns the stretches that differ. A rule or a bracket between two of them does not part them."""
    hunks: list[Hunk] = []
    for hunk in align(old.sentences, new.sentences):
        between = old.sentences[hunks[-1].old.stop : hunk.old.start] if hunks else []
        if hunks and (len(hunks) >= _MOST_HUNKS or not any(map(_LETTER.search, between))):
            first = hunks.pop()
            hunk = Hunk(range(first.old.start, hunk.old.stop), range(first.new.start, hunk.new.stop))
        hunks.append(hunk)
    return hunks


def _parts(hunk: Hunk, old: _Text, new: _Text) -> Iterator[Hunk]:
    """Yields the sentences at both ends that are known by their own text, one by one, and the rest as one."""
    gone, come = hunk
    ends: list[list[Hunk]] = [[], []]
    for end, (outer, inner) in zip(
        ends, [(slice(1), slice(1, None)), (slice(-1, None), slice(-1))], strict=True
    ):
        while pair := _pair(part := Hunk(gone[outer], come[outer]), old, new):
            if pair[0] != pair[1]:
                if not (_shared_lead(*pair) or _only_mark_differs(*pair)):
                    break
                end.append(part)
            gone, come = gone[inner], come[inner]
    yield from ends[0]
    if gone or come:
        yield Hunk(gone, come)
    yield from reversed(ends[1])


def _pair(hunk: Hunk, old: _Text, new: _Text) -> tuple[str, str] | None:
    if len(hunk.old) == len(hunk.new) == 1:
        return old.sentences[hunk.old.start], new.sentences[hunk.new.start]
    return None


def _lead(sentence: str) -> str:
    """Returns the text before the first value. A colon begins one, unless several words then lead to one."""
    fixed, values = split_values(sentence[:_LONGEST_LEAD])
    lead = fixed[0]
    if values and values[0][0].isdigit():  # an id may begin with letters
        lead = lead.rstrip(f"{ascii_letters}_-")
    colon = _COLON.search(lead)
    if colon and not (values and len(lead[colon.end() :].split()) > 1):
        lead = lead[: colon.start()]
    elif not values:
        return ""
    while lead and not lead[-1].isalnum():  # a sign, or a currency's symbol, belongs to the value
        lead = lead[:-1]
    return lead


def _shared_lead(old: str, new: str) -> str:
    lead = _lead(old)
    return lead if lead == _lead(new) else ""


def _only_mark_differs(old: str, new: str) -> bool:
    one, other = (_MARK.sub("", each, 1) for each in (old, new))
    return one == other != ""


def _name(sentence: str) -> str:
    """Returns what a neighbour is known by, whatever its own values are."""
    return _lead(sentence) or without_ids(sentence[:_LONGEST_LEAD])


def _line_with_value(hunk: Hunk, old: _Text, new: _Text, lead: str, rank: int) -> Place:
    before, after = old.passage(hunk.old), new.passage(hunk.new)
    words = [set(template(each).split()) for each in (before, after)]
    # Lines in which one word gives way to the same other, such as "open" to "done", are of one list.
    links = () if words[0] == words[1] else (f"{sorted(words[0] - words[1])} {sorted(words[1] - words[0])}",)
    needles = needles_in(after if not links else after[: len(lead) + 1])
    return Place(f"line {lead}", needles=needles, members=(str(rank),), links=links)


def _marked_line(hunk: Hunk, old: _Text, new: _Text) -> Place:
    """Returns the place of a list in which an item was ticked. Which item it was does not count."""
    above = old.neighbour(hunk.old.start - 1, -1, old.passage(hunk.old)[0] + new.passage(hunk.new)[0])
    return Place(f"marks after {_name(above)}", needles=needles_in(above), links=(f"after {_name(above)}",))


def _stretch(hunk: Hunk, old: _Text, new: _Text) -> Place:
    before, after = old.passage(hunk.old), new.passage(hunk.new)
    bullet = "".join(first for first in (after or before)[:1] if not first.isalnum() and first not in "<#")
    outer = old.neighbour(hunk.old.start - 1, -1, bullet), old.neighbour(hunk.old.stop, 1, bullet)
    links = tuple(
        f"{side} {_name(each)}" for side, each in zip(("after", "before"), outer, strict=True) if each
    )
    if not (before and after):  # an item that joins or leaves a list is known by the list, and its own text
        above, below = outer
        variant = without_ids(before or after)
        needles = needles_in(
            *(new.sentences[at] for at in hunk.new[:3]), *(old.sentences[at] for at in hunk.old[:3])
        )
    else:
        above, below = old.neighbour(hunk.old.start - 1, -1), old.neighbour(hunk.old.stop, 1)
        shared = _shared_words(before, after)
        variant = without_ids(" ".join(shared.split()[:3])) if len(hunk.old) == len(hunk.new) else "resized"
        needles = needles_in(shared)
    site = f"after {_name(above)} before {_name(below)}"
    if before and len(hunk.old) == len(old.sentences):
        # Nothing stays, and many prompts begin alike, so only its words tell one such change from another.
        site += " ".join(without_ids(before[:_LONGEST_LEAD]).split()[:3])
        variant = (
            template(before) if template(before) == template(after) else without_ids(f"{before} to {after}")
        )
    return Place(site, variant, needles=needles + needles_in(*outer), links=links, span=hunk.new)


def _shared_words(before: str, after: str) -> str:
    """Returns what both begin with, up to the first value and without the start of a word that differs."""
    shared = split_values(before[: shared_ends(before[:_LONGEST_LEAD], after[:_LONGEST_LEAD])[0]])[0][0]
    while shared[-1:].lower() != shared[-1:].upper():  # scripts without capitals may have no spaces either
        shared = shared[:-1]
    return shared if _LETTER.search(shared) else ""


def _with_surroundings(place: Place, hunk: Hunk, old: _Text, new: _Text) -> Place:
    """Adds what every place has: its excerpt, its whole lines, and the text around it."""
    site, variant, needles, links, span = place.site, place.variant, place.needles, place.links, place.span
    lines = old.lines(hunk.old), new.lines(hunk.new)
    shown = [old.passage(hunk.old), new.passage(hunk.new)]
    if span is None and max(len(side[0]) for side in lines) <= _SHORT_LINE:
        shown = [side[0].strip() for side in lines]
    needles += needles_in(*(old.around(hunk.old) if hunk.old else new.around(hunk.new)))
    if hunk.old and hunk.new:  # a line can have a lead in one change and none in the next
        links += (f"between {old.neighbour(hunk.old.start - 1, -1)} and {old.neighbour(hunk.old.stop, 1)}",)
    return Place(
        site, variant, excerpt_of("system", *shown), needles, place.members, links, True, *lines, span
    )
