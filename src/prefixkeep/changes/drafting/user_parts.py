"""Drafts the parts of user messages that go or change: an element, a passage at one end, or a stamp."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from prefixkeep.changes.drafting.drafted import Drafted, common_start, opening_of
from prefixkeep.changes.parts import split_parts
from prefixkeep.changes.repair_rules import Part, RepairRules
from prefixkeep.changes.values import gains_placeholder, only_values_differ, split_values, template
from prefixkeep.findings.repairs import Samples
from prefixkeep.support.regex import lazy_regex
from prefixkeep.support.text import shared_ends

_OPENING_TAG = lazy_regex(r"<([A-Za-z][\w:-]{0,80})(>| )")
_SENTENCE_END = lazy_regex(r"[.!?]\s|\n")
_TAGS_TRIED = 20
_LONGEST_STAMP = 120
_SHORTEST_OPENING = 4
_SHORTEST_WORDS = 8
_VALUES_OF_A_DATE = 3


class _Sample(NamedTuple):
    old: str
    new: str


def user_parts(samples: Samples, rules: RepairRules, from_one_sample: bool) -> Iterator[Drafted]:
    changes = [
        _Sample(old, new) for old, new, _ in sorted(samples.user_changes) if not gains_placeholder(old, new)
    ]
    for propose in (_elements, _passages, _stamps, _lines):
        left = [_Sample(*("\n".join(split_parts(text, rules)[0]) for text in each)) for each in changes]
        for part, shown_by in propose([each for each in left if each.old.split() != each.new.split()]):
            alone = RepairRules(user_parts=(part,))
            named = [[split_parts(text, alone)[1] for text in each] for each in shown_by]
            if part in rules.user_parts or not all(old for old, _ in named):
                continue
            # What shows only once may be the user's own edit, unless it is an element that goes, or a date.
            (old, new), is_element = named[0], propose is _elements
            is_dated = len(split_values(old[0])[1]) >= _VALUES_OF_A_DATE
            is_dated = is_dated and (bool(part.pattern) or only_values_differ(*shown_by[0]))
            if from_one_sample or len(shown_by) > 1 or is_dated or (is_element and not new):
                drafted = Drafted(part, old[0])
                rules = drafted.added_to(rules)
                yield drafted


def _elements(samples: Sequence[_Sample]) -> Iterator[tuple[Part, list[_Sample]]]:
    found: dict[Part, list[_Sample]] = {}
    for sample in samples:
        position = 0
        for _ in range(_TAGS_TRIED):
            if (tag := _OPENING_TAG.search(sample.old, position)) is None:
                break
            part = Part("user", start=tag[0], through=f"</{tag[1]}>")
            old, new = (split_parts(text, RepairRules(user_parts=(part,)))[1] for text in sample)
            position = tag.start() + max(len(old[0]) if old else 0, len(tag[0]))
            if not old or old == new:
                continue
            inner = old[0].partition(">")[2].removesuffix(f"</{tag[1]}>").strip()
            if inner and not new and inner in sample.new:  # it only wraps what the user wrote
                part = Part("user", pattern=rf"</?{re.escape(tag[1])}(?: [^<>]{{0,200}})?>")
            found.setdefault(part, []).append(sample)
    yield from found.items()


def _passages(samples: Sequence[_Sample]) -> Iterator[tuple[Part, list[_Sample]]]:
    """Yields a part for text that is gone from the start or the end of a message, or was all of a block."""
    groups: dict[tuple[bool, str], list[tuple[str, _Sample]]] = {}
    for sample in samples:
        leads = not sample.old.startswith(sample.new)
        gone = (sample.old.removesuffix if leads else sample.old.removeprefix)(sample.new).strip()
        if len(gone) < len(sample.old) or not sample.new:
            groups.setdefault((leads, template(gone)[:_SHORTEST_OPENING]), []).append((gone, sample))
    for (leads, _), group in groups.items():
        texts, shown_by = [gone for gone, _ in group], [sample for _, sample in group]
        opening, parts = opening_of(common_start([f"{text}\n" for text in texts])), []
        if len(set(texts)) == 1 and len(texts[0]) >= _SHORTEST_OPENING and not split_values(texts[0])[1]:
            parts += [Part("user", start=texts[0][:_LONGEST_STAMP], through=texts[0][-_LONGEST_STAMP:])]
        # Users write a short word too, and the part would then take their own text along.
        if len(opening) >= (_SHORTEST_WORDS if opening[:1].isalpha() else _SHORTEST_OPENING):
            ends = [{"until": "\n\n"}, {"until": "\n"}, {"through": texts[0][-1]}] if leads else [{}]
            parts += [Part("user", start=opening, **end) for end in ends]
        if len(texts[0]) <= _LONGEST_STAMP and _is_distinct(texts[0]):
            pattern = _pattern(texts[0])
            parts.append(Part("user", pattern=rf"^\s*{pattern}" if leads else rf"{pattern}\s*$"))
        if part := next((each for each in parts if _explains(each, shown_by)), None):
            yield part, shown_by


def _stamps(samples: Sequence[_Sample]) -> Iterator[tuple[Part, list[_Sample]]]:
    """Yields a part for values that change in place, with the words that lead up to them."""
    groups: dict[str, list[tuple[str, str, _Sample]]] = {}
    for sample in samples:
        if not only_values_differ(*sample):
            continue
        (fixed, values), new = split_values(sample.old), split_values(sample.new)[1]
        first = last = next(at for at, value in enumerate(values) if value != new[at])
        while first and _joins_values(fixed[first]):
            first -= 1
        while last + 1 < len(values) and _joins_values(fixed[last + 1]):
            last += 1
        stamp = "".join(values[at] + (fixed[at + 1] if at < last else "") for at in range(first, last + 1))
        ending = fixed[last + 1][:1] if fixed[last + 1][:1] in ".])" else ""
        lead = _SENTENCE_END.split(fixed[first][-_LONGEST_STAMP:])[-1]
        groups.setdefault(_pattern(stamp + ending), []).append((lead[::-1], stamp, sample))
    for pattern, group in groups.items():
        lead = common_start([each for each, _, _ in group])[::-1].lstrip()
        stamp, shown_by = group[0][1], [sample for _, _, sample in group]
        pattern = _pattern(lead) + pattern
        # Without words of its own, it could be any number that a user writes, so it is tied to an end.
        has_words = sum(map(str.isalpha, lead)) >= _SHORTEST_OPENING
        patterns = [pattern] if has_words else [rf"^\s*{pattern}", rf"{pattern}\s*$"]
        parts = [Part("user", pattern=each) for each in patterns if _is_distinct(lead + stamp)]
        if part := next((each for each in parts if has_words or _explains(each, shown_by)), None):
            yield part, shown_by


def _lines(samples: Sequence[_Sample]) -> Iterator[tuple[Part, list[_Sample]]]:
    """Yields a part for a line that changes behind the same label."""
    groups: dict[str, list[_Sample]] = {}
    for sample in samples:
        start, _ = shared_ends(*sample)
        label = opening_of(sample.old[:start].rpartition("\n")[2] + "\n")
        groups.setdefault(label, []).append(sample)
    for label, shown_by in groups.items():
        parts = (
            [Part("user", start=label, until=until) for until in ("\n", "\n\n", None)]
            if label[-1:] == ":"
            else []
        )
        if part := next((each for each in parts if _explains(each, shown_by)), None):
            yield part, shown_by


def _explains(part: Part, samples: Sequence[_Sample]) -> bool:
    """Tells whether the part is all that differs, and leaves the user's own words out of it."""
    rules = RepairRules(user_parts=(part,))
    for sample in samples:
        old, new = (" ".join(split_parts(text, rules)[0]).split() for text in sample)
        if old != new or (sample.new and not new):
            return False
    return True


def _is_distinct(stamp: str) -> bool:
    """Tells whether it is more than a bare number."""
    fixed, values = split_values(stamp)
    return len(values) > 1 or (bool(values) and sum(map(str.isalpha, "".join(fixed))) >= _SHORTEST_OPENING)


def _joins_values(text: str) -> bool:
    return len(text) <= 4 and not _SENTENCE_END.search(text)


def _pattern(text: str) -> str:
    """Returns a pattern for this text with any values."""
    fixed, values = split_values(text)
    classes = [
        r"\d{1,20}" if each.isdigit() else r"\w{1,9}" if each.isalnum() else r"\S{4}" for each in values
    ]
    escaped = [re.escape(each).replace("\\ ", " ").replace("\\-", "-") for each in fixed]
    return "".join(one + other for one, other in zip(escaped, [*classes, ""], strict=True))
