"""Where each recorder keeps the parts of an HTTP call. To read a new format, add a row."""

import re
from base64 import b64decode
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.support.compression import compression_of, decompress_body
from prefixkeep.wire.call import Call
from prefixkeep.wire.framing import read_response
from prefixkeep.wire.request import MAX_REQUEST_BYTES
from prefixkeep.wire.routes import batch_of_results
from prefixkeep.wire.stream import assemble

CAPTURE_VERSION = 1


class Recorder(NamedTuple):
    """Each field holds dotted paths, of which the first that is present counts. "." is the entry."""

    name: str
    marker: str
    request: str
    response: str = ""
    status: str = ""
    url: str = "request.uri request.url request.path"
    time: str = ""
    account: str = ""


class Entry(NamedTuple):
    call: Call
    response_lost: bool  # a body is stored, and we cannot make it out
    stream_open: bool  # the stored stream stops before its last event


_CAPTURE = Recorder(
    "prefixkeep capture", "request.messages path", "request", "response", "status", "path", "time", "account"
)
RECORDERS = (
    Recorder(
        "HAR",
        "request.postData request.httpVersion",
        "request.postData",
        "response.content",
        "response.status",
        time="startedDateTime",
    ),
    Recorder("httpmock", "when.method when.path", "when.body", "then.body", "then.status", "when.path"),
    Recorder(
        "cassetter",
        "request.body.type",
        "request.body.content",
        "response.body.content",
        "response.status",
        time="recorded_at",
    ),
    Recorder(
        "Ruby VCR",
        "request.body.string request.body.base64_string",
        "request.body",
        "response.body",
        "response.status.code",
    ),
    Recorder(
        "vcrpy (LangChain's too)",
        "request.parsed_body response.status.code",
        "request.parsed_body request.body",
        "response.parsed_body response.body response.content",
        "response.status.code response.status_code",
    ),
    Recorder("go-vcr", "response.code", "request.body", "response.body", "response.code"),
    Recorder(
        "SDK snapshot, claude-trace",
        "response.status_code",
        "request.body",
        "response.body response.body_raw response.content",
        "response.status_code",
    ),
    Recorder(
        "opencode, claude-tap",
        "request.body request.method",
        "request.body",
        "response.sse_events response.body",
        "response.status",
        time="timestamp",
    ),
    _CAPTURE,
    Recorder("bare request bodies", "messages params.messages body.messages", "params body .", url=""),
)
_ENTRY_LISTS = "interactions http_interactions log.entries records"
_METHOD = "request.method when.method"
_REQUEST_HEADERS, _RESPONSE_HEADERS = "request.headers when.header", "response.headers then.header"
_OTHER_METHODS = ("GET", "HEAD", "OPTIONS", "PUT", "PATCH", "DELETE", "CONNECT", "TRACE")
_CODING = re.compile("gzip|deflate|br|zstd")
_LAST_EVENT = re.compile(rb'"type": ?"(?:message_stop|error)".*}')
_BLOB, _BLOB_RECORD = "__claude_tap_blob_ref__", "__claude_tap_compact_record__"

FORMATS = ", ".join(recorder.name for recorder in RECORDERS)


def entries(document: Any) -> list[Any]:
    """The entries of a document that holds many, or the document as the only one."""
    if isinstance(document, list):
        return document
    if isinstance(listed := _first(document, _ENTRY_LISTS), list):
        return listed
    requests, responses = _first(document, "requests"), _first(document, "responses")
    if not isinstance(requests, list):
        return [document]
    if not isinstance(responses, list):
        return requests
    padded = responses + [None] * len(requests)
    return [
        {"request": request, "response": response}
        for request, response in zip(requests, padded, strict=False)
    ]


