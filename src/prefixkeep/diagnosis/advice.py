"""Words a cause as a finding: its diff, and the append-only replacement made of the user's own values."""

from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.edits import Edit, Unit, vanished_part
from prefixkeep.diagnosis.excerpts import block_difference
from prefixkeep.findings.catalog import RULES, Rule
from prefixkeep.findings.finding import Finding
from prefixkeep.ledger.originals import Origin
from prefixkeep.rules import appends, tools
from prefixkeep.rules.canonical import JSON, encode
from prefixkeep.rules.content import MCP, tool_name
from prefixkeep.rules.judge import Judgement, Part
from prefixkeep.rules.platforms import OFFERS, Platform
from prefixkeep.rules.prefix import Transcript
from prefixkeep.rules.tools import tool_addition, tool_removal
from prefixkeep.support.text import clip, difference, sentences, show
from prefixkeep.wire import betas

_SHOWN_IN_FIX = 400
_FALLBACK_FIX = (
    "before the last `fallback` block of a turn, leave out thinking, `connector_text`, `tool_use` and "
    "unanswered `server_tool_use` blocks; send the rest as it came"
)
_SUMMARY_FIX = (
    "compact with a model that runs the check and with the same `system` and `tools`, and keep the turns "
    "that directly follow, starting with the other role; or remove the thinking from the kept turns"
)
_STRIP_FIX = (
    "this platform has no on-demand compaction: remove the thinking from the turns that you keep, "
    "or replace the whole history with your summary"
)


def describe(cause: Cause, judgement: Judgement | None, source: str, index: int) -> Finding:
    rule = RULES[cause.rule]
    finding = Finding(rule.name, rule.severity, source, [index], cause.path, fix=rule.fix, title=rule.title)
    finding.detail, finding.inferred = cause.detail, cause.inferred
    if judgement is None:
        return finding
    recipient, transcript = judgement.recipient, judgement.transcript
    finding.model = recipient.model.id
    if cause.diff:
        finding.before, finding.after = (side or None for side in cause.diff)
    if cause.edit:
        _describe_edit(finding, cause.edit, cause.origin)
    elif cause.part in (Part.SYSTEM, Part.TOOLS) and cause.origin is None:
        finding.detail = "the request that this thinking answered was not seen here, so there is no diff"
    elif cause.part is Part.SYSTEM and cause.origin:
        _describe_system(finding, cause.origin, transcript)
    elif cause.part is Part.TOOLS and cause.origin:
        _describe_tools(finding, cause.origin, transcript, recipient.platform)
    elif cause.part is Part.LISTING:
        finding.fix = (
            f"send the beta {betas.MCP_LISTING} and send back the `mcp_tool_listing` block, which pins the "
            "list"
        )
    elif cause.part is Part.SUMMARY:
        finding.fix = _SUMMARY_FIX
    elif cause.part is Part.CHAIN and cause.rule == Rule.ASSISTANT_TURN_CHANGED:
        finding.fix = _FALLBACK_FIX
    if cause.rule.startswith("history-") and not OFFERS[recipient.platform].on_demand_compaction:
        finding.fix = _STRIP_FIX
    return finding


def _suggest(finding: Finding, keep: str, message: JSON, *needed: str) -> None:
    finding.append, finding.betas = message, list(needed)
    with_betas = f" (beta {', '.join(needed)})" if needed else ""
    finding.fix = f"{keep}, and append {clip(show(message), _SHOWN_IN_FIX)}{with_betas}"


def _news(before: str, after: str) -> str:
    """The sentences that tell a reader of `before` what `after` says."""
    old, new = sentences(before), sentences(after)
    known, current = set(old), set(new)
    if added := [sentence for sentence in new if sentence not in known]:
        return " ".join(added)
    removed = [sentence for sentence in old if sentence not in current]
    return f"This no longer applies: {' '.join(removed)}" if removed else ""


def _describe_system(finding: Finding, origin: Origin, transcript: Transcript) -> None:
    before, after = origin.system.text, transcript.system.text
    if news := _news(before, after):
        _suggest(finding, "keep `system` as first sent", appends.instruction(news))
    else:
        finding.fix = "keep `system` as first sent: the same blocks, in the same order, with the same spacing"
    if before == after:
        before, after = show(origin.system.blocks), show(transcript.system.blocks)
    finding.before, finding.after = (side or None for side in difference(before, after))


