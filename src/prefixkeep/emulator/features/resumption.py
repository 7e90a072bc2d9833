"""Turns that stop early, and go on from a token."""

from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.signer import Signer
from prefixkeep.emulator.validation.outline import Outline
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.prefix import Node, Transcript
from prefixkeep.wire import betas
from prefixkeep.wire.errors import EXTRA_INPUT, ApiError
from prefixkeep.wire.exchange import Kind

_PAUSES = ("max_tokens", "server_timeout", "pause_turn")


def check_request(incoming: Incoming, transcript: Transcript, outline: Outline, signer: Signer) -> bool:
    """Tells whether the request continues a turn from its token."""
    config = incoming.body.resumption
    if config is None:
        return False
    if not betas.has_beta_since(incoming.betas, betas.RESUMPTION):
        raise ApiError(f"resumption: {EXTRA_INPUT}")
    if not isinstance(config, dict) or config.get("type") not in ("enabled", "disabled"):
        raise ApiError("resumption.type: Input should be 'enabled' or 'disabled'")
    token = config.get("token")
    if config["type"] == "disabled":
        if token is not None:
            raise ApiError(f"resumption.disabled.token: {EXTRA_INPUT}")
        return False
    if token is None:
        paused = outline.spoke == "assistant" and outline.last_block.endswith(("_tool_use", "_tool_result"))
        if paused and incoming.kind is not Kind.COUNT:
            message = "resumption.token: a paused turn can only be continued with its token"
            raise ApiError(message, code="resumption_token_required")
        return False
    then = signer.pause(token) if isinstance(token, str) else None
    if then is None:
        raise ApiError("resumption.token: invalid token", code="resumption_token_invalid")
    for field, digest in _place(transcript, transcript.tail).items():
        if then.get(field) != digest:
            raise ApiError(f"`{field}` differs from the paused request", code="resumption_request_changed")
    return True


def stop_details(
    incoming: Incoming, transcript: Transcript, reply: Node, stop_reason: str, signer: Signer
) -> JSON | None:
    if (incoming.body.resumption or {}).get("type") != "enabled" or stop_reason not in (*_PAUSES, "refusal"):
        return None
    awaits_results = any(block.type == "tool_use" for block in reply.message.blocks)
    if stop_reason == "refusal" or awaits_results or incoming.body.max_tokens == 0:
        return {"type": stop_reason, "resumption": {"type": "unavailable"}}
    token = signer.sign_pause(_place(transcript, reply))
    return {"type": stop_reason, "resumption": {"type": "available", "token": token}}


def _place(transcript: Transcript, tail: Node) -> dict[str, bytes]:
    return {"system": transcript.system.digest, "tools": transcript.tools.digest, "messages": tail.digest}
