"""The fast way through a line that is our own or a bare request body: its messages are passed over once."""

from typing import Any

import msgspec
from msgspec import Raw

from prefixkeep.captures.documents import BROKEN_JSON
from prefixkeep.captures.formats.bodies import are_annotations, may_be_chat_body
from prefixkeep.captures.formats.pairs import ID_FIELDS
from prefixkeep.captures.formats.recorders import CAPTURE_VERSION, header_of
from prefixkeep.history.body import Body
from prefixkeep.history.parse import Parser
from prefixkeep.wire.call import Call, app_name


class _Line(Body, forbid_unknown_fields=True):
    request: Body | None = None
    response: dict[str, Any] | None = None
    status: int | None = None
    path: str | None = None
    time: str | None = None
    account: str | None = None
    app: Any = None
    version: int = CAPTURE_VERSION
    headers: Any = None


_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_FIELDS = frozenset(_Line.__struct_encode_fields__)
_MAX_ADDED = 64
_ABSENT = Raw(b"null")


class QuickLines:
    """Learns the fields that a log adds to its lines, so that one pass also shows what they hold."""

    def __init__(self, parser: Parser) -> None:
        self._shortcuts = parser.shortcuts
        self._added: dict[str, str] = {}  # by the attribute that takes each
        self._decoder = msgspec.json.Decoder(_Line)
        self.has_ids = False

    def call(self, data: bytes) -> Call | None:
        """Returns the line's call, or None if the line needs a closer look."""
        if b"{" not in data[:64]:
            return None
        try:
            line = self._shortcuts.decode(data, self._decode, lambda line: line.request or line)
        except (*BROKEN_JSON, ValueError):
            return None
        body = line.request or line
        if body.messages is None or line.version != CAPTURE_VERSION:
            return None
        if body is line and not self._is_whole_body(line):
            return None
        if not line.path and (may_be_chat_body(body) or "choices" in (line.response or ())):
            return None
        call = Call(body, line.response, line.status, line.path or "", line.time, line.account or "")
        if line.app is not None:
            call.app = app_name(line.app)
        if line.headers:
            call.user_agent = header_of(line.headers, "user-agent")
        return call

    def _is_whole_body(self, line: _Line) -> bool:
        return line.max_tokens is not None and (not self._added or are_annotations(self._additions(line)))

    def _additions(self, line: _Line) -> dict[str, Raw]:
        values = ((name, getattr(line, attribute)) for attribute, name in self._added.items())
        return {name: value for name, value in values if value is not _ABSENT}

    def _decode(self, data: bytes) -> _Line:
        try:
            return self._decoder.decode(data)
        except msgspec.ValidationError:
            fields = _decode_fields(data).keys()
            new = fields - _FIELDS - set(self._added.values())
            if not new or not fields & {"request", "max_tokens"} or len(self._added) + len(new) > _MAX_ADDED:
                raise
        added = {f"added_{number}": name for number, name in enumerate([*self._added.values(), *new])}
        shape = msgspec.defstruct(
            "Line", [(each, Raw, _ABSENT) for each in added], bases=(_Line,), rename=added
        )
        self.has_ids |= not new.isdisjoint(ID_FIELDS)
        self._added, self._decoder = added, msgspec.json.Decoder(shape)
        return self._decoder.decode(data)
