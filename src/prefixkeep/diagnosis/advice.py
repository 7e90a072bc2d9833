"""Words a cause as a finding, and each remedy as a sentence."""

import re
from collections import Counter
from functools import cached_property

from msgspec.structs import replace

from prefixkeep.changes.change import Change, How, Kind
from prefixkeep.changes.plan import for_recurrence
from prefixkeep.changes.prompts import keeps_every_line
from prefixkeep.changes.repair_rules import RepairRules
from prefixkeep.changes.situation import Addition, Situation
from prefixkeep.changes.values import only_values_differ
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.excerpts import text_of
from prefixkeep.diagnosis.places import Place
from prefixkeep.diagnosis.remedies import Remedies
from prefixkeep.findings.catalog import RULES, Rule, Severity
from prefixkeep.findings.finding import Action, Finding, Remedy
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.judge import Judgement, Part
from prefixkeep.rules.platforms import Offer, Platform
from prefixkeep.support.text import show
from prefixkeep.wire import betas
from prefixkeep.wire.dialects.converse_content import write_message
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.exchange import Kind as CallKind

_SHOWN_IN_FIX = 2000
_RECURRING = (Rule.HISTORY_TRIMMED, Rule.HISTORY_SUMMARIZED, Rule.TOOL_RESULT_CHANGED)
_FALLBACK = (
    "before the last `fallback` block of a turn, leave out thinking, `connector_text`, `tool_use` and "
    "unanswered `server_tool_use` blocks; send the rest as it came"
)
_SOUND_SUMMARY = (
    "compact with a model that runs the check and with the same `system` and `tools`, and keep the turns "
    "that directly follow, starting with the other role; or remove the thinking from the kept turns"
)
_SAME_EACH_TIME = (
    "make that message the same on every request: work out its dates, ids and stand-ins once, and store it"
)
_SAME_RESULT = "store each result as first sent, and send that copy; do not work out its values or form again"
_RAISE_LIMIT = "if a framework does this, turn its window or summary off, or raise its limit"
_SCOPED = f'a system message with `"clear_at": "next_user_message"` (beta {betas.CLEAR_AT})'
_UNTRUSTED = "text that others can edit belongs in a tool result"
_MOVE_OUT = (
    f"move the changing part out of `system`, and end each request with it, as {_SCOPED} that then stays in "
    f"the history; {_UNTRUSTED}"
)
_MOVE_TO_USER = (
    "move the changing part out of `system`, and add it to the newest user message, where it then stays; "
    f"{_UNTRUSTED}"
)
_FILTER_FIRST = (
    "if a filter changes replies, apply it only to what the user sees; if the model must not read the "
    "original again, send the filtered turn and remove its thinking and all later thinking"
)
_BY_HAND = {
    Rule.TOOLS_CHANGED: (
        "declare every tool from the first request on and keep it as it is; give a new version a new name"
    ),
    Rule.FIRST_MESSAGE_CHANGED: _SAME_EACH_TIME,
    Rule.MESSAGE_CHANGED: _SAME_EACH_TIME,
    Rule.CONTENT_REMOVED: "leave sent content in place, and say what no longer holds in a message at the end",
    Rule.HISTORY_TRIMMED: _RAISE_LIMIT,
    Rule.HISTORY_SUMMARIZED: _RAISE_LIMIT,
    Rule.SYSTEM_MESSAGE_MOVED: (
        "if your framework cannot send a system message, put that text in the newest user message"
    ),
    Rule.THINKING_LOST: (
        'if a framework drops thinking whose text is empty, send `"display": "summarized"` in `thinking`'
    ),
}
_KEEP = {
    Rule.SYSTEM_CHANGED: "keep `system` as first sent",
    Rule.TOOLS_CHANGED: "keep `tools` as first sent",
    Rule.CONTENT_INSERTED: "leave the history as it was",
}
_HOW = {
    How.MERGED: "several assistant turns were merged into one, and what stood between them now follows it",
    How.SPLIT: "one assistant turn was split into several",
    How.HOISTED: "it is now part of the top-level `system`",
    How.TOOL_ROUNDS: "tool calls and their results were taken out",
    How.OVERLAP: "two calls overlapped on one history, so a reply was made without what the other added",
}


