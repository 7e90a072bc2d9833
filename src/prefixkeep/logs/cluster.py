"""Runs the two passes on a Dask cluster, which keeps the spills and does again what a lost worker held."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from typing import Any

from prefixkeep.config import Settings
from prefixkeep.logs.executors import one_by_one
from prefixkeep.logs.first_pass import FirstPass, first_pass
from prefixkeep.logs.parts import FilePart
from prefixkeep.logs.reading import Progress
from prefixkeep.logs.second_pass import SecondPass, Share, second_pass
from prefixkeep.logs.spill import Span, heads_of
from prefixkeep.logs.storage import Unfinished
from prefixkeep.logs.urls import MISSING_EXTRA, shown
from prefixkeep.support.compression import zstd

Cut = dict[Span, bytes]
Spilled = tuple[FirstPass, list[bytes]]  # with the spill, in compressed pages

_PAGE_BYTES = 2**18
_BUNDLES_PER_TASK = 4  # each task has to fetch a cut of every part that its conversations touch
_TASKS_AHEAD = 2  # for each thread of the cluster
_STALLED_SECONDS = 60  # Dask pauses a worker whose memory is full, and for ever if it can free none


class Cluster:
    fair_share = 0.0  # workers come and go

    def __init__(self, stack: ExitStack, settings: Settings, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise Unfinished(f"--scheduler {MISSING_EXTRA}") from None
        if not address.strip():  # Dask would start a cluster of its own
            raise Unfinished("--scheduler needs an address, such as tcp://127.0.0.1:8786")
        if shown(address) != address or "@" in address:
            raise Unfinished("--scheduler takes no credentials; for TLS, use Dask's own settings")
        try:
            client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, TypeError) as error:
            raise Unfinished(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._client: Any = stack.enter_context(client)
        self._spilled: dict[int, Any] = {}  # futures, by part
        self._checksums: dict[int, int] = {}
        self._settings = settings

    def first_pass(self, parts: dict[int, FilePart], progress: Progress | None) -> Iterator[FirstPass]:
        for part in parts.values():
            if part.file.is_pipe:
                raise Unfinished(f"{part.file.name}: a cluster cannot read a pipe; save it as a file")
        with _explained():
            futures = self._client.map(
                _first_pass,
                [_Opaque((part.anywhere(), self._settings)) for part in parts.values()],
                pure=False,
            )
            self._spilled.update(zip(parts, futures, strict=True))
            results = self._in_order(self._submit(itemgetter(0), future) for future in futures)
            for (number, part), result in zip(parts.items(), results, strict=True):
                self._checksums[number] = result.checksum
                yield result
                if progress:
                    progress(part.size)

    def second_pass(self, bundles: Iterable[list[Share]]) -> Iterator[SecondPass]:
        rest = iter(bundles)
        batches = iter(lambda: list(islice(rest, _BUNDLES_PER_TASK)), [])
        with _explained():
            for results in self._in_order(self._submit_batch(batch) for batch in batches):
                yield from results

    def _submit_batch(self, bundles: list[list[Share]]) -> Any:
        pieces: dict[int, list[Span]] = {}
        for share in (share for shares in bundles for share in shares):
            pieces.setdefault(share.part, []).extend(share.pieces)
        wanted = [_Opaque((spans, self._checksums[part])) for part, spans in pieces.items()]
        cuts = self._client.map(_cut, [self._spilled[part] for part in pieces], wanted, pure=False)
        return self._submit(_second_pass, _Opaque((bundles, list(pieces), self._settings)), *cuts)

    def _submit(self, *call: Any) -> Any:
        return self._client.submit(*call, pure=False)

    def _in_order(self, futures: Iterable[Any]) -> Iterator[Any]:
        ahead = _TASKS_AHEAD * max(sum(self._client.nthreads().values()), 1)
        return map(self._result, one_by_one(futures, ahead))

    def _result(self, future: Any) -> Any:
        stalled = 0
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=1)
            stalled = stalled + 1 if not future.done() and self._is_stalled() else 0
            if stalled >= _STALLED_SECONDS:
                raise Unfinished(
                    "Dask has paused a worker for lack of memory and no other is working, so there is no "
                    "report; raise the workers' --memory-limit"
                )
        return future.result()

    def _is_stalled(self) -> bool:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        is_busy = any(worker["metrics"].get("task_counts", {}).get("executing") for worker in workers)
        return not is_busy and any(worker["status"] == "paused" for worker in workers)


class _Opaque:
    """An argument that Dask neither searches for futures nor prints in its logs."""

    def __init__(self, value: Any) -> None:
        self.value = value


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Unfinished:
        raise
    except Exception as error:  # the scheduler is gone, or a task has killed worker after worker
        cause = f"{type(error).__name__}: {error}"
        raise Unfinished(f"the cluster did not finish, so there is no report: {cause}") from None


class _Pages:
    """A spill that stays in a worker's memory until Dask moves it to disk."""

    def __init__(self) -> None:
        self._pages: list[bytes] = []
        self._rest = bytearray()

    def write(self, data: bytes) -> None:
        self._rest += data
        while len(self._rest) >= _PAGE_BYTES:
            self._pages.append(zstd.compress(self._rest[:_PAGE_BYTES], 1))
            del self._rest[:_PAGE_BYTES]

    def all(self) -> list[bytes]:
        return [*self._pages, zstd.compress(self._rest, 1)]


def _first_pass(task: _Opaque) -> Spilled:
    (part, settings), spill = task.value, _Pages()
    return first_pass(part, settings, spill.write), spill.all()


def _cut(spilled: Spilled, wanted: _Opaque) -> Cut:
    (result, pages), (pieces, checksum) = spilled, wanted.value
    if result.checksum != checksum:
        raise Unfinished(
            "a worker was lost, and a file that it had read has changed since; there is no report"
        )

    @lru_cache(maxsize=8)
    def page(number: int) -> bytes:
        return zstd.decompress(pages[number])

    def read(span: Span) -> bytes:
        start, end = span[0], span[0] + span[1]
        numbers = range(start // _PAGE_BYTES, end // _PAGE_BYTES + 1)
        return b"".join(page(n)[max(start - n * _PAGE_BYTES, 0) : end - n * _PAGE_BYTES] for n in numbers)

    cut = {span: read(span) for span in sorted(pieces)}
    heads = {head for piece in cut.values() for head in heads_of(piece)}
    return cut | {span: read(span) for span in sorted(heads)}


def _second_pass(task: _Opaque, *cuts: Cut) -> list[SecondPass]:
    bundles, parts, settings = task.value
    by_part = dict(zip(parts, cuts, strict=True))
    return [second_pass(shares, lambda part, span: by_part[part][span], settings) for shares in bundles]
