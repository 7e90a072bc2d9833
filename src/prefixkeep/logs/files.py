"""Audits files in two stages: reduces each part of each, then judges the conversations that they hold.

Parts and bundles depend on the input alone, so the report is the same wherever they are worked on.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import count

from msgspec import Struct

from prefixkeep.audit.tally import conclude
from prefixkeep.captures.formats.base import Fields
from prefixkeep.captures.reader import MAX_PROBLEMS
from prefixkeep.config import Settings
from prefixkeep.findings.results import Problem, Report
from prefixkeep.logs.ambiguous import Suspicions, settle_openings
from prefixkeep.logs.cluster import Cluster
from prefixkeep.logs.executors import Pool, ThisProcess, Workers
from prefixkeep.logs.first_pass import Progress, Reduction
from prefixkeep.logs.grouping import Grouping
from prefixkeep.logs.inputs import Input
from prefixkeep.logs.parts import Part, parts_of
from prefixkeep.logs.second_pass import Judged, OnObserved, Share
from prefixkeep.logs.spinning import Index

_WORTH_A_POOL_BYTES = 2**20


class _File(Struct):
    input: Input
    parts: dict[int, Reduction] = {}  # by their number, in order

    @property
    def newest_first(self) -> bool:
        """By the requests' times and, to break a tie, by their lengths."""
        parts = self.parts.values()
        return (sum(each.steps_in_time for each in parts), sum(each.steps_in_length for each in parts)) < (
            0,
            0,
        )

    @property
    def shuffled(self) -> bool:
        """Its conversations go both ways, and more often than forks would explain."""
        on = sum(part.steps_on for part in self.parts.values())
        back = sum(part.steps_back for part in self.parts.values())
        return min(on, back) >= max((on + back) / 5, 3)


def audit_files(
    inputs: list[Input],
    settings: Settings,
    jobs: int = 1,
    progress: Progress | None = None,
    fields: Fields | None = None,
    scheduler: str | None = None,
    on_observed: OnObserved | None = None,
) -> Report:
    """`on_observed` needs a single job."""
    with ExitStack() as stack:
        workers: Workers
        if scheduler is not None:
            workers = Cluster(stack, scheduler)
        elif jobs == 1 or (len(inputs) == 1 and 0 < inputs[0].size < _WORTH_A_POOL_BYTES):
            workers = ThisProcess(stack, on_observed)
        else:
            workers = Pool(stack, jobs)
        return _audit(workers, inputs, settings, progress, fields or Fields())


def _audit(
    workers: Workers, inputs: list[Input], settings: Settings, progress: Progress | None, fields: Fields
) -> Report:
    grouping = Grouping()
    files = _reduced(workers, inputs, fields, grouping, progress)
    _without_bodies(files, grouping)
    report = Report(settings.strict, settings.allow_unchecked)
    for file in files:
        _account_for(file, report, settings)
    suspicions = _add_up(workers.judge(_bundles(files, grouping), settings), report)
    settle_openings(report, suspicions, {file.input.name for file in files if file.newest_first})
    report.problems = _in_file_order(report.problems, inputs) + _fields_not_found(fields, files)
    conclude(report, settings)
    report.sort()
    numbers: dict[int, int] = {}
    for row in report.requests:
        row.conversation = numbers.setdefault(row.conversation, len(numbers))
    return report


def _reduced(
    workers: Workers, inputs: list[Input], fields: Fields, grouping: Grouping, progress: Progress | None
) -> list[_File]:
    files, numbers = [_File(each) for each in inputs], count()

    def reduce(work: list[tuple[int, Part]], progress: Progress | None) -> None:
        parts = {next(numbers): part for _, part in work}
        for (file, _), number, reduction in zip(work, parts, workers.reduce(parts, progress), strict=True):
            grouping.add(file, number, reduction.index)
            reduction.index = Index()
            files[file].parts[number] = reduction

    reduce([(at, part) for at, each in enumerate(inputs) for part in parts_of(each, fields)], progress)
    # A file's first lines may stand alone although later ones do not.
    again = []
    for at, file in enumerate(files):
        if len(file.parts) > 1 and not all(part.cursor.stood_alone for part in file.parts.values()):
            grouping.leave_out(file.parts)
            file.parts = {}
            again.append((at, Part(file.input, fields)))
    reduce(again, None)
    return files


def _without_bodies(files: list[_File], grouping: Grouping) -> None:
    """A file that holds the body of a call in some log is audited with that log."""
    logs = {path: log for file in files for part in file.parts.values() for path, log in part.bodies.items()}
    for file in files if logs else ():
        log = logs.get(file.input.identity)
        if log and not any(part.bodies for part in file.parts.values()):
            grouping.leave_out(file.parts)
            file.parts = {min(file.parts): Reduction(skipped=f"a body that was read with {log}")}


def _account_for(file: _File, report: Report, settings: Settings) -> None:
    name, lines_before = file.input.name, 0
    for part in file.parts.values():
        if part.skipped:
            report.note_skipped(name, part.skipped)
        elif part.was_read:
            report.note_read(name)
        for problem in part.problems:
            report.problems.append(
                Problem(name, problem.message, problem.line and problem.line + lines_before)
            )
        for (model, reason), requests in part.doubts.items():
            if settings.models.find(settings.as_model or model).checks:
                report.note_unchecked(name, reason, requests)
        lines_before += part.cursor.lines


def _bundles(files: list[_File], grouping: Grouping) -> Iterator[list[Share]]:
    shares: dict[int, Share] = {}
    for file in files:
        exchanges, lines, order = 0, 0, (file.newest_first, file.shuffled)
        for number, part in file.parts.items():
            shares[number] = Share(number, file.input.name, *order, exchanges, lines, [])
            exchanges, lines = exchanges + part.cursor.exchanges, lines + part.cursor.lines
    for bundle in grouping.bundles():
        yield [shares[part]._replace(strands=spans) for part, spans in grouping.spans(bundle).items()]


def _add_up(bundles: Iterable[Judged], report: Report) -> Suspicions:
    suspicions, conversations = Suspicions(), 0
    for judged in bundles:
        for row in judged.report.requests:  # each bundle has numbered its own from 1
            row.conversation += conversations
        conversations = max((row.conversation for row in judged.report.requests), default=conversations)
        report.absorb(judged.report)
        suspicions.openings += judged.suspicions.openings
        suspicions.unclaimed += judged.suspicions.unclaimed
    return suspicions


def _in_file_order(problems: list[Problem], inputs: list[Input]) -> list[Problem]:
    places = {each.name: at for at, each in enumerate(inputs)}
    kept, counts = [], Counter[str]()
    for problem in sorted(problems, key=lambda each: (places[each.source], each.line or float("inf"))):
        counts[problem.source] += 1
        if counts[problem.source] <= MAX_PROBLEMS + 1:  # the reader's last says that it has stopped
            kept.append(problem)
    return kept


def _fields_not_found(fields: Fields, files: list[_File]) -> list[Problem]:
    found = {path for file in files for part in file.parts.values() for path in part.fields_found}
    return [
        Problem(f"--{side}-field", f"no record has anything at {path!r}")
        for side, path in zip(fields._fields, fields, strict=True)
        if path is not None and path not in found
    ][:1]
