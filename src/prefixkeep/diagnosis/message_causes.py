"""The causes for which blocks fail whose messages have changed."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from prefixkeep.changes.change import Change, ChangeKind, How
from prefixkeep.changes.items import HEAD
from prefixkeep.diagnosis import fingerprints
from prefixkeep.diagnosis.causes import UNSEEN, Cause, cause_of, origin_of
from prefixkeep.diagnosis.edits import find_edits, rewrites_summary
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies
from prefixkeep.rules.judge import Difference, Judgement, Ruling
from prefixkeep.rules.prefix import Node

_PLACES_PER_RULE = 20
_ROOT_RULES = (Rule.HISTORY_SUMMARIZED, Rule.HISTORY_TRIMMED)


def message_causes(judgement: Judgement, rulings: list[Ruling], replies: Replies) -> list[Cause]:
    """Explains the first and the last block. Explaining each would cost the square of the history."""
    if not rulings:
        return []
    late = _explain(judgement, rulings[-1], replies)
    early = _explain(judgement, rulings[0], replies) if len(rulings) > 1 else []
    # The later block sees more: what is gone for the first may have moved behind it. But only the first
    # shows that a summary is at the root, or that turns were merged.
    early = [
        cause
        for cause in early
        if cause.rule in _ROOT_RULES
        or cause.how in (How.MERGED, How.SPLIT)
        or not any(_overlap(cause, other) and other.rule != cause.rule for other in late)
    ]
    for cause in early:
        same = cause.latest = [other for other in late if _overlap(cause, other)]
        cause.lasted, cause.since_last_reply = any(each.lasted for each in (cause, *same)), bool(same)
    causes = early + [cause for cause in late if not any(_overlap(cause, other) for other in early)]
    if any(cause.how is How.TOOL_ROUNDS for cause in causes):
        for cause in filter(_is_window, causes):
            _rename(cause, Rule.CONTENT_REMOVED)
    shared = cause_of(Rule.MESSAGE_CHANGED, "messages", rulings, replies, Difference.MESSAGES)
    if not causes:
        shared.places = UNSEEN
        shared.detail = (
            "the messages that this thinking was made behind were not seen here, so there is no diff"
        )
        return [shared]
    for cause in causes:
        cause.blocks, cause.inferred = list(shared.blocks), shared.inferred
    return causes


def name_as_before(causes: list[Cause], named: Collection[Rule]) -> None:
    """Gives a summary that is written anew, and rounds that go after a window, the rule that was named."""
    for cause in causes:
        if Rule.HISTORY_SUMMARIZED in named and cause.change and rewrites_summary(cause.rule, cause.change):
            _rename(cause, Rule.HISTORY_SUMMARIZED)
        elif Rule.HISTORY_TRIMMED in named and cause.how is How.TOOL_ROUNDS:
            _rename(cause, Rule.HISTORY_TRIMMED)


def _is_window(cause: Cause) -> bool:
    """Says whether the oldest turns that are gone were all tool rounds."""
    gone = cause.change.old if cause.change and cause.rule is Rule.HISTORY_TRIMMED else ()
    return {item.type for item in gone if item.role != "assistant"} == {"tool_result"}


def _rename(cause: Cause, rule: Rule) -> None:
    assert cause.change is not None
    if rule is Rule.CONTENT_REMOVED:
        cause.change = replace(cause.change, how=How.TOOL_ROUNDS)
    cause.rule, cause.places = rule, fingerprints.of_change(rule, cause.change)


def _explain(judgement: Judgement, ruling: Ruling, replies: Replies) -> list[Cause]:
    origin, transcript = origin_of(ruling, replies), judgement.transcript
    if origin is None:
        return []
    counts: Counter[str] = Counter()
    causes = []
    for rule, change in find_edits(origin, transcript, ruling.slot):
        counts[rule] += 1
        if counts[rule] > _PLACES_PER_RULE:
            continue
        places = fingerprints.of_change(rule, change)
        cause = Cause(rule, change.path, [], Difference.MESSAGES, origin, change, places=places)
        if change.role == "system" and {item.type for item in change.old or change.new} == {"settings"}:
            cause.detail = _about_effort(change)
        if rule is Rule.CONTENT_REMOVED:
            cause.lasted = _user_spoke_since(change.old[-1].message, origin.node.path())
        elif rule is Rule.ASSISTANT_TURN_CHANGED and change.new:
            first = change.new[0]
            blocks = transcript.nodes[first.message].message.blocks
            cause.after_fallback = any(
                block.type == "fallback" and block.index > first.block for block in blocks
            )
        causes.append(cause)
    return causes


def _about_effort(change: Change) -> str:
    """Returns the detail for a system message without content, of which a diff can show nothing."""
    what = f"was {change.kind}"
    if change.kind is ChangeKind.MOVED:
        what = f"moved from messages.{change.old[0].message} to messages.{change.new[0].message}"
    return f"a system message that only sets the effort level {what}; it counts in the prefix like any other"


def _user_spoke_since(message: int, nodes: list[Node]) -> bool:
    later = (
        each for each in nodes[message + 1 :] if each.role == "user" and each.turn != nodes[message].turn
    )
    return any(all(block.type != "tool_result" for block in each.message.blocks) for each in later)


def _overlap(one: Cause, other: Cause) -> bool:
    """Says whether the two have a block in common."""
    if one.change is None or other.change is None:
        return False
    touched = {item.digest for item in one.change.old + one.change.new if item.message != HEAD}
    return any(item.digest in touched for item in other.change.old + other.change.new)
