"""Stream events as bytes: server-sent events, and Bedrock's AWS event frames."""

import struct
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zlib import crc32

from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.wire.errors import about_thinking
from prefixkeep.wire.request import decode_json
from prefixkeep.wire.stream import assemble

_FRAME_HEADERS = b"".join(
    struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value)
    for name, value in (
        (b":event-type", b"chunk"),
        (b":content-type", b"application/json"),
        (b":message-type", b"event"),
    )
)


def to_sse(event: JSON) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event))


def to_aws_frame(event: JSON) -> bytes:
    payload = encode({"bytes": b64encode(encode(event)).decode()})
    lengths = struct.pack(">II", 16 + len(_FRAME_HEADERS) + len(payload), len(_FRAME_HEADERS))
    frame = lengths + struct.pack(">I", crc32(lengths)) + _FRAME_HEADERS + payload
    return frame + struct.pack(">I", crc32(frame))


def from_sse(data: bytes) -> Iterator[Any]:
    lines: list[bytes] = []
    for line in [*data.splitlines(), b""]:
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif lines and not line.strip():
            with suppress(Malformed):
                yield decode_json(b"\n".join(lines))
            lines = []


def from_aws_frames(data: bytes) -> Iterator[Any]:
    from botocore.eventstream import EventStreamBuffer, ParserError

    buffer = EventStreamBuffer()
    # botocore copies what remains after each frame, so it gets the data in pieces.
    with suppress(ParserError, ValueError, KeyError, TypeError, struct.error):
        for start in range(0, len(data), 16384):
            buffer.add_data(data[start : start + 16384])
            for frame in buffer:
                yield decode_json(b64decode(decode_json(frame.payload)["bytes"]))


def _bare_complaint(data: bytes) -> JSON | None:
    """Some gateways pass the API's error on as plain text, or inside a page."""
    text = data[:4096].decode(errors="replace")
    return {"error": {"message": text}} if about_thinking(text) else None


def read_response(data: bytes) -> Any:
    """A response body in any of its forms: JSON, a stream, or JSON Lines. None if it is none of them."""
    if data.startswith(b"\0"):  # the high byte of a frame's length
        return assemble(from_aws_frames(data))
    if not data.lstrip().startswith((b"{", b"[")):
        return assemble(from_sse(data)) or _bare_complaint(data)
    with suppress(Malformed):
        return decode_json(data)
    with suppress(Malformed):
        return [decode_json(line) for line in data.splitlines() if line.strip()]
    return None
