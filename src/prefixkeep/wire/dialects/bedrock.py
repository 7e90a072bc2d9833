"""Bedrock's InvokeModel: a Messages body in AWS's envelopes."""

import struct
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zlib import crc32

from msgspec import Struct

from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.wire.decoding import decode_json


class _InvokeModel(Struct):
    body: str


class _CountInput(Struct, rename="camel"):
    invoke_model: _InvokeModel


class _BedrockCount(Struct):
    input: _CountInput


def unwrap_bedrock_count(data: bytes) -> bytes:
    wrapped = decode_json(data, _BedrockCount).input.invoke_model.body
    try:
        return b64decode(wrapped, validate=True)
    except ValueError:
        raise Malformed("input.invokeModel.body", "Input should be valid base64") from None


_FRAME_HEADERS = b"".join(
    struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value)
    for name, value in (
        (b":event-type", b"chunk"),
        (b":content-type", b"application/json"),
        (b":message-type", b"event"),
    )
)


def to_aws_frame(event: JSON) -> bytes:
    payload = encode({"bytes": b64encode(encode(event)).decode()})
    lengths = struct.pack(">II", 16 + len(_FRAME_HEADERS) + len(payload), len(_FRAME_HEADERS))
    frame = lengths + struct.pack(">I", crc32(lengths)) + _FRAME_HEADERS + payload
    return frame + struct.pack(">I", crc32(frame))


def from_aws_frames(data: bytes) -> Iterator[Any]:
    from botocore.eventstream import EventStreamBuffer, ParserError

    buffer = EventStreamBuffer()
    # botocore copies what remains after each frame, so it gets the data in pieces.
    with suppress(ParserError, ValueError, KeyError, TypeError, struct.error):
        for start in range(0, len(data), 16384):
            buffer.add_data(data[start : start + 16384])
            for frame in buffer:
                yield decode_json(b64decode(decode_json(frame.payload)["bytes"]))
