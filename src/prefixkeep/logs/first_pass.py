"""The first stage: reads one part, and reduces its calls to strands and their keys. Nothing is judged."""

import io
from collections import Counter
from collections.abc import Callable

from msgspec import Struct, field

from prefixkeep.captures.dispatch import Cursor, Doubted
from prefixkeep.captures.formats.base import Surroundings
from prefixkeep.captures.formats.table import FORMATS
from prefixkeep.captures.reader import NotACapture, read_capture
from prefixkeep.captures.signs import UNKNOWN_FORM
from prefixkeep.findings.results import Problem
from prefixkeep.history.body import Body
from prefixkeep.history.parse import Parser, Request
from prefixkeep.logs.external_bodies import Neighbours
from prefixkeep.logs.inputs import Input
from prefixkeep.logs.parts import Part, lines_of
from prefixkeep.logs.spinning import Index, Spinner
from prefixkeep.logs.storage import open_input
from prefixkeep.logs.strands import Write
from prefixkeep.rules.content import read_system, read_tools
from prefixkeep.rules.prefix import ROOT
from prefixkeep.wire.call import Unread
from prefixkeep.wire.exchange import Exchange

Progress = Callable[[int], None]

_OWN_LOG = "for a log of your own, say where the bodies are with --request-field"
_NO_SYSTEM, _NO_TOOLS = read_system(None), read_tools(None)


class Reduction(Struct):
    """What is known of a part before any of it is judged. Lines and requests count from its start."""

    index: Index = field(default_factory=Index)
    cursor: Cursor = field(default_factory=Cursor)
    was_read: bool = False
    skipped: str = ""  # why it was not, where that is no problem
    problems: list[Problem] = []
    doubts: Counter[tuple[str, str]] = field(default_factory=Counter)  # requests, by model and reason
    bodies: dict[str, str] = {}  # the files that were read as part of this log, with the log's name
    fields_found: set[str] = set()
    steps_in_time: int = 0  # from one request to the next: those forward less those back
    steps_in_length: int = 0
    steps_on: int = 0  # these two are within conversations
    steps_back: int = 0


class _Unparsed(Request):
    line: int | None = None
    place: str = ""


class _Deferring(Parser):
    """Leaves a request whole, since the second stage has its conversation at hand and reads it once."""

    def __init__(self, cursor: Cursor) -> None:
        super().__init__()
        self._cursor = cursor

    def parse(self, body: Body) -> Request:
        # Where nothing names Claude, a body that is malformed may just be meant for another API.
        if body.messages is None or not (body.anthropic_version or "claude" in (body.model or "")):
            super().parse(body)
        weight = len(body.system) + len(body.tools)
        return _Unparsed(
            body, _NO_SYSTEM, _NO_TOOLS, ROOT, weight, False, self._cursor.line, self._cursor.place
        )


def reduce_part(part: Part, spill: Write, progress: Progress | None = None) -> Reduction:
    file, reduction = part.file, Reduction(cursor=Cursor(in_parts=not part.is_whole))
    if file.passed_over:
        reduction.skipped = file.passed_over
        return reduction
    obstacle = ""
    try:
        if file.obstacle:
            raise NotACapture(file.obstacle)
        with open_input(file.path) as stream:
            _read(part, lines_of(part, stream), Spinner(file.name, spill), reduction, progress)
        reduction.was_read = True
    except OSError as error:
        reduction.problems.append(Problem(file.name, error.strerror or str(error)))
    except NotACapture as error:
        if file.named and not file.obstacle:
            message = error.kind or f"not a capture in a known format ({FORMATS}); {_OWN_LOG}"
            reduction.problems.append(Problem(file.name, "; ".join(filter(None, (error.obstacle, message)))))
        elif error.obstacle and file.looks_like_capture:
            reduction.problems.append(Problem(file.name, error.obstacle))
        else:
            reduction.skipped = file.obstacle or error.kind or "not in a known capture format"
            obstacle = error.obstacle
    gave_nothing = part.is_whole and not (reduction.index.offsets or reduction.problems)
    if gave_nothing and not reduction.cursor.knew_all and _may_hide_calls(file):
        reduction.skipped = ""
        reduction.problems.append(Problem(file.name, obstacle or UNKNOWN_FORM))
    return reduction


def _may_hide_calls(file: Input) -> bool:
    try:
        return file.may_hide_calls()
    except OSError:
        return True


def _read(
    part: Part, stream: io.BufferedReader, spinner: Spinner, reduction: Reduction, progress: Progress | None
) -> None:
    neighbours = Neighbours(part.file, reduction.bodies)
    surroundings = Surroundings(neighbours.read, part.fields, reduction.fields_found.add, spinner.add_result)
    parser = _Deferring(reduction.cursor)
    previous: Exchange | None = None
    progress = progress if stream.seekable() and part.is_whole else None
    done = 0
    for item in read_capture(stream, part.file.name, parser, surroundings, reduction.cursor):
        if isinstance(item, Exchange):
            assert isinstance(item.request, _Unparsed)
            spinner.add(item, item.request.line, item.request.place)
            if previous:
                _note_step(reduction, previous, item)
            previous = item
        elif isinstance(item, Doubted):
            reduction.doubts[item.model, item.reason.value] += 1
        elif isinstance(item, Unread):
            spinner.add_unread(item)
        else:
            reduction.problems.append(item)
        if progress:
            progress(stream.tell() - done)
            done = stream.tell()
    spinner.flush()
    reduction.index = spinner.index
    reduction.steps_on, reduction.steps_back = spinner.steps_on, spinner.steps_back


def _note_step(reduction: Reduction, previous: Exchange, exchange: Exchange) -> None:
    then, now = previous.time or "", exchange.time or ""
    short, long = len(previous.request.body.messages or ()), len(exchange.request.body.messages or ())
    reduction.steps_in_time += (now > then) - (now < then)
    reduction.steps_in_length += (long > short) - (long < short)
