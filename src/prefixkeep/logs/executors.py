"""Where the two stages run on one machine: in this process, or in a pool of others."""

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
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from prefixkeep.config import Settings
from prefixkeep.logs.first_pass import Progress, Reduction, reduce_part
from prefixkeep.logs.parts import Part
from prefixkeep.logs.second_pass import Judged, OnObserved, Share, judge_bundle
from prefixkeep.logs.storage import Unfinished, no_room
from prefixkeep.logs.strands import Read, Span
from prefixkeep.support.tuning import tune_for_files

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

_IN_MEMORY_BYTES = 2**20


class Workers(Protocol):
    """Both methods give their results in the order of their tasks."""

    def reduce(self, parts: dict[int, Part], progress: Progress | None) -> Iterator[Reduction]:
        """Keeps the spill of each part, under its number."""

    def judge(self, bundles: Iterable[list[Share]], settings: Settings) -> Iterator[Judged]: ...


class ThisProcess:
    def __init__(self, stack: ExitStack, on_observed: OnObserved | None = None) -> None:
        self._spill = stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES))  # noqa: SIM115
        self._starts: dict[int, int] = {}
        self._on_observed = on_observed

    def reduce(self, parts: dict[int, Part], progress: Progress | None) -> Iterator[Reduction]:
        for number, part in parts.items():
            self._starts[number] = self._spill.tell()
            yield reduce_part(part, self._spill.write, progress)
            if progress and not part.is_whole:
                progress(part.size)

    def judge(self, bundles: Iterable[list[Share]], settings: Settings) -> Iterator[Judged]:
        for shares in bundles:
            reads: list[Read] = [partial(self._read, self._starts[share.part]) for share in shares]
            yield judge_bundle(shares, reads, settings, self._on_observed)

    def _read(self, start: int, span: Span) -> bytes:
        self._spill.seek(start + span[0])
        return self._spill.read(span[1])


class Pool:
    def __init__(self, stack: ExitStack, jobs: int) -> None:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="prefixkeep-"))
        self._pool = ProcessPoolExecutor(jobs, get_context("spawn"), _start_job, (self._folder,))
        self._ahead = 4 * jobs  # results wait in memory until it is their turn
        stack.callback(self._pool.shutdown, cancel_futures=True)

    def reduce(self, parts: dict[int, Part], progress: Progress | None) -> Iterator[Reduction]:
        tasks = {number: partial(_reduce, self._folder, number, part) for number, part in parts.items()}
        elsewhere = self._results(task for number, task in tasks.items() if not parts[number].file.is_pipe)
        for number, part in parts.items():
            yield tasks[number]() if part.file.is_pipe else next(elsewhere)
            if progress:
                progress(part.size)

    def judge(self, bundles: Iterable[list[Share]], settings: Settings) -> Iterator[Judged]:
        return self._results(partial(_judge, self._folder, shares, settings) for shares in bundles)

    def _results(self, tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
        from concurrent.futures import BrokenExecutor

        running: deque[Future[Any]] = deque()
        try:
            for task in tasks:
                with _ctrl_c_held():  # a worker may start here, and inherits it
                    running.append(self._pool.submit(task))
                if len(running) > self._ahead:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except BrokenExecutor:
            raise Unfinished(
                "a job was killed before it had finished, so there is no report; "
                "if memory ran out, use fewer --jobs"
            ) from None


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


def _reduce(folder: str, number: int, part: Part) -> Reduction:
    try:
        with open(os.path.join(folder, str(number)), "wb") as spill:
            return reduce_part(part, spill.write)
    except OSError as error:
        raise no_room(error.strerror) from None


def _judge(folder: str, shares: list[Share], settings: Settings) -> Judged:
    reads: list[Read] = [partial(_read, os.path.join(folder, str(share.part))) for share in shares]
    return judge_bundle(shares, reads, settings)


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
