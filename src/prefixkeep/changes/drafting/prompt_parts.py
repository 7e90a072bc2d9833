"""Drafts one part of `system` for each run of changed lines, between lines that all versions have once."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile

from prefixkeep.changes.drafting.drafted import Drafted
from prefixkeep.changes.lines import Hunk, align
from prefixkeep.changes.parts import system_parts
from prefixkeep.changes.prompts import quoted_pairs, read_prompt
from prefixkeep.changes.repair_rules import Part, RepairRules
from prefixkeep.changes.values import split_values
from prefixkeep.findings.repairs import Samples

_LONGEST_ANCHOR = 100
_SHORTEST_OPENING = 4
_ANCHORS_TRIED = 200
_MOST_RUNS = 12
_MOST_PARTS = 50


def prompt_parts(samples: Samples, rules: RepairRules) -> Iterator[Drafted]:
    changes = sorted(samples.prompt_changes)
    texts = samples.prompts | {text for pair in changes for text in pair}
    versions = [[line.strip() for line in text.split("\n")] for text in sorted(texts)]
    changing = _changing_lines(changes)
    for old, new in changes:
        if len(rules.system_parts) >= _MOST_PARTS or _is_cured(old, new, rules):
            continue
        lines, new_lines = old.split("\n"), new.split("\n")
        anchors = _Anchors(_related(versions, lines, changing), changing)
        for hunk in _runs(lines, new_lines):
            alone = [*lines[: hunk.old.start], *(new_lines[at] for at in hunk.new), *lines[hunk.old.stop :]]
            if _is_cured(old, "\n".join(alone), rules):
                continue
            changed = [*(lines[at] for at in hunk.old), *(new_lines[at] for at in hunk.new)]
            part = anchors.around(lines, hunk.old, set(map(_bullet, changed)) - {""})
            part = part or anchors.around(lines, hunk.old, set())
            if part and part not in rules.system_parts:
                drafted = _with_example(part, [old, new])
                rules = drafted.added_to(rules)
                yield drafted


class _Anchors:
    def __init__(self, versions: Sequence[list[str]], changing: set[str]) -> None:
        self._sorted, self._changing = list(map(sorted, versions)), changing
        self._shared = set.intersection(*(_once(version) for version in versions))

    def around(self, lines: list[str], run: range, bullets: set[str]) -> Part | None:
        """The items of a list that this traffic left alone may change in other traffic, so they join it."""
        above, below = (
            self._first(dropwhile(lambda line: _bullet(line) in bullets, side))
            for side in (lines[: run.start][::-1], lines[run.stop :])
        )
        return Part("system", after=above, until=below) if above or below else None

    def _first(self, lines: Iterable[str]) -> str | None:
        """Returns the start of the first of these lines by which every version can be cut."""
        steady = (
            line for line in map(str.strip, lines) if line in self._shared and line not in self._changing
        )
        for _, line in zip(range(_ANCHORS_TRIED), steady, strict=False):
            # A value, or what follows a label, may be the same in all this traffic and yet another tomorrow.
            opening = split_values(line)[0][0][:_LONGEST_ANCHOR].strip()
            starts = "".join(opening.partition(":")[:2]), opening
            for anchor in (*(each for each in starts if len(each) >= _SHORTEST_OPENING), line):
                if any(map(str.isalpha, anchor)) and all(_begins_one(anchor, each) for each in self._sorted):
                    return anchor
        return None


def _bullet(line: str) -> str:
    """Returns the first character, if it is one with which the lines of a list or a table all begin."""
    first = line[:1]
    return "0" if first.isdigit() else "" if first.isalpha() or first in "#<" else first


def _begins_one(anchor: str, ordered: list[str]) -> bool:
    first = bisect_left(ordered, anchor)
    return sum(line.startswith(anchor) for line in ordered[first : first + 2]) == 1


def _is_cured(old: str, new: str, rules: RepairRules) -> bool:
    before, after = (read_prompt([{"text": text}], rules).fixed for text in (old, new))
    return before == after or quoted_pairs(before, after) is not None


def _runs(old: list[str], new: list[str]) -> list[Hunk]:
    """Returns the runs of changed lines. Each costs a pass over the prompt, so very many count as one."""
    hunks = align(old, new)
    if len(hunks) <= _MOST_RUNS:
        return hunks
    return [Hunk(*(range(first.start, last.stop) for first, last in zip(hunks[0], hunks[-1], strict=True)))]


def _related(versions: Sequence[list[str]], old: list[str], changing: set[str]) -> list[list[str]]:
    """Returns the versions of the same prompt, in any conversation, and not those of another agent."""
    steady = [line for line in map(str.strip, old) if line and line not in changing]
    own = set(steady)
    return [
        lines for lines in versions if lines[:1] == steady[:1] or 2 * len(own.intersection(lines)) >= len(own)
    ]


def _changing_lines(changes: Sequence[tuple[str, str]]) -> set[str]:
    """Returns the lines that any change touches, which a line that has moved is among."""
    changing: set[str] = set()
    for pair in changes:
        old, new = ([line.strip() for line in text.split("\n")] for text in pair)
        for hunk in align(old, new):
            changing.update(old[hunk.old.start : hunk.old.stop], new[hunk.new.start : hunk.new.stop])
    return changing


def _once(lines: list[str]) -> set[str]:
    return {line for line, count in Counter(lines).items() if count == 1}


def _with_example(part: Part, texts: Sequence[str]) -> Drafted:
    examples = []
    for lines in (text.split("\n") for text in texts):
        for span in system_parts(lines, RepairRules((part,))):
            above = [line for line in lines[: span.start] if line.strip()][-3:]
            text = "\n".join(lines[span.start : span.stop]).strip("\n")
            examples.append(Drafted(part, text, above, lines[span.stop : span.stop + 1]))
    return max(examples, key=lambda each: len(each.example), default=Drafted(part, ""))
