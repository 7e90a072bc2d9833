"""Whether a new line is the old one with another value in it, or takes something back.

The rule is narrow on purpose. Taking a withdrawal for a replacement would leave a permission in force,
while the opposite only costs some thinking.
"""

import re
from collections import Counter
from typing import NamedTuple

from prefixkeep.support.regex import lazy_regex
from prefixkeep.support.text import sentences

_DAYS = "Mon|Tues?|Wed(?:nes)?|Thu(?:rs?)?|Fri|Sat(?:ur)?|Sun"
_MONTHS = (
    "Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|"
    "Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?"
)
_NAMED = rf"\b(?:(?:{_DAYS})(?:day)?|{_MONTHS})\b"
_VALUE = lazy_regex(rf"{_NAMED}|\d+(?:[.,:/T+-]\d+)*(?:st|nd|rd|th|Z| ?[AaPp][Mm])?(?![a-z])|\d+")
_VARYING = lazy_regex(rf"{_NAMED}|[\w.:/+-]*\d(?:[\w.:/+-]*\w)?(?: [AP]M)?")  # ids too
_AFTER_A_VALUE = lazy_regex(r"(?<=#) (?:[A-Z]{2,4}T|UTC)\b|(?<=#)( [a-z]+)s\b")  # a time zone, or a plural
_LABEL = lazy_regex(r"[\W\d]{0,6}(?:[^\W\d][\w()/'*`-]* ?){1,4}:\**(?= )")
_CLOCK = lazy_regex(
    rf"\W*(?:the )?(?:today(?:'s date)?|now|it|(?:current |local )*(?:date|time|day)(?:(?: and |/)?time)?)"
    rf"(?: is|:)(?: now)?(?:[\W\d]|{_NAMED}|\b(?:at|[AP]M|UTC)\b|(?<=\d)(?:T|Z|st|nd|rd|th))+",
    re.IGNORECASE,
)
_TAKEN_OUT = "redacted|removed|hidden|masked|deleted|omitted|withheld|scrubbed|censored|revoked"
_PLACEHOLDER = lazy_regex(
    rf"(?<![a-z])(?:{_TAKEN_OUT})(?![a-z])"
    r"|(?<=: )(?:none|null|n/a|-+|[\[<{(].*[\]>})])\.?$|\[[A-Z][A-Z_ \d]{2,}\]"
    r"|\*{3,}|\bx{3,}|[█•#]{4,}|(?<![\d.,:])0{3,}\b",
    re.IGNORECASE | re.MULTILINE,
)
_MASK = lazy_regex(
    rf"{_TAKEN_OUT}|^(?:unset|none|null|filtered)$|\.\.(?!/)|[…*•]|xxx|^[<\[{{(]|^\$[{{A-Z_]", re.IGNORECASE
)
_SAYS_NOTHING = lazy_regex(r"[\W_]*(?:none(?: yet)?|n/a|empty|nothing(?: yet)?)[\W_]*", re.IGNORECASE)
_WHOLE_LINE = 200


class Replacement(NamedTuple):
    text: str
    supersedes: str = ""  # empty where the new text speaks for itself


def replacements(old: str, new: str) -> list[Replacement] | None:
    """What tells a reader of the line `old` what `new` says. None if that takes something back."""
    if gains_placeholder(old, new):
        return None
    before, after = sentences(old), sentences(new)
    if new.startswith(old) and not (old[-1:].isalnum() and new[len(old) :][:1].isalnum()):
        # The last sentence comes along, since what follows it may qualify it.
        start = 0 if len(new) <= _WHOLE_LINE else len(before) - 1
        return [Replacement(" ".join(after[start:]), "" if before == after[: len(before)] else before[-1])]
    if len(before) != len(after):
        return None
    pairs = [(one, other) for one, other in zip(before, after, strict=True) if one != other]
    if not all(only_numbers_differ(*pair) or _only_labelled_word_differs(*pair) for pair in pairs):
        return None
    return [Replacement(other, "" if _CLOCK.fullmatch(other) else one) for one, other in pairs]


def only_numbers_differ(old: str, new: str) -> bool:
    """Dates and times count as numbers."""
    return _VALUE.sub("0", old) == _VALUE.sub("0", new)


def gains_placeholder(old: str, new: str) -> bool:
    return bool(Counter(_PLACEHOLDER.findall(new)) - Counter(_PLACEHOLDER.findall(old)))


def is_redacted(text: str) -> bool:
    return "redacted" in text.lower()


def says_nothing(line: str) -> bool:
    """As `(none)` does, which stands under a heading until there is something to list."""
    return _SAYS_NOTHING.fullmatch(line) is not None


def label_of(sentence: str) -> str:
    return match[0] if (match := _LABEL.match(sentence)) else ""


def template(sentence: str) -> str:
    """Without its dates, numbers and ids."""
    return _AFTER_A_VALUE.sub(r"\1", _VARYING.sub("#", sentence))


def fixed_parts(sentence: str) -> list[str]:
    """What probably stands in the program's source as it is."""
    return [part.strip() for part in _VARYING.split(sentence) if part.strip()]


def _is_a_value(word: str) -> bool:
    """As opposed to what stands where one was."""
    bare = word.removesuffix(".").rstrip(",;").strip("\"'`*")
    return any(map(str.isalnum, bare)) and not _MASK.search(bare)


def _only_labelled_word_differs(old: str, new: str) -> bool:
    label = label_of(old)
    return (
        bool(label)
        and label == label_of(new)
        and all(len(each[len(label) :].split()) == 1 for each in (old, new))
        and _is_a_value(new[len(label) :].strip())
    )
