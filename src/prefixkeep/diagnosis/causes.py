"""From a judgement to its first causes: one for each independent edit, none for what follows from it."""

from collections import Counter

from msgspec import Struct

from prefixkeep.diagnosis import identity
from prefixkeep.diagnosis.edits import Edit, find_edits
from prefixkeep.findings.catalog import Rule
from prefixkeep.ledger.originals import Origin, Originals
from prefixkeep.rules.binding import Basis
from prefixkeep.rules.judge import Flaw, Judgement, Part, Ruling, changed_url

_PLACES_PER_RULE = 5
_HEAD_RULES = {Part.SYSTEM: Rule.SYSTEM_CHANGED, Part.TOOLS: Rule.TOOLS_CHANGED}
_ROOT_RULES = (Rule.HISTORY_SUMMARIZED, Rule.HISTORY_TRIMMED, Rule.FOREIGN_BLOCK)


class Cause(Struct):
    rule: Rule
    path: str
    blocks: list[bytes] = []  # the ids of those that it harms
    part: Part | None = None
    origin: Origin | None = None
    edit: Edit | None = None
    detail: str | None = None
    diff: tuple[str, str] | None = None
    inferred: bool = False
    recorded: str | None = None  # what the API itself answered
    subjects: frozenset[object] = frozenset()  # empty: it is the same matter as any other of its rule


def find_causes(judgement: Judgement, originals: Originals) -> list[Cause]:
    causes = _flaws(judgement)
    failing = judgement.failing
    if not failing:
        return causes
    by_part: dict[Part, list[Ruling]] = {}
    for ruling in failing:
        for part in ruling.parts:
            by_part.setdefault(part, []).append(ruling)
    run_broken = any(flaw is Flaw.RUN for flaw, _ in judgement.flaws)

    edits = _message_causes(judgement, by_part.get(Part.MESSAGES, []), originals)
    # Another conversation's block differs in every part, and a hoisted message changes two.
    explained = {Part.MESSAGES, Part.TURN, Part.CHAIN}
    if any(cause.rule == Rule.FOREIGN_BLOCK for cause in edits):
        explained |= {Part.SYSTEM, Part.TOOLS}
    if any(cause.edit and cause.edit.hoisted for cause in edits):
        explained.add(Part.SYSTEM)
    found = []
    for part in (part for part in by_part if part not in explained):
        if part in (Part.SYSTEM, Part.TOOLS):
            found += _head_causes(judgement, part, by_part[part], originals)
        else:
            found.append(_part_cause(judgement, part, by_part[part], originals))
    found += edits
    if not run_broken:
        found += _chain_causes(judgement, by_part.get(Part.CHAIN, []), originals)

    first = next(iter(found + causes), None)
    if first is None:  # it follows from a block that this model does not read, so we cannot say more
        first = _cause(Rule.UNEXPLAINED_MISMATCH, failing[0].slot.path, failing, originals)
        found.append(first)
    blamed = {block for cause in found for block in cause.blocks}
    first.blocks += [block for block in _ids(failing) if block not in blamed]
    return causes + found


def _ids(rulings: list[Ruling]) -> list[bytes]:
    return [ruling.binding.id for ruling in rulings if ruling.binding]


def _origin(ruling: Ruling, originals: Originals) -> Origin | None:
    return originals.of_block.get(ruling.binding.id) if ruling.binding else None


def _cause(
    rule: Rule, path: str, rulings: list[Ruling], originals: Originals, part: Part | None = None
) -> Cause:
    inferred = all(ruling.binding and ruling.binding.basis is not Basis.RESPONSE for ruling in rulings)
    origin = _origin(rulings[0], originals) or _origin(rulings[-1], originals)
    return Cause(rule, path, _ids(rulings), part, origin, inferred=inferred)


