"""Words each remedy as a sentence, in the terms of the request's own platform."""

import re
from collections import Counter

from prefixkeep.changes.change import Change, ChangeKind, How
from prefixkeep.changes.situation import Addition, Situation
from prefixkeep.changes.values import only_values_differ
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.edits import vanished_part
from prefixkeep.diagnosis.excerpts import text_of
from prefixkeep.findings import catalog
from prefixkeep.findings.catalog import RULES, Rule
from prefixkeep.findings.finding import Action, Remedy
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.judge import Difference
from prefixkeep.rules.platforms import Platform
from prefixkeep.support.text import show
from prefixkeep.wire import betas
from prefixkeep.wire.dialects.converse_content import write_message
from prefixkeep.wire.exchange import Exchange

_SHOWN_IN_FIX = 2000
_SCOPED = f'a system message with `"clear_at": "next_user_message"` (beta {betas.CLEAR_AT})'
_UNTRUSTED = "text that others can edit belongs in a tool result"
_SAME_EACH_TIME = (
    "make that message the same on every request: store it with its dates, ids and stand-ins, and put what "
    "is new in the newest message"
)
_KEEP = {
    Rule.SYSTEM_CHANGED: "keep `system` as first sent",
    Rule.TOOLS_CHANGED: "keep `tools` as first sent",
    Rule.CONTENT_INSERTED: "leave the history as it was",
}
_BY_HAND = {
    Rule.TOOLS_CHANGED: (
        "declare every tool from the first request on and keep it as it is; give a new version a new name"
    ),
    Rule.FIRST_MESSAGE_CHANGED: _SAME_EACH_TIME,
    Rule.MESSAGE_CHANGED: _SAME_EACH_TIME,
    Rule.CONTENT_REMOVED: "leave sent content in place, and say what no longer holds in a message at the end",
    Rule.HISTORY_TRIMMED: catalog.RAISE_LIMIT,
    Rule.HISTORY_SUMMARIZED: catalog.RAISE_LIMIT,
    Rule.SYSTEM_MESSAGE_MOVED: catalog.AS_USER_TEXT,
    Rule.THINKING_LOST: (
        'if a framework drops thinking whose text is empty, send `"display": "summarized"` in `thinking`'
    ),
}


def worded(remedies: list[Remedy], cause: Cause, exchange: Exchange, situation: Situation) -> list[Remedy]:
    """Gives each remedy its sentence, and puts its paths, fields and message into the client's format."""
    for rank, remedy in enumerate(remedies):
        if remedy.append and exchange.platform is Platform.CONVERSE:
            remedy.append = write_message(remedy.append)
        remedy.paths = [exchange.own_path(path) for path in remedy.paths]
        if remedy.append:  # it quotes the user's text, which has to stay as it is
            remedy.fix = _appending(remedy, cause.rule, is_first=rank == 0)
        else:
            sentence = _sentence(remedy, cause, exchange, situation)
            remedy.fix = re.sub(
                r"(?<=`)(thinking|tools)(?=`)", lambda name: exchange.own_path(name[0]), sentence
            )
            if remedy.action is Action.BY_HAND and _SCOPED in sentence:
                remedy.betas = [betas.CLEAR_AT]
        remedy.fields = _own_fields(remedy.fields, exchange)
    return remedies


def _own_fields(fields: JSON, exchange: Exchange) -> JSON:
    own: JSON = {}
    for name, value in fields.items():
        holder, _, inner = exchange.own_path(name).partition(".")
        own[holder] = own.get(holder, {}) | {inner: value} if inner else value
    return own


def _appending(remedy: Remedy, rule: Rule, *, is_first: bool) -> str:
    if not is_first:
        return "if your framework cannot send a system message, append that text as a user message"
    message = show(remedy.append)
    if len(message) > _SHOWN_IN_FIX:
        message = f"the message of {len(message):,} characters that `--format json` gives as `append`"
    keep = _KEEP.get(rule, "leave that message as first sent")
    declare = ", declare each new tool with `defer_loading: true`" if remedy.declare else ""
    needs = f" (beta {', '.join(remedy.betas)})" if remedy.betas else ""
    warning = f"; {_UNTRUSTED}" if rule is Rule.SYSTEM_CHANGED else ""
    return f"{keep}{declare}, and append {message}{needs}{warning}"


def _sentence(remedy: Remedy, cause: Cause, exchange: Exchange, situation: Situation) -> str:
    can_scope = situation.can_carry(Addition.SCOPED) and situation.model.heeds_reminders
    match remedy.action:
        case Action.PUT_BACK:
            return _putting_back(remedy, cause, can_scope)
        case Action.SEND_AS_RETURNED:
            return _sending_as_returned(cause)
        case Action.STRIP:
            what = "send the new content, and remove the thinking that it invalidates"
            if cause.change is None or cause.change.kind is ChangeKind.TURN_REBUILT:
                what = "remove the thinking that is now invalid"
            return f"{what}, once for each such change: {_span(remedy.paths)}"
        case Action.LEAVE_OUT:
            return f"leave {_span(remedy.paths)} out, from now on; {_why_left_out(cause)}"
        case Action.COMPACT:
            return catalog.COMPACT
        case Action.START_AFRESH:
            return catalog.START_AFRESH
        case Action.DROP_BLOCK:
            is_converse = exchange.platform is Platform.CONVERSE
            return catalog.DROP_BLOCK.format(
                field=exchange.own_path("thinking.block_binding.prefix_mismatch_behavior"),
                where=f", in `{exchange.own_path('anthropic_beta')}`" if is_converse else "",
            )
    return cause.fix or _by_hand(cause, situation, can_scope)


