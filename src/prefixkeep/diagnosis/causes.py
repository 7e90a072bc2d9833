"""From a judgement to its first causes: one for each independent edit, none for what follows from it."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct, field
from msgspec.structs import replace

from prefixkeep.changes.change import Change, How, Kind
from prefixkeep.changes.diff import diff
from prefixkeep.changes.items import HEAD, head_items
from prefixkeep.diagnosis import fingerprints
from prefixkeep.diagnosis.edits import find_edits, rewrites_summary
from prefixkeep.diagnosis.foreign import foreign_blocks
from prefixkeep.diagnosis.places import Place
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import UNSEEN_SITE
from prefixkeep.history.replies import Replies
from prefixkeep.history.trace import shares_content
from prefixkeep.rules.binding import Basis, Origin
from prefixkeep.rules.compat import same_system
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
    change: Change | None = None
    detail: str | None = None
    places: list[Place] = field(default_factory=lambda: [Place("")])
    inferred: bool = False
    recorded: str | None = None  # what the API itself answered
    lasted: bool = False  # what is gone had stayed beyond its own turn
    unsigned: bool = False  # the block never had a signature that we know of
    empty: bool = False  # the blocks that are lost had no text
    after_fallback: bool = False
    restorable: bool = False  # the turn as it was returned says just what the client's copy says
    since_last_reply: bool = True  # it shows at the newest failing block, and not only at older ones

    @property
    def how(self) -> How:
        return self.change.how if self.change else How.PLAIN


def find_causes(judgement: Judgement, replies: Replies) -> list[Cause]:
    causes = _flaws(judgement, replies)
    if not judgement.failing:
        return causes
    foreign = foreign_blocks(judgement, replies)
    found = [_cause(Rule.FOREIGN_BLOCK, foreign[0].slot.path, foreign, replies)] if foreign else []
    by_part: dict[Part, list[Ruling]] = {}
    strangers = {ruling.slot for ruling in foreign}
    for ruling in judgement.failing:
        for part in ruling.parts if ruling.slot not in strangers else ():
            by_part.setdefault(part, []).append(ruling)

    edits = _message_causes(judgement, by_part.get(Part.MESSAGES, []), replies)
    hoisted = any(cause.how is How.HOISTED for cause in edits)
    for part, rulings in by_part.items():
        if part in (Part.SYSTEM, Part.TOOLS):
            found += _head_causes(judgement, part, rulings, replies, hoisted)
        elif part not in (Part.MESSAGES, Part.TURN, Part.CHAIN):
            found.append(_part_cause(judgement, part, rulings, replies))
    found += edits
    if any(cause.how is How.MERGED for cause in edits):
        causes = [cause for cause in causes if cause.rule is not Rule.THINKING_RUN_BROKEN]
    if not foreign and all(cause.rule is not Rule.THINKING_RUN_BROKEN for cause in causes):
        found += _chain_causes(judgement, by_part.get(Part.CHAIN, []), replies)

    first = next(iter(found + causes), None)
    if first is None:  # it follows from a block that this model does not read, so we cannot say more
        first = _cause(Rule.UNEXPLAINED_MISMATCH, judgement.failing[0].slot.path, judgement.failing, replies)
        found.append(first)
    blamed = {block for cause in found for block in cause.blocks}
    first.blocks += [block for block in _ids(judgement.failing) if block not in blamed]
    return causes + found


def _ids(rulings: list[Ruling]) -> list[bytes]:
    return [ruling.binding.id for ruling in rulings if ruling.binding]


def _origin(ruling: Ruling, replies: Replies) -> Origin | None:
    return replies.origin(ruling.binding.id) if ruling.binding else None


def _cause(rule: Rule, path: str, rulings: list[Ruling], replies: Replies, part: Part | None = None) -> Cause:
    inferred = all(ruling.binding and ruling.binding.basis is not Basis.RESPONSE for ruling in rulings)
    origin = _origin(rulings[0], replies) or _origin(rulings[-1], replies)
    return Cause(rule, path, _ids(rulings), part, origin, inferred=inferred)


def _flaws(judgement: Judgement, replies: Replies) -> list[Cause]:
    causes = []
    for flaw, slot in judgement.flaws:
        cause = Cause(Rule.THINKING_RUN_BROKEN, slot.path, [slot.id_under(judgement.transcript.system)])
        if flaw is Flaw.SIGNATURE:
            node = judgement.transcript.nodes[slot.message]
            known = replies.answering(node)
            cause.rule = Rule.BAD_SIGNATURE
            cause.unsigned = not any(shares_content(reply.node.message, node.message) for reply in known)
        elif flaw is Flaw.TEXT:
            cause.rule, cause.places = Rule.REPLAY_ALTERED, [Place("thinking text")]
            cause.detail = "the text of a thinking block was edited; the API's documentation promises a 400"
        causes.append(cause)
    if name := judgement.altered_summary:
        detail = f"the `{name}` of the compaction block does not match its signature"
        causes.append(Cause(Rule.BAD_SIGNATURE, "messages.0.content.0", detail=detail))
    return causes


def _head_causes(
    judgement: Judgement, part: Part, rulings: list[Ruling], replies: Replies, hoisted: bool
) -> list[Cause]:
    """Returns the change of `system` or `tools` since the oldest block, and any other since the newest."""
    versions = [getattr(ruling.binding, part.value) for ruling in rulings]
    newest = [ruling for ruling, version in zip(rulings, versions, strict=True) if version == versions[-1]]
    older = [ruling for ruling, version in zip(rulings, versions, strict=True) if version != versions[-1]]
    rule = Rule.SYSTEM_CHANGED if part is Part.SYSTEM else Rule.TOOLS_CHANGED
    causes = [_cause(rule, part.value, group, replies, part) for group in (older, newest) if group]
    transcript = judgement.transcript
    for cause in causes:
        if (origin := cause.origin) is None:
            cause.places = _UNSEEN
            cause.detail = "the request that this thinking answered was not seen here, so there is no diff"
        elif part is Part.SYSTEM:
            cause.change = _first(diff(head_items(origin.system, {}), head_items(transcript.system, {})))
            cause.places = fingerprints.of_system(origin.system, transcript, hoisted)
        else:
            references = origin.slot.context.references
            old, new = origin.tools.bound(references), transcript.tools.bound(references)
            cause.change = _first(diff(head_items(origin.system, old), head_items(origin.system, new)))
            groups = zip(("added", "removed", "changed"), difference(old, new), strict=True)
            cause.detail = (
                "; ".join(f"{verb} {clip(', '.join(names))}" for verb, names in groups if names) or None
            )
            cause.places = fingerprints.of_tools(old, new) or _UNSEEN
    if older:
        causes[0].since_last_reply = False
        causes[1].places = fingerprints.within(causes[1].places, causes[0].places)
    return [cause for cause in causes if cause.places]


def _first(changes: list[Change]) -> Change | None:
    return changes[0] if changes else None


def _part_cause(judgement: Judgement, part: Part, rulings: list[Ruling], replies: Replies) -> Cause:
    slot, binding = rulings[0].slot, rulings[0].binding
    assert binding is not None
    if part is Part.LISTING:
        cause = _cause(Rule.TOOLS_CHANGED, "mcp_servers", rulings, replies, part)
        cause.detail, cause.places = "an MCP server now lists other tools", [Place("listing")]
    elif part is Part.MEDIA:
        path = changed_url(slot, binding, judgement.recipient.fetched)
        cause = _cause(Rule.MEDIA_CHANGED, path, rulings, replies, part)
        cause.detail = "its URL now answers with other bytes"
    elif part is Part.SUMMARY:
        cause = _cause(Rule.HISTORY_SUMMARIZED, "messages.0.content.0", rulings, replies, part)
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
    cause = _cause(Rule.MESSAGE_CHANGED, "messages", rulings, replies, Part.NUANCE)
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


def _message_causes(judgement: Judgement, rulings: list[Ruling], replies: Replies) -> list[Cause]:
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
        same = [other for other in late if _overlap(cause, other)]
        cause.lasted, cause.since_last_reply = any(each.lasted for each in (cause, *same)), bool(same)
    causes = early + [cause for cause in late if not any(_overlap(cause, other) for other in early)]
    if any(cause.how is How.TOOL_ROUNDS for cause in causes):
        for cause in filter(_is_window, causes):
            _rename(cause, Rule.CONTENT_REMOVED)
    shared = _cause(Rule.MESSAGE_CHANGED, "messages", rulings, replies, Part.MESSAGES)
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
    origin, transcript = _origin(ruling, replies), judgement.transcript
    if origin is None:
        return []
    counts: Counter[str] = Counter()
    causes = []
    for rule, change in find_edits(origin, transcript, ruling.slot):
        counts[rule] += 1
        if counts[rule] > _PLACES_PER_RULE:
            continue
        places = fingerprints.of_change(rule, change)
        cause = Cause(rule, change.path, [], Part.MESSAGES, origin, change, places=places)
        cause.restorable = change.kind is Kind.TURN_REBUILT and change.how is not How.MERGED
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


def _chain_causes(judgement: Judgement, rulings: list[Ruling], replies: Replies) -> list[Cause]:
    if not rulings:
        return []
    sent = set(_ids(judgement.rulings))
    gaps = [v for v in rulings if v.binding and v.binding.chain.last and v.binding.chain.last not in sent]
    causes = [_gap(judgement, gaps, replies)] if gaps else []
    first_broken = next(ruling for ruling in judgement.rulings if ruling.parts)
    if first_broken is rulings[0] and (not gaps or gaps[0] is not first_broken):
        earlier = judgement.rulings[: judgement.rulings.index(first_broken)]
        if voided := [v for v in earlier if (origin := _origin(v, replies)) and origin.was_voided]:
            cause = _cause(Rule.ASSISTANT_TURN_CHANGED, voided[0].slot.path, rulings, replies, Part.CHAIN)
            cause.detail, cause.after_fallback = "thinking from before a `fallback` block was sent back", True
        else:
            cause = _cause(
                Rule.THINKING_RESTORED, _restored_path(earlier, first_broken), rulings, replies, Part.CHAIN
            )
        causes.append(cause)
    return causes


def _gap(judgement: Judgement, rulings: list[Ruling], replies: Replies) -> Cause:
    """It lies where the block is missing, which is before the block that fails."""
    failing, nodes = rulings[0], judgement.transcript.nodes
    missing = replies.origin(failing.binding.chain.last) if failing.binding else None
    turns = [node for node in nodes[: failing.slot.message + 1] if node.role == "assistant"]
    own = [node for node in turns if missing and node.turn_start == missing.node.turn_start]
    place, where = (own[0], "there") if own else (turns[-2:][0], "about there")
    cause = _cause(Rule.THINKING_GAP, f"messages.{place.index}", rulings, replies, Part.CHAIN)
    cause.detail = f"{failing.slot.path} was made after a block that is missing {where}"
    cause.restorable = True
    return cause


def _restored_path(earlier: list[Ruling], broken: Ruling) -> str:
    chained = [ruling for ruling in earlier if ruling.binding is None or ruling.binding.checked]
    predecessor = broken.binding.chain.last if broken.binding else b""
    came_between = predecessor and chained[-1].binding and chained[-1].binding.id != predecessor
    return chained[-1 if came_between else 0].slot.path
