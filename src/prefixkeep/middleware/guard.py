"""SDK middleware that judges each request before it leaves."""

import logging
import os
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import anthropic
import httpx2
import msgspec

from prefixkeep.audit.auditor import Auditor
from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import Settings, check_rules
from prefixkeep.findings.results import Finding, Report
from prefixkeep.report.redact import finding_without_content
from prefixkeep.report.text_view import diagnostic
from prefixkeep.support.compression import decompress_body
from prefixkeep.wire.call import Call, Unchecked, now
from prefixkeep.wire.exchange import Exchange, Kind, account_label
from prefixkeep.wire.framing import read_response
from prefixkeep.wire.interpreter import Interpreter
from prefixkeep.wire.request import MAX_REQUEST_BYTES
from prefixkeep.wire.routes import batch_of_results, find_route
from prefixkeep.wire.tee import copy_body

log = logging.getLogger("prefixkeep")
_REMEMBERED_REQUESTS = 1000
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
    headers: list[tuple[str, str]]
    exchange: Exchange | None = None


class Guard(anthropic.Middleware):
    """Logs each finding to the `prefixkeep` logger. Put it last, so that it sees what is really sent."""

    def __init__(
        self,
        *,
        raise_on_edit: bool = False,
        record: str | os.PathLike[str] | None = None,
        strict: bool = False,
        ignore: Iterable[str] = (),
        content: bool = True,
    ) -> None:
        settings = Settings(
            strict, frozenset([ignore] if isinstance(ignore, str) else ignore), keep=_REMEMBERED_REQUESTS
        )
        check_rules(settings.ignore)
        self._raises, self._content, self._fails_on = raise_on_edit, content, Report(strict).fails_on
        self._auditor = Auditor(settings, on_finding=self._log)
        self._interpreter = Interpreter(self._auditor.parser, "")
        self._writer = CaptureWriter(record, append=True) if record else None
        self._lock = threading.RLock()

    def report(self) -> Report:
        with self._lock:
            report = self._auditor.report()
        report.not_recorded = self._writer.fault if self._writer else ""
        return report

    def close(self) -> None:
        """Closes the capture. Each line is complete as soon as it is written, so this is optional."""
        if self._writer:
            self._writer.close()

    def handle(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        outgoing = self._before(request)
        response = call_next(request)
        self._watch(outgoing, response.http_response)
        return response

    async def handle_async(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        outgoing = self._before(request)
        response = await call_next(request)
        self._watch(outgoing, response.http_response)
        return response

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except Exception as error:
            self._auditor.tally.skip(Unchecked.MISSED)
            log.warning("prefixkeep's guard could not check a request: %s", type(error).__name__)

    def _before(self, request: anthropic.APIRequest) -> _Outgoing | None:
        outgoing, findings = None, []
        with self._contained():
            route = find_route(request.path) if request.method.upper() == "POST" else None
            if route is None and not batch_of_results(request.path):
                return None
            headers = {
                name.lower(): value for name, value in request.headers.items() if isinstance(value, str)
            }
            account = account_label(headers.get("x-api-key"), headers.get("authorization"))
            body = msgspec.json.encode(request.json) if route else b""
            call = Call(body, url=request.path, time=now(), account=account)
            outgoing = _Outgoing(call, list(headers.items()))
            if route and route.kind is not Kind.BATCH:
                for item in self._interpreter.feed(call):
                    if isinstance(item, Exchange):
                        outgoing.exchange, findings = item, self._auditor.preview(item)
        if outgoing and self._raises and (failing := list(filter(self._fails_on, findings))):
            self._after(outgoing, None, b"")
            raise PrefixEditError("\n\n".join(map(self._describe, failing)), failing)
        return outgoing

    def _watch(self, outgoing: _Outgoing | None, response: httpx2.Response) -> None:
        if outgoing is None:
            return
        with self._contained():
            copy_body(response, partial(self._after, outgoing, response.status_code))

    def _after(self, outgoing: _Outgoing, status: int | None, body: bytes, encoding: str = "") -> None:
        call, exchange = outgoing.call, outgoing.exchange
        with self._contained():
            call.status, call.response = (
                status,
                read_response(decompress_body(body, MAX_REQUEST_BYTES, encoding)),
            )
            if exchange:
                exchange.status, exchange.response = (
                    status,
                    call.response if isinstance(call.response, dict) else None,
                )
            for item in [exchange] if exchange else self._interpreter.feed(call):
                if isinstance(item, Exchange):
                    self._auditor.observe(item)
                else:
                    self._auditor.observe_unread(item)
        with self._contained():
            if self._writer:
                self._writer.write(call, outgoing.headers)

    def _log(self, finding: Finding) -> None:
        if not (self._raises and self._fails_on(finding)) or finding.rule in (
            "unexplained-mismatch",
            "error-hidden",
        ):
            log.log(_LEVELS[finding.severity], "%s", self._describe(finding))

    def _describe(self, finding: Finding) -> str:
        return f"{_caller()}: {diagnostic(finding if self._content else finding_without_content(finding))}"


def _caller() -> str:
    """The nearest frame of the user's own code, or failing that of the library that called the SDK."""
    frame: FrameType | None = sys._getframe()
    places = []
    while frame:
        if not frame.f_code.co_filename.startswith((*_NEVER_THE_CALLER, "<frozen")):
            places.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    return next((place for place in places if not place.startswith(_LIBRARIES)), places[0] if places else "?")
