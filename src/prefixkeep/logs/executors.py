"""Where the two passes run on one machine: in this process, or in a pool of others."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import inf
from typing import Any, Protocol, TypeVar

from prefixkeep.config import Settings
from prefixkeep.logs.first_pass import FirstPass, first_pass, only_pass
from prefixkeep.logs.parts import FilePart
from prefixkeep.logs.reading import Progress
from prefixkeep.logs.second_pass import OnObserved, SecondPass, Share, second_pass
from prefixkeep.logs.spill import Span
from prefixkeep.logs.storage import Unfinished, no_room
from prefixkeep.support.tuning import tune_for_files

T = TypeVar("T")

_IN_MEMORY_BYTES = 2**20


class Executor(Protocol):
    """Both methods give their results in the order of their tasks."""

    fair_share: float  # how many bytes of the input one job may read

    def first_pass(self, parts: dict[int, FilePart], progress: Progress | None) -> Iterator[FirstPass]:
        """Keeps the spill of each part, under the part's number."""

    def second_pass(self, bundles: Iterable[list[Share]]) -> Iterator[SecondPass]: ...


def one_by_one(futures: Iterable[T], ahead: int) -> Iterator[T]:
    """Submits further tasks only as results are taken, so that those do not pile up in memory."""
    running: deque[T] = deque()
    for future in futures:
        running.append(future)
        if len(running) > ahead:
            yield running.popleft()
    while running:
        yield running.popleft()


class ThisProcess:
    fair_share = inf

    def __init__(self, stack: ExitStack, settings: Settings, on_observed: OnObserved | None = None) -> None:
        self._spill = stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES))  # noqa: SIM115
        self._starts: dict[int, int] = {}
        self._settings, self._on_observed = settings, on_observed

    def first_pass(self, parts: dict[int, FilePart], progress: Progress | None) -> Iterator[FirstPass]:
        settings = None if self._on_observed else self._settings  # Only the second pass's word is final.
        for number, part in parts.items():
            self._starts[number] = self._spill.tell()
            result = None
            if settings and len(parts) == 1 and os.path.isfile(part.file.path) and not part.file.is_pipe:
                result = only_pass(part, settings, progress)  # If it gives up, the file is read again.
            yield result or first_pass(part, settings, self._spill.write, progress)

    def second_pass(self, bundles: Iterable[list[Share]]) -> Iterator[SecondPass]:
        return (second_pass(shares, self._read, self._settings, self._on_observed) for shares in bundles)

    def _read(self, part: int, span: Span) -> bytes:
        self._spill.seek(self._starts[part] + span[0])
        return self._spill.read(span[1])


class Pool:
    def __init__(self, stack: ExitStack, settings: Settings, jobs: int, size: int) -> None:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="prefixkeep-"))
        self._pool = ProcessPoolExecutor(jobs, get_context("spawn"), _start_job, (self._folder,))
        self._settings, self._ahead, self.fair_share = settings, 4 * jobs, size / jobs
        stack.callback(self._pool.shutdown, cancel_futures=True)

    def first_pass(self, parts: dict[int, FilePart], progress: Progress | None) -> Iterator[FirstPass]:
        tasks = {
            number: partial(_first_pass, self._folder, number, part, self._settings)
            for number, part in parts.items()
        }
        elsewhere = self._results(task for number, task in tasks.items() if not parts[number].file.is_pipe)
        for number, part in parts.items():
            yield tasks[number]() if part.file.is_pipe else next(elsewhere)
            if progress:
                progress(part.size)

    def second_pass(self, bundles: Iterable[list[Share]]) -> Iterator[SecondPass]:
        read = partial(_read, self._folder)
        return self._results(partial(second_pass, shares, read, self._settings) for shares in bundles)

    def _results(self, tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
        from concurrent.futures import BrokenExecutor

        try:
            for future in one_by_one(map(self._submit, tasks), self._ahead):
                yield future.result()
        except BrokenExecutor:
            raise Unfinished(
                "a job was killed before it had finished, so there is no report; "
                "if memory ran out, use fewer --jobs"
            ) from None

    def _submit(self, task: Callable[[], T]) -> Any:
        with _ctrl_c_held():  # A job may start here, and inherits it.
            return self._pool.submit(task)


def _start_job(folder: str) -> None:
    tune_for_files()
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()


def _end_with_parent(folder: str) -> None:
    """Ends this job and deletes the spills if the parent is killed, since it then can do neither."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)


def _first_pass(folder: str, number: int, part: FilePart, settings: Settings) -> FirstPass:
    try:
        with open(os.path.join(folder, str(number)), "wb") as spill:
            return first_pass(part, settings, spill.write)
    except OSError as error:
        raise no_room(error.strerror) from None


def _read(folder: str, part: int, span: Span) -> bytes:
    # Opened each time, since a bundle may draw on more parts than a process can have open.
    with open(os.path.join(folder, str(part)), "rb", buffering=0) as spill:
        spill.seek(span[0])
        return spill.read(span[1])


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """Blocks Ctrl-C, so that only the parent answers it. Each job would print a traceback."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
