"""The envelopes that CloudWatch Logs puts around a record, which may be of any format."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from prefixkeep.captures.formats.base import as_text, first, text_at
from prefixkeep.captures.formats.debug_log import tells_of_call
from prefixkeep.history.body import MAX_REQUEST_BYTES, decode_json
from prefixkeep.rules.canonical import Malformed
from prefixkeep.support.compression import decompress_body
from prefixkeep.support.regex import lazy_regex

_EXPORT_STAMP = lazy_regex(rb"\d{4}-\d\d-\d\dT[\d:.]+Z (?=\{|Permissions are)")
_JOINT = lazy_regex(rb'\}\{"messageType"')
_PERMISSION_CHECK = b"Permissions are correctly set"


def without_stamp(line: bytes) -> bytes:
    """Removes the time that an export to S3 puts before a line, and Bedrock's test of its access whole."""
    stamp = _EXPORT_STAMP.match(line)
    if stamp is None:
        return line
    return b"" if line.startswith(_PERMISSION_CHECK, stamp.end()) else line[stamp.end() :]


def joints_in(data: bytes) -> list[int]:
    """Returns where Firehose has joined a subscription's deliveries with no line break."""
    return [joint.start() + 1 for joint in _JOINT.finditer(data)]


def is_envelope(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    if "logEvents" in record or "@message" in record or text_at(record, "awslogs.data"):
        return True
    events = record.get("events")
    return _is_event(events[0] if isinstance(events, list) and events else record)


def contents(envelope: Any) -> Iterator[Any]:
    """Yields the JSON records inside, and a `Malformed` for each that is broken.

    Plain text is left out, unless it is a line of the SDK's debug log.
    """
    if packed := text_at(envelope, "awslogs.data"):
        try:
            envelope = decode_json(decompress_body(b64decode(packed), MAX_REQUEST_BYTES, "gzip"))
        except (ValueError, Malformed):
            yield Malformed("awslogs.data", "cannot be unpacked")
            return
    events = first(envelope, "logEvents events")
    for event in events if isinstance(events, list) else [envelope]:
        message = first(event, "message @message")
        if isinstance(message, dict):
            yield message
        elif isinstance(message, str) and message.lstrip().startswith("{"):
            try:
                yield decode_json(message.encode())
            except Malformed as error:
                yield error
        elif isinstance(message, str) and tells_of_call(as_text(message)):
            yield message


def _is_event(record: Any) -> bool:
    return (
        isinstance(first(record, "message"), str)
        and isinstance(record.get("timestamp"), int)
        and record.keys() <= {"timestamp", "message", "ingestionTime", "logStreamName", "eventId", "id"}
    )
