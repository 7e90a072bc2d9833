"""The API numbers the messages that it was sent. The client is told them by its own numbers."""

import re
from collections.abc import Sequence

import msgspec

from prefixkeep.history.body import decode_json
from prefixkeep.repair.rounds import Piece
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.prefix import Node
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.dialects.aws_frames import read_frames
from prefixkeep.wire.dialects.bedrock import BEDROCK, from_chunks

_PATH = lazy_regex(r"\bmessages\.(\d+)(?:\.content\.(\d+))?")
_ENTRIES = "input_transformations"


class Numbering:
    def __init__(self, sent: Sequence[Piece], own: Sequence[Node]) -> None:
        self._sent, self._own = sent, own

    def is_ours(self, error: str) -> bool:
        """Whether the error names a message that the client did not send."""
        places = [int(match[1]) for match in _PATH.finditer(error)]
        return any(place < len(self._sent) and self._sent[place].place is None for place in places)

    def in_error(self, body: bytes) -> bytes:
        text = body.decode("latin-1")
        return _PATH.sub(lambda match: self._own_path(match) or match[0], text).encode("latin-1")

    def in_message(self, data: bytes) -> bytes:
        """A whole reply, or the data of one event."""
        if _ENTRIES.encode() not in data:
            return data
        try:
            value = decode_json(data)
        except Malformed:
            return data
        return msgspec.json.encode(value) if self._renumber(value) else data

    def in_event(self, event: bytes) -> bytes:
        head, marker, data = event.partition(b"data:")
        changed = self.in_message(data.strip())
        return (
            event if changed == data.strip() else head + marker + b" " + changed + data[len(data.rstrip()) :]
        )

    def in_frame(self, frame: bytes) -> bytes:
        events = list(from_chunks(read_frames(frame)))
        return BEDROCK.frame(events[0]) if events and self._renumber(events[0]) else frame

    def _renumber(self, value: JSON) -> bool:
        holder = value.get("message", value) if isinstance(value, dict) else None
        entries = holder.get(_ENTRIES) if isinstance(holder, dict) else None
        if not (holder and entries and isinstance(entries, list)):
            return False
        holder[_ENTRIES] = [own for entry in entries if (own := self._own_entry(entry))]
        return True

    def _own_entry(self, entry: JSON) -> JSON | None:
        """None for a block that the client does not have."""
        match = _PATH.fullmatch(str(entry.get("path"))) if isinstance(entry, dict) else None
        if match is None:
            return entry
        path = self._own_path(match)
        return entry | {"path": path} if path and ".content." in path else None

    def _own_path(self, match: re.Match[str]) -> str | None:
        if int(match[1]) >= len(self._sent) or (piece := self._sent[int(match[1])]).place is None:
            return None
        block = next((each for each in piece.message.blocks if str(each.index) == match[2]), None)
        for link in self._own[piece.place :] if block else ():
            for own in link.message.blocks:
                if block and (own.digest, own.signature) == (block.digest, block.signature):
                    return f"messages.{link.index}.content.{own.index}"
        return f"messages.{piece.place}"


class Renumbering:
    """Passes a stream on event by event."""

    def __init__(self, numbering: Numbering, content_type: str) -> None:
        self._numbering, self._rest = numbering, b""
        self._frames = "amazon.eventstream" in content_type

    def feed(self, piece: bytes, is_last: bool) -> bytes:
        data, done = self._rest + piece, []
        while length := self._next_length(data):
            event, data = data[:length], data[length:]
            done.append(self._numbering.in_frame(event) if self._frames else self._numbering.in_event(event))
        self._rest = b"" if is_last else data
        return b"".join(done) + (data if is_last else b"")

    def _next_length(self, data: bytes) -> int:
        if self._frames:
            length = int.from_bytes(data[:4])
            return length if 4 < length <= len(data) else 0
        end = re.search(rb"\r?\n\r?\n", data)
        return end.end() if end else 0