def _flaws(judgement: Judgement) -> list[Cause]:
    rules = {
        Flaw.SIGNATURE: Rule.BAD_SIGNATURE,
        Flaw.RUN: Rule.THINKING_RUN_BROKEN,
        Flaw.TEXT: Rule.REPLAY_ALTERED,
    }
    causes = [
        Cause(rules[flaw], slot.path, [slot.id_under(judgement.transcript.system)])
        for flaw, slot in judgement.flaws
    ]
    for cause in causes:
        if cause.rule == Rule.REPLAY_ALTERED:
            cause.detail = "the text of a thinking block was edited; the API's documentation promises a 400"
    if field := judgement.altered_summary:
        detail = f"the `{field}` of the compaction block does not match its signature"
        causes.append(Cause(Rule.BAD_SIGNATURE, "messages.0.content.0", detail=detail))
    return causes


def _head_causes(
    judgement: Judgement, part: Part, rulings: list[Ruling], originals: Originals
) -> list[Cause]:
    """For `system` or `tools`: the change since the oldest block, and any other since the newest."""
    versions = [getattr(ruling.binding, part.value) for ruling in rulings]
    newest = [ruling for ruling, version in zip(rulings, versions, strict=True) if version == versions[-1]]
    older = [ruling for ruling, version in zip(rulings, versions, strict=True) if version != versions[-1]]
    causes = [
        _cause(_HEAD_RULES[part], part.value, group, originals, part) for group in (older, newest) if group
    ]
    transcript = judgement.transcript
    for cause in causes:
        if cause.origin and part is Part.SYSTEM:
            cause.subjects = identity.of_system(cause.origin.system, transcript.system)
        elif cause.origin:
            cause.subjects = identity.of_tools(cause.origin.tools, transcript.tools)
    return causes


def _part_cause(judgement: Judgement, part: Part, rulings: list[Ruling], originals: Originals) -> Cause:
    slot, binding = rulings[0].slot, rulings[0].binding
    assert binding is not None
    if part is Part.LISTING:
        cause = _cause(Rule.TOOLS_CHANGED, "mcp_servers", rulings, originals, part)
        cause.detail = "an MCP server now lists other tools"
    elif part is Part.MEDIA:
        path = changed_url(slot, binding, judgement.recipient.fetched)
        cause = _cause(Rule.MEDIA_CHANGED, path, rulings, originals, part)
        cause.detail = "its URL now answers with other bytes"
    elif part is Part.SUMMARY:
        cause = _cause(Rule.HISTORY_SUMMARIZED, "messages.0.content.0", rulings, originals, part)
        cause.detail = _why_summary_fails(judgement, rulings[0])
    else:
        cause = _nuance_cause(judgement, rulings, originals)
    return cause


def _why_summary_fails(judgement: Judgement, ruling: Ruling) -> str:
    context, summary = ruling.slot.context, ruling.slot.context.summary
    if summary is None:
        return "this thinking was made behind a compaction block that is no longer sent"
    if not summary.keeps:
        return "the summary was written by a model that does not run the check"
    if context.first_kept_role in ("system", summary.last_role):
        return "the first kept message is a system message, or has the role of the last summarised one"
    if summary.system != judgement.transcript.system.digest:
        return "`system` was different on the compaction request"
    return "`tools` was different on a compaction request, or this thinking was made behind another summary"


def _nuance_cause(judgement: Judgement, rulings: list[Ruling], originals: Originals) -> Cause:
    cause = _cause(Rule.MESSAGE_CHANGED, "messages", rulings, originals, Part.NUANCE)
    cause.detail = (
        "only under --strict: messages were split or joined, or a `caller`, a default `clear_at` "
        "or a fallback marker differs"
    )
    earlier = {link.exact for link in cause.origin.link.chain()} if cause.origin else None
    links = judgement.transcript.links[: rulings[0].slot.message + 1]
    if earlier and (link := next((link for link in links if link.role and link.exact not in earlier), None)):
        cause.path = f"messages.{link.index}"
        cause.rule = Rule.ASSISTANT_TURN_CHANGED if link.role == "assistant" else cause.rule
    return cause


