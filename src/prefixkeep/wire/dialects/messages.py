"""The Messages API's own streams: server-sent events."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.wire.decoding import decode_json


def to_sse(event: JSON) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event))


def from_sse(data: bytes) -> Iterator[Any]:
    lines: list[bytes] = []
    for line in [*data.splitlines(), b""]:
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif lines and not line.strip():
            with suppress(Malformed):
                yield decode_json(b"\n".join(lines))
            lines = []
