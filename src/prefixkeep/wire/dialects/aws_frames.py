"""AWS's event stream. A frame is two lengths and their checksum, headers, a payload and a checksum."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zlib import crc32

import msgspec

from prefixkeep.rules.canonical import JSON
from prefixkeep.wire.decoding import decode_json

_STRING = 7


def write_frame(name: str, payload: JSON, message_type: str = "event") -> bytes:
    named = {
        f":{message_type}-type": name,
        ":content-type": "application/json",
        ":message-type": message_type,
    }
    headers = b"".join(
        struct.pack(
            f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), _STRING, len(value), value.encode()
        )
        for key, value in named.items()
    )
    body = msgspec.json.encode(payload)
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = lengths + struct.pack(">I", crc32(lengths)) + headers + body
    return frame + struct.pack(">I", crc32(frame))


def read_frames(data: bytes) -> Iterator[dict[str, Any]]:
    """Each event or exception as `{name: payload}`, up to the first frame that is cut or damaged."""
    from botocore.eventstream import EventStreamBuffer, ParserError

    buffer = EventStreamBuffer()
    # botocore copies what remains after each frame, so it gets the data in pieces.
    with suppress(ParserError, ValueError, KeyError, TypeError, struct.error):
        for start in range(0, len(data), 16384):
            buffer.add_data(data[start : start + 16384])
            for frame in buffer:
                name = frame.headers.get(":event-type") or frame.headers.get(":exception-type", "")
                yield {name: decode_json(frame.payload)}
