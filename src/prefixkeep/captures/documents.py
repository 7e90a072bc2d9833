"""The records of a JSON or YAML document, up to where it is damaged, and the signs that it was cut."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from prefixkeep.captures.formats import cloudwatch, recorders
from prefixkeep.captures.formats.base import Logged
from prefixkeep.rules.canonical import MAX_NESTING
from prefixkeep.support.regex import lazy_regex

BROKEN_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
CUT = "the file is cut short: it ends inside an exchange"

CAPTURE_KEY = lazy_regex(
    rb'(?m)"(?:messages|ModelInvocationLog|(?:http_)?interactions|postData)\\*"|(?:^|\r)(?:(?:http_)?interactions|requests|when):'
)

_CASSETTE_LISTS = ("interactions", "http_interactions")
_NEXT_PRETTY_OBJECT = lazy_regex(rb"(?<=\n[}\]])\s*(?=[{\[])")
_STRING_OR_BRACKET = lazy_regex(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[][{}]')


class Record(NamedTuple):
    value: Any
    document: Any = None
    number: int | None = None  # among many
    line: int | None = None
    foreign_tag: int | None = None  # the line of a YAML tag whose value was left out
    at_end: bool = False  # YAML has no closing bracket, so the rest of it may be missing
    cut: bool = False


class Damage(NamedTuple):
    message: str
    line: int | None
    truncated: bool = False


def records_of(document: Any, line: int | None = None) -> Iterator[Record]:
    """Yields a document's records. One that is broken inside its envelope has a `Malformed` as value."""
    entries = (
        inner
        for entry in recorders.entries(document)
        for inner in (cloudwatch.contents(entry) if cloudwatch.is_envelope(entry) else [entry])
    )
    for number, entry in enumerate(entries, 1):
        yield Record(entry, document, None if entry is document else number, line)


def json_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"nested more than {MAX_NESTING} levels deep"
    if isinstance(error, UnicodeDecodeError):
        return "not UTF-8; save the file as UTF-8"
    return f"not valid JSON: {error}"


def json_records(data: bytes) -> Iterator[Record | Damage]:
    line = 1
    cuts = [match.end() for match in _NEXT_PRETTY_OBJECT.finditer(data)]  # as `jq .` prints JSON Lines
    cuts = sorted(cuts + cloudwatch.joints_in(data))
    for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
        text = data[start:end]
        try:
            document = msgspec.json.decode(text)
        except BROKEN_JSON as error:
            offset = re.search(r"\(byte (\d+)\)", str(error))
            before = text[: int(offset[1])] if offset else text.rstrip()
            yield from _whole_entries(before)
            yield Damage(json_fault(error), line + before.count(b"\n"), "truncated" in str(error))
        else:
            yield from records_of(document)
        line += text.count(b"\n")


def _whole_entries(beginning: bytes) -> Iterator[Record]:
    """Closes a broken document behind the last whole object of an outermost list."""
    closers = bytearray()
    end, closing = 0, b""
    for token in _STRING_OR_BRACKET.finditer(beginning):
        mark = beginning[token.start()]
        if mark in b"[{":
            closers += b"]" if mark in b"[" else b"}"
        elif mark in b"]}":
            del closers[-1:]
            if mark in b"}" and len(closers) <= 3 and closers.lstrip(b"}") == b"]":
                end, closing = token.end(), bytes(closers[::-1])
    try:
        document = msgspec.json.decode(beginning[:end] + closing)
    except BROKEN_JSON:
        return
    yield from (record for record in records_of(document) if record.number)  # never a part of one request


def yaml_records(read: Callable[[int], bytes]) -> Iterator[Record | Damage]:
    """Yields the records, each once the next has been read, since the last may be cut and still be valid."""
    from prefixkeep.support.safe_yaml import YamlError, YamlStream

    stream = YamlStream(read)
    previous: Record | None = None
    latest: Record | None = None
    requests: list[Record] = []  # LangChain lists them all before the first response
    number = answered = 0
    try:
        for part in stream.parts((*_CASSETTE_LISTS, "requests", "responses", ""), kept=("requests",)):
            record = Record(part.value, None, number + 1, part.line, part.foreign_tag)
            if part.key == "requests":
                requests.append(record._replace(number=len(requests) + 1))
                continue
            if part.key == "responses" and answered < len(requests):
                records = [_exchange(requests[answered], record)]
                answered += 1
            elif part.key is not None:
                records = [record]
            else:
                unanswered = requests[answered:]
                requests, answered = [], 0
                keys = list(part.value) if isinstance(part.value, dict) else []
                if unanswered or any(key in ("requests", "responses", *_CASSETTE_LISTS) for key in keys):
                    if latest and (unanswered or part.value[keys[-1]] != []):  # something follows the list
                        yield latest
                        previous = latest = None
                    yield from map(_exchange, unanswered)
                    if any(map(_is_http, unanswered)) or part.value[keys[-1]] is None:
                        yield Damage(CUT, None)
                    continue
                found = records_of(part.value, part.line) if part.value is not None else ()
                records = [one._replace(foreign_tag=part.foreign_tag) for one in found]
            for record in records:
                number += 1
                if latest:
                    yield latest
                previous, latest = latest, record
    except YamlError as error:
        yield from [latest] if latest else []
        yield from map(_exchange, requests[answered:])
        yield Damage(error.problem, error.line)
        return
    if latest:
        cut = stream.ends_abruptly or _lacks_its_end(latest.value, previous.value if previous else None)
        yield latest._replace(at_end=True, cut=cut)


def _is_http(request: Record) -> bool:
    """Says whether an item of `requests` is an HTTP request, and not the item of a batch."""
    keys = request.value.keys() if isinstance(request.value, dict) else set()
    return "body" in keys and keys <= {"body", "headers", "method", "uri"}


def _exchange(request: Record, response: Record | None = None) -> Record:
    if response is None:
        whole = _is_http(request) and "uri" in request.value
        return request._replace(value={"request": request.value}) if whole else request
    return request._replace(
        value={"request": request.value, "response": response.value},
        foreign_tag=request.foreign_tag or response.foreign_tag,
    )


def is_cut(record: Record, entry: Logged | None) -> bool:
    if not record.at_end or record.cut or not isinstance(record.value, dict):
        return record.cut
    if record.value.keys() & {"request", "when"} and (entry is None or entry.call.status is None):
        return True
    return bool(entry and entry.stream_open and "body" in _last_keys(record.value))


def has_whole_request(record: Record) -> bool:
    """Says whether an exchange was cut only after its request."""
    return isinstance(record.value, dict) and bool(record.value.keys() & {"response", "then"})


def opens_an_exchange(record: Record) -> bool:
    return not isinstance(record.value, dict) or record.value.keys() <= {"id", "request", "when"}


def _last_keys(value: Any) -> Iterator[str]:
    while isinstance(value, dict) and value:
        key, value = next(reversed(value.items()))
        yield key


def _lacks_its_end(entry: Any, previous: Any) -> bool:
    """Says whether an entry, at any depth, lacks the key with which the entry before it ends."""
    for key in _last_keys(entry):
        if not isinstance(previous, dict):
            break
        if entry.keys() < previous.keys() and next(reversed(previous)) not in entry:
            return True
        entry, previous = entry[key], previous.get(key)
    return False