def read_entry(entry: Any, document: Any) -> Entry | None:
    """None if no recorder fits. Raises `Malformed` if one does and the entry cannot be used."""
    if _first(entry, _BLOB_RECORD) is not None:
        entry = _with_blobs(entry.get("record"), _first(document, "blobs"))
    recorder = next((row for row in RECORDERS if _first(entry, row.marker) is not None), None)
    if recorder is None:
        return None
    if recorder is _CAPTURE:
        if "request" not in entry:
            return None
        check_version(entry.get("version", CAPTURE_VERSION))
    code, time = str(_first(entry, recorder.status)), _first(entry, recorder.time)
    status = int(code) if len(code) == 3 and code.isdecimal() else None
    url = str(_first(entry, recorder.url) or "")
    if str(_first(entry, _METHOD)).upper() in _OTHER_METHODS and not batch_of_results(url):
        return Entry(Call(b"", status=status), response_lost=False, stream_open=False)

    request = _unwrapped(_first(entry, recorder.request), _first(entry, _REQUEST_HEADERS))
    headers = _first(entry, _RESPONSE_HEADERS)
    bodies = [
        body for path in recorder.response.split() if (body := _unwrapped(_first(entry, path), headers))
    ]
    response = next(filter(None, (_response(body, status) for body in bodies)), None)
    call = Call(
        request if isinstance(request, bytes) else msgspec.json.encode(request) if request else b"",
        response,
        status,
        url,
        time if isinstance(time, str) else None,
        str(_first(entry, recorder.account) or ""),
    )
    raw = next((body for body in bodies if isinstance(body, bytes) and not body.isspace()), b"")
    return Entry(
        call,
        response_lost=bool(raw) and response is None,
        stream_open=raw.startswith((b"event:", b"data:")) and _opens_a_message_only(raw),
    )


def check_version(version: Any) -> None:
    if version != CAPTURE_VERSION:
        number = f" {version}" if isinstance(version, int) else ""
        raise Malformed("", f"capture format version{number} needs a newer prefixkeep")


def _first(value: Any, paths: str) -> Any:
    for path in paths.split():
        found = value
        for key in filter(None, path.split(".")):
            found = found.get(key) if isinstance(found, dict) else None
        if found is not None:
            return found
    return None


def _unwrapped(body: Any, headers: Any) -> Any:
    """Takes a body out of the envelope and the encodings that recorders put around it."""
    if isinstance(body, dict) and not body.keys() & {"messages", "type", "requests"}:
        encoded = body.get("base64_string") or (
            body.get("text") if body.get("encoding") == "base64" else None
        )
        body = next((body[key] for key in ("string", "text", "base64_string") if key in body), body)
        if isinstance(encoded, str):
            with suppress(ValueError):  # Polly stores a list of chunks
                body = b"".join(map(b64decode, encoded.split(",")))
    if isinstance(body, str):
        return body.encode()
    if not isinstance(body, bytes):
        return body
    # Some recorders redact the header, and some keep it beside a body that they have decoded.
    coding = _content_encoding(headers) or compression_of(body)
    return decompress_body(body, 2 * MAX_REQUEST_BYTES, coding) or body


def _content_encoding(headers: Any) -> str:
    """Headers are a mapping to a value or a list of values, or a list of names and values."""
    if isinstance(headers, list):
        headers = {str(_first(header, "name")): _first(header, "value") for header in headers}
    for name, value in headers.items() if isinstance(headers, dict) else ():
        if name.lower() == "content-encoding":
            return ", ".join(_CODING.findall(str(value).lower()))
    return ""


def _response(body: Any, status: int | None) -> Any:
    if isinstance(body, bytes):
        response = read_response(body)
        if response is None and (status or 0) >= 400:
            with suppress(UnicodeDecodeError):  # a gateway's error may be any text
                return body.decode()
        return response
    if isinstance(body, list) and not any(_first(item, "custom_id") for item in body):
        return assemble(_first(event, "data .") for event in body) or (body if (status or 0) >= 400 else None)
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
    key = str(_first(value, f"{_BLOB}.hash"))
    blob: JSON | None = blobs.get(key) if isinstance(blobs, dict) else None
    if not isinstance(blob, dict):
        raise Malformed("", "a blob that it refers to is missing from the file")
    return blob.get("payload")