def describe(cause: Cause, source: str, index: int, model: str) -> Finding:
    entry = RULES[cause.rule]
    finding = Finding(entry.name, entry.severity, source, [index], cause.path, title=entry.title, model=model)
    finding.detail = cause.detail or (_detail(cause.rule, cause.change) if cause.change else None)
    finding.inferred = cause.inferred
    finding.advise([Remedy(Action.BY_HAND, entry.fix)])
    return finding


class Adviser:
    """Gives the findings of one request their effect and their remedies.

    A finding's diff and its remedies describe its first request, unless a later one is the first that the
    repair cannot cure.
    """

    def __init__(
        self, exchange: Exchange, judgement: Judgement, rules: RepairRules, causes: list[Cause]
    ) -> None:
        self._exchange, self._judgement, self._rules, self._causes = exchange, judgement, rules, causes
        self._advised: set[Finding] = set()

    @cached_property
    def _remedies(self) -> Remedies:
        return Remedies(self._exchange, self._judgement, self._rules)

    def advise(self, finding: Finding, cause: Cause, places: list[Place], is_new: bool) -> None:
        exchange, newest = self._exchange, b"".join(cause.blocks[-1:])
        is_first = finding not in self._advised
        finding.word_effect(outcome(cause, self._judgement, exchange))
        if not is_new and not (cause.since_last_reply and (newest != finding.newest_block or not is_first)):
            return  # blocks go on failing, but nothing more has changed
        self._advised.add(finding)
        finding.newest_block = newest
        if is_new and is_first:
            finding.repairable = self._is_cured(finding, cause) and not self._is_stripped_anyway(cause)
            self._give_remedies(finding, cause)
        elif finding.repairable and not (self._is_cured(finding, cause) or _is_bystander(cause, places)):
            finding.repairable = False
            self._give_remedies(finding, cause)
            if excerpts := [
                replace(p.excerpt, path=exchange.own_path(p.excerpt.path)) for p in places if p.excerpt
            ]:
                finding.changes, finding.before, finding.after = (
                    excerpts,
                    excerpts[0].before,
                    excerpts[0].after,
                )
        if not is_new:
            finding.advise(for_recurrence(finding.remedies))

    def _is_cured(self, finding: Finding, cause: Cause) -> bool:
        size = self._remedies.repair_size(cause)
        finding.appended += size or 0
        return size is not None and finding.appended <= self._remedies.situation.budget

    def _is_stripped_anyway(self, cause: Cause) -> bool:
        """Tells whether another edit of this request, which has no cure, costs the same thinking."""
        return any(
            other is not cause
            and other.since_last_reply
            and RULES[other.rule].severity is Severity.ERROR
            and self._remedies.repair_size(other) is None
            for other in self._causes
        )

    def _give_remedies(self, finding: Finding, cause: Cause) -> None:
        finding.advise(_advise(cause, self._remedies, self._exchange))
        finding.needs_rule = not finding.repairable and self._remedies.needs_rule(cause)


def _is_bystander(cause: Cause, places: list[Place]) -> bool:
    """Tells whether it is other lines of the prompt that take something out, and not these."""
    takers = [place for place in cause.places if not keeps_every_line(place.old_lines, place.new_lines)]
    return cause.rule is Rule.SYSTEM_CHANGED and bool(takers) and not any(place in places for place in takers)


def _advise(cause: Cause, remedies: Remedies, exchange: Exchange) -> list[Remedy]:
    advised = remedies.of(cause)
    for position, remedy in enumerate(advised):
        if remedy.append and exchange.platform is Platform.CONVERSE:
            remedy.append = write_message(remedy.append)
        remedy.paths = [exchange.own_path(path) for path in remedy.paths]
        remedy.fix = _sentence(remedy, cause, advised[:position], exchange, remedies.situation)
        remedy.fields = _own_fields(remedy.fields, exchange)
    return advised


