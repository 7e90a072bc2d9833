"""Finds why blocks fail: one cause for each independent edit, and none for what follows from it."""

from prefixkeep.changes.change import How
from prefixkeep.changes.diff import TOOLS_CHANGE, prompt_change
from prefixkeep.diagnosis import fingerprints
from prefixkeep.diagnosis.causes import UNSEEN, Cause, cause_of, ids_of, origin_of
from prefixkeep.diagnosis.chain_causes import chain_causes, dropped_redacted
from prefixkeep.diagnosis.foreign import foreign_blocks
from prefixkeep.diagnosis.message_causes import message_causes
from prefixkeep.diagnosis.places import Place
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies
from prefixkeep.rules.compat import same_system
from prefixkeep.rules.judge import Difference, Flaw, Judgement, Ruling, changed_url
from prefixkeep.rules.prefix import Slot
from prefixkeep.rules.tools import difference
from prefixkeep.support.text import clip


def find_causes(judgement: Judgement, replies: Replies) -> list[Cause]:
    causes = _flaws(judgement, replies)
    if not judgement.failing:
        return causes
    foreign = foreign_blocks(judgement, replies)
    found = []
    if foreign:
        found.append(cause_of(Rule.FOREIGN_BLOCK, foreign[0].slot.path, foreign, replies))
        found[0].since_last_reply = foreign[-1].slot.message == judgement.rulings[-1].slot.message
    by_part: dict[Difference, list[Ruling]] = {}
    strangers = {ruling.slot for ruling in foreign}
    for ruling in judgement.failing:
        if ruling.slot in strangers:
            continue
        for part in ruling.parts:
            by_part.setdefault(part, []).append(ruling)

    edits = message_causes(judgement, by_part.get(Difference.MESSAGES, []), replies)
    hoisted = any(cause.how is How.HOISTED for cause in edits)
    for part, rulings in by_part.items():
        if part in (Difference.SYSTEM, Difference.TOOLS):
            found += _head_causes(judgement, part, rulings, replies, hoisted)
        elif part not in (Difference.MESSAGES, Difference.TURN, Difference.CHAIN):
            found.append(_part_cause(judgement, part, rulings, replies))
    found += edits
    if any(cause.how is How.MERGED for cause in edits):
        causes = [cause for cause in causes if cause.rule is not Rule.THINKING_RUN_BROKEN]
    if not foreign and all(cause.rule is not Rule.THINKING_RUN_BROKEN for cause in causes):
        found += chain_causes(judgement, by_part.get(Difference.CHAIN, []), replies)

    first = next(iter(found + causes), None)
    if first is None:  # it follows from a block that this model does not read, so we cannot say more
        first = cause_of(
            Rule.UNEXPLAINED_MISMATCH, judgement.failing[0].slot.path, judgement.failing, replies
        )
        found.append(first)
    blamed = {block for cause in found for block in cause.blocks}
    first.blocks += [block for block in ids_of(judgement.failing) if block not in blamed]
    oldest = origin_of(judgement.rulings[0], replies)
    for cause in found:
        cause.oldest = oldest
    # Compared with other replies, the same edit could look like another in the next request.
    used = (each.origin for cause in found for each in (cause, *cause.latest))
    for origin in dict.fromkeys([*used, oldest]):
        replies.keep_longer(origin)
    return causes + found


def _flaws(judgement: Judgement, replies: Replies) -> list[Cause]:
    causes: list[Cause] = []
    for flaw, slot in judgement.flaws:
        cause = Cause(Rule.THINKING_RUN_BROKEN, slot.path, [slot.id_under(judgement.transcript.system)])
        if flaw is Flaw.SIGNATURE:
            cause.rule = Rule.BAD_SIGNATURE
        elif flaw is Flaw.RUN and not causes:
            cause.detail = dropped_redacted(_missing_beside(slot, judgement, replies))
        elif flaw is Flaw.TEXT:
            cause.rule, cause.places = Rule.REPLAY_ALTERED, [Place("thinking text")]
            cause.detail = "the text of a thinking block was edited; the API's documentation promises a 400"
        causes.append(cause)
    if name := judgement.altered_summary:
        detail = f"the `{name}` of the compaction block does not match its signature"
        causes.append(Cause(Rule.BAD_SIGNATURE, "messages.0.content.0", detail=detail))
    return causes


