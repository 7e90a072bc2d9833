"""From a judgement to its first causes: one for each independent edit, none for what follows from it."""

from collections import Counter

from msgspec import Struct

from prefixkeep.diagnosis import identity
from prefixkeep.diagnosis.edits import Edit, find_edits
from prefixkeep.ledger.originals import Origin, Origins
from prefixkeep.rules.binding import Basis
from prefixkeep.rules.judge import Flaw, Judgement, Part, Verdict, changed_url

_PLACES_PER_RULE = 5
_ROOT_RULES = ("history-summarized", "history-trimmed", "foreign-block")


class Cause(Struct):
    rule: str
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


def find_causes(judgement: Judgement, origins: Origins) -> list[Cause]:
    causes = _flaws(judgement)
    failing = judgement.failing
    if not failing:
        return causes
    by_part: dict[Part, list[Verdict]] = {}
    for verdict in failing:
        for part in verdict.parts:
            by_part.setdefault(part, []).append(verdict)
    run_broken = any(flaw is Flaw.RUN for flaw, _ in judgement.flaws)

    edits = _message_causes(judgement, by_part.get(Part.MESSAGES, []), origins)
    # Another conversation's block differs in every part, and a hoisted message changes two.
    explained = {Part.MESSAGES, Part.TURN, Part.CHAIN}
    if any(cause.rule == "foreign-block" for cause in edits):
        explained |= {Part.SYSTEM, Part.TOOLS}
    if any(cause.edit and cause.edit.hoisted for cause in edits):
        explained.add(Part.SYSTEM)
    found = []
    for part in (part for part in by_part if part not in explained):
        if part in (Part.SYSTEM, Part.TOOLS):
            found += _head_causes(judgement, part, by_part[part], origins)
        else:
            found.append(_part_cause(judgement, part, by_part[part], origins))
    found += edits
    if not run_broken:
        found += _chain_causes(judgement, by_part.get(Part.CHAIN, []), origins)

    first = next(iter(found + causes), None)
    if first is None:  # it follows from a block that this model does not read, so we cannot say more
        first = _cause("unexplained-mismatch", failing[0].slot.path, failing, origins)
        found.append(first)
    blamed = {block for cause in found for block in cause.blocks}
    first.blocks += [block for block in _ids(failing) if block not in blamed]
    return causes + found


def _ids(verdicts: list[Verdict]) -> list[bytes]:
    return [verdict.binding.id for verdict in verdicts if verdict.binding]


def _origin(verdict: Verdict, origins: Origins) -> Origin | None:
    return origins.of_block.get(verdict.binding.id) if verdict.binding else None


def _cause(
    rule: str, path: str, verdicts: list[Verdict], origins: Origins, part: Part | None = None
) -> Cause:
    inferred = all(verdict.binding and verdict.binding.basis is not Basis.RESPONSE for verdict in verdicts)
    origin = _origin(verdicts[0], origins) or _origin(verdicts[-1], origins)
    return Cause(rule, path, _ids(verdicts), part, origin, inferred=inferred)


def _flaws(judgement: Judgement) -> list[Cause]:
    rules = {Flaw.SIGNATURE: "bad-signature", Flaw.RUN: "thinking-run-broken", Flaw.TEXT: "replay-altered"}
    causes = [
        Cause(rules[flaw], slot.path, [slot.id_under(judgement.transcript.system)])
        for flaw, slot in judgement.flaws
    ]
    for cause in causes:
        if cause.rule == "replay-altered":
            cause.detail = "the text of a thinking block was edited; the API's documentation promises a 400"
    if field := judgement.altered_summary:
        detail = f"the `{field}` of the compaction block does not match its signature"
        causes.append(Cause("bad-signature", "messages.0.content.0", detail=detail))
    return causes


def _head_causes(judgement: Judgement, part: Part, verdicts: list[Verdict], origins: Origins) -> list[Cause]:
    """For `system` or `tools`: the change since the oldest block, and any other since the newest."""
    versions = [getattr(verdict.binding, part.value) for verdict in verdicts]
    newest = [verdict for verdict, version in zip(verdicts, versions, strict=True) if version == versions[-1]]
    older = [verdict for verdict, version in zip(verdicts, versions, strict=True) if version != versions[-1]]
    causes = [
        _cause(f"{part}-changed", part.value, group, origins, part) for group in (older, newest) if group
    ]
    transcript = judgement.transcript
    for cause in causes:
        if cause.origin and part is Part.SYSTEM:
            cause.subjects = identity.of_system(cause.origin.system, transcript.system)
        elif cause.origin:
            cause.subjects = identity.of_tools(cause.origin.tools, transcript.tools)
    return causes


def _part_cause(judgement: Judgement, part: Part, verdicts: list[Verdict], origins: Origins) -> Cause:
    slot, binding = verdicts[0].slot, verdicts[0].binding
    assert binding is not None
    if part is Part.LISTING:
        cause = _cause("tools-changed", "mcp_servers", verdicts, origins, part)
        cause.detail = "an MCP server now lists other tools"
    elif part is Part.MEDIA:
        path = changed_url(slot, binding, judgement.reader.fetched)
        cause = _cause("media-changed", path, verdicts, origins, part)
        cause.detail = "its URL now answers with other bytes"
    elif part is Part.SUMMARY:
        cause = _cause("history-summarized", "messages.0.content.0", verdicts, origins, part)
        cause.detail = _why_summary_fails(judgement, verdicts[0])
    else:
        cause = _nuance_cause(judgement, verdicts, origins)
    return cause


