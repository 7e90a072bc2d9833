"""From a judgement to its first causes: one for each independent edit, none for what follows from it."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct, field

from prefixkeep.diagnosis import identity
from prefixkeep.diagnosis.edits import Edit, Kind, Unit, find_edits, rewrites_summary
from prefixkeep.diagnosis.excerpts import plain_text
from prefixkeep.diagnosis.foreign import foreign_blocks
from prefixkeep.diagnosis.identity import Place
from prefixkeep.diagnosis.turns import visible
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import UNSEEN_SITE
from prefixkeep.history.replies import Replies
from prefixkeep.history.trace import shares_content
from prefixkeep.rules.binding import Basis, Origin, same_system
from prefixkeep.rules.judge import Flaw, Judgement, Part, Ruling, changed_url
from prefixkeep.rules.prefix import Node
from prefixkeep.rules.tools import difference
from prefixkeep.support.text import clip

_PLACES_PER_RULE = 20
_ROOT_RULES = (Rule.HISTORY_SUMMARIZED, Rule.HISTORY_TRIMMED)
_UNSEEN = [Place(UNSEEN_SITE)]


class Cause(Struct):
    rule: Rule
    path: str
    blocks: list[bytes] = []  # the ids of those that it harms
    part: Part | None = None
    origin: Origin | None = None
    edit: Edit | None = None
    detail: str | None = None
    places: list[Place] = field(default_factory=lambda: [Place("")])
    inferred: bool = False
    recorded: str | None = None  # what the API itself answered
    lasted: bool = False  # what is gone had stayed beyond its own turn
    unsigned: bool = False  # the block never had a signature that we know of
    empty: bool = False  # the blocks that are lost had no text
    after_fallback: bool = False
    restorable: bool = False  # the turn as it was returned says just what the client's copy says


def find_causes(judgement: Judgement, originals: Replies) -> list[Cause]:
    causes = _flaws(judgement, originals)
    if not judgement.failing:
        return causes
    foreign = foreign_blocks(judgement, originals)
    found = [_cause(Rule.FOREIGN_BLOCK, foreign[0].slot.path, foreign, originals)] if foreign else []
    by_part: dict[Part, list[Ruling]] = {}
    strangers = {ruling.slot for ruling in foreign}
    for ruling in judgement.failing:
        for part in ruling.parts if ruling.slot not in strangers else ():
            by_part.setdefault(part, []).append(ruling)

    edits = _message_causes(judgement, by_part.get(Part.MESSAGES, []), originals)
    hoisted = [
        unit for cause in edits if cause.edit and cause.edit.kind is Kind.HOISTED for unit in cause.edit.old
    ]
    for part, rulings in by_part.items():
        if part in (Part.SYSTEM, Part.TOOLS):
            found += _head_causes(judgement, part, rulings, originals, hoisted)
        elif part not in (Part.MESSAGES, Part.TURN, Part.CHAIN):
            found.append(_part_cause(judgement, part, rulings, originals))
    found += edits
    if any(cause.edit and cause.edit.kind is Kind.MERGED for cause in edits):
        causes = [cause for cause in causes if cause.rule is not Rule.THINKING_RUN_BROKEN]
    if not foreign and all(cause.rule is not Rule.THINKING_RUN_BROKEN for cause in causes):
        found += _chain_causes(judgement, by_part.get(Part.CHAIN, []), originals)

    first = next(iter(found + causes), None)
    if first is None:  # it follows from a block that this model does not read, so we cannot say more
        first = _cause(
            Rule.UNEXPLAINED_MISMATCH, judgement.failing[0].slot.path, judgement.failing, originals
        )
        found.append(first)
    blamed = {block for cause in found for block in cause.blocks}
    first.blocks += [block for block in _ids(judgement.failing) if block not in blamed]
    return causes + found


def _ids(rulings: list[Ruling]) -> list[bytes]:
    return [ruling.binding.id for ruling in rulings if ruling.binding]


def _origin(ruling: Ruling, originals: Replies) -> Origin | None:
    return originals.origin(ruling.binding.id) if ruling.binding else None


def _cause(
    rule: Rule, path: str, rulings: list[Ruling], originals: Replies, part: Part | None = None
) -> Cause:
    inferred = all(ruling.binding and ruling.binding.basis is not Basis.RESPONSE for ruling in rulings)
    origin = _origin(rulings[0], originals) or _origin(rulings[-1], originals)
    return Cause(rule, path, _ids(rulings), part, origin, inferred=inferred)


def _flaws(judgement: Judgement, originals: Replies) -> list[Cause]:
    causes = []
    for flaw, slot in judgement.flaws:
        cause = Cause(Rule.THINKING_RUN_BROKEN, slot.path, [slot.id_under(judgement.transcript.system)])
        if flaw is Flaw.SIGNATURE:
            link = judgement.transcript.nodes[slot.message]
            replies = originals.answering(link)
            cause.rule = Rule.BAD_SIGNATURE
            cause.unsigned = not any(shares_content(reply.node.message, link.message) for reply in replies)
        elif flaw is Flaw.TEXT:
            cause.rule, cause.places = Rule.REPLAY_ALTERED, [Place("thinking text")]
            cause.detail = "the text of a thinking block was edited; the API's documentation promises a 400"
        causes.append(cause)
    if name := judgement.altered_summary:
        detail = f"the `{name}` of the compaction block does not match its signature"
        causes.append(Cause(Rule.BAD_SIGNATURE, "messages.0.content.0", detail=detail))
    return causes


def _head_causes(
    judgement: Judgement, part: Part, rulings: list[Ruling], originals: Replies, hoisted: list[Unit]
) -> list[Cause]:
    """For `system` or `tools`: the change since the oldest block, and any other since the newest."""
    versions = [getattr(ruling.binding, part.value) for ruling in rulings]
    newest = [ruling for ruling, version in zip(rulings, versions, strict=True) if version == versions[-1]]
    older = [ruling for ruling, version in zip(rulings, versions, strict=True) if version != versions[-1]]
    rule = Rule.SYSTEM_CHANGED if part is Part.SYSTEM else Rule.TOOLS_CHANGED
    causes = [_cause(rule, part.value, group, originals, part) for group in (older, newest) if group]
    transcript = judgement.transcript
    for cause in causes:
        if (origin := cause.origin) is None:
            cause.places = _UNSEEN
            cause.detail = "the request that this thinking answered was not seen here, so there is no diff"
        elif part is Part.SYSTEM:
            cause.places = identity.of_system(origin.system, transcript, plain_text(hoisted))
        else:
            references = origin.slot.context.references
            old, new = origin.tools.bound(references), transcript.tools.bound(references)
            groups = zip(("added", "removed", "changed"), difference(old, new), strict=True)
            cause.detail = (
                "; ".join(f"{verb} {clip(', '.join(names))}" for verb, names in groups if names) or None
            )
            cause.places = identity.of_tools(old, new) or _UNSEEN
    return [cause for cause in causes if cause.places]


def _part_cause(judgement: Judgement, part: Part, rulings: list[Ruling], originals: Replies) -> Cause:
    slot, binding = rulings[0].slot, rulings[0].binding
    assert binding is not None
    if part is Part.LISTING:
        cause = _cause(Rule.TOOLS_CHANGED, "mcp_servers", rulings, originals, part)
        cause.detail, cause.places = "an MCP server now lists other tools", [Place("listing")]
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
    if same_system(summary, judgement.transcript.system) is False:
        return "`system` was different on the compaction request"
    return "`tools` was different on a compaction request, or this thinking was made behind another summary"


def _nuance_cause(judgement: Judgement, rulings: list[Ruling], originals: Replies) -> Cause:
    cause = _cause(Rule.MESSAGE_CHANGED, "messages", rulings, originals, Part.NUANCE)
    cause.detail = (
        "only under --strict: messages were split or joined, or a `caller`, a default `clear_at` "
        "or a fallback marker differs, or an effort level"
    )
    earlier = {link.exact for link in cause.origin.node.path()} if cause.origin else None
    links = judgement.transcript.nodes[: rulings[0].slot.message + 1]
    if earlier and (link := next((link for link in links if link.role and link.exact not in earlier), None)):
        cause.path = f"messages.{link.index}"
        cause.rule = Rule.ASSISTANT_TURN_CHANGED if link.role == "assistant" else cause.rule
    return cause


def _message_causes(judgement: Judgement, rulings: list[Ruling], originals: Replies) -> list[Cause]:
    """Explains the first and the last block. Explaining each would cost the square of the history."""
    if not rulings:
        return []
    early, late = (_explain(judgement, ruling, originals) for ruling in (rulings[0], rulings[-1]))
    # The later block sees more: what is gone for the first may have moved behind it. But only the first
    # shows that a summary is at the root, or that turns were merged.
    early = [
        cause
        for cause in early
        if cause.rule in _ROOT_RULES
        or (cause.edit and cause.edit.kind in (Kind.MERGED, Kind.SPLIT))
        or not any(_overlap(cause, other) and other.rule != cause.rule for other in late)
    ]
    for cause in early:
        cause.lasted |= any(other.lasted and _overlap(cause, other) for other in late)
    causes = early + [cause for cause in late if not any(_overlap(cause, other) for other in early)]
    if any(cause.rule is Rule.CONTENT_REMOVED for cause in _of_rounds(causes)):
        for cause in _of_rounds(causes):
            _rename(cause, Rule.CONTENT_REMOVED)
    shared = _cause(Rule.MESSAGE_CHANGED, "messages", rulings, originals, Part.MESSAGES)
    if not causes:
        shared.places = _UNSEEN
        shared.detail = (
            "the messages that this thinking was made behind were not seen here, so there is no diff"
        )
        return [shared]
    for cause in causes:
        cause.blocks, cause.inferred = list(shared.blocks), shared.inferred
    return causes


def name_as_before(causes: list[Cause], named: Collection[Rule]) -> None:
    """Rounds that go after a window was found are the same matter, and so is a summary written anew."""
    for cause in causes if Rule.HISTORY_SUMMARIZED in named else ():
        if cause.edit and rewrites_summary(cause.edit):
            _rename(cause, Rule.HISTORY_SUMMARIZED)
    for cause in _of_rounds(causes) if Rule.HISTORY_TRIMMED in named else ():
        _rename(cause, Rule.HISTORY_TRIMMED)


def _of_rounds(causes: list[Cause]) -> list[Cause]:
    return [cause for cause in causes if cause.edit and cause.edit.kind is Kind.ROUNDS]


def _rename(cause: Cause, rule: Rule) -> None:
    assert cause.edit is not None
    cause.rule = cause.edit.rule = rule
    cause.places = identity.of_edit(cause.edit)


def _explain(judgement: Judgement, ruling: Ruling, originals: Replies) -> list[Cause]:
    origin, transcript = _origin(ruling, originals), judgement.transcript
    if origin is None:
        return []
    counts: Counter[str] = Counter()
    causes = []
    for edit in find_edits(origin, transcript, ruling.slot):
        counts[edit.rule] += 1
        if counts[edit.rule] > _PLACES_PER_RULE:
            continue
        cause = Cause(edit.rule, edit.path, [], Part.MESSAGES, origin, edit, places=identity.of_edit(edit))
        if edit.rule is Rule.CONTENT_REMOVED and edit.old:
            cause.lasted = _user_spoke_since(edit.old[-1].node, origin.node)
        elif edit.rule is Rule.ASSISTANT_TURN_CHANGED:
            turn = edit.new[0].node.message.blocks if edit.new else []
            cause.after_fallback = any(
                block.type == "fallback" and block.index > edit.new[0].block.index for block in turn
            )
            cause.restorable = edit.kind in (Kind.SPLIT, Kind.REORDERED) or (
                visible(unit.block.data for unit in edit.old) == visible(unit.block.data for unit in edit.new)
            )
        causes.append(cause)
    return causes


def _user_spoke_since(link: Node, reply: Node) -> bool:
    later = [
        each for each in reply.path()[link.index + 1 :] if each.role == "user" and each.turn != link.turn
    ]
    return any(all(block.type != "tool_result" for block in each.message.blocks) for each in later)


def _overlap(one: Cause, other: Cause) -> bool:
    return bool(one.edit and other.edit and not one.edit.touched.isdisjoint(other.edit.touched))


def _chain_causes(judgement: Judgement, rulings: list[Ruling], originals: Replies) -> list[Cause]:
    if not rulings:
        return []
    sent = set(_ids(judgement.rulings))
    gaps = [v for v in rulings if v.binding and v.binding.chain.last and v.binding.chain.last not in sent]
    causes = [_gap(judgement, gaps, originals)] if gaps else []
    first_broken = next(ruling for ruling in judgement.rulings if ruling.parts)
    if first_broken is rulings[0] and (not gaps or gaps[0] is not first_broken):
        earlier = judgement.rulings[: judgement.rulings.index(first_broken)]
        if voided := [v for v in earlier if (origin := _origin(v, originals)) and origin.was_voided]:
            cause = _cause(Rule.ASSISTANT_TURN_CHANGED, voided[0].slot.path, rulings, originals, Part.CHAIN)
            cause.detail, cause.after_fallback = "thinking from before a `fallback` block was sent back", True
        else:
            cause = _cause(
                Rule.THINKING_RESTORED, _restored_path(earlier, first_broken), rulings, originals, Part.CHAIN
            )
        causes.append(cause)
    return causes


def _gap(judgement: Judgement, rulings: list[Ruling], originals: Replies) -> Cause:
    """It lies where the block is missing, which is before the block that fails."""
    failing, links = rulings[0], judgement.transcript.nodes
    missing = originals.origin(failing.binding.chain.last) if failing.binding else None
    turns = [link for link in links[: failing.slot.message + 1] if link.role == "assistant"]
    own = [link for link in turns if missing and link.turn_start == missing.node.turn_start]
    place, where = (own[0], "there") if own else (turns[-2:][0], "about there")
    cause = _cause(Rule.THINKING_GAP, f"messages.{place.index}", rulings, originals, Part.CHAIN)
    cause.detail = f"{failing.slot.path} was made after a block that is missing {where}"
    cause.restorable = True
    return cause


def _restored_path(earlier: list[Ruling], broken: Ruling) -> str:
    chained = [ruling for ruling in earlier if ruling.binding is None or ruling.binding.checked]
    predecessor = broken.binding.chain.last if broken.binding else b""
    came_between = predecessor and chained[-1].binding and chained[-1].binding.id != predecessor
    return chained[-1 if came_between else 0].slot.path
