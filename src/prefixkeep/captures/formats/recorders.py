"""Where each recorder keeps the parts of an HTTP call. To read a new recorder, add a row."""

from base64 import b64decode
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

from prefixkeep.captures.formats.base import Format, Logged, first
from prefixkeep.captures.formats.bodies import is_request_body
from prefixkeep.history.body import MAX_REQUEST_BYTES
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.support.compression import compression_of, decompress_body
from prefixkeep.support.json_values import dict_or_empty
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.call import Call, app_name, encoded
from prefixkeep.wire.dialects.converse import CONVERSE
from prefixkeep.wire.framing import read_response
from prefixkeep.wire.routes import batch_of_results
from prefixkeep.wire.stream import assemble

CAPTURE_VERSION = 1


class Recorder(NamedTuple):
    """Each field holds dotted paths, of which the first that is present counts. "." is the entry."""

    name: str
    marker: str
    request: str = "request.body"
    response: str = "response.body"
    status: str = "response.status"
    url: str = "request.uri request.url request.path"
    time: str = ""
    account: str = ""


_CAPTURE = Recorder(
    "prefixkeep capture", "request.messages path", "request", "response", "status", "path", "time", "account"
)
_BARE = Recorder(
    "bare request bodies", "messages params.messages body.messages", "params body .", "response", "", url=""
)
RECORDERS = (
    Recorder(
        "HAR",
        "request.postData request.httpVersion",
        request="request.postData",
        response="response.content",
        time="startedDateTime",
    ),
    Recorder("httpmock", "when.method when.path", "when.body", "then.body", "then.status", "when.path"),
    Recorder("Braintrust", "request.body.kind", time="recordedAt"),
    Recorder(
        "cassetter", "request.body.type", "request.body.content", "response.body.content", time="recorded_at"
    ),
    Recorder("Ruby VCR", "request.body.string request.body.base64_string", status="response.status.code"),
    Recorder(
        "vcrpy (LangChain's too)",
        "request.parsed_body response.status.code",
        request="request.parsed_body request.body",
        response="response.parsed_body response.body response.content",
        status="response.status.code response.status_code",
    ),
    Recorder("go-vcr", "response.code", status="response.code"),
    Recorder(
        "SDK snapshot, claude-trace",
        "response.status_code",
        response="response.body response.body_raw response.content",
        status="response.status_code",
    ),
    Recorder(
        "opencode, claude-tap",
        "request.body request.method",
        response="response.sse_events response.body",
        time="timestamp",
    ),
    _CAPTURE,
    _BARE,
)
_ENTRY_LISTS = "interactions http_interactions log.entries records entries"
_METHOD = "request.method when.method"
_REQUEST_HEADERS, _RESPONSE_HEADERS = "request.headers when.header", "response.headers then.header"
_OTHER_METHODS = ("GET", "HEAD", "OPTIONS", "PUT", "PATCH", "DELETE", "CONNECT", "TRACE")
_CODING = lazy_regex("gzip|deflate|br|zstd")
_LAST_EVENT = lazy_regex(rb'"type": ?"(?:message_stop|error)".*}')
_BLOB, _BLOB_RECORD = "__claude_tap_blob_ref__", "__claude_tap_compact_record__"


class Recorded(Format):
    name = ", ".join(recorder.name for recorder in RECORDERS)

    def fits(self, record: Any) -> bool:
        return first(record, _BLOB_RECORD) is not None or _recorder_of(record) is not None

    def read(self, record: Any, document: Any) -> list[Logged]:
        if first(record, _BLOB_RECORD) is not None:
            record = _with_blobs(record.get("record"), first(document, "blobs"))
        recorder = _recorder_of(record)
        if recorder is None:
            raise Malformed("", "not a recorded request")
        return [_read_entry(record, recorder)]


def entries(document: Any) -> list[Any]:
    """Returns the entries of a document that holds many, or the document as the only one."""
    if isinstance(document, list):
        return document
    if isinstance(listed := first(document, _ENTRY_LISTS), list):
        return listed
    requests, responses = first(document, "requests"), first(document, "responses")
    if not isinstance(requests, list):
        return [document]
    if not isinstance(responses, list):
        return requests
    pairs = zip_longest(requests, responses[: len(requests)])
    return [{"request": request, "response": response} for request, response in pairs]


def _recorder_of(entry: Any) -> Recorder | None:
    recorder = next((row for row in RECORDERS if first(entry, row.marker) is not None), None)
    if recorder is _CAPTURE and "request" not in entry:
        recorder = _BARE
    if recorder is _BARE and not is_request_body(first(entry, _BARE.request)):
        return None
    return recorder


