"""Takes files through the first pass, the join and the second pass, and adds the reports up."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count

from msgspec import Struct

from prefixkeep.audit.tally import conclude
from prefixkeep.captures.formats.base import Fields
from prefixkeep.captures.reader import MAX_PROBLEMS
from prefixkeep.config import Settings
from prefixkeep.findings.results import Problem, Report
from prefixkeep.logs.ambiguous import Ambiguities
from prefixkeep.logs.executors import Executor, Pool, ThisProcess
from prefixkeep.logs.first_pass import FirstPass
from prefixkeep.logs.inputs import Input
from prefixkeep.logs.join import join
from prefixkeep.logs.parts import FilePart, parts_of
from prefixkeep.logs.reading import Progress, Reading
from prefixkeep.logs.second_pass import OnObserved, Share

_WORTH_A_POOL_BYTES = 2**20


class _File(Struct):
    input: Input
    parts: dict[int, FirstPass] = {}  # by their number, in order

    @property
    def readings(self) -> list[Reading]:
        return [part.reading for part in self.parts.values()]

    @property
    def newest_first(self) -> bool:
        """Says whether the file runs backwards, by its requests' times and then by their lengths."""
        in_time = sum(each.steps_in_time for each in self.readings)
        return (in_time or sum(each.steps_in_length for each in self.readings)) < 0


def audit_files(
    inputs: list[Input],
    settings: Settings,
    jobs: int = 1,
    progress: Progress | None = None,
    fields: Fields | None = None,
    scheduler: str | None = None,
    on_observed: OnObserved | None = None,
) -> Report:
    """Returns one report on all inputs. `on_observed` needs a single job."""
    fields, size = fields or Fields(), inputs[0].size if len(inputs) == 1 else 0
    with ExitStack() as stack:
        executor: Executor
        if scheduler is not None:
            from prefixkeep.logs.cluster import Cluster

            executor = Cluster(stack, settings, scheduler)
        elif jobs == 1 or 0 < size < _WORTH_A_POOL_BYTES:
            executor = ThisProcess(stack, settings, on_observed)
        else:
            executor = Pool(stack, settings, jobs, sum(each.size for each in inputs))
        files = _read(executor, inputs, fields, progress)
        report = Report(settings.strict, settings.allow_unchecked, settings.check_cache)
        for file in files:
            _account_for(file, report, settings)
        _judge(executor, files, report)
    report.problems = _in_file_order(report.problems, inputs) + _fields_not_found(fields, files)
    conclude(report, settings)
    report.sort()
    numbers: dict[int, int] = {}
    for row in report.requests:
        row.conversation = numbers.setdefault(row.conversation, len(numbers))
    return report


def _read(executor: Executor, inputs: list[Input], fields: Fields, progress: Progress | None) -> list[_File]:
    files, numbers = [_File(each) for each in inputs], count()

    def read(work: list[tuple[_File, FilePart]], progress: Progress | None) -> None:
        parts = {next(numbers): part for _, part in work}
        for (file, _), number, result in zip(work, parts, executor.first_pass(parts, progress), strict=True):
            file.parts[number] = result

    cuts = ((file, parts_of(file.input, fields, executor.fair_share)) for file in files)
    read([(file, part) for file, parts in cuts for part in parts], progress)
    # A file's first lines may stand alone although later ones do not.
    cut = [file for file in files if len(file.parts) > 1]
    again = [file for file in cut if not all(each.cursor.stood_alone for each in file.readings)]
    for file in again:
        file.parts = {}
    read([(file, FilePart(file.input, fields)) for file in again], None)
    _leave_out_bodies(files)
    return files


def _leave_out_bodies(files: list[_File]) -> None:
    """Skips each file that holds the body of a call in some log, since it was read with that log."""
    logs = {path: log for file in files for each in file.readings for path, log in each.bodies.items()}
    if not logs:
        return
    for file in files:
        log = logs.get(file.input.identity)
        if log and not any(each.bodies for each in file.readings):
            file.parts = {min(file.parts): FirstPass(Reading(skipped=f"a body that was read with {log}"))}


def _account_for(file: _File, report: Report, settings: Settings) -> None:
    name, lines_before = file.input.name, 0
    for reading in file.readings:
        if reading.skipped:
            report.note_skipped(name, reading.skipped)
        elif reading.was_read:
            report.note_read(name)
        for problem in reading.problems:
            report.problems.append(
                Problem(name, problem.message, problem.line and problem.line + lines_before)
            )
        for (model, reason), requests in reading.doubts.items():
            if settings.models.find(settings.as_model or model).checks:
                report.note_unchecked(name, reason, requests)
        lines_before += reading.cursor.lines


def _judge(executor: Executor, files: list[_File], report: Report) -> None:
    """Adds the reports of the first pass that stand, and has all else judged by the second."""
    parts = {number: part for file in files for number, part in file.parts.items()}
    file_of = {number: at for at, file in enumerate(files) for number in file.parts}
    void, bundles = join({number: part.findable for number, part in parts.items()}, file_of)
    shares = {share.part: share for file in files for share in _empty_shares(file)}
    for number, part in parts.items():
        for bundle, own in part.reports.items():
            if (number, bundle) not in void:
                _add(report, own, shares[number].exchanges_before)
    ambiguities = Ambiguities()
    work = ([shares[part]._replace(pieces=spans) for part, spans in each.items()] for each in bundles)
    for result in executor.second_pass(work):
        _add(report, result.report, 0)
        ambiguities.absorb(result.ambiguities)
    ambiguities.settle(report, {file.input.name for file in files if file.newest_first})


def _empty_shares(file: _File) -> Iterator[Share]:
    exchanges, newest_first = 0, file.newest_first
    for number, part in file.parts.items():
        yield Share(number, file.input.name, newest_first, exchanges, [])
        exchanges += part.reading.cursor.exchanges


def _add(report: Report, own: Report, exchanges_before: int) -> None:
    """Adds a bundle's report, and renumbers its conversations and requests to fit the whole."""
    numbers: dict[int, int] = {}
    for row in own.requests:
        row.conversation = numbers.setdefault(row.conversation, len(report.requests) + len(numbers))
        row.index += exchanges_before
    for disagreement in own.disagreements:
        disagreement.index += exchanges_before
    for refused in own.refused:
        refused.index += exchanges_before
    for finding in own.findings:
        finding.requests = [index and index + exchanges_before for index in finding.requests]
    report.absorb(own)


def _in_file_order(problems: list[Problem], inputs: list[Input]) -> list[Problem]:
    places = {each.name: at for at, each in enumerate(inputs)}
    kept, counts = [], Counter[str]()
    for problem in sorted(problems, key=lambda each: (places[each.source], each.line or float("inf"))):
        counts[problem.source] += 1
        if counts[problem.source] <= MAX_PROBLEMS + 1:  # The reader's last says that it has stopped.
            kept.append(problem)
    return kept


def _fields_not_found(fields: Fields, files: list[_File]) -> list[Problem]:
    found = {path for file in files for each in file.readings for path in each.fields_found}
    return [
        Problem(f"--{side}-field", f"no record has anything at {path!r}")
        for side, path in zip(fields._fields, fields, strict=True)
        if path is not None and path not in found
    ][:1]