def _missing_beside(slot: Slot, judgement: Judgement, replies: Replies) -> list[Slot]:
    """Returns the blocks of this one's reply that the request lacks."""
    origin = next((origin_of(ruling, replies) for ruling in judgement.rulings if ruling.slot is slot), None)
    sent = {each.signature for each in judgement.transcript.slots}
    return [each for each in origin.node.slots if each.signature not in sent] if origin else []


def _head_causes(
    judgement: Judgement, part: Difference, rulings: list[Ruling], replies: Replies, hoisted: bool
) -> list[Cause]:
    """Returns the change of `system` or `tools` since the oldest block, and any other since the newest."""
    versions = [getattr(ruling.binding, part.value) for ruling in rulings]
    newest = [ruling for ruling, version in zip(rulings, versions, strict=True) if version == versions[-1]]
    older = [ruling for ruling, version in zip(rulings, versions, strict=True) if version != versions[-1]]
    rule = Rule.SYSTEM_CHANGED if part is Difference.SYSTEM else Rule.TOOLS_CHANGED
    causes = [cause_of(rule, part.value, group, replies, part) for group in (older, newest) if group]
    transcript = judgement.transcript
    for cause in causes:
        if (origin := cause.origin) is None:
            cause.places = UNSEEN
            cause.detail = "the request that this thinking answered was not seen here, so there is no diff"
        elif part is Difference.SYSTEM:
            cause.change = prompt_change(origin.system, transcript.system)
            cause.places = fingerprints.of_system(origin.system, transcript, hoisted)
        else:
            references = origin.slot.context.references
            old, new = origin.tools.bound(references), transcript.tools.bound(references)
            groups = zip(("added", "removed", "changed"), difference(old, new), strict=True)
            if told := [f"{verb} {clip(', '.join(names))}" for verb, names in groups if names]:
                cause.change, cause.detail = TOOLS_CHANGE, "; ".join(told)
            cause.places = fingerprints.of_tools(old, new) or UNSEEN
    if older:
        causes[0].since_last_reply = False
        causes[1].places = fingerprints.within(causes[1].places, causes[0].places)
    return [cause for cause in causes if cause.places]


def _part_cause(judgement: Judgement, part: Difference, rulings: list[Ruling], replies: Replies) -> Cause:
    slot, binding = rulings[0].slot, rulings[0].binding
    assert binding is not None
    if part is Difference.LISTING:
        cause = cause_of(Rule.TOOLS_CHANGED, "mcp_servers", rulings, replies, part)
        cause.detail, cause.places = "an MCP server now lists other tools", [Place("listing")]
    elif part is Difference.MEDIA:
        path = changed_url(slot, binding, judgement.recipient.fetched)
        cause = cause_of(Rule.MEDIA_CHANGED, path, rulings, replies, part)
        cause.detail = "its URL now answers with other bytes"
    elif part is Difference.SUMMARY:
        cause = cause_of(Rule.HISTORY_SUMMARIZED, "messages.0.content.0", rulings, replies, part)
        cause.detail = _why_summary_fails(judgement, rulings[0])
    else:
        cause = _nuance_cause(judgement, rulings, replies)
    return cause


def _why_summary_fails(judgement: Judgement, ruling: Ruling) -> str:
    context, summary = ruling.slot.context, ruling.slot.context.summary
    if summary is None:
        return "this thinking was made behind a compaction block that is no longer sent"
    if not summary.keeps:
        return "the summary was written by a model that does not run the check"
    if context.first_kept_role in ("system", summary.last_role):
        return "the first kept message is a system message, or has the role of the last summarised one"
    if same_system(summary, judgement.transcript.system) is False:
        return "`system` was different on the compaction request"
    return "`tools` was different on a compaction request, or this thinking was made behind another summary"


def _nuance_cause(judgement: Judgement, rulings: list[Ruling], replies: Replies) -> Cause:
    cause = cause_of(Rule.MESSAGE_CHANGED, "messages", rulings, replies, Difference.NUANCE)
    cause.detail = (
        "only under --strict: messages were split or joined, or a `caller`, a default `clear_at` "
        "or a fallback marker differs, or an effort level"
    )
    earlier = {node.exact for node in cause.origin.node.path()} if cause.origin else None
    nodes = judgement.transcript.nodes[: rulings[0].slot.message + 1]
    if earlier and (node := next((node for node in nodes if node.role and node.exact not in earlier), None)):
        cause.path = f"messages.{node.index}"
        cause.rule = Rule.ASSISTANT_TURN_CHANGED if node.role == "assistant" else cause.rule
    return cause
