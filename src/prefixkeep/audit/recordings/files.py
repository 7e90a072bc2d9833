"""Audits files and folders. Each file stands alone, unless a conversation is seen to span several."""

import io
import os
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from prefixkeep.audit.recordings.inference import UNANSWERED
from prefixkeep.audit.recordings.inputs import STDIN, Input
from prefixkeep.audit.recordings.neighbours import Neighbours
from prefixkeep.audit.recordings.ordering import Sequencer
from prefixkeep.captures.formats.base import Fields, Surroundings
from prefixkeep.captures.formats.table import FORMATS
from prefixkeep.captures.reader import Doubted, NotACapture, read_capture
from prefixkeep.config import Settings
from prefixkeep.findings.results import Problem, Report
from prefixkeep.support.compression import BUFFER_BYTES
from prefixkeep.support.tuning import tune_process
from prefixkeep.wire.call import Unread

Progress = Callable[[int], None]
_OWN_LOG = "for a log of your own, say where the bodies are with --request-field"


class _Job(NamedTuple):
    inputs: list[Input]
    fields: Fields
    linking: frozenset[str] = frozenset()


class _Outcome(NamedTuple):
    report: Report
    offers: set[str]
    wants: set[str]
    bodies: dict[str, str]  # the real paths of the files that were read as part of a log, and its name
    fields_found: set[str]


def audit_files(
    inputs: list[Input],
    settings: Settings,
    jobs: int = 1,
    progress: Progress | None = None,
    fields: Fields | None = None,
) -> Report:
    fields = fields or Fields()
    with ExitStack() as stack:
        if len(inputs) > 1:
            inputs = [_rereadable(item, stack) for item in inputs]
        alone = _run([_Job([item], fields) for item in inputs], settings, jobs, progress)
        alone = _without_bodies(inputs, alone)
        groups = _linked(alone)
        joint = _run(
            [_Job([inputs[i] for i in members], fields, keys) for members, keys in groups],
            settings,
            jobs,
            None,
        )
    grouped = {index for members, _ in groups for index in members}
    report = Report(settings.strict, settings.allow_unchecked)
    numbers: dict[tuple[int, int], int] = {}  # each job has numbered its conversations from 1
    for job, outcome in enumerate([own for index, own in enumerate(alone) if index not in grouped] + joint):
        for row in outcome.report.requests:
            row.conversation = numbers.setdefault((job, row.conversation), len(numbers))
        report.absorb(outcome.report)
    report.problems += _fields_not_found(fields, alone)
    report.sort()
    return report


def _without_bodies(inputs: list[Input], outcomes: list[_Outcome]) -> list[_Outcome]:
    """A file that holds the body of a call in some log has been audited with that log."""
    logs = {path: log for outcome in outcomes for path, log in outcome.bodies.items()}
    kept = []
    for item, outcome in zip(inputs, outcomes, strict=True):
        if logs and not outcome.bodies and (log := logs.get(os.path.realpath(item.path))):
            outcome = _Outcome(Report(), set(), set(), {}, set())
            outcome.report.note_skipped(item.name, f"a body that was read with {log}")
        kept.append(outcome)
    return kept


def _fields_not_found(fields: Fields, outcomes: list[_Outcome]) -> list[Problem]:
    found = {path for outcome in outcomes for path in outcome.fields_found}
    return [
        Problem(f"--{side}-field", f"no record has anything at {path!r}")
        for side, path in zip(fields._fields, fields, strict=True)
        if path is not None and path not in found
    ][:1]


def _rereadable(item: Input, stack: ExitStack) -> Input:
    """A pipe can be read only once, and linked files are read twice."""
    is_pipe = os.path.exists(item.path) and not (os.path.isfile(item.path) or os.path.isdir(item.path))
    if item.obstacle or not (is_pipe or item.path == STDIN):
        return item
    import shutil
    import tempfile

    copy = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
    with _open(item.path) as pipe:
        shutil.copyfileobj(pipe, copy)
    copy.flush()
    return item._replace(path=copy.name)


def _open(path: str) -> io.BufferedReader:
    return io.BufferedReader(
        io.FileIO(sys.stdin.fileno(), closefd=False) if path == STDIN else io.FileIO(path), BUFFER_BYTES
    )