def _own_fields(fields: JSON, exchange: Exchange) -> JSON:
    own: JSON = {}
    for name, value in fields.items():
        holder, _, inner = exchange.own_path(name).partition(".")
        own[holder] = own.get(holder, {}) | {inner: value} if inner else value
    return own


def outcome(cause: Cause, judgement: Judgement, exchange: Exchange) -> str:
    """What happens to the blocks that it harms. `{blocks}` stands for their count."""
    if cause.rule in (Rule.BAD_SIGNATURE, Rule.THINKING_RUN_BROKEN):
        return "a 400 on every account, also under `drop_block`"
    if cause.rule is Rule.THINKING_LOST:
        return "{blocks} lost; no error, but the model has to work its reasoning out again"
    if cause.rule in (Rule.MODEL_SWITCH, Rule.ACCOUNT_SWITCH) and cause.blocks:
        certain = cause.rule is Rule.MODEL_SWITCH or judgement.recipient.same_account or cause.recorded
        return "{blocks} dropped without an error" + ("" if certain else ", unless both keys are one account")
    if RULES[cause.rule].severity is not Severity.ERROR:
        return ""
    behavior = exchange.request.behavior
    if behavior == "drop_block" or (behavior is None and exchange.kind is CallKind.BATCH):
        return "{blocks} invalid; dropped, so the model loses that reasoning"
    if behavior == "error" or judgement.recipient.model.always_enforces:
        return "{blocks} invalid; a 400 on every account"
    return "{blocks} invalid; a 400, or reasoning about content that has changed"


def _detail(rule: Rule, edit: Change) -> str | None:
    if edit.how is How.REORDERED or (edit.kind is Kind.MOVED and not edit.how):
        return f"moved from {edit.old[0].path} to {edit.new[0].path}"
    if rule in (Rule.HISTORY_TRIMMED, Rule.HISTORY_SUMMARIZED) and edit.old:
        first, last = edit.old[0].message, edit.old[-1].message
        return f"{last - first + 1} earlier messages are gone" if last > first else None
    return _HOW.get(edit.how)


def _sentence(remedy: Remedy, cause: Cause, earlier: list[Remedy], exchange: Exchange, now: Situation) -> str:
    can_scope = now.can_carry(Addition.SCOPED) and now.model.heeds_reminders
    match remedy.action:
        case Action.APPEND:
            return _appending(remedy, cause.rule, earlier)
        case Action.PUT_BACK:
            return _in_own_terms(
                _putting_back(remedy, cause.rule, can_scope and cause.role == "user"), exchange
            )
        case Action.SEND_AS_RETURNED:
            return _FALLBACK if cause.after_fallback else RULES[cause.rule].fix
        case Action.STRIP:
            stale = _span(remedy.paths)
            when = "once for each such change" if cause.rule in _RECURRING else "once"
            return f"send the new content, and remove the thinking that it invalidates, {when}: {stale}"
        case Action.LEAVE_OUT:
            return f"leave {_span(remedy.paths)} out, from now on; {_why_left_out(cause)}"
        case Action.COMPACT:
            return RULES[cause.rule].fix
        case Action.START_AFRESH:
            return "replace the whole history with one summary, and keep no turn behind it"
        case Action.DROP_BLOCK:
            field = exchange.own_path("thinking.block_binding.prefix_mismatch_behavior")
            is_converse = exchange.platform is Platform.CONVERSE
            where = f", in `{exchange.own_path('anthropic_beta')}`" if is_converse else ""
            return (
                f'set `{field}` to "drop_block" (beta {remedy.betas[0]}{where}); '
                "each cut then costs the model its reasoning, and the cache from there on"
            )
    return _in_own_terms(_by_hand(cause, now.offer, can_scope), exchange)


