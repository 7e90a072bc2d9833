"""SDK middleware that turns an editing client's requests into append-only ones."""

import logging
import os
import secrets
from collections.abc import Iterable
from copy import copy
from typing import Any, cast

import anthropic
import anyio.to_thread
import httpx2

from prefixkeep.changes.repair_rules import read_rules
from prefixkeep.config import REMEMBERED_REQUESTS, Settings
from prefixkeep.findings.catalog import Severity
from prefixkeep.findings.finding import Finding, State
from prefixkeep.middleware.auditing import Auditing, log
from prefixkeep.middleware.calls import call_of
from prefixkeep.middleware.clients import account_of_client, client_behind
from prefixkeep.repair.attempts import HEADER, Attempt
from prefixkeep.repair.memory import DEFAULT_EXPIRY
from prefixkeep.repair.repairer import DEFAULT_STORE, Repairer, RepairOptions
from prefixkeep.rules.canonical import JSON
from prefixkeep.wire.accounts import account_label
from prefixkeep.wire.betas import split_betas
from prefixkeep.wire.tee import copy_body, run_shielded

_NOT_OF_A_NEW_BODY = ("content-length", "content-encoding")


class Repair(Auditing):
    """Put it after any middleware that changes requests. `store=None` keeps everything in memory."""

    def __init__(
        self,
        *,
        store: str | None = DEFAULT_STORE,
        store_expiry: int = DEFAULT_EXPIRY,
        rules: str | os.PathLike[str] | None = None,
        keep: Iterable[str] = (),
        content: bool = False,
        account: str | None = None,
        user_header: str | None = None,
    ) -> None:
        """Raises `ValueError` for a store's URL, a rules file or a pattern that can never work."""
        patterns = [keep] if isinstance(keep, str) else keep
        read = read_rules(None if rules is None else os.fspath(rules), patterns)
        super().__init__(Settings(keep=REMEMBERED_REQUESTS, repair_rules=read), content, self._log)
        self._repairer = Repairer(RepairOptions(store, store_expiry, read, None, account, user_header))
        self._own_account = account_label(secrets.token_hex())  # shared with no other process

    def close(self) -> None:
        self._repairer.close()

    def handle(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        attempt = self._prepare(request, call_next)
        while attempt:
            try:
                response = call_next(_rewritten(request, attempt))
                if self._follows_stream(attempt, response.http_response):
                    return response
                response.http_response.read()
            except BaseException:  # a request that got no answer is still reported
                self._finish(attempt)
                raise
            if self._conclude(attempt, response):
                return response
        return call_next(_without_switch(request))

    async def handle_async(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        attempt = await anyio.to_thread.run_sync(self._prepare, request, call_next)
        while attempt:
            try:
                response = await call_next(_rewritten(request, attempt))
                if self._follows_stream(attempt, response.http_response):
                    return response
                await response.http_response.aread()
            except (Exception, anyio.get_cancelled_exc_class()):
                await run_shielded(self._finish, attempt)
                raise
            if await run_shielded(self._conclude, attempt, response):
                return response
        return await call_next(_without_switch(request))

    def _prepare(self, request: anthropic.APIRequest, call_next: Any) -> Attempt | None:
        client, call = client_behind(call_next), None
        with self._contained():
            call = call_of(request, client)
        if call is None:
            return None
        call.account = call.account or account_of_client(client) or self._own_account
        return self._repairer.prepare(call)

    def _follows_stream(self, attempt: Attempt, http: httpx2.Response) -> bool:
        """Follows a batch's results, or a stream, whose reply it stores before the last event."""
        kind = http.headers.get("content-type", "")
        if http.status_code != 200 or http.is_closed or (attempt.route and "stream" not in kind):
            return False

        def done(body: bytes, encoding: str) -> None:
            attempt.call.answered(200, body, encoding)
            self._finish(attempt)

        rewriter = attempt.stream(kind, http.headers.get("content-encoding", ""))
        http.headers.update(attempt.headers)
        copy_body(http, done, rewriter.feed if rewriter else None, slow=True)
        return True

    def _conclude(self, attempt: Attempt, response: Any) -> bool:
        """Takes in a whole answer, and returns False if the request is to be sent once more."""
        http = response.http_response
        attempt.call.answered(http.status_code, http.content)
        if self._repairer.retry(attempt):
            attempt.call.answered(None, b"")  # the refusal is not the answer to the second request
            return False
        self._finish(attempt)
        if attempt.missing:
            http.headers.update(attempt.headers)
        if (body := attempt.answer(http.status_code, http.content)) != http.content:
            headers = [pair for pair in http.headers.multi_items() if pair[0] not in _NOT_OF_A_NEW_BODY]
            response.http_response = httpx2.Response(
                http.status_code, headers=headers, content=body, request=http.request
            )
            response.http_response.elapsed = http.elapsed
        return True

    def _finish(self, attempt: Attempt) -> None:
        self._repairer.finish(attempt)
        with self._contained():
            self._observe(attempt.call, attempt.outcome if attempt.route else None)

    def _log(self, finding: Finding) -> None:
        is_open = finding.state is State.NEW and finding.severity is not Severity.NOTE
        log.log(logging.WARNING if is_open else logging.INFO, "%s", self._diagnostic(finding))


def _rewritten(request: anthropic.APIRequest, attempt: Attempt) -> anthropic.APIRequest:
    request = _without_switch(request)
    if attempt.draft is None:
        return request
    headers = dict(request.headers)
    headers["Accept-Encoding"] = "identity"  # a compressed stream could not be rewritten
    if attempt.betas:
        lines = [headers.pop(name) for name in list(headers) if name.lower() == "anthropic-beta"]
        own = [line for line in lines if isinstance(line, str) and line]
        added = [beta for beta in attempt.betas if beta not in split_betas(own)]
        headers["anthropic-beta"] = ",".join(own + added)
    bodiless = copy(request)  # `copy` of the SDK would first make a deep copy of the body that it replaces
    options: JSON = vars(request.options) | {"json_data": None}
    bodiless.options = request.options.construct(**options)
    return bodiless.copy(body=attempt.json(cast("JSON", request.json)), headers=headers)


def _without_switch(request: anthropic.APIRequest) -> anthropic.APIRequest:
    omitted = {name: anthropic.omit for name in request.headers if name.lower() == HEADER}
    return request.copy(headers={**request.headers, **omitted}) if omitted else request
