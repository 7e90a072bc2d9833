"""The fast way through a line that is our own or a bare request body: its messages are passed over once."""

from typing import Any

import msgspec
from msgspec import Raw

from prefixkeep.captures.documents import BROKEN_JSON
from prefixkeep.captures.formats.bodies import are_annotations, may_be_chat_body
from prefixkeep.captures.formats.recorders import CAPTURE_VERSION
from prefixkeep.wire.call import Call
from prefixkeep.wire.request import Body
from prefixkeep.wire.skipping import Skipper


class _Line(Body):
    request: Body | None = None
    response: dict[str, Any] | None = None
    status: int | None = None
    path: str | None = None
    time: str | None = None
    account: str | None = None
    version: int = CAPTURE_VERSION
    headers: Any = None


class _FamiliarLine(_Line, forbid_unknown_fields=True):
    pass


_decode_familiar = msgspec.json.Decoder(_FamiliarLine).decode
_decode_any = msgspec.json.Decoder(_Line).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_FIELDS = frozenset(_Line.__struct_encode_fields__)


def quick_call(data: bytes, skipper: Skipper) -> Call | None:
    """None for a line that needs a closer look."""
    try:
        line = skipper.decode(data, _decode_line, lambda line: (line.request or line).messages)
    except BROKEN_JSON:
        return None
    body = line.request or line
    if body.messages is None or line.version != CAPTURE_VERSION:
        return None
    if body is line and line.max_tokens is None:
        return None
    if not line.path and (may_be_chat_body(body) or "choices" in (line.response or ())):
        return None
    return Call(body, line.response, line.status, line.path or "", line.time, line.account or "")


def _decode_line(data: bytes) -> _Line:
    try:
        return _decode_familiar(data)
    except msgspec.ValidationError:
        line = _decode_any(data)
        if line.request is None and line.messages is not None:
            others = {name: value for name, value in _decode_fields(data).items() if name not in _FIELDS}
            if not are_annotations(others):
                raise
        return line
