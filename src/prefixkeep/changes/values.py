"""Tells the values in a line from its fixed text, and notices what stands where something was taken out.

A value is a run of digits, am or pm, or the English name of a day or a month. All else is fixed text, down
to a space. That is narrow on purpose: taking a withdrawal for a new value would send the old text again,
while the opposite only costs some thinking.
"""

from collections import Counter

from prefixkeep.support.regex import lazy_regex

_DAYS = "Mon|Tues?|Wed(?:nes)?|Thu(?:rs?)?|Fri|Sat(?:ur)?|Sun"
_MONTHS = (
    "Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|"
    "Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?"
)
_VALUE = lazy_regex(
    rf"(\d+(?:(?:st|nd|rd|th)\b)?|\b(?:(?:{_DAYS})(?:day)?|{_MONTHS})\b"
    r"|(?:(?<=\d)|(?<=\d\s))[AaPp](?:[Mm]\b|\.[Mm]\.))"
)
_TAKEN_OUT = "removed|hidden|masked|deleted|omitted|withheld|scrubbed|censored|revoked"
_PLACEHOLDER = lazy_regex(
    rf"(?i)redacted|[\[<{{](?:{_TAKEN_OUT})|[*█•]{{3}}|###(?![# ])|xxx|(?<![\w.,:])000+(?![\w.,:])"
)


def split_values(line: str) -> tuple[list[str], list[str]]:
    """Returns the fixed texts, and the values that stand between them. There is one more of the first."""
    parts = _VALUE.split(line)
    return parts[::2], parts[1::2]


def template(text: str) -> str:
    """Returns the text with one and the same character in place of each value."""
    return _VALUE.sub("\0", text.replace("\0", "\1"))


def only_values_differ(old: str, new: str) -> bool:
    return template(old) == template(new) and not gains_placeholder(old, new)


def gains_placeholder(old: str, new: str) -> bool:
    """Tells whether `new` has a mask such as `[redacted]` or `***` more often than `old`."""
    found = _PLACEHOLDER.findall(new)
    return bool(found and Counter(found) - Counter(_PLACEHOLDER.findall(old)))