def _message_causes(judgement: Judgement, rulings: list[Ruling], originals: Originals) -> list[Cause]:
    """Explains the first and the last block. Explaining each would cost the square of the history."""
    if not rulings:
        return []
    early, late = (_explain(judgement, ruling, originals) for ruling in (rulings[0], rulings[-1]))
    # The later block sees more: what is gone for the first may have moved behind it. But only the first
    # shows that a summary or another conversation is at the root.
    early = [
        cause
        for cause in early
        if cause.rule in _ROOT_RULES
        or not any(_overlap(cause, other) and other.rule != cause.rule for other in late)
    ]
    foreign = any(cause.rule == Rule.FOREIGN_BLOCK for cause in early)
    causes = early + [
        cause for cause in late if not (foreign or any(_overlap(cause, other) for other in early))
    ]
    shared = _cause(Rule.MESSAGE_CHANGED, "messages", rulings, originals, Part.MESSAGES)
    if not causes:
        shared.detail = (
            "the messages that this thinking was made behind were not seen here, so there is no diff"
        )
        return [shared]
    for cause in causes:
        cause.blocks, cause.inferred = shared.blocks, shared.inferred
    return causes


def _explain(judgement: Judgement, ruling: Ruling, originals: Originals) -> list[Cause]:
    origin, transcript = _origin(ruling, originals), judgement.transcript
    if origin is None:
        return []
    others = originals.answering.get(transcript.links[ruling.slot.message].turn_start) or []
    opens_another = bool(others) and all(r.lineage is not origin.reply.lineage for r in others)
    edits = find_edits(origin, transcript, ruling.slot, opens_another)
    counts: Counter[str] = Counter()
    causes = []
    for edit in edits:
        counts[edit.rule] += 1
        if counts[edit.rule] <= _PLACES_PER_RULE:
            about = identity.of_message(edit) if edit.rule == Rule.MESSAGE_CHANGED else frozenset()
            causes.append(Cause(edit.rule, edit.path, [], Part.MESSAGES, origin, edit, subjects=about))
    return causes


def _overlap(one: Cause, other: Cause) -> bool:
    return bool(one.edit and other.edit and not one.edit.touched.isdisjoint(other.edit.touched))


def _chain_causes(judgement: Judgement, rulings: list[Ruling], originals: Originals) -> list[Cause]:
    if not rulings:
        return []
    sent = set(_ids(judgement.rulings))
    gaps = [v for v in rulings if v.binding and v.binding.chain.last and v.binding.chain.last not in sent]
    causes = [_cause(Rule.THINKING_GAP, gaps[0].slot.path, gaps, originals, Part.CHAIN)] if gaps else []
    first_broken = next(ruling for ruling in judgement.rulings if ruling.parts)
    if first_broken is rulings[0] and (not gaps or gaps[0] is not first_broken):
        earlier = judgement.rulings[: judgement.rulings.index(first_broken)]
        if voided := [v for v in earlier if (origin := _origin(v, originals)) and origin.was_voided]:
            cause = _cause(Rule.ASSISTANT_TURN_CHANGED, voided[0].slot.path, rulings, originals, Part.CHAIN)
            cause.detail = "thinking from before a `fallback` block was sent back"
        else:
            cause = _cause(
                Rule.THINKING_RESTORED, _restored_path(earlier, first_broken), rulings, originals, Part.CHAIN
            )
        causes.append(cause)
    return causes


def _restored_path(earlier: list[Ruling], broken: Ruling) -> str:
    chained = [ruling for ruling in earlier if ruling.binding is None or ruling.binding.checked]
    predecessor = broken.binding.chain.last if broken.binding else b""
    came_between = predecessor and chained[-1].binding and chained[-1].binding.id != predecessor
    return chained[-1 if came_between else 0].slot.path
