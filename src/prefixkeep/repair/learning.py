"""Works out what is kept of an answer. It does no I/O."""

import secrets
from typing import Any

import msgspec
from msgspec.structs import replace

from prefixkeep.history.body import decode_json
from prefixkeep.repair.drafts import Draft
from prefixkeep.repair.records import SentRequest, StoredReply, key_of
from prefixkeep.repair.rounds import history_key, marks_in, turn_digests
from prefixkeep.rules.binding import bind_reply, bind_summary, first_model
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.echo import sendable
from prefixkeep.rules.judge import Validity
from prefixkeep.wire.exchange import known_transformations


def learn(draft: Draft, response: Any) -> tuple[StoredReply, list[bytes]] | None:
    """Returns the reply, and the keys that it is to be found by."""
    content = response.get("content") if isinstance(response, dict) else None
    if not (content and isinstance(content, list) and all(isinstance(block, dict) for block in content)):
        return None
    given, base = draft.given, draft.base
    recipient, tree = given.situation.recipient, given.readers.parser.tree
    reply_id = secrets.token_bytes(16)
    reply = StoredReply(reply_id, base.root if base else reply_id, {}, repaired=draft.changed)
    invalid = _invalid_paths(draft, response)
    if left_out := invalid + _changed_paths(draft):
        draft = draft.without(left_out)  # the answer's paths still refer to the draft that was sent
    judgement, find = draft.judgement, recipient.models.find
    model = first_model(recipient.model, bool(given.situation.body.fallbacks), response, find).on(
        recipient.platform
    )
    if content[0].get("type") == "compaction" and content[0].get("signature"):
        reply.summary = bind_summary(judgement.transcript, model, content[0])
        return reply, [key_of(str(content[0]["signature"]))]
    bound = bind_reply(judgement.prefix, content, model, find, child=tree.child)
    reply.bindings = {key_of(origin.slot.signature): origin.binding for origin in bound.origins}

    blocks, previous, request = sendable(content), given.rounds[-1], None
    if model.checks and recipient.model.checks and not (invalid and base):
        request = _paused_request(draft)
        if base and request:  # the client will keep both parts as one turn
            blocks = decode_json(request.reply)["content"] + blocks
            previous, reply.bindings = given.rounds[-2], base.bindings | reply.bindings
            reply.root = base.root if request.parent else reply_id
        else:
            request = draft.finished_record()
            if not base and (witness := given.known.newest_in(given.rounds)):
                request.witness = witness.id
    message = {"role": "assistant", "content": blocks}
    node = bound.node if blocks == content else tree.child(judgement.transcript.tail, message)
    digests = turn_digests([node.message])
    kinds = [block.type in THINKING_TYPES for block in node.message.blocks]
    reply.interleaved = False in kinds and any(kinds[kinds.index(False) :])
    reply.request = request and replace(request, reply=msgspec.json.encode(message), reply_digests=digests)
    # A stream that was broken off can end in thinking, which the client may keep.
    keys = [*(key for _, key in marks_in([node])), *reply.bindings, history_key(previous, digests)]
    return reply, list(dict.fromkeys(keys))


def _invalid_paths(draft: Draft, response: JSON) -> list[str]:
    """Returns the blocks that the API found invalid, which are no part of the history that we go on from."""
    entries = known_transformations(response) or []
    dropped = {entry.get("path") for entry in entries if entry["reason"] == Validity.PREFIX}
    return [
        ruling.slot.path
        for ruling in (draft.judgement.rulings if dropped else draft.judgement.flagged)
        if ruling.slot.path in dropped or ruling.validity is Validity.PREFIX
    ]


def _changed_paths(draft: Draft) -> list[str]:
    """Returns the blocks since the base whose prefix has changed, even if this model does not read them."""
    changed = (ruling.slot for ruling in draft.judgement.flagged if ruling.parts)
    return [slot.path for slot in changed if slot.message >= draft.first_new]


def _paused_request(draft: Draft) -> SentRequest | None:
    """Returns the base's request, if this one only hands its reply back for the model to go on."""
    request, last = draft.base.request if draft.base else None, draft.given.rounds[-1]
    if not (request and request.reply and request.end == last.number) or last.prompt or draft.stripped:
        return None
    return request if last.digests.visible == request.reply_digests.visible else None
