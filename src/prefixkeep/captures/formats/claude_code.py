"""Claude Code's transcripts, which show what the API said of a request, but not the request."""

from collections.abc import Iterator
from typing import Any

from prefixkeep.captures.formats.base import Format, Logged, first, text_at, unreadable
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.json_values import objects_in
from prefixkeep.wire.call import Call, Unchecked
from prefixkeep.wire.errors import about_thinking


class ClaudeCodeTranscript(Format):
    """A saved session, or what `--output-format stream-json` prints.

    Both lack what Claude Code adds to a request as it sends it, so only the API's word counts.
    """

    name = "Claude Code's transcripts and stream-json"
    lines_stand_alone = False
    takes_whole_file = True

    _reply: Logged | None = None  # each of its blocks has a line
    _has_replies = False

    def fits(self, record: Any) -> bool:
        if not isinstance(record, dict) or first(record, "message.parts") is not None:
            return False
        keys = record.keys()
        return {"sessionId", "isSidechain"} <= keys or {"session_id", "parent_tool_use_id", "type"} <= keys

    def read(self, record: Any, document: Any) -> Iterator[Logged]:
        time, kind = text_at(record, "timestamp") or None, first(record, "type")
        failed = (
            first(record, "isApiErrorMessage")
            or first(record, "subtype") == "api_error"
            or first(record, "message.model") == "<synthetic>"
        )
        if failed and (complaint := about_thinking(record)):
            refusal = {"error": {"message": f"{complaint.path}: {complaint.phrase}. {complaint.differs}"}}
            yield from self._flush()
            yield unreadable(Unchecked.TRANSCRIPT, "", Call(b"", refusal, 400, time=time))
        elif kind == "assistant" and not failed:
            reply_id = first(record, "message.id")
            if self._reply is None or self._reply.call.response["id"] != reply_id:
                yield from self._flush()
                call = Call(b"", {"id": reply_id, "input_transformations": []}, 200, time=time)
                self._reply = unreadable(Unchecked.TRANSCRIPT, text_at(record, "message.model"), call)
            drops: list[JSON] = self._reply.call.response["input_transformations"]
            said = objects_in(first(record, "message.input_transformations input_transformations"))
            drops += [entry for entry in said if entry not in drops]

    def finish(self) -> Iterator[Logged]:
        yield from self._flush()
        if not self._has_replies:
            yield unreadable(Unchecked.TRANSCRIPT, "")

    def _flush(self) -> Iterator[Logged]:
        if self._reply:
            yield self._reply
            self._reply, self._has_replies = None, True
