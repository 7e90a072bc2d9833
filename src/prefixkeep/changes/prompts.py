"""What the model can be told of a changed system prompt, without our deciding what any line means.

A line without its heading or its fence can mean the opposite, and no list of headings covers real prompts.
So the model gets a quoted pair of lines, the whole prompt, or the whole of a part that a rule names.
"""

from collections.abc import Iterable, Sequence
from itertools import compress, count, groupby, islice
from operator import itemgetter, ne
from typing import NamedTuple

from prefixkeep.changes.parts import system_parts
from prefixkeep.changes.repair_rules import RepairRules
from prefixkeep.changes.values import gains_placeholder, only_values_differ, template
from prefixkeep.rules import appends
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import clip

MOVED = "(A part of this prompt belongs here. If it has text now, the newest system messages give it.)"
_REPLACES = "The system prompt has changed. This text replaces the whole of it:"
_QUOTED_LINES = 5
_LONG_NOTE = 2000
_LONGEST_QUOTE = 160  # of a line beside a part, which every request pays for


class SplitPrompt(NamedTuple):
    """A system prompt, with the parts that the rules name taken out of it."""

    blocks: list[JSON]  # with a sentence in place of each part
    fixed: str  # without parts or sentences; this is what is compared
    parts: list[str]  # each with the words that name its place

    @property
    def whole(self) -> str:
        return "\n".join([str(block.get("text", "")) for block in self.blocks])

    @property
    def scoped_message(self) -> JSON:
        return appends.reminder([{"type": "text", "text": part} for part in self.parts])


def read_prompt(blocks: list[JSON], rules: RepairRules) -> SplitPrompt:
    texts = [str(block.get("text", "")) for block in blocks]
    if not (rules.system_parts or rules.patterns):
        return SplitPrompt(blocks, _joined(texts), [])
    lines = "\n".join(texts).split("\n")
    owners = [number for number, text in enumerate(texts) for _ in range(text.count("\n") + 1)]
    sent: list[str | None] = list(lines)
    fixed: list[str | None] = list(lines)
    parts = []
    for span in system_parts(lines, rules):
        written = [number for number in span if lines[number].strip()]
        fixed[span.start : span.stop] = [None] * len(span)
        if span.stop < len(lines) and not (lines[span.stop] or (span.start and lines[span.start - 1])):
            fixed[span.stop] = None  # one of the two empty lines around a part comes and goes with it
        if written:
            first, stop = written[0], written[-1] + 1
            sent[first:stop] = [MOVED, *[None] * (stop - first - 1)]
            parts.append(_in_its_place(lines, first, stop))
    if parts:
        blocks = [blocks[number] | {"text": text} for number, text in _by_block(owners, sent)]
    return SplitPrompt(blocks, _joined(text for _, text in _by_block(owners, fixed)), parts)


def note_for(old_system: str, prompt: SplitPrompt) -> str | None:
    """Returns the note that updates `old_system` to the new prompt, or None if something was taken out."""
    if old_system == prompt.fixed:
        return ""
    if note := quoted_pairs(old_system, prompt.fixed):
        return note if len(note) <= max(_LONG_NOTE, len(old_system)) else f"{_REPLACES}\n\n{prompt.whole}"
    if keeps_every_line(old_system.split("\n"), prompt.fixed.split("\n")):
        return f"{_REPLACES}\n\n{prompt.whole}"
    return None


def quoted_pairs(old_system: str, text: str) -> str | None:
    """Returns a note on each changed line, if a few differ only in values and none can be mistaken."""
    old, new = old_system.split("\n"), text.split("\n")
    changed = list(islice(compress(count(), map(ne, old, new)), _QUOTED_LINES + 1))
    if len(old) != len(new) or len(changed) > _QUOTED_LINES:
        return None
    if not all(only_values_differ(old[at], new[at]) and _occurs_once(old[at], old_system) for at in changed):
        return None
    pairs = [f'In the system prompt, this line:\n"{old[at]}"\nnow reads:\n"{new[at]}"' for at in changed]
    return "\n\n".join(pairs)


def keeps_every_line(old: Sequence[str], new: Sequence[str]) -> bool:
    """Tells whether each old line is still there, in order, apart from values or text gained at its end."""
    rest = iter(new)
    for line in old:
        start = None
        for other in rest:
            if other.startswith(line):
                break
            start = template(line) if start is None else start
            if template(other).startswith(start) and not gains_placeholder(line, other):
                break
        else:
            return False
    return True


def without_merged(text: str, merged: Sequence[str], old_system: str) -> str | None:
    """Returns `text` less these system messages, if merging them into `old_system` is all that made it."""
    for cuts_space_before in (True, False):
        rest = text
        for each in reversed(merged):
            before, found, after = rest.rpartition(each)
            if not found:
                return None
            rest = before.rstrip() + after if cuts_space_before else before + after.lstrip()
        if rest.strip() == old_system or quoted_pairs(old_system, rest.strip()):
            return rest.strip()
    return None


def _occurs_once(line: str, text: str) -> bool:
    fixed = template(line)
    longest = max(fixed.split("\0"), key=len)
    return (bool(longest) and text.count(longest) == 1) or template(text).count(fixed) == 1


def _in_its_place(lines: Sequence[str], first: int, stop: int) -> str:
    above = [*islice((lines[at] for at in range(first - 1, -1, -1) if lines[at].strip()), 3)][::-1]
    below = next((lines[at] for at in range(stop, len(lines)) if lines[at].strip()), None)
    above = [line if len(line) <= _LONGEST_QUOTE else f"…{line[-_LONGEST_QUOTE:]}" for line in above]
    below = below and clip(below, _LONGEST_QUOTE)
    words = ["This is the current text of a part of the system prompt."]
    words += ["It stands after:", *(f'"{line}"' for line in above)] if above else ["It stands at the start."]
    words += ["It stands before:", f'"{below}"'] if below else ["It stands at the end."]
    return "\n".join([*words, "The part, in full:", *lines[first:stop]])


def _by_block(owners: Sequence[int], lines: Sequence[str | None]) -> list[tuple[int, str]]:
    left = [(owner, line) for owner, line in zip(owners, lines, strict=False) if line is not None]
    texts = [(owner, "\n".join(map(itemgetter(1), own))) for owner, own in groupby(left, itemgetter(0))]
    return [(owner, text) for owner, text in texts if text.strip()]


def _joined(texts: Iterable[str]) -> str:
    """The API ignores space at the ends of a block."""
    return "\n".join(filter(None, map(str.strip, texts)))
