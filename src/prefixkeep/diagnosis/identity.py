"""Each changed place: what to show of it, what to search the source for, and what it is known by.

A place's *site* stays the same while one mechanism goes on changing it, so that its repeats are one finding.
Its *variant* tells it from another edit at that site. Neither holds a date, an id or conversation text.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from prefixkeep.diagnosis.edits import Edit, Kind, texts_in
from prefixkeep.diagnosis.excerpts import block_difference, excerpts, plain_text
from prefixkeep.diagnosis.lines import Line, aligned, lines_of
from prefixkeep.diagnosis.values import fixed_parts, label_of, only_numbers_differ, template
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import ANY_VARIANT, Change
from prefixkeep.rules import tools
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import System
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.regex import lazy_regex
from prefixkeep.support.text import sentences, shared_ends, show

_SHORT_LINE = 160
_SHORTEST_NEEDLE = 8
_QUOTED_FROM = 8  # characters, below which a match with a message is chance
_LEADING_TAG = lazy_regex(r"<[A-Za-z][\w:-]*")


class Place(NamedTuple):
    site: str
    variant: str = ""
    change: Change | None = None
    needles: tuple[str, ...] = ()
    members: tuple[str, ...] = ()  # variants that add up, where others stand for any once they differ


class _Sentence(NamedTuple):
    text: str
    line: Line


def of_system(old: System, transcript: Transcript, hoisted: str = "") -> list[Place]:
    """`hoisted` is the text of system messages that were moved here, which is another finding."""
    new = transcript.system
    places = _in_text(old.text, new.text)
    if hoisted:  # with newer ones, which no block was made behind
        return [place for place in places if place.change and place.change.before]
    if not places:
        sides = (old.text, new.text) if old.text != new.text else (show(old.blocks), show(new.blocks))
        return [Place("spacing", change=Change("system", *excerpts(*sides)))]
    return [
        place._replace(variant=ANY_VARIANT) if _is_quoted(place, transcript) else place for place in places
    ]


def of_tools(old: dict[str, JSON], new: dict[str, JSON]) -> list[Place]:
    """Which tools are on offer is one matter, and the wording of each another."""
    added, removed, redefined = tools.difference(old, new)
    places = []
    if added or removed:
        change = Change("tools", *excerpts(", ".join(sorted(old)), ", ".join(sorted(new))))
        names = sorted(
            [*(f"+{template(name)}" for name in added), *(f"-{template(name)}" for name in removed)]
        )
        # Tools that keep being swapped are chosen from data. Those that only come or go are each an edit.
        swapped = added and removed
        places.append(Place("offer", " ".join(names), change, members=() if swapped else tuple(names)))
    for name in redefined:
        before, after = (json.dumps(each[name], ensure_ascii=False, sort_keys=True) for each in (old, new))
        described = _in_text(*(str(each[name].get("description", "")) for each in (old, new)))
        needles = tuple(needle for place in described for needle in place.needles)
        variant = " ".join([*(place.site for place in described), *_differing_keys(old[name], new[name])])
        places.append(
            Place(f"tool {template(name)}", variant, Change("tools", *excerpts(before, after)), needles)
        )
    return places


def of_edit(edit: Edit) -> list[Place]:
    """Messages are conversation text, so only the kind of change tells one mechanism from another."""
    change = Change(edit.path, *block_difference(edit.old, edit.new))
    before, after = plain_text(edit.old), plain_text(edit.new)
    if edit.rule in (Rule.HISTORY_TRIMMED, Rule.HISTORY_SUMMARIZED, Rule.FOREIGN_BLOCK):
        opening = after.partition("\n")[0].partition(": ")[0] if edit.rule is Rule.HISTORY_SUMMARIZED else ""
        return [Place("", change=change, needles=_needles(opening))]
    if edit.rule is Rule.TOOL_RESULT_CHANGED and edit.new:
        marker = (change.after or "")[shared_ends(change.before or "", change.after or "")[0] :]
        before, after = (
            "\n".join(texts_in(side[0].block.data.get("content"))) for side in (edit.old, edit.new)
        )
        amended = only_numbers_differ(before, after) or (bool(before) and before in after)
        return [Place("amended" if amended else "", change=change, needles=_needles(marker.strip("… ")))]
    kind = f"{(edit.old or edit.new)[0].role if edit.old or edit.new else ''} {edit.kind}"
    if edit.kind in (Kind.MERGED, Kind.SPLIT):  # no content differs
        return [Place(edit.kind)]
    if edit.kind or not (before or after) or before == after:
        return [Place(kind, change=change)]
    places = _in_text(before, after)
    needles = tuple(needle for place in places for needle in place.needles)
    if edit.rule in (Rule.CONTENT_REMOVED, Rule.CONTENT_INSERTED):
        piece = (
            next((place.change.before or place.change.after for place in places if place.change), "") or ""
        )
        return [Place(kind, _marker(piece), change, needles)]
    how = "value" if only_numbers_differ(before, after) else "text"
    changes = [Change(edit.path, place.change.before, place.change.after) for place in places if place.change]
    marker = _marker(changes[0].before or "") if changes else ""
    return [
        Place(f"{kind}{how}", marker, each, needles) for each in (changes if len(changes) > 1 else [change])
    ]


def needles_around(text: str, position: int) -> tuple[str, ...]:
    lead = sentences(text[max(position - 200, 0) : position].rpartition("\n")[2])
    return _needles(*lead[-1:])


def _differing_keys(old: object, new: object, path: str = "") -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [template(path)]
    keys = sorted((old.keys() | new.keys()) - {"cache_control"})
    return [found for key in keys for found in _differing_keys(old.get(key), new.get(key), f"{path}.{key}")]


def _marker(text: str) -> str:
    """The tag or the label with which a program introduces its own text."""
    tag = _LEADING_TAG.match(text)
    return tag[0] if tag else template(label_of(text))


@lru_cache(maxsize=64)
def _in_text(old: str, new: str) -> tuple[Place, ...]:
    before, after = _sentences(old), _sentences(new)
    places: list[Place] = []
    slots = [_slot(sentence) for sentence in before]
    repeats = Counter(slots)
    for equal, gone, come in aligned([each.text for each in before], [each.text for each in after]):
        if not equal:
            following = template(after[come.stop].text) if come.stop < len(after) else ""
            if gone and come and gone.start and not before[gone.start].line.context:
                following += f" after {template(before[gone.start - 1].text)}"
            # Lines that read alike are told apart by their order.
            ranks = {before[at]: slots[:at].count(slots[at]) for at in gone if repeats[slots[at]] > 1}
            whole = bool(before) and len(gone) == len(before)
            if whole:  # nothing stays, so it is known by how it began
                following = template(" ".join(before[0].text.split()[:3]))
            places += _in_stretch(
                before[gone.start : gone.stop], after[come.start : come.stop], following, whole, ranks
            )
    return tuple(places)


def _sentences(text: str) -> list[_Sentence]:
    return [_Sentence(sentence, line) for line in lines_of(text) for sentence in sentences(line.text)]


def _in_stretch(
    gone: list[_Sentence], come: list[_Sentence], following: str, whole: bool, ranks: dict[_Sentence, int]
) -> Iterator[Place]:
    successors: dict[str, list[_Sentence]] = {}
    for sentence in reversed(come):
        successors.setdefault(_slot(sentence), []).append(sentence)
    lost, paired = [], set()
    for old in gone:
        if not successors.get(_slot(old)):
            lost.append(old)
            continue
        paired.add(new := successors[_slot(old)].pop())
        short = max(len(old.line.text), len(new.line.text)) <= _SHORT_LINE
        sides = (old.line.text, new.line.text) if short else (old.text, new.text)
        needles = _needles(new.text if template(old.text) == template(new.text) else label_of(new.text))
        rank = (str(ranks[old]),) if old in ranks else ()
        yield Place(_slot(old), "", Change("system", *excerpts(*sides)), needles, rank)
    gained = [sentence for sentence in come if sentence not in paired]
    if not (lost or gained):
        return
    before, after = _joined(lost), _joined(gained)
    context = (gained or lost)[0].line.context[-1:]
    site = f"{template(' '.join(context))} before {following}"
    change = Change("system", *excerpts(before, after))
    if lost and gained:  # the words in which they differ may be the conversation's
        shared = before[: shared_ends(before, after)[0]].rpartition(" ")[0]
        site += f" as {template(' '.join(shared.split()[:3]))}"
        # Many prompts begin alike, so only its words tell one whole rewrite from another.
        variant = template(f"{before} to {after}") if whole else ""
        yield Place(site, variant, change, _needles(shared, *context))
    else:
        texts = [sentence.text for sentence in (gained or lost)[:3]]
        yield Place(site, template(before or after), change, _needles(*texts, *context))


def _slot(sentence: _Sentence) -> str:
    """What stays when a value in it changes."""
    return template(" ".join([*sentence.line.context[-1:], label_of(sentence.text) or sentence.text]))


def _joined(parts: Sequence[_Sentence]) -> str:
    by_line: dict[int, list[str]] = {}
    for sentence in parts:
        by_line.setdefault(sentence.line.number, []).append(sentence.text)
    return "\n".join(" ".join(texts) for texts in by_line.values())


def _needles(*texts: str) -> tuple[str, ...]:
    parts = [part for text in texts for line in text.split("\n") for part in fixed_parts(line)]
    return tuple(dict.fromkeys(part[:120] for part in parts if len(part) >= _SHORTEST_NEEDLE))


def _is_quoted(place: Place, transcript: Transcript) -> bool:
    """Whether the text that came or went holds something that was said in the conversation."""
    if not (place.variant and place.change):
        return False
    text = place.change.after or place.change.before or ""
    own = [part for part in sentences(text) for part in [part.removeprefix(label_of(part)).strip("-* .")]]
    for link in transcript.nodes[-50:]:
        for block in link.message.blocks if link.role != "system" else ():
            said = block.data.get("text") or block.data.get("content")
            if not isinstance(said, str) or len(said) < _QUOTED_FROM:
                continue
            if said.strip() in text or any(len(part) >= _QUOTED_FROM and part in said for part in own):
                return True
    return False
