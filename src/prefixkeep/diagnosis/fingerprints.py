"""The places of a change to `system`, to `tools` or to a message, from which its fingerprint is made.

A site that differs from that of an earlier release makes the entries of users' baselines stale.
"""

import json

from msgspec.structs import replace

from prefixkeep.changes.change import Change, ChangeKind, How
from prefixkeep.changes.values import template
from prefixkeep.diagnosis.edits import texts_in
from prefixkeep.diagnosis.excerpts import excerpt_of, excerpt_of_blocks, plain_text
from prefixkeep.diagnosis.places import Place, needles_in, without_ids
from prefixkeep.diagnosis.text_places import places_in
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import ANY_VARIANT
from prefixkeep.rules import tools
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import System
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.regex import lazy_regex
from prefixkeep.support.text import shared_ends, show

_QUOTED_FROM = 8  # characters, below which a match with a message is chance
_RECENT_MESSAGES = 50
_TAG_OR_LABEL = lazy_regex(r"(<[A-Za-z][\w:-]*)|[\W\d]{0,6}(?:[^\W\d][\w()/'*`-]*+ ?){1,4}:\**(?= )")
_STAMP = lazy_regex(r"(?:\d|[^\w\s])*")  # digits and the marks around them, as in "[10:05]"
_REARRANGED = (How.MERGED, How.SPLIT, How.REORDERED, How.HOISTED, How.TOOL_ROUNDS, How.OVERLAP)


def of_system(old: System, transcript: Transcript, hoisted: bool = False) -> list[Place]:
    """Returns the prompt's changed places. With `hoisted`, added text belongs to another finding."""
    new = transcript.system
    places = places_in(old.text, new.text)
    if hoisted:
        return [place for place in places if place.old_lines]
    if not places:
        sides = (old.text, new.text) if old.text != new.text else (show(old.blocks), show(new.blocks))
        return [Place("spacing", excerpt=excerpt_of("system", *sides))]
    return [replace(each, variant=ANY_VARIANT) if _is_quoted(each, transcript) else each for each in places]


def within(places: list[Place], wider: list[Place]) -> list[Place]:
    """Puts the wider place in the stead of each that lies in one. Both must be of the same new text."""

    def covers(outer: range | None, inner: range | None) -> bool:
        return (
            outer is not None and inner is not None and outer.start <= inner.start <= inner.stop <= outer.stop
        )

    stretches = [place for place in wider if place.span is not None]
    return [next((each for each in stretches if covers(each.span, place.span)), place) for place in places]


def of_tools(old: dict[str, JSON], new: dict[str, JSON]) -> list[Place]:
    """Returns one place for which tools are on offer, and one for each definition that has changed."""
    added, removed, redefined = tools.difference(old, new)
    places = []
    if added or removed:
        excerpt = excerpt_of("tools", ", ".join(sorted(old)), ", ".join(sorted(new)))
        names = sorted(
            [f"+{without_ids(name)}" for name in added] + [f"-{without_ids(name)}" for name in removed]
        )
        # Tools that keep being swapped are chosen from data. Those that only come or go are each an edit.
        places.append(
            Place("offer", " ".join(names), excerpt, members=() if added and removed else tuple(names))
        )
    for name in redefined:
        before, after = (json.dumps(each[name], ensure_ascii=False, sort_keys=True) for each in (old, new))
        described = places_in(*(str(each[name].get("description", "")) for each in (old, new)))
        needles = tuple(needle for place in described for needle in place.needles)
        variant = " ".join([*(place.site for place in described), *_differing_keys(old[name], new[name])])
        excerpt = excerpt_of("tools", before, after)
        places.append(Place(f"tool {without_ids(name)}", variant, excerpt, needles, by_line=bool(described)))
    return places


