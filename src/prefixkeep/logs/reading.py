"""Reads the calls of one part, and accounts for whatever in it is no call."""

import io
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import Struct, field

from prefixkeep.captures.dispatch import Cursor, Doubted
from prefixkeep.captures.formats.base import Surroundings
from prefixkeep.captures.formats.table import FORMATS
from prefixkeep.captures.reader import NotACapture, read_capture
from prefixkeep.captures.signs import UNKNOWN_FORM
from prefixkeep.findings.results import Problem
from prefixkeep.history.parse import Parser
from prefixkeep.logs.external_bodies import ExternalBodies
from prefixkeep.logs.parts import FilePart, lines_of
from prefixkeep.logs.storage import open_input
from prefixkeep.rules.canonical import JSON
from prefixkeep.wire.call import Unread
from prefixkeep.wire.exchange import Exchange

Progress = Callable[[int], None]

_OWN_LOG = "for a log of your own, say where the bodies are with --request-field"


class Reading(Struct):
    """What became of a part as a file. Lines and requests count from the part's start."""

    cursor: Cursor = field(default_factory=Cursor)
    was_read: bool = False
    skipped: str = ""  # why it was not, where that is no problem
    problems: list[Problem] = []
    doubts: Counter[tuple[str, str]] = field(default_factory=Counter)  # requests, by model and reason
    bodies: dict[str, str] = {}  # the files that were read as part of this log, with the log's name
    fields_found: set[str] = set()
    calls: int = 0
    bytes_done: int = 0  # as far as they have been reported as progress
    steps_in_time: int = 0  # from one request to the next: those forward less those back
    steps_in_length: int = 0


def read_part(
    part: FilePart,
    parser: Parser,
    reading: Reading,
    on_stray_result: Callable[[str, JSON], None],
    progress: Progress | None,
) -> Iterator[Exchange | Unread]:
    """Yields the calls, and notes all else in `reading`."""
    file, obstacle = part.file, ""
    reading.cursor.in_parts, reading.skipped = not part.is_whole, file.passed_over
    if file.passed_over:
        return
    bodies = ExternalBodies(file, reading.bodies)
    surroundings = Surroundings(bodies.read, part.fields, reading.fields_found.add, on_stray_result)
    try:
        if file.obstacle:
            raise NotACapture(file.obstacle)
        with open_input(file.path) as stream:
            progress = progress if part.is_whole and stream.seekable() else None
            yield from _calls(lines_of(part, stream), file.name, parser, surroundings, reading, progress)
        reading.was_read = True
    except OSError as error:
        reading.problems.append(Problem(file.name, error.strerror or str(error)))
    except NotACapture as error:
        if file.named and not file.obstacle:
            message = error.kind or f"not a capture in a known format ({FORMATS}); {_OWN_LOG}"
            reading.problems.append(Problem(file.name, "; ".join(filter(None, (error.obstacle, message)))))
        elif error.obstacle and file.looks_like_capture:
            reading.problems.append(Problem(file.name, error.obstacle))
        else:
            reading.skipped = file.obstacle or error.kind or "not in a known capture format"
            obstacle = error.obstacle
    gave_nothing = part.is_whole and not (reading.calls or reading.problems or reading.cursor.knew_all)
    if gave_nothing and file.may_hide_calls():
        reading.skipped = ""
        reading.problems.append(Problem(file.name, obstacle or UNKNOWN_FORM))


def _calls(
    stream: io.BufferedReader,
    source: str,
    parser: Parser,
    surroundings: Surroundings,
    reading: Reading,
    progress: Progress | None,
) -> Iterator[Exchange | Unread]:
    then, short = "", 0
    for item in read_capture(stream, source, parser, surroundings, reading.cursor):
        if isinstance(item, Exchange):
            now, long = item.time or "", item.request.tail.index + 1
            if short:
                reading.steps_in_time += (now > then) - (now < then)
                reading.steps_in_length += (long > short) - (long < short)
            then, short = now, long
            reading.calls += 1
            yield item
        elif isinstance(item, Doubted):
            reading.doubts[item.model, item.reason.value] += 1
        elif isinstance(item, Unread):
            reading.calls += 1
            yield item
        else:
            reading.problems.append(item)
        if progress:
            progress(stream.tell() - reading.bytes_done)
            reading.bytes_done = stream.tell()
