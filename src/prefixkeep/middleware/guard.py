"""SDK middleware that judges each request before it leaves."""

import logging
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any

import anthropic
import httpx2
import msgspec

from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import REMEMBERED_REQUESTS, Settings, check_rules
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.results import Report
from prefixkeep.middleware.auditing import Auditing, log
from prefixkeep.middleware.calls import as_sent, call_of
from prefixkeep.middleware.clients import client_behind
from prefixkeep.rules.canonical import Malformed
from prefixkeep.wire.call import Call
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.interpreter import Interpreter
from prefixkeep.wire.tee import copy_body

_LEVELS = {"error": logging.ERROR, "warning": logging.WARNING, "note": logging.INFO}
_NEVER_THE_CALLER = tuple(
    os.path.dirname(file) + os.sep for file in (os.path.dirname(__file__), anthropic.__file__)
)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class PrefixEditError(Exception):
    """A request was held back because it would invalidate thinking."""

    def __init__(self, message: str, findings: list[Finding]) -> None:
        super().__init__(message)
        self.findings = findings


class _Outgoing(msgspec.Struct):
    call: Call
    caller: str
    logged: set[Rule] = set()


class Guard(Auditing):
    """Logs each finding to the `prefixkeep` logger. Put it last, so that it sees what is really sent.

    The old side of a diff may be a secret that the client has just taken out. So the log, and the text of a
    `PrefixEditError`, which ends up in logs too, quote the conversation only with `content=True`.
    """

    def __init__(
        self,
        *,
        raise_on_edit: bool = False,
        record: str | os.PathLike[str] | None = None,
        strict: bool = False,
        ignore: Iterable[str] = (),
        content: bool = False,
    ) -> None:
        ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
        check_rules(ignored)
        self._raises, self._fails_on = raise_on_edit, Report(strict).fails_on
        self._opened: list[Finding] = []  # by the call that is being audited
        super().__init__(Settings(strict, ignored, keep=REMEMBERED_REQUESTS), content, self._opened.append)
        self._writer = CaptureWriter(record, append=True) if record else None

    def report(self) -> Report:
        report = super().report()
        report.not_recorded = self._writer.fault if self._writer else ""
        return report

    def close(self) -> None:
        """Closes the capture. Each line is complete as soon as it is written, so this is optional."""
        if self._writer:
            self._writer.close()

    def handle(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        outgoing = self._before(request, call_next)
        with self._sending(outgoing):
            response = call_next(request)
        self._watch(outgoing, response.http_response)
        return response

    async def handle_async(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        outgoing = self._before(request, call_next)
        with self._sending(outgoing):
            response = await call_next(request)
        self._watch(outgoing, response.http_response)
        return response

    def _before(self, request: anthropic.APIRequest, call_next: Any) -> _Outgoing | None:
        outgoing, previews = None, []
        with self._contained():
            if call := call_of(request, client_behind(call_next)):
                outgoing = _Outgoing(call, _caller())
                previews = self._preview(call)
        if outgoing is None:
            return None
        failing = [finding for finding, _ in previews if self._raises and self._fails_on(finding)]
        for finding, is_new in previews:
            outgoing.logged.add(finding.rule)
            if is_new and finding not in failing:
                self._log(finding, outgoing.caller)
        if failing:
            self._after(outgoing, None, b"")
            texts = (f"{outgoing.caller}: {self._diagnostic(finding)}" for finding in failing)
            raise PrefixEditError("\n\n".join(texts), failing)
        return outgoing

    def _preview(self, call: Call) -> list[tuple[Finding, bool]]:
        previews: dict[str, tuple[Finding, bool]] = {}  # the items of a batch may all have one edit
        interpreter = Interpreter(self._auditor.parser, "", live=True, count=self._interpreter.count)
        with suppress(Malformed):  # the API will refuse it, and it is counted then
            for item in interpreter.feed(call):
                if isinstance(item, Exchange):
                    for finding, is_new in self._auditor.preview(item, self._raises):
                        previews.setdefault(finding.fingerprint, (finding, is_new))
        return list(previews.values())

    @contextmanager
    def _sending(self, outgoing: _Outgoing | None) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if outgoing:  # a request that got no answer, or was cancelled, is still reported
                self._after(outgoing, None, b"")
            raise

    def _watch(self, outgoing: _Outgoing | None, response: httpx2.Response) -> None:
        if outgoing is None:
            return
        with self._contained():
            outgoing.call = as_sent(outgoing.call, response)
            copy_body(response, partial(self._after, outgoing, response.status_code))

    def _after(self, outgoing: _Outgoing, status: int | None, body: bytes, encoding: str = "") -> None:
        with self._contained():
            self._opened.clear()
            outgoing.call.answered(status, body, encoding)
            self._observe(outgoing.call)
            for finding in self._opened:
                if finding.rule not in outgoing.logged:
                    self._log(finding, outgoing.caller)
        if self._writer:
            self._writer.write(outgoing.call)

    def _log(self, finding: Finding, caller: str) -> None:
        log.log(_LEVELS[finding.severity], "%s: %s", caller, self._diagnostic(finding))


def _caller() -> str:
    """Returns the nearest place in the user's own code, or else in the library that called the SDK."""
    frame: FrameType | None = sys._getframe()
    places = []
    while frame:
        if not frame.f_code.co_filename.startswith((*_NEVER_THE_CALLER, "<frozen")):
            places.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    return next((place for place in places if not place.startswith(_LIBRARIES)), places[0] if places else "?")
