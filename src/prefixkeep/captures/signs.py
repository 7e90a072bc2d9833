"""Tells whether bytes that no format could read seem to hold Messages calls.

It looks for the API's own field names, whatever quotes, escapes or separators stand around them. Three
signs have to meet: a list of messages, Claude as the reader, and evidence that a call was really made.
A prompt template or a file of settings lacks the third, and a translation file lacks the first.
"""

import binascii
import io
from contextlib import suppress
from typing import IO

from prefixkeep.support.compression import DAMAGED, decompressed
from prefixkeep.support.regex import lazy_regex

UNKNOWN_FORM = (
    "seems to hold Messages calls, in a form that is not read; "
    "say where the bodies are with --request-field, or record them with `prefixkeep proxy --record`"
)

_GAP = rb"(?:\\[nrt]|\\u00\w\w|\\x\w\w|&#?\w{2,4};|%\w\w|\W){1,200}+"
_MESSAGES = lazy_regex(rb"messages" + _GAP + rb"(?:role" + _GAP + rb"(?:user|assistant|system)|content\W)")
_ROUTE = lazy_regex(rb"v1\\?/messages")
_THINKING = [lazy_regex(rb"signature" + _GAP + rb"[\w+/=-]{16}"), lazy_regex(rb"redacted_thinking")]
_SIGNS = {
    "messages": [_MESSAGES],
    "claude": [
        lazy_regex(rb"odel(?:Id|_id)?" + _GAP + rb"[\w./:-]{0,100}?claude"),
        lazy_regex(rb"anthropic[_-]version"),
        lazy_regex(rb"type" + _GAP + rb"(?:redacted_)?thinking\W"),
        _ROUTE,
    ],
    "sent": [lazy_regex(rb"stop(?:_r|R)eason"), _ROUTE, *_THINKING],
}
# This is how JSON, gzip, zstd and a stream of events begin in base64. Recorders may wrap its lines.
_BASE64 = lazy_regex(rb"(?:eyJ|ewo|ew0|H4sI|KLUv|ZXZlbnQ6)(?:[\w+/\s-]++|\\[nr/])*+")
_BASE64_ESCAPE = lazy_regex(rb"\\[nr]|[\\\s]")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_CHUNK_BYTES = 2**22
_OVERLAP_BYTES = 2**16
_BINARY_BYTES = 2**26  # Text is searched to its end, but a film or a model's weights would take minutes.


def seems_to_hold_calls(stream: IO[bytes]) -> bool:
    """Searches a stream that is not compressed, up to where it is damaged."""
    missing, tail, binary_bytes = set(_SIGNS), b"", 0
    with suppress(*DAMAGED):
        while missing and binary_bytes < _BINARY_BYTES and (chunk := stream.read(_CHUNK_BYTES)):
            text = chunk.replace(b"\0", b"")  # This makes UTF-16 searchable.
            binary_bytes += len(chunk) if len(text) < len(chunk) else 0
            _search(tail + text, missing)
            tail = text[-_OVERLAP_BYTES:]
    return not missing


def _search(text: bytes, missing: set[str]) -> None:
    """Takes the signs that it finds out of `missing`."""
    for each in (text, b"\n".join(map(_decoded, _BASE64.findall(text)))):
        missing -= {sign for sign in missing if any(pattern.search(each) for pattern in _SIGNS[sign])}


def _decoded(base64: bytes) -> bytes:
    digits = _BASE64_ESCAPE.sub(b"", base64).translate(_URL_SAFE)
    data = binascii.a2b_base64(digits[: len(digits) // 4 * 4])
    # The limit keeps the work in line with the text's length, whatever the compression achieves.
    return decompressed(io.BufferedReader(io.BytesIO(data)), lambda damage: None).read(100 * len(data))
