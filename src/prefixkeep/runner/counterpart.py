"""What a program talks to during one pass, and whose report counts."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import Settings
from prefixkeep.emulator.environment import redirect
from prefixkeep.findings.results import Report

OnRequest = Callable[[int, int], None]  # takes a request's number from 1, and how many messages it has


class Counterpart(NamedTuple):
    url: str
    environment: Mapping[str, str | None]  # sends a program to `url`
    report: Callable[[], Report]  # whole once the counterpart is closed


# Takes what a pass wants of the emulator, and whom to tell of each request.
Opener = Callable[[Mapping[str, Any], OnRequest], AbstractContextManager[Counterpart]]


def emulator(settings: Settings, chosen: Mapping[str, Any]) -> Opener:
    """`chosen` holds the user's keywords for `Emulator`."""
    from prefixkeep.emulator.server import Emulator

    @contextmanager
    def open_one(wanted: Mapping[str, Any], on_request: OnRequest) -> Iterator[Counterpart]:
        keywords = {**chosen, **wanted}
        with Emulator(settings=settings, cautious=True, on_request=on_request, **keywords) as server:
            yield Counterpart(server.url, server.environment(), server.report)

    return open_one


def upstream(settings: Settings, url: str, record: str | None) -> Opener:
    from prefixkeep.proxy.observer import Observer, Seen
    from prefixkeep.proxy.server import Proxy

    class Counting(Observer):
        on_request: OnRequest
        requests = 0

        def submit(self, seen: Seen) -> None:
            super().submit(seen)
            self.requests += 1
            self.on_request(self.requests, 0)

        def report(self) -> Report:
            report = super().report()
            report.live = True
            return report

    @contextmanager
    def open_one(_: Mapping[str, Any], on_request: OnRequest) -> Iterator[Counterpart]:
        observer = Counting(settings, CaptureWriter(record, append=False) if record else None)
        observer.on_request = on_request
        proxy = Proxy(url, observer)
        try:
            yield Counterpart(proxy.url, redirect(proxy.url, os.environ), observer.report)
        finally:
            proxy.close(grace=1)

    return open_one
