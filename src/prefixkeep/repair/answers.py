"""Makes an answer true for the client, who did not send the request that the API saw.

Paths get the client's own numbers, and thinking that we left out is listed as if the API had dropped it.
What the API reports of a context edit that only we asked for is taken out, since clients trip over it.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import msgspec

from prefixkeep.history.body import decode_json
from prefixkeep.repair.drafts import Draft
from prefixkeep.repair.rounds import Outgoing
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.judge import Validity
from prefixkeep.rules.prefix import Slot, Transcript
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.dialects.aws_frames import read_frames, write_frame
from prefixkeep.wire.dialects.bedrock import BEDROCK, from_chunks

_PATH = lazy_regex(r"\bmessages\.(\d{1,9})(?:\.content\.(\d{1,9}))?")
_EVENT_END = lazy_regex(rb"\r?\n\r?\n")
_ENTRIES = "input_transformations"
_EDITS = "context_management"
_CONVERSE_FIELDS = "additionalModelResponseFields"


class AnswerRewriter:
    def __init__(self, draft: Draft, own: Transcript, dropped: Sequence[Slot]) -> None:
        """`dropped` are the client's blocks to list, if it has asked for such a list."""
        self._draft, self._own = draft, own
        self._hides_edits = _EDITS in draft.fields and not draft.given.situation.body.context_management
        self._dropped = [
            {"type": "thinking_dropped", "path": slot.path, "reason": Validity.PREFIX.value}
            for slot in dropped
        ]

    def error(self, body: bytes) -> bytes:
        text = body.decode("latin-1")
        return _PATH.sub(lambda match: self._own_path(match) or match[0], text).encode("latin-1")

    def message(self, data: bytes) -> bytes:
        """Rewrites a whole reply, or the data of one event."""
        has_edits = self._hides_edits and _EDITS.encode() in data
        if not (has_edits or _ENTRIES.encode() in data or (self._dropped and b'"role"' in data)):
            return data
        try:
            value = decode_json(data)
        except Malformed:
            return data
        return msgspec.json.encode(value) if self._rewrite(value) else data

    def event(self, event: bytes) -> bytes:
        data = event.partition(b"data:")[2].strip()
        return event.replace(data, self.message(data), 1)

    def frame(self, frame: bytes) -> bytes:
        frames = list(read_frames(frame))
        if frames and "messageStop" in frames[0]:
            stop = frames[0]["messageStop"]
            return write_frame("messageStop", stop) if self._rewrite(stop) else frame
        events = list(from_chunks(frames))
        return BEDROCK.frame(events[0]) if events and self._rewrite(events[0]) else frame

    @cached_property
    def _sent(self) -> list[Outgoing]:
        return self._draft.sent()

    def _rewrite(self, value: JSON) -> bool:
        holder = value.get("message", value.get(_CONVERSE_FIELDS, value)) if isinstance(value, dict) else None
        if not isinstance(holder, dict):
            return False
        had_edits = self._hides_edits and holder.pop(_EDITS, None) is not None
        entries = holder.get(_ENTRIES, [] if holder.get("type") == "message" else None)
        if not isinstance(entries, list) or not (entries or self._dropped):
            return had_edits
        holder[_ENTRIES] = [*self._dropped, *filter(None, map(self._own_entry, entries))]
        return True

    def _own_entry(self, entry: JSON) -> JSON | None:
        """Returns None for a block that the client does not have."""
        match = _PATH.fullmatch(str(entry.get("path"))) if isinstance(entry, dict) else None
        if match is None:
            return entry
        path = self._own_path(match)
        return entry | {"path": path} if path and ".content." in path else None

    def _own_path(self, match: re.Match[str]) -> str | None:
        if int(match[1]) >= len(self._sent) or (piece := self._sent[int(match[1])]).place is None:
            return None
        block = next((each for each in piece.message.blocks if str(each.index) == match[2]), None)
        if block is None:
            return f"messages.{piece.place}"
        for node in self._own.nodes[piece.place :]:
            for own in node.message.blocks:
                if (own.digest, own.signature) == (block.digest, block.signature):
                    return f"messages.{node.index}.content.{own.index}"
        return f"messages.{piece.place}"


class StreamRewriter:
    """Passes a stream on event by event."""

    def __init__(self, rewriter: AnswerRewriter, content_type: str) -> None:
        self._rewriter, self._rest = rewriter, b""
        self._has_frames = "amazon.eventstream" in content_type

    def feed(self, piece: bytes, is_last: bool = False) -> bytes:
        data, start, done = self._rest + piece, 0, []
        while (end := self._event_end(data, start)) > start:
            rewrite = self._rewriter.frame if self._has_frames else self._rewriter.event
            done.append(rewrite(data[start:end]))
            start = end
        self._rest = b"" if is_last else data[start:]
        return b"".join(done) + (data[start:] if is_last else b"")

    def _event_end(self, data: bytes, start: int) -> int:
        if self._has_frames:
            length = int.from_bytes(data[start : start + 4])
            return start + length if 4 < length <= len(data) - start else 0
        end = _EVENT_END.search(data, start)
        return end.end() if end else 0
