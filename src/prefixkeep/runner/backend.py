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
    from prefixkeep.repair.repairer import Repairer

    Repairing = Callable[[], Repairer]  # each pass gets its own

OnRequest = Callable[[int, int], None]  # takes a request's number from 1, and how many messages it has


class Backend(NamedTuple):
    url: str
    environment: Mapping[str, str | None]  # sends a program to `url`
    report: Callable[[], Report]  # whole once the backend is closed
    progress: Callable[[], Progress] = Progress  # only the emulator knows it


# Takes what a pass wants of the emulator, and whom to tell of each request.
Opener = Callable[[Mapping[str, Any], OnRequest], AbstractContextManager[Backend]]


def emulator(settings: Settings, chosen: Mapping[str, Any], repairing: "Repairing | None" = None) -> Opener:
    """`chosen` holds the user's keywords for `Emulator`."""
    from prefixkeep.emulator.server import Emulator

    @contextmanager
    def open_one(wanted: Mapping[str, Any], on_request: OnRequest) -> Iterator[Backend]:
        keywords = {**chosen, **wanted, "skip": [*chosen.get("skip", ()), *wanted.get("skip", ())]}
        record = keywords.pop("record", None) if repairing else None  # of what the program itself sent
        with Emulator(settings=settings, on_request=on_request, **keywords) as server:
            if repairing is None:
                yield Backend(server.url, server.environment(), server.report, server.progress)
                return
            with _proxy(settings, server.url, record, repairing, None) as (url, report):
                yield Backend(
                    url,
                    server.environment(url),
                    lambda: behind_repair(report(), server.report()),
                    server.progress,
                )

    return open_one


def upstream(
    settings: Settings, url: str, record: str | None, repairing: "Repairing | None" = None
) -> Opener:
    @contextmanager
    def open_one(_: Mapping[str, Any], on_request: OnRequest) -> Iterator[Backend]:
        with _proxy(settings, url, record, repairing, on_request) as (own_url, report):
            yield Backend(own_url, redirect(own_url, os.environ), report)

    return open_one


@contextmanager
def _proxy(
    settings: Settings,
    url: str,
    record: str | None,
    repairing: "Repairing | None",
    on_request: OnRequest | None,
) -> Iterator[tuple[str, Callable[[], Report]]]:
    """Without `on_request`, the emulator is behind it, which counts requests and has routes of its own."""
    from prefixkeep.proxy.observer import Observer, Seen
    from prefixkeep.proxy.server import Proxy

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
            report.repairs = report.repairs or (Repairs() if repairing else None)
            return report

    observer = Counting(settings, CaptureWriter(record, append=False) if record else None)
    repairer = repairing() if repairing else None
    proxy = Proxy(url, observer, repairer=repairer, own_routes=on_request is not None)
    try:
        yield proxy.url, observer.report
    finally:
        proxy.close(grace=1)
