"""Drafts repair rules from the changes that some traffic has shown, for the operator to review.

A draft is a proposal: nothing is repaired by it until it is in the rules file. Each one is tried on the
changes that it came from, and what cannot be bounded gets no rule.
"""

from collections import Counter
from collections.abc import Iterator

from prefixkeep.changes.change import Change, ChangeKind
from prefixkeep.changes.drafting.drafted import Drafted, common_start, opening_of
from prefixkeep.changes.drafting.prompt_parts import prompt_parts
from prefixkeep.changes.drafting.user_parts import user_parts
from prefixkeep.changes.plan import takes_out_only_calls
from prefixkeep.changes.repair_rules import RepairRules, ToolCalls, TrailingMessage
from prefixkeep.changes.values import gains_placeholder
from prefixkeep.findings.repairs import Samples
from prefixkeep.rules.canonical import as_blocks

__all__ = ["Drafted", "draft", "note_change", "with_drafts"]

_LONGEST_MARKER = 200


def note_change(samples: Samples, change: Change) -> None:
    """Keeps what a draft needs of a change."""
    if change.kind is ChangeKind.SYSTEM_LINES:
        samples.add(samples.prompt_changes, (change.old[0].text, change.new[0].text))
        return
    if takes_out_only_calls(change):
        # A long result was taken out to save tokens, or for what it says, and would be sent again.
        results = [item.data.get("content") for item in change.old if item.type == "tool_result"]
        is_short = all(len(str(each)) <= _LONGEST_MARKER for each in results)
        for item in change.old:
            if is_short and item.type == "tool_use":
                samples.add(samples.removed_calls, str(item.data.get("name")))
    old, new = ([item for item in side if item.role == "user"] for side in (change.old, change.new))
    if any(item.role == "assistant" for item in change.old):
        return
    if change.kind is ChangeKind.MOVED:
        new = []
    if old and all(item.type == "text" for item in (*old, *new)):
        pair = ["\n".join(item.text.strip() for item in side) for side in (old, new)]
        samples.add(samples.user_changes, (pair[0], pair[1], old[0].message))
    for before, after in zip(old, new, strict=False):
        match after.type, as_blocks(after.data.get("content")):
            case "tool_result", [{"type": "text", "text": str(text)}] if 0 < len(text) <= _LONGEST_MARKER:
                if text[:12] not in str(before.data.get("content")) and not gains_placeholder("", text):
                    samples.add(samples.cleared_results, (before.id, text.strip()))
    for item in change.old:
        is_lasting = item.role == "system" and item.text and not item.is_scoped
        if is_lasting and change.kind is ChangeKind.REMOVED and not item.block:
            samples.add(samples.state_messages, item.text.strip())


def draft(samples: Samples, rules: RepairRules, *, from_one_sample: bool = False) -> list[Drafted]:
    """Returns the rules to add. `from_one_sample` drafts also what could be a user's own, single edit."""
    return [
        *prompt_parts(samples, rules),
        *user_parts(samples, rules, from_one_sample),
        *_state_messages(samples, rules),
        *_markers(samples, rules),
        *(Drafted(ToolCalls((name,)), name) for name in sorted(samples.removed_calls - set(rules.calls))),
    ]


def with_drafts(rules: RepairRules, drafts: list[Drafted]) -> RepairRules:
    for each in drafts:
        rules = each.added_to(rules)
    return rules


def _state_messages(samples: Samples, rules: RepairRules) -> Iterator[Drafted]:
    texts = sorted(text for text in samples.state_messages if not rules.names_trailing(text))
    if texts:
        yield Drafted(TrailingMessage(opening_of(common_start(texts)) or None), texts[0])


def _markers(samples: Samples, rules: RepairRules) -> Iterator[Drafted]:
    counts = Counter(marker for _, marker in samples.cleared_results)
    for marker, count in sorted(counts.items()):
        if marker and marker not in rules.markers and (count > 1 or len(counts) == 1):
            yield Drafted(marker, marker)