def _putting_back(remedy: Remedy, cause: Cause, can_scope: bool) -> str:
    keep = _KEEP.get(cause.rule)
    if remedy.fields:
        return f'{keep}; to forbid them for a request, send `tool_choice: {{"type": "none"}}`'
    if keep:
        return f"{keep}, to the letter: the change tells the model nothing new"
    is_text = cause.change is not None and all(item.type == "text" for item in cause.change.old)
    if cause.rule is Rule.SYSTEM_MESSAGE_MOVED:
        if can_scope and is_text and cause.how is not How.HOISTED:
            return f"leave each system message where it was first sent; send a repeated reminder as {_SCOPED}"
        return RULES[cause.rule].fix
    if cause.change and all(item.is_scoped for item in cause.change.old):
        return "leave a `clear_at` message in the history; once it is cleared, it costs no tokens"
    sentence = "store this content with the history, and send it again where it first stood, in its own role"
    return (
        f"{sentence}; a reminder in your own words can go as {_SCOPED}" if can_scope and is_text else sentence
    )


def _sending_as_returned(cause: Cause) -> str:
    if cause.after_fallback:
        return (
            "before the last `fallback` block of a turn, leave out thinking, `connector_text`, `tool_use` "
            "and unanswered `server_tool_use` blocks; send the rest as it came"
        )
    if cause.how in (How.MERGED, How.SPLIT):
        return (
            "send each reply back as it came, as one message, and then all results of its calls in the next"
        )
    return RULES[cause.rule].fix


def _why_left_out(cause: Cause) -> str:
    if cause.rule is Rule.THINKING_RESTORED:
        return "later thinking was made without it"
    if cause.not_claudes:
        return "Claude takes only thinking that it signed itself, and no other vendor's"
    return "the text of its turn can stay"


def _by_hand(cause: Cause, situation: Situation, can_scope: bool) -> str:
    offer, change = situation.offer, cause.change
    if cause.part is Difference.SUMMARY:
        return (
            "compact with a model that runs the check and with the same `system` and `tools`, and keep the "
            "turns that directly follow, starting with the other role"
        )
    if cause.part is Difference.LISTING:
        return f"send the beta {betas.MCP_LISTING} and send back the `mcp_tool_listing` block that pins it"
    if cause.how is How.OVERLAP:
        return "let each call end before the next one starts on the same history, or give each its own copy"
    if cause.how is How.TOOL_ROUNDS:
        clearing = f"; to save tokens, {catalog.LET_THE_API_CLEAR}" if offer.context_editing else ""
        return f"keep old tool calls and their results in the history{clearing}"
    match cause.rule:
        case Rule.UNEXPLAINED_MISMATCH if parts := _said_to_differ(cause.recorded or ""):
            return (
                f"keep {parts} as first sent, in your program and in any gateway; to see the edit, record "
                "the conversation from its first request, as close to the API as you can"
            )
        case Rule.SYSTEM_CHANGED:
            place = "add it to the newest user message, where it then stays"
            if can_scope:
                place = f"end each request with it, as {_SCOPED} that then stays in the history"
            return f"move the changing part out of `system`, and {place}; {_UNTRUSTED}"
        case Rule.CONTENT_REMOVED if cause.role == "system" and can_scope:
            return f"if it is meant for one request, send it as {_SCOPED}, and then leave it in place"
        case Rule.REPLAY_ALTERED | Rule.ASSISTANT_TURN_CHANGED if change:
            return (
                "if a filter changes replies, apply it only to what the user sees; if the model must not "
                "read the original again, send the filtered turn and remove the thinking from it on"
            )
        case Rule.TOOL_RESULT_CHANGED if change and _lost_a_note(change):
            reminder = f"; a reminder in your own words can go as {_SCOPED}" if can_scope else ""
            return f"store each result as first sent, with what you added to it{reminder}"
        case Rule.TOOL_RESULT_CHANGED if change and _is_made_anew(change):
            return "store each result as first sent, and send that copy; do not work it out again"
        case Rule.TOOL_RESULT_CHANGED if not offer.context_editing:
            return "shorten a result before you first send it"
        case Rule.MEDIA_CHANGED if not offer.remote_media:
            return "resize an image or a document before you first send it, and keep its bytes"
    return _BY_HAND.get(cause.rule, RULES[cause.rule].fix)


def _said_to_differ(recorded: str) -> str:
    """Returns the parts that a 400 names. `recorded` holds only sentences that we know."""
    return " and ".join(f"`{part}`" for part in ("system", "tools", "messages") if f"`{part}" in recorded)


def _lost_a_note(change: Change) -> bool:
    """Tells whether a result has lost only a tagged passage at one end, which the client had added."""
    gone = vanished_part(text_of(change.old[0]), text_of(change.new[0])) or ""
    return gone.startswith("<") and gone.endswith(">")


def _is_made_anew(change: Change) -> bool:
    """Tells whether a result says as much as it did, unlike one that was cleared or cut."""
    before, after = (
        "\n".join(map(text_of, side)).removeprefix("json: ") for side in (change.old, change.new)
    )
    old, new = (Counter(re.findall(r"\w+", text)) for text in (before, after))
    return only_values_differ(before, after) or (new.total() >= old.total() > 2 * (old - new).total())


def _span(paths: list[str]) -> str:
    if len(paths) <= 2:
        return " and ".join(paths) or "all of it"
    return f"{len(paths)} blocks, from {paths[0]} to {paths[-1]}"