def of_change(rule: Rule, change: Change) -> list[Place]:
    """Returns the places of a change to messages. Their text varies, so only its kind makes the site."""
    excerpt = excerpt_of_blocks(change)
    before, after = plain_text(change.old), plain_text(change.new)
    if rule in (Rule.HISTORY_TRIMMED, Rule.HISTORY_SUMMARIZED):
        opening = after.partition("\n")[0].partition(": ")[0] if rule is Rule.HISTORY_SUMMARIZED else ""
        return [Place("", excerpt=excerpt, needles=needles_in(opening))]
    if rule is Rule.TOOL_RESULT_CHANGED:
        marker = (excerpt.after or "")[shared_ends(excerpt.before or "", excerpt.after or "")[0] :]
        before, after = (
            "\n".join(texts_in(side[0].data.get("content"))) for side in (change.old, change.new)
        )
        amended = template(before) == template(after) or (bool(before) and before in after)
        needles = needles_in(marker.strip("… "))
        return [Place("amended" if amended else "", "", excerpt, needles, links=_links(before, after))]
    if change.how in (How.MERGED, How.SPLIT):  # no content differs
        return [Place(change.how)]
    if change.how is How.OVERLAP:
        return [Place(change.how, excerpt=excerpt)]
    how = change.how if change.how in _REARRANGED else "moved" if change.kind is ChangeKind.MOVED else ""
    site = f"{change.role} {how}"
    if how or before == after:
        return [Place(site, excerpt=excerpt, links=_links(before, "") if how == "moved" else ())]
    places, links = places_in(before, after), _links(before, after)
    needles = tuple(needle for place in places for needle in place.needles)
    excerpts = [replace(place.excerpt, path=change.path) for place in places if place.excerpt]
    first = excerpts[0] if excerpts else excerpt
    if rule in (Rule.CONTENT_REMOVED, Rule.CONTENT_INSERTED):
        return [Place(site, _marker(first.before or first.after or ""), excerpt, needles, links=links)]
    site += "value" if template(before) == template(after) else "text"
    shown = excerpts if len(excerpts) > 1 else [excerpt]
    return [Place(site, _marker(first.before or ""), each, needles, links=links) for each in shown]


def _links(before: str, after: str) -> tuple[str, ...]:
    """Returns the fixed text of a stamp that has changed or gone, which is the same in any message."""
    start, end = shared_ends(before, after)
    if template(before) == template(after):
        lead = _STAMP.match(before[max(start - 40, 0) : start][::-1])
        rest = _STAMP.match(before, start, start + 40)
        shape = template(f"{lead[0][::-1]}{rest[0]}") if lead and rest else ""
        return (f"value {shape}",) if len(shape) > 2 else ()
    if start + end < len(after):
        return ()
    # Where the cut falls between equal characters is ambiguous, so a cut at either end comes first.
    gone = before.removeprefix(after) if before.startswith(after) else before.removesuffix(after)
    return (f"gone {template(gone.strip())}",) if gone.strip() else ()


def _marker(text: str) -> str:
    """Returns the tag or the label with which a program introduces its own text."""
    match = _TAG_OR_LABEL.match(text)
    return (match[1] or without_ids(match[0])) if match else ""


def _differing_keys(old: object, new: object, path: str = "") -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [without_ids(path)]
    keys = sorted((old.keys() | new.keys()) - {"cache_control"})
    return [found for key in keys for found in _differing_keys(old.get(key), new.get(key), f"{path}.{key}")]


def _is_quoted(place: Place, transcript: Transcript) -> bool:
    """Says whether the text that came or went holds something that was said in the conversation."""
    if not (place.variant and place.excerpt):
        return False
    text = place.excerpt.after or place.excerpt.before or ""
    parts = [line.rpartition(": ")[2].strip("-* .") for line in text.split("\n")]
    for node in transcript.nodes[-_RECENT_MESSAGES:]:
        if node.role == "system":
            continue
        for block in node.message.blocks:
            said = block.data.get("text") or block.data.get("content")
            if not isinstance(said, str) or len(said) < _QUOTED_FROM:
                continue
            if said.strip() in text or any(len(part) >= _QUOTED_FROM and part in said for part in parts):
                return True
    return False
