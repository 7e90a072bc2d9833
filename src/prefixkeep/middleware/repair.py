"""SDK middleware that turns an editing client's requests into append-only ones."""

import logging
import secrets
import threading
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

import anthropic
import anyio.to_thread
import httpx2

from prefixkeep.audit.auditor import Auditor
from prefixkeep.config import REMEMBERED_REQUESTS, Settings
from prefixkeep.findings.catalog import Severity
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.results import Report
from prefixkeep.history.body import decode_json
from prefixkeep.middleware.calls import Calls
from prefixkeep.middleware.clients import account_behind
from prefixkeep.repair.memory import DEFAULT_EXPIRY
from prefixkeep.repair.repairer import DEFAULT_STORE, SWITCH, Attempt, Repairer
from prefixkeep.repair.streams import Passage
from prefixkeep.report.redact import finding_without_content
from prefixkeep.report.text_view import diagnostic
from prefixkeep.wire.accounts import account_label
from prefixkeep.wire.betas import split_betas
from prefixkeep.wire.interpreter import Interpreter

log = logging.getLogger("prefixkeep")
_NOT_OF_A_NEW_BODY = ("content-length", "content-encoding")


class Repair(anthropic.Middleware):
    """Put it after any middleware that changes requests. `store=None` keeps everything in memory."""

    def __init__(
        self,
        *,
        store: str | None = DEFAULT_STORE,
        store_expiry: int = DEFAULT_EXPIRY,
        keep: Iterable[str] = (),
        content: bool = False,
        account: str | None = None,
    ) -> None:
        self._repairer = Repairer(store, expiry=store_expiry, keep=[keep] if isinstance(keep, str) else keep)
        self._account = account_label(account or "")
        self._own_account = account_label(secrets.token_hex())  # shared with no other process
        self._content, self._calls = content, Calls()
        self._auditor = Auditor(Settings(keep=REMEMBERED_REQUESTS), on_finding=self._log)
        self._interpreter = Interpreter(self._auditor.parser, "", live=True)
        self._lock = threading.RLock()

    def report(self) -> Report:
        with self._lock:
            return self._auditor.report()

    def close(self) -> None:
        self._repairer.close()

    def handle(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        attempt = self._prepare(request, call_next)
        while attempt:
            response = call_next(_rewritten(request, attempt))
            http = response.http_response
            if _is_stream(http):
                http.stream = _Stream(self, attempt, http)
                return response
            http.read()
            if self._conclude(attempt, response):
                return response
        return call_next(_without_switch(request))

    async def handle_async(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        attempt = await anyio.to_thread.run_sync(self._prepare, request, call_next)
        while attempt:
            response = await call_next(_rewritten(request, attempt))
            http = response.http_response
            if _is_stream(http):
                http.stream = _Stream(self, attempt, http)
                return response
            await http.aread()
            if await anyio.to_thread.run_sync(self._conclude, attempt, response):
                return response
        return await call_next(_without_switch(request))

    def finish(self, attempt: Attempt) -> None:
        self._repairer.finish(attempt, attempt.call.status, attempt.call.response)
        try:
            with self._lock:
                for item in self._interpreter.feed(attempt.call):
                    self._auditor.observe(item, attempt.outcome)
        except Exception as error:  # its text could quote a conversation
            log.warning("prefixkeep could not report on a request: %s", type(error).__name__)

    def _prepare(self, request: anthropic.APIRequest, call_next: Any) -> Attempt | None:
        try:
            call = self._calls.before(request)
        except (TypeError, ValueError, RecursionError):  # the SDK will say what is wrong with it
            return None
        if not (call and call.request):
            return None
        call.account = self._account or call.account or account_behind(call_next) or self._own_account
        return self._repairer.prepare(call)

    def _conclude(self, attempt: Attempt, response: Any) -> bool:
        """False if it is to be sent once more."""
        http = response.http_response
        attempt.call.answered(http.status_code, http.content)
        if self._repairer.retry(attempt, http.status_code, attempt.call.response):
            return False
        self.finish(attempt)
        if (body := attempt.renumbered(http.status_code, http.content)) != http.content:
            headers = [pair for pair in http.headers.multi_items() if pair[0] not in _NOT_OF_A_NEW_BODY]
            response.http_response = httpx2.Response(
                http.status_code, headers=headers, content=body, request=http.request
            )
            response.http_response.elapsed = http.elapsed
        return True

    def _log(self, finding: Finding) -> None:
        is_open = finding.state is State.NEW and finding.severity is not Severity.NOTE
        text = diagnostic(finding if self._content else finding_without_content(finding))
        log.log(logging.WARNING if is_open else logging.INFO, "%s", text)


class _Stream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Passes a stream on, and stores its reply before the last event."""

    def __init__(self, repair: Repair, attempt: Attempt, response: httpx2.Response) -> None:
        self._repair, self._attempt, self._source = repair, attempt, response.stream
        self._encoding = response.headers.get("content-encoding", "")
        self._passage = Passage(attempt, response.headers.get("content-type", ""), self._encoding)
        self._copy, self._finished = bytearray(), False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)  # httpx2 reads `elapsed` from here

    def __iter__(self) -> Iterator[bytes]:
        assert isinstance(self._source, httpx2.SyncByteStream)
        for piece in self._source:
            if self._ends_with(piece):
                self._finish()
            yield self._passage.passed(piece)
        self._finish()
        yield self._passage.passed(b"", is_last=True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert isinstance(self._source, httpx2.AsyncByteStream)
        async for piece in self._source:
            if self._ends_with(piece):
                await anyio.to_thread.run_sync(self._finish)
            yield self._passage.passed(piece)
        await anyio.to_thread.run_sync(self._finish)
        yield self._passage.passed(b"", is_last=True)

    def close(self) -> None:
        assert isinstance(self._source, httpx2.SyncByteStream)
        self._source.close()
        self._finish()

    async def aclose(self) -> None:
        assert isinstance(self._source, httpx2.AsyncByteStream)
        await self._source.aclose()
        await anyio.to_thread.run_sync(self._finish)

    def _ends_with(self, piece: bytes) -> bool:
        self._copy += piece
        return self._passage.ends_reply(piece)

    def _finish(self) -> None:
        if not self._finished:
            self._finished = True
            self._attempt.call.answered(200, bytes(self._copy), self._encoding)
            self._repair.finish(self._attempt)


def _is_stream(response: httpx2.Response) -> bool:
    return (
        response.status_code == 200
        and not response.is_closed
        and "stream" in response.headers.get("content-type", "")
    )


def _rewritten(request: anthropic.APIRequest, attempt: Attempt) -> anthropic.APIRequest:
    request = _without_switch(request)
    if attempt.body is attempt.call.request:
        return request
    headers = dict(request.headers)
    if attempt.betas:
        lines = [headers.pop(name) for name in list(headers) if name.lower() == "anthropic-beta"]
        own = [line for line in lines if isinstance(line, str) and line]
        headers["anthropic-beta"] = ",".join(
            [*own, *(beta for beta in attempt.betas if beta not in split_betas(own))]
        )
    return request.copy(body=decode_json(attempt.body), headers=headers)


def _without_switch(request: anthropic.APIRequest) -> anthropic.APIRequest:
    names = [name for name in request.headers if name.lower() == SWITCH]
    return (
        request.copy(headers={**request.headers, **dict.fromkeys(names, anthropic.omit)})
        if names
        else request
    )