def _in_own_terms(sentence: str, exchange: Exchange) -> str:
    """For our own words only, not for a sentence that quotes the user's."""
    return re.sub(r"(?<=`)(thinking|tools)(?=`)", lambda name: exchange.own_path(name[0]), sentence)


def _appending(remedy: Remedy, rule: Rule, earlier: list[Remedy]) -> str:
    message = show(remedy.append)
    if len(message) > _SHOWN_IN_FIX:
        message = f"the message of {len(message):,} characters that `--format json` gives as `append`"
    keep = _KEEP.get(rule, "leave that message as first sent")
    keep += ", declare each new tool with `defer_loading: true`" if remedy.declare else ""
    sentence = f"{keep}, and append {message}" + (
        f" (beta {', '.join(remedy.betas)})" if remedy.betas else ""
    )
    if rule is Rule.SYSTEM_CHANGED:
        sentence += f"; {_UNTRUSTED}"
    return f"if your framework cannot send a system message, {sentence}" if earlier else sentence


def _putting_back(remedy: Remedy, rule: Rule, can_scope: bool) -> str:
    if remedy.fields:
        return (
            'keep `tools` as first sent; to forbid them for a request, send `tool_choice: {"type": "none"}`'
        )
    if rule in _KEEP:
        return f"{_KEEP[rule]}, to the letter: the change tells the model nothing new"
    if rule is Rule.SYSTEM_MESSAGE_MOVED:
        return RULES[rule].fix
    sentence = "store this content with the history, and send it again where it first stood, in its own role"
    return f"{sentence}; a reminder in your own words can go as {_SCOPED}" if can_scope else sentence


def _why_left_out(cause: Cause) -> str:
    if cause.rule is Rule.THINKING_RESTORED:
        return "later thinking was made without it"
    if cause.unsigned:
        return "thinking without a signature, such as another vendor's, cannot be sent to Claude"
    return "the text of its turn can stay"


def _by_hand(cause: Cause, offer: Offer, can_scope: bool) -> str:
    if cause.rule is Rule.SYSTEM_CHANGED:
        return _MOVE_OUT if can_scope else _MOVE_TO_USER
    if cause.rule is Rule.CONTENT_REMOVED and cause.role == "system" and can_scope:
        return f"if it is meant for one request, send it as {_SCOPED}, and then leave it in place"
    if cause.rule in (Rule.REPLAY_ALTERED, Rule.ASSISTANT_TURN_CHANGED) and cause.change:
        return _FILTER_FIRST
    if cause.part is Part.SUMMARY:
        return _SOUND_SUMMARY
    if cause.part is Part.LISTING:
        return f"send the beta {betas.MCP_LISTING} and send back the `mcp_tool_listing` block that pins it"
    if cause.rule is Rule.TOOL_RESULT_CHANGED and cause.change and _is_made_anew(cause.change):
        return _SAME_RESULT
    if cause.rule is Rule.TOOL_RESULT_CHANGED and not offer.context_editing:
        return "shorten a result before you first send it"
    if cause.rule is Rule.MEDIA_CHANGED and not offer.remote_media:
        return "resize an image or a document before you first send it, and keep its bytes"
    return _BY_HAND.get(cause.rule, RULES[cause.rule].fix)


def _is_made_anew(edit: Change) -> bool:
    """The result says as much as it did, unlike one that was cleared or cut."""
    before, after = ("\n".join(map(text_of, side)).removeprefix("json: ") for side in (edit.old, edit.new))
    old, new = (Counter(re.findall(r"\w+", text)) for text in (before, after))
    return only_values_differ(before, after) or (new.total() >= old.total() > 2 * (old - new).total())


def _span(paths: list[str]) -> str:
    if len(paths) <= 2:
        return " and ".join(paths) or "all of it"
    return f"{len(paths)} blocks, from {paths[0]} to {paths[-1]}"