def _why_summary_fails(judgement: Judgement, verdict: Verdict) -> str:
    context, summary = verdict.slot.context, verdict.slot.context.summary
    if summary is None:
        return "this thinking was made behind a compaction block that is no longer sent"
    if not summary.keeps:
        return "the summary was written by a model that does not run the check"
    if context.first_kept_role in ("system", summary.last_role):
        return "the first kept message is a system message, or has the role of the last summarised one"
    if summary.system != judgement.transcript.system.digest:
        return "`system` was different on the compaction request"
    return "`tools` was different on a compaction request, or this thinking was made behind another summary"


def _nuance_cause(judgement: Judgement, verdicts: list[Verdict], origins: Origins) -> Cause:
    cause = _cause("message-changed", "messages", verdicts, origins, Part.NUANCE)
    cause.detail = (
        "only under --strict: messages were split or joined, or a `caller`, a default `clear_at` "
        "or a fallback marker differs"
    )
    earlier = {link.exact for link in cause.origin.link.chain()} if cause.origin else None
    links = judgement.transcript.links[: verdicts[0].slot.message + 1]
    if earlier and (link := next((link for link in links if link.role and link.exact not in earlier), None)):
        cause.path = f"messages.{link.index}"
        cause.rule = "assistant-turn-changed" if link.role == "assistant" else cause.rule
    return cause


def _message_causes(judgement: Judgement, verdicts: list[Verdict], origins: Origins) -> list[Cause]:
    """Explains the first and the last block. Explaining each would cost the square of the history."""
    if not verdicts:
        return []
    early, late = (_explain(judgement, verdict, origins) for verdict in (verdicts[0], verdicts[-1]))
    # The later block sees more: what is gone for the first may have moved behind it. But only the first
    # shows that a summary or another conversation is at the root.
    early = [
        cause
        for cause in early
        if cause.rule in _ROOT_RULES
        or not any(_overlap(cause, other) and other.rule != cause.rule for other in late)
    ]
    foreign = any(cause.rule == "foreign-block" for cause in early)
    causes = early + [
        cause for cause in late if not (foreign or any(_overlap(cause, other) for other in early))
    ]
    shared = _cause("message-changed", "messages", verdicts, origins, Part.MESSAGES)
    if not causes:
        shared.detail = (
            "the messages that this thinking was made behind were not seen here, so there is no diff"
        )
        return [shared]
    for cause in causes:
        cause.blocks, cause.inferred = shared.blocks, shared.inferred
    return causes


def _explain(judgement: Judgement, verdict: Verdict, origins: Origins) -> list[Cause]:
    origin, transcript = _origin(verdict, origins), judgement.transcript
    if origin is None:
        return []
    others = origins.answering.get(transcript.links[verdict.slot.message].turn_start) or []
    opens_another = bool(others) and all(r.conversation is not origin.reply.conversation for r in others)
    edits = find_edits(origin, transcript, verdict.slot, opens_another)
    counts: Counter[str] = Counter()
    causes = []
    for edit in edits:
        counts[edit.rule] += 1
        if counts[edit.rule] <= _PLACES_PER_RULE:
            about = identity.of_message(edit) if edit.rule == "message-changed" else frozenset()
            causes.append(Cause(edit.rule, edit.path, [], Part.MESSAGES, origin, edit, subjects=about))
    return causes


def _overlap(one: Cause, other: Cause) -> bool:
    return bool(one.edit and other.edit and not one.edit.touched.isdisjoint(other.edit.touched))


def _chain_causes(judgement: Judgement, verdicts: list[Verdict], origins: Origins) -> list[Cause]:
    if not verdicts:
        return []
    sent = set(_ids(judgement.verdicts))
    gaps = [v for v in verdicts if v.binding and v.binding.chain.last and v.binding.chain.last not in sent]
    causes = [_cause("thinking-gap", gaps[0].slot.path, gaps, origins, Part.CHAIN)] if gaps else []
    first_broken = next(verdict for verdict in judgement.verdicts if verdict.parts)
    if first_broken is verdicts[0] and (not gaps or gaps[0] is not first_broken):
        earlier = judgement.verdicts[: judgement.verdicts.index(first_broken)]
        if voided := [v for v in earlier if (origin := _origin(v, origins)) and origin.was_voided]:
            cause = _cause("assistant-turn-changed", voided[0].slot.path, verdicts, origins, Part.CHAIN)
            cause.detail = "thinking from before a `fallback` block was sent back"
        else:
            cause = _cause(
                "thinking-restored", _restored_path(earlier, first_broken), verdicts, origins, Part.CHAIN
            )
        causes.append(cause)
    return causes


def _restored_path(earlier: list[Verdict], broken: Verdict) -> str:
    chained = [verdict for verdict in earlier if verdict.binding is None or verdict.binding.checked]
    predecessor = broken.binding.chain.last if broken.binding else b""
    came_between = predecessor and chained[-1].binding and chained[-1].binding.id != predecessor
    return chained[-1 if came_between else 0].slot.path
