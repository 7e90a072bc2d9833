"""What an edit is about, so that its repeats are one finding and an independent edit is another."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

from prefixkeep.diagnosis.edits import Edit
from prefixkeep.rules.content import System, Tools
from prefixkeep.rules.tools import difference
from prefixkeep.support.text import sentences, shared_ends

Subjects = frozenset[object]


@lru_cache(maxsize=16)
def of_system(old: System, new: System) -> Subjects:
    """A changing sentence is known by its unchanged neighbours."""
    before, after = ["start", *sentences(old.text), "end"], ["start", *sentences(new.text), "end"]
    changes = [
        opcode for opcode in SequenceMatcher(None, before, after).get_opcodes() if opcode[0] != "equal"
    ]
    return frozenset(
        side
        for _, i, end, *_ in changes
        for side in (("after", before[i - 1]), ("before", *before[end : end + 1]))
    )


@lru_cache(maxsize=16)
def of_tools(old: Tools, new: Tools) -> Subjects:
    """Which tools are on offer is one matter, and their wording another."""
    added, removed, redefined = difference(old.by_name, new.by_name)
    differences = {"membership": added or removed, "wording": redefined}
    return frozenset(kind for kind, differs in differences.items() if differs)


def of_message(edit: Edit) -> Subjects:
    """A mechanism takes out the same words, or puts in the same words, apart from their numbers."""
    before, after = (
        " ".join(str(unit.block.data.get("text")) for unit in side) for side in (edit.old, edit.new)
    )
    start, end = shared_ends(before, after)
    taken, put = (re.sub(r"\d+", "", text[start : len(text) - end])[:200] for text in (before, after))
    return frozenset({("taken", taken), ("put", put)})