def _read_entry(entry: Any, recorder: Recorder) -> Logged:
    """Raises `Malformed` if the entry cannot be used."""
    if recorder is _CAPTURE and (version := entry.get("version", CAPTURE_VERSION)) != CAPTURE_VERSION:
        number = f" {version}" if isinstance(version, int) else ""
        raise Malformed("", f"capture format version{number} needs a newer prefixkeep")
    code, time = str(first(entry, recorder.status)), first(entry, recorder.time)
    status = int(code) if len(code) == 3 and code.isdecimal() else None
    url = str(first(entry, recorder.url) or "")
    if str(first(entry, _METHOD)).upper() in _OTHER_METHODS and not batch_of_results(url):
        return Logged(Call(b"", status=status))

    request = _unwrapped(first(entry, recorder.request), first(entry, _REQUEST_HEADERS))
    headers = first(entry, _RESPONSE_HEADERS)
    bodies = [body for path in recorder.response.split() if (body := _unwrapped(first(entry, path), headers))]
    response = next(filter(None, (stored_response(body, status) for body in bodies)), None)
    call = Call(
        encoded(request or b""),
        response,
        status,
        url,
        time if isinstance(time, str) else None,
        str(first(entry, recorder.account) or ""),
        app=app_name(first(entry, "app")),
        user_agent=header_of(first(entry, f"{_REQUEST_HEADERS} headers"), "user-agent"),
    )
    raw = next((body for body in bodies if isinstance(body, bytes) and not body.isspace()), b"")
    return Logged(
        call,
        response_lost=bool(raw) and response is None,
        stream_open=raw.startswith((b"event:", b"data:")) and _opens_a_message_only(raw),
    )


def _unwrapped(body: Any, headers: Any) -> Any:
    """Takes a body out of the envelope and the encodings that recorders put around it."""
    if isinstance(body, dict) and "kind" in body and not body.keys() & {"messages", "type", "requests"}:
        body = _by_kind(body)
    if isinstance(body, dict) and not body.keys() & {"messages", "type", "requests"}:
        text = body.get("text") if body.get("encoding") == "base64" else None
        base64 = body.get("base64_string") or text
        body = next((body[key] for key in ("string", "text", "base64_string") if key in body), body)
        if isinstance(base64, str):
            with suppress(ValueError):  # Polly stores a list of chunks
                body = b"".join(map(b64decode, base64.split(",")))
    if isinstance(body, str):
        return body.encode()
    if not isinstance(body, bytes):
        return body
    # Some recorders redact the header, and some keep it beside a body that they have decoded.
    coding = ", ".join(_CODING.findall(header_of(headers, "content-encoding").lower()))
    return decompress_body(body, 2 * MAX_REQUEST_BYTES, coding or compression_of(body)) or body


def _by_kind(body: JSON) -> Any:
    """Returns a body in the form that Braintrust's recorder names. One in another file is left out."""
    if body["kind"] == "base64":
        return {"base64_string": body.get("value")}
    if isinstance(events := body.get("chunks"), list):
        return "".join(f"{event}\n\n" for event in events)
    return body.get("value")


def header_of(headers: Any, wanted: str) -> str:
    """Returns a header, from a mapping to values or lists of them, or from a list of names and values."""
    if isinstance(headers, list):
        headers = {str(first(header, "name")): first(header, "value") for header in headers}
    for name, value in dict_or_empty(headers).items():
        if str(name).lower() == wanted:
            return " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return ""


def stored_response(body: Any, status: int | None) -> Any:
    """Returns the response that a log keeps as text, as a list of events or as a value."""
    if isinstance(body, str):
        body = body.encode()
    if isinstance(body, bytes):
        response = read_response(body)
        if response is None and (status or 0) >= 400:
            with suppress(UnicodeDecodeError):  # a gateway's error may be any text
                return body.decode()
        return response
    if isinstance(body, list) and not any(first(item, "custom_id") for item in body):
        reply = assemble(first(event, "data .") for event in body) or CONVERSE.assemble(body)
        return reply or (body if (status or 0) >= 400 else None)
    return body


def _opens_a_message_only(stream: bytes) -> bool:
    return b"message_start" in stream[:200] and not _LAST_EVENT.search(stream[-2000:])


def _with_blobs(value: Any, blobs: Any) -> Any:
    if isinstance(value, list):
        return [_with_blobs(item, blobs) for item in value]
    if not isinstance(value, dict):
        return value
    if _BLOB not in value:
        return {key: _with_blobs(item, blobs) for key, item in value.items()}
    blob = dict_or_empty(blobs).get(str(first(value, f"{_BLOB}.hash")))
    if not isinstance(blob, dict):
        raise Malformed("", "a blob that it refers to is missing from the file")
    return blob.get("payload")
