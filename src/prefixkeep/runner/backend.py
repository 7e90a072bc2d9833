"""What a program talks to during one pass, and whose report counts."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import Settings
from prefixkeep.emulator.environment import redirect
from prefixkeep.emulator.replies.progress import Progress
from prefixkeep.findings.repairs import Repairs
from prefixkeep.findings.results import Report
from prefixkeep.runner.merging import behind_repair

if TYPE_CHECKING:
    from prefixkeep.repair.repairer import RepairOptions

OnRequest = Callable[[int, int], None]  # takes a request's number from 1, and how many messages it has


class Backend(NamedTuple):
    url: str
    environment: Mapping[str, str | None]  # sends a program to `url`
    report: Callable[[], Report]  # whole once the backend is closed
    progress: Callable[[], Progress] = Progress  # only the emulator knows it


# `emulator` or `upstream`, with all but their last two arguments given.
Opener = Callable[[Mapping[str, Any], OnRequest], AbstractContextManager[Backend]]


@contextmanager
def emulator(
    settings: Settings,
    chosen: Mapping[str, Any],
    repair: "RepairOptions | None",
    wanted: Mapping[str, Any],
    on_request: OnRequest,
) -> Iterator[Backend]:
    """Opens an emulator, with the keywords that the user has `chosen` and those `wanted` by the pass."""
    from prefixkeep.emulator.server import Emulator

    keywords = {**chosen, **wanted, "skip": [*chosen.get("skip", ()), *wanted["skip"]]}
    record = keywords.pop("record", None) if repair else None  # of what the program itself sent
    with Emulator(settings=settings, on_request=on_request, **keywords) as server:
        if repair is None:
            yield Backend(server.url, server.environment(), server.report, server.progress)
            return
        with upstream(settings, server.url, record, repair, {}, None) as front:
            yield Backend(
                front.url,
                server.environment(front.url),
                lambda: behind_repair(front.report(), server.report()),
                server.progress,
            )


@contextmanager
def upstream(
    settings: Settings,
    url: str,
    record: str | None,
    repair: "RepairOptions | None",
    wanted: Mapping[str, Any],
    on_request: OnRequest | None,
) -> Iterator[Backend]:
    """Opens a proxy. Without `on_request` the emulator is behind it, which counts and has its own routes."""
    from prefixkeep.proxy.observer import Observer, Seen
    from prefixkeep.proxy.server import Proxy
    from prefixkeep.repair.repairer import Repairer

    class Counting(Observer):
        requests = 0

        def submit(self, seen: Seen) -> None:
            super().submit(seen)
            self.requests += 1
            if on_request:
                on_request(self.requests, 0)

        def report(self) -> Report:
            report = super().report()
            report.live = True
            report.repairs = report.repairs or (Repairs() if repair else None)
            return report

    observer = Counting(settings, CaptureWriter(record, append=False) if record else None)
    repairer = Repairer(repair) if repair else None
    proxy = Proxy(url, observer, repairer=repairer, own_routes=on_request is not None)
    try:
        yield Backend(proxy.url, redirect(proxy.url, os.environ), observer.report)
    finally:
        proxy.close(grace=1)
