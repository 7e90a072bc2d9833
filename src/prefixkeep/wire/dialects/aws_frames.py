"""AWS's event stream. A frame is two lengths and their checksum, headers, a payload and a checksum."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zlib import crc32

import msgspec

from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON

_PRELUDE, _OVERHEAD = 12, 16
_STRING = 7
# The size of a header's value, by its type. A value of any other type begins with its length.
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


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
    lengths = struct.pack(">II", _OVERHEAD + len(headers) + len(body), len(headers))
    frame = lengths + _checksum(lengths) + headers + body
    return frame + _checksum(frame)


def read_frames(data: bytes) -> Iterator[dict[str, Any]]:
    """Yields each event or exception as `{name: payload}`, up to the first damaged frame."""
    start = 0
    with suppress(ValueError, IndexError, struct.error):
        while start < len(data):
            length, header_length = struct.unpack_from(">II", data, start)
            frame = data[start : start + length]
            if len(frame) < max(length, _OVERHEAD) or frame[-4:] != _checksum(frame[:-4]):
                return
            headers = _string_headers(frame[_PRELUDE : _PRELUDE + header_length])
            name = headers.get(":event-type") or headers.get(":exception-type", "")
            yield {name: decode_json(frame[_PRELUDE + header_length : -4])}
            start += length


def _string_headers(data: bytes) -> dict[str, str]:
    """A header is its name's length, its name, its value's type and its value."""
    headers = {}
    while data:
        name, kind, data = data[1 : 1 + data[0]], data[1 + data[0]], data[2 + data[0] :]
        size = _FIXED_SIZES[kind] if kind in _FIXED_SIZES else 2 + int.from_bytes(data[:2])
        if kind == _STRING:
            headers[name.decode()] = data[2:size].decode()
        data = data[size:]
    return headers


def _checksum(data: bytes) -> bytes:
    return struct.pack(">I", crc32(data))