def _describe_tools(finding: Finding, origin: Origin, transcript: Transcript, platform: Platform) -> None:
    references = origin.slot.context.references
    old, new = origin.tools.bound(references), transcript.tools.bound(references)
    added, removed, changed = tools.difference(old, new)
    groups = {"added": added, "removed": removed, "changed": changed}
    finding.detail = (
        "; ".join(f"{verb} {clip(', '.join(names))}" for verb, names in groups.items() if names) or None
    )
    if added or removed:
        finding.before, finding.after = (
            side or None for side in difference(*(", ".join(sorted(t)) for t in (old, new)))
        )
    elif changed:
        finding.before, finding.after = difference(
            *(encode(each[changed[0]]).decode() for each in (old, new))
        )
    else:
        return
    if not new:
        finding.fix = (
            'keep `tools` as first sent; to forbid them for a request, send `tool_choice: {"type": "none"}`'
        )
        return

    declared = {tool_name(tool): tool for tool in transcript.tools.declared}
    inline = OFFERS[platform].inline_tools
    if changed and not inline:
        finding.fix = (
            "keep each tool as first sent; declare the new version under a new name, with `defer_loading: "
            "true`"
        )
        return
    blocks = [tool_removal(name) for name in removed]
    blocks += [tool_addition(name, declared[name] if inline else None) for name in added + changed]
    keep = (
        "keep `tools` as first sent"
        if inline or not added
        else "declare new tools with `defer_loading: true`"
    )
    needed = [betas.INLINE_TOOLS if inline else betas.TOOL_CHANGES]
    needed += [betas.MCP_LISTING] if any(name.startswith(MCP) for name in added + changed) else []
    _suggest(finding, keep, appends.instruction(blocks), *needed)


def _describe_edit(finding: Finding, edit: Edit, origin: Origin | None) -> None:
    finding.before, finding.after = block_difference(edit.old, edit.new)
    before, after = _plain_text(edit.old), _plain_text(edit.new)
    if edit.hoisted:
        finding.detail = "it is now part of the top-level `system`"
    elif edit.old and edit.new and edit.old[0].block.digest == edit.new[0].block.digest:
        finding.detail = f"moved from {edit.old[0].path} to {edit.new[0].path}"
        finding.before = finding.after = None
    elif edit.rule.startswith("history-") and edit.old:
        first, last = edit.old[0].link.index, edit.old[-1].link.index
        finding.detail = f"{last - first + 1} earlier messages are gone" if last > first else None
    elif (
        edit.rule in (Rule.FIRST_MESSAGE_CHANGED, Rule.MESSAGE_CHANGED)
        and after
        and (news := _news(before, after))
    ):
        role = edit.new[0].role
        _suggest(finding, "leave that message as first sent", {"role": role, "content": news})
    elif edit.rule == Rule.CONTENT_INSERTED and after:
        _suggest(finding, "leave the history as it was", {"role": edit.new[0].role, "content": after})
    elif edit.rule == Rule.CONTENT_REMOVED and not before:
        finding.fix = "leave sent content in place, and say what no longer holds in a message at the end"
    elif edit.rule == Rule.CONTENT_REMOVED:
        gone = vanished_part(before, after) or before
        reminder = appends.reminder(gone)
        _suggest(
            finding,
            "leave sent content in place; for a one-turn reminder, keep each copy",
            reminder,
            betas.CLEAR_AT,
        )
    elif edit.rule == Rule.ASSISTANT_TURN_CHANGED and origin:
        turn = (edit.new or edit.old)[0].link.message.blocks
        if edit.new and any(
            block.type == "fallback" and block.index > edit.new[0].block.index for block in turn
        ):
            finding.fix = _FALLBACK_FIX


def _plain_text(units: list[Unit]) -> str:
    """Their text, if that is all they are and the client wrote it."""
    if any(unit.block.type != "text" or unit.role == "assistant" for unit in units):
        return ""
    return "\n".join(unit.block.data["text"].strip() for unit in units)


def effect(finding: Finding, judgement: Judgement | None, behavior: str | None) -> str:
    if judgement is None:
        return ""
    blocks = f"{finding.blocks} thinking block{'' if finding.blocks == 1 else 's'}"
    if finding.rule in (Rule.BAD_SIGNATURE, Rule.THINKING_RUN_BROKEN):
        return "a 400 on every account, also under `drop_block`"
    if finding.rule == Rule.THINKING_LOST:
        return f"{blocks} lost; no error, but the model has to work its reasoning out again"
    if finding.rule in (Rule.MODEL_SWITCH, Rule.ACCOUNT_SWITCH) and finding.blocks:
        certain = finding.rule == Rule.MODEL_SWITCH or judgement.recipient.same_account or finding.recorded
        return f"{blocks} dropped without an error" + (
            "" if certain else ", unless both keys are one account"
        )
    if finding.severity != "error":
        return ""
    if (finding.recorded or "").startswith("400"):
        return f"{blocks} invalid; the API refused the request"
    if behavior == "drop_block":
        return f"{blocks} invalid; dropped, so the model loses that reasoning"
    if behavior == "error" or judgement.recipient.model.always_enforces:
        return f"{blocks} invalid; a 400 on every account"
    return f"{blocks} invalid; a 400 on new accounts, stale reasoning on old ones"
