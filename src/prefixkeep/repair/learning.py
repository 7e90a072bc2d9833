"""From an answer to what is kept of it. No I/O."""

import secrets
from typing import Any

from msgspec.structs import replace

from prefixkeep.history.body import decode_json
from prefixkeep.repair.plan import Plan, Question
from prefixkeep.repair.replies import Reply, View, signature_key
from prefixkeep.repair.rounds import plain_key, plain_keys
from prefixkeep.rules.binding import bind_reply, bind_summary, first_model
from prefixkeep.rules.canonical import JSON, encode
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.echo import echo
from prefixkeep.rules.judge import Validity
from prefixkeep.wire.exchange import known_transformations


def learn(question: Question, plan: Plan, response: Any) -> tuple[Reply, list[bytes]] | None:
    """The reply, and the keys that it is to be found by."""
    content = response.get("content") if isinstance(response, dict) else None
    if not (content and isinstance(content, list) and all(isinstance(block, dict) for block in content)):
        return None
    recipient, reading, base = question.recipient, question.reading, plan.base
    had_invalid = _leave_out_invalid(plan, response)
    judgement = plan.draft.judge(recipient) if had_invalid else plan.judgement
    model = first_model(recipient.model, bool(question.body.fallbacks), response, recipient.models.find).on(
        recipient.platform
    )
    reply_id = secrets.token_bytes(16)
    reply = Reply(reply_id, base.root if base else reply_id, {})
    blocks, history, view = _sendable(content), question.plain_keys[-1], None
    own = reading.parser.message(encode({"role": "assistant", "content": blocks}))
    if own.blocks and own.blocks[0].is_summary:
        reply.summary = bind_summary(judgement.transcript, model, content[0])
    else:
        bound = bind_reply(judgement.prefix, content, model, recipient.models.find)
        reply.bindings = {signature_key(each.slot.signature): each.binding for each in bound.origins}
    if model.checks and recipient.model.checks and not reply.summary and not (had_invalid and base):
        if base and (view := _paused_view(question, plan)):  # the client will keep both parts as one turn
            blocks = decode_json(view.reply)["content"] + blocks
            history, reply.bindings = plain_keys(question.rounds[:-1])[-1], base.bindings | reply.bindings
            reply.root = base.root if view.parent else reply_id
        else:
            view = plan.draft.view(base.id if base else b"", question.keep)
            if not base and (witness := question.known.newest_in(question.rounds)):
                view.witness = witness.id
    message = reading.parser.message(raw := encode({"role": "assistant", "content": blocks}))
    turn = reading.rounds.read((message,))
    kinds = [block.type in THINKING_TYPES for block in message.blocks]
    reply.interleaved = False in kinds and any(kinds[kinds.index(False) :])
    reply.view = view and replace(view, reply=raw, reply_marks=turn.marks)
    # A stream that was broken off can end in thinking, which the client may keep.
    return reply, list(dict.fromkeys([*turn.keys, *reply.bindings, plain_key(history, turn.marks)]))


def _leave_out_invalid(plan: Plan, response: JSON) -> bool:
    """What the API has found invalid is not part of the view that we go on from.

    Nor, at a fresh start, is what it would have found so, had this model read it.
    """
    entries = known_transformations(response) or []
    dropped = {entry.get("path") for entry in entries if entry["reason"] == Validity.PREFIX}
    invalid = [
        ruling.slot.path
        for ruling in (plan.judgement.rulings if dropped else plan.judgement.flagged)
        if ruling.slot.path in dropped
        or ruling.validity is Validity.PREFIX
        or (ruling.parts and not plan.base)
    ]
    if invalid:
        plan.draft.strip(invalid)
    return bool(invalid)


def _paused_view(question: Question, plan: Plan) -> View | None:
    """The base's view, if the request only hands its reply back for the model to go on."""
    view, last = plan.base.view if plan.base else None, question.rounds[-1]
    if view and view.reply and view.end == len(question.rounds) - 1 and not last.prompt:
        return (
            view if last.read.marks.visible == view.reply_marks.visible and not plan.draft.stripped else None
        )
    return None


def _sendable(content: list[JSON]) -> list[JSON]:
    """The API can return an empty text, or end in thinking, but takes neither back."""
    blocks = [block for block in echo(content) if block.get("type") != "text" or block.get("text")]
    while blocks and blocks[-1].get("type") in THINKING_TYPES:
        blocks.pop()
    return blocks