def _run(work: list[_Job], settings: Settings, jobs: int, progress: Progress | None) -> list[_Outcome]:
    if jobs == 1 or len(work) < 2:
        return [_audit(job, settings, progress) for job in work]
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    outcomes = []
    with ProcessPoolExecutor(min(jobs, len(work)), get_context("spawn"), tune_process) as pool:
        with _ctrl_c_held():  # the workers start here, and inherit it
            results = pool.map(partial(_audit, settings=settings), work)
        for job, outcome in zip(work, results, strict=True):
            outcomes.append(outcome)
            if progress:
                progress(sum(size_of(item) for item in job.inputs))
    return outcomes


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """Ctrl-C is for the parent to answer; each worker would print a traceback."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def size_of(item: Input) -> int:
    return os.path.getsize(item.path) if os.path.isfile(item.path) else 0


def _audit(job: _Job, settings: Settings, progress: Progress | None = None) -> _Outcome:
    sequencer = Sequencer(settings, job.linking)
    auditor = sequencer.auditor
    problems, read, skipped = [], [], {}
    doubts: Counter[tuple[str, str]] = Counter()
    bodies: dict[str, str] = {}
    fields_found: set[str] = set()
    for source in job.inputs:
        if source.passed_over:
            skipped[source.name] = source.passed_over
            continue
        try:
            if source.obstacle:
                raise NotACapture(source.obstacle)
            with _open(source.path) as file:
                advance = _advancing(file, progress)
                surroundings = Surroundings(Neighbours(source, bodies).read, job.fields, fields_found.add)
                for item in read_capture(file, source.name, auditor.parser, surroundings):
                    if isinstance(item, Problem):
                        problems.append(item)
                    elif isinstance(item, Doubted):
                        doubts[item.source, item.reason.value] += auditor.tracker.model(item.model).checks
                    elif isinstance(item, Unread):
                        auditor.observe(item)
                    else:
                        sequencer.feed(item)
                    next(advance)
            read.append(source.name)
        except OSError as error:
            problems.append(Problem(source.name, error.strerror or str(error)))
        except NotACapture as error:
            if source.named and not source.obstacle:
                message = error.kind or f"not a capture in a known format ({FORMATS}); {_OWN_LOG}"
                problems.append(Problem(source.name, "; ".join(filter(None, (error.obstacle, message)))))
            elif error.obstacle and source.looks_like_capture:
                problems.append(Problem(source.name, error.obstacle))
            else:
                skipped[source.name] = source.obstacle or error.kind or "not in a known capture format"
    report = sequencer.finish()
    report.problems = problems
    for (name, reason), count in (+doubts).items():
        report.note_unchecked(name, reason, count)
    for name in read:
        report.note_read(name)
    for name, reason in skipped.items():
        report.note_skipped(name, reason)
    return _Outcome(report, sequencer.inference.offers, sequencer.inference.wants, bodies, fields_found)


def _advancing(file: io.BufferedReader, progress: Progress | None) -> Iterator[None]:
    done = 0
    while True:
        if progress and file.seekable():
            progress(file.tell() - done)
            done = file.tell()
        yield


def _linked(outcomes: list[_Outcome]) -> list[tuple[list[int], frozenset[str]]]:
    """The sets of files in which one lacks what another has, with the keys that join them."""
    wanted_by: dict[str, set[int]] = defaultdict(set)
    offered_by: dict[str, set[int]] = defaultdict(set)
    for index, outcome in enumerate(outcomes):
        for key in outcome.wants - outcome.offers:
            wanted_by[key].add(index)
    for index, outcome in enumerate(outcomes):
        for key in outcome.offers & wanted_by.keys():
            offered_by[key].add(index)

    leader = list(range(len(outcomes)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    linking = set()
    for key, wanting in wanted_by.items():
        joined = wanting | offered_by[key]
        if len(joined) > 1 and (offered_by[key] or not key.startswith(UNANSWERED)):
            linking.add(key)
            for index in joined:
                leader[find(index)] = find(min(joined))
    members: dict[int, list[int]] = defaultdict(list)
    for index in range(len(outcomes)):
        members[find(index)].append(index)
    keys = frozenset(linking)
    return [(group, keys) for group in members.values() if len(group) > 1]
