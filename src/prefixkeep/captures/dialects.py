"""Where each recorder keeps the parts of an HTTP call. To read a new format, add a row."""

from base64 import b64decode
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from prefixkeep.captures.compression import decompress_body
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.wire.calls import Call
from prefixkeep.wire.framing import read_response
from prefixkeep.wire.request import MAX_REQUEST_BYTES
from prefixkeep.wire.stream import assemble

CAPTURE_VERSION = 1


class Dialect(NamedTuple):
    """Each field holds dotted paths, of which the first that is present counts. "." is the entry."""

    name: str
    marker: str
    request: str
    response: str = ""
    status: str = ""
    url: str = "request.uri request.url request.path"
    time: str = ""
    account: str = ""


_CAPTURE = Dialect(
    "prefixkeep capture", "request.messages path", "request", "response", "status", "path", "time", "account"
)
DIALECTS = (
    Dialect(
        "HAR",
        "request.postData request.httpVersion",
        "request.postData",
        "response.content",
        "response.status",
        time="startedDateTime",
    ),
    Dialect("httpmock", "when.method when.path", "when.body", "then.body", "then.status", "when.path"),
    Dialect(
        "cassetter",
        "request.body.type",
        "request.body.content",
        "response.body.content",
        "response.status",
        time="recorded_at",
    ),
    Dialect(
        "Ruby VCR",
        "request.body.string request.body.base64_string",
        "request.body",
        "response.body",
        "response.status.code",
    ),
    Dialect(
        "vcrpy (LangChain's too)",
        "request.parsed_body response.status.code",
        "request.parsed_body request.body",
        "response.parsed_body response.body response.content",
        "response.status.code response.status_code",
    ),
    Dialect("go-vcr", "response.code", "request.body", "response.body", "response.code"),
    Dialect(
        "SDK snapshot, claude-trace",
        "response.status_code",
        "request.body",
        "response.body response.body_raw response.content",
        "response.status_code",
    ),
    Dialect(
        "opencode, claude-tap",
        "request.body request.method",
        "request.body",
        "response.sse_events response.body",
        "response.status",
        time="timestamp",
    ),
    _CAPTURE,
    Dialect("bare request bodies", "messages params.messages body.messages", "params body .", url=""),
)
_ENTRY_LISTS = "interactions http_interactions log.entries records"
_BLOB, _BLOB_RECORD = "__claude_tap_blob_ref__", "__claude_tap_compact_record__"

FORMATS = ", ".join(dialect.name for dialect in DIALECTS)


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


def read_entry(entry: Any, document: Any) -> Call | None:
    """None if no dialect fits. Raises `Malformed` if one does and the entry cannot be used."""
    if _first(entry, _BLOB_RECORD) is not None:
        entry = _with_blobs(entry.get("record"), _first(document, "blobs"))
    dialect = next((row for row in DIALECTS if _first(entry, row.marker) is not None), None)
    if dialect is None:
        return None
    if dialect is _CAPTURE:
        if "request" not in entry:
            return None
        check_version(entry.get("version", CAPTURE_VERSION))
    responses = (_response(_first(entry, path)) for path in dialect.response.split())
    status, time = str(_first(entry, dialect.status)), _first(entry, dialect.time)
    return Call(
        _request(_first(entry, dialect.request)),
        next((response for response in responses if response), None),
        int(status) if len(status) == 3 and status.isdecimal() else None,
        str(_first(entry, dialect.url) or ""),
        time if isinstance(time, str) else None,
        str(_first(entry, dialect.account) or ""),
    )


def check_version(version: Any) -> None:
    if version != CAPTURE_VERSION:
        raise Malformed("", f"capture format version {version} needs a newer prefixkeep")


def _first(value: Any, paths: str) -> Any:
    for path in paths.split():
        found = value
        for key in filter(None, path.split(".")):
            found = found.get(key) if isinstance(found, dict) else None
        if found is not None:
            return found
    return None


def _unwrapped(body: Any) -> Any:
    """Takes a body out of the envelope and the encodings that recorders put around it."""
    if isinstance(body, dict) and not body.keys() & {"messages", "type", "requests"}:
        encoded = body.get("base64_string") or (
            body.get("text") if body.get("encoding") == "base64" else None
        )
        if isinstance(encoded, str):
            with suppress(ValueError):
                return _unwrapped(b64decode(encoded))
        body = next((body[key] for key in ("string", "text") if key in body), body)
    if isinstance(body, str):
        body = body.encode()
    return decompress_body(body, 2 * MAX_REQUEST_BYTES) if isinstance(body, bytes) else body


def _request(body: Any) -> bytes:
    body = _unwrapped(body)
    return body if isinstance(body, bytes) else msgspec.json.encode(body) if body else b""


def _response(body: Any) -> Any:
    body = _unwrapped(body)
    if isinstance(body, bytes):
        return read_response(body)
    if isinstance(body, list) and not any(_first(item, "custom_id") for item in body):
        return assemble(_first(event, "data .") for event in body)
    return body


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
        raise Malformed("", f"the blob {key} is missing from the file")
    return blob.get("payload")
