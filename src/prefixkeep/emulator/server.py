"""The emulator, for use from Python."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Self, Unpack

from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import Settings
from prefixkeep.emulator.engine import Engine
from prefixkeep.emulator.environment import emulated
from prefixkeep.emulator.http.app import create_app
from prefixkeep.emulator.options import Keywords, Options
from prefixkeep.emulator.replies.progress import Progress
from prefixkeep.emulator.script import Script, ScriptSource
from prefixkeep.emulator.service import Service
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.results import Report
from prefixkeep.support.hosting import LOOPBACK, Host


class Emulator:
    """Listens from its creation until `close`. The manual's page on the emulator explains each keyword."""

    def __init__(
        self,
        *,
        host: str = LOOPBACK,
        port: int = 0,
        script: ScriptSource | None = None,
        record: str | os.PathLike[str] | None = None,
        settings: Settings | None = None,
        on_finding: Callable[[Finding], None] | None = None,
        on_request: Callable[[int, int], None] | None = None,
        strict: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        settings = settings or Settings(strict=strict, grid=True)
        self.script, self.record = Script(script), record
        strict = strict or settings.strict
        options = Options(strict=strict, arguments=self.script.arguments, models=settings.models, **keywords)
        engine = Engine(options, self.script)
        self._writer = CaptureWriter(record, append=False) if record else None
        self._service = Service(engine, settings, self._writer, on_finding, on_request)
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
        report.coverage.avoided = dict(self._service.engine.progress.left_alone)
        return report

    def progress(self) -> Progress:
        """Returns how far the program has come. Any thread may ask, also after `close`."""
        return self._service.engine.progress.snapshot()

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
