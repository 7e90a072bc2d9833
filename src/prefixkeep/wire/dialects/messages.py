"""The Messages API's own form, which the other dialects depart from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.wire import stream
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.paths import SAME_PATHS, Paths


class Refusal(NamedTuple):
    status: int
    body: JSON
    headers: dict[str, str]


class Dialect:
    """Reads the client's form into that of the Messages API, and writes answers in the client's form."""

    betas_in_body = False
    stream_type = "text/event-stream; charset=utf-8"
    request_id_header = "request-id"

    def is_other_vendor(self, model: str) -> bool:
        """Tells whether the id alone shows that a call is not for Claude."""
        return False

    def read_request(self, sent: bytes, kind: Kind) -> tuple[bytes, Paths]:
        return sent, SAME_PATHS

    def read_reply(self, response: Any) -> Any:
        return response

    def rewrite(self, sent: bytes, kind: Kind, change: Callable[[bytes], bytes]) -> bytes:
        """Changes the request inside any envelope. It stays in the client's form."""
        return change(sent)

    def with_beta(self, sent: bytes, kind: Kind, model: str, beta: str) -> bytes:
        """Adds a beta to a body that carries its betas. It raises `Malformed` if it cannot read it."""
        return sent

    def carried(self, content: list[JSON]) -> list[JSON]:
        """Returns a reply's blocks as far as they reach the client, and so can come back."""
        return content

    def write_reply(self, message: JSON, kind: Kind, sent: bytes) -> JSON:
        return message

    def events(self, reply: JSON, opening: JSON) -> Iterator[JSON]:
        return stream.to_events(reply, opening)

    def assemble(self, events: Iterable[Any]) -> JSON | None:
        return stream.assemble(events)

    def frame(self, event: JSON) -> bytes:
        return to_sse(event)

    def error_frame(self, error: ApiError, request_id: str) -> bytes:
        return to_sse(error.body(request_id))

    def refusal(self, error: ApiError, request_id: str | None = None) -> Refusal:
        return Refusal(error.status, error.body(request_id), {})

    def path(self, model: str, kind: Kind, streams: bool) -> str | None:
        """Returns the path to post to, or None where the platform decides it."""
        return None


MESSAGES = Dialect()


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
