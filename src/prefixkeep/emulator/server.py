"""The emulator, for use from Python."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self

from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import Settings
from prefixkeep.emulator.engine import Engine
from prefixkeep.emulator.environment import emulated
from prefixkeep.emulator.http.app import create_app
from prefixkeep.emulator.options import Options
from prefixkeep.emulator.replies.faults import chosen_faults
from prefixkeep.emulator.replies.progress import Progress
from prefixkeep.emulator.script import Script, ScriptSource
from prefixkeep.emulator.service import Service
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.results import Report
from prefixkeep.support.hosting import LOOPBACK, Host


def _strings(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


class Emulator:
    """Listens from its creation until `close`. The keywords are the options of `prefixkeep serve`."""

    def __init__(
        self,
        *,
        host: str = LOOPBACK,
        port: int = 0,
        old_account: bool = False,
        keep_going: bool = False,
        strict: bool = False,
        seed: int | None = None,
        tool_rounds: int = 2,
        multi_block: bool = False,
        token_scale: float = 1,
        cautious: bool = False,
        call: Iterable[str] = (),
        skip: Iterable[str] = (),
        every_tool: bool = False,
        long_loop: int = 0,
        max_rounds: int = 0,
        files: Iterable[str] = (),
        large_results: bool = False,
        fill_context: bool = False,
        long_answers: int = 0,
        rising_counts: bool = False,
        faults: bool | Sequence[str] = False,
        linked_keys: Iterable[Iterable[str]] = (),
        fetch_from: Iterable[str] = (),
        script: ScriptSource | None = None,
        record: str | os.PathLike[str] | None = None,
        settings: Settings | None = None,
        on_finding: Callable[[Finding], None] | None = None,
        on_request: Callable[[int, int], None] | None = None,
        on_left_alone: Callable[[list[str]], None] | None = None,
    ) -> None:
        if not 0 < token_scale <= 1e6:
            raise ValueError("the token scale should be above 0 and at most 1,000,000")
        settings = settings or Settings(strict=strict, grid=True)
        self.script, self.record = Script(script), record
        options = Options(
            old_account=old_account,
            keep_going=keep_going,
            strict=strict or settings.strict,
            seed=seed,
            tool_rounds=tool_rounds,
            multi_block=multi_block,
            token_scale=token_scale,
            cautious=cautious,
            call=_strings(call),
            skip=_strings(skip),
            every_tool=every_tool,
            long_loop=long_loop,
            max_rounds=max_rounds,
            files=_strings(files),
            large_results=large_results,
            fill_context=fill_context,
            long_answers=long_answers,
            rising_counts=rising_counts,
            faults=chosen_faults(faults),
            arguments=self.script.arguments,
            linked_keys=tuple(map(tuple, linked_keys)),
            fetch_from=tuple(fetch_from),
            on_left_alone=on_left_alone,
            models=settings.models,
        )
        self._writer = CaptureWriter(record, append=False) if record else None
        self._service = Service(Engine(options, self.script), settings, self._writer, on_finding, on_request)
        try:
            self._host = Host(create_app(self._service), host, port)
        except BaseException:
            if self._writer:
                self._writer.close()
            raise
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self.url = self._host.url

    def report(self) -> Report:
        """Returns the findings on all requests so far."""
        report = self._service.report()
        report.coverage.emulated = True
        report.coverage.avoided = dict(self._service.engine.responder.planner.left_alone)
        return report

    def progress(self) -> Progress:
        """Returns how far the program has come. Any thread may ask, also after `close`."""
        return self._service.engine.responder.progress.snapshot()

    def environment(self, url: str | None = None) -> dict[str, str | None]:
        """Returns the variables that send a program here, or to a proxy in front. None means unset."""
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="prefixkeep-")
        return emulated(url or self.url, Path(self._folder.name), os.environ)

    def close(self) -> None:
        self._host.stop()
        if self._writer:
            self._writer.close()
        if self._folder:
            self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
