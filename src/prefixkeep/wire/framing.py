"""A response body, in whichever framing it travelled."""

from contextlib import suppress
from typing import Any

from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.wire.dialects.aws_frames import read_frames
from prefixkeep.wire.dialects.bedrock import from_chunks
from prefixkeep.wire.dialects.converse import CONVERSE
from prefixkeep.wire.dialects.messages import from_sse
from prefixkeep.wire.errors import about_thinking
from prefixkeep.wire.stream import assemble


def _bare_complaint(data: bytes) -> JSON | None:
    """Finds the API's error in plain text or in a page, as some gateways pass it on."""
    text = data[:4096].decode(errors="replace")
    return {"error": {"message": text}} if about_thinking(text) else None


def read_response(data: bytes) -> Any:
    """Reads a response body that is JSON, a stream or JSON Lines, and returns None for any other."""
    if data.startswith(b"\0"):  # the high byte of a frame's length
        frames = list(read_frames(data))
        return CONVERSE.assemble(frames) or assemble(from_chunks(frames))
    if not data.lstrip().startswith((b"{", b"[")):
        return assemble(from_sse(data)) or _bare_complaint(data)
    with suppress(Malformed):
        return decode_json(data)
    with suppress(Malformed):
        return [decode_json(line) for line in data.splitlines() if line.strip()]
    return None


class StreamEnd:
    """Notices a stream's last event. A client may act on it at once, before the connection closes."""

    _EVENT = b"\nevent: message_stop"

    def __init__(self) -> None:
        self._recent = b""

    def is_in(self, piece: bytes) -> bool:
        self._recent = self._recent[-len(self._EVENT) :] + piece
        return self._EVENT in self._recent
