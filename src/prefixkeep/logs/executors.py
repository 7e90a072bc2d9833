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
from typing import Any, Protocol, TypeVar

from prefixkeep.config import Settings
from prefixkeep.logs.first_pass import FirstPass, first_pass, only_pass
from prefixkeep.logs.parts import Part
from prefixkeep.logs.reading import Progress
from prefixkeep.logs.second_pass import OnObserved, SecondPass, Share, second_pass
from prefixkeep.logs.spill import Read, Span
from prefixkeep.logs.storage import Unfinished, no_room
from prefixkeep.support.tuning import tune_for_files

T = TypeVar("T")

_IN_MEMORY_BYTES = 2**20


class Executor(Protocol):
    """Both methods give their results in the order of their tasks."""

    def first_pass(self, parts: dict[int, Part], progress: Progress | None) -> Iterator[FirstPass]:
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
    def __init__(self, stack: ExitStack, settings: Settings, on_observed: OnObserved | None = None) -> None:
        self._spill = stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES))  # noqa: SIM115
        self._starts: dict[int, int] = {}
        self._settings, self._on_observed = settings, on_observed

    def first_pass(self, parts: dict[int, Part], progress: Progress | None) -> Iterator[FirstPass]:
        settings = None if self._on_observed else self._settings  # Only the second pass's word is final.
        for number, part in parts.items():
            self._starts[number] = self._spill.tell()
            can_read_twice = os.path.isfile(part.file.path) and not part.file.is_pipe
            result = (
                only_pass(part, settings, progress)
                if settings and len(parts) == 1 and can_read_twice
                else None
            )
            yield result or first_pass(part, settings, self._spill.write, progress)

    def second_pass(self, bundles: Iterable[list[Share]]) -> Iterator[SecondPass]:
        for shares in bundles:
            reads: list[Read] = [partial(self._read, self._starts[share.part]) for share in shares]
            yield second_pass(shares, reads, self._settings, self._on_observed)

    def _read(self, start: int, span: Span) -> bytes:
        self._spill.seek(start + span[0])
        return self._spill.read(span[1])


class Pool:
    def __init__(self, stack: ExitStack, settings: Settings, jobs: int) -> None:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="prefixkeep-"))
        self._pool = ProcessPoolExecutor(jobs, get_context("spawn"), _start_job, (self._folder,))
        self._settings, self._ahead = settings, 4 * jobs
        stack.callback(self._pool.shutdown, cancel_futures=True)

    def first_pass(self, parts: dict[int, Part], progress: Progress | None) -> Iterator[FirstPass]:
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
        return self._results(partial(_second_pass, self._folder, each, self._settings) for each in bundles)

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
    """A parent that is killed can neither stop its jobs nor delete the conversations that they set aside."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)


def _first_pass(folder: str, number: int, part: Part, settings: Settings) -> FirstPass:
    try:
        with open(os.path.join(folder, str(number)), "wb") as spill:
            return first_pass(part, settings, spill.write)
    except OSError as error:
        raise no_room(error.strerror) from None


def _second_pass(folder: str, shares: list[Share], settings: Settings) -> SecondPass:
    reads: list[Read] = [partial(_read, os.path.join(folder, str(share.part))) for share in shares]
    return second_pass(shares, reads, settings)


def _read(path: str, span: Span) -> bytes:
    # Opened each time, since a bundle may draw on more parts than a process can have open.
    with open(path, "rb", buffering=0) as spill:
        spill.seek(span[0])
        return spill.read(span[1])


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
