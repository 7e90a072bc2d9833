"""The engine together with what watches it: the auditor and the capture."""

import threading
from collections.abc import Callable
from itertools import islice

from prefixkeep.audit.auditor import Auditor
from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import Settings
from prefixkeep.emulator.answer import Answer
from prefixkeep.emulator.engine import Engine
from prefixkeep.emulator.http.fetcher import Fetcher
from prefixkeep.emulator.incoming import Incoming, read_incoming
from prefixkeep.emulator.validation.validator import Accepted
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.results import Report
from prefixkeep.rules.canonical import Malformed
from prefixkeep.wire.call import Call
from prefixkeep.wire.dialects.messages import MESSAGES, Dialect
from prefixkeep.wire.errors import FINAL, INVALID, ApiError
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.interpreter import Interpreter
from prefixkeep.wire.routes import Route


class Service:
    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        writer: CaptureWriter | None = None,
        on_finding: Callable[[Finding], None] | None = None,
        on_request: Callable[[int, int], None] | None = None,
    ) -> None:
        """`on_request` gets each request's number, from 1, and its count of messages, before the answer."""
        self.engine, self._writer, self._on_request = engine, writer, on_request
        self._auditor = Auditor(settings, engine.history, on_finding=on_finding, emulated=True)
        self._fetcher = Fetcher(engine.options.fetch_from)
        self._interpreter = Interpreter(self._auditor.parser, "")
        self._lock = threading.Lock()  # the report is read from another thread

    def report(self) -> Report:
        with self._lock:
            report = self._auditor.report()
        report.live = True
        report.not_recorded = self._writer.fault if self._writer else ""
        return report

    async def receive(self, call: Call, route: Route) -> Answer:
        try:
            incoming = read_incoming(self._auditor.parser, call, route, self.engine.options.strict)
        except (ApiError, Malformed) as fault:
            return self.refuse(ApiError.of(fault), call, route.dialect)
        return await self.handle(incoming)

    async def handle(self, incoming: Incoming) -> Answer:
        progress = self.engine.progress
        progress.requests += 1
        if self._on_request:
            self._on_request(progress.requests, len(incoming.body.messages or ()))
        try:
            accepted = self.engine.validator.accept(incoming)
            urls = accepted.transcript.tail.context.urls
            fetched = await self._fetcher.digests(urls) if urls and not accepted.invalid else {}
            answer = self.engine.answer(accepted, fetched)
        except (ApiError, Malformed) as fault:
            return self.refuse(ApiError.of(fault), incoming.call, incoming.dialect)
        _put_in_client_form(incoming, answer)
        self._observe(accepted, answer)
        return answer

    def refuse(self, error: ApiError, call: Call, dialect: Dialect = MESSAGES) -> Answer:
        """Audits a call that the engine did not judge, just as its recording would be audited."""
        call.status, call.response = dialect.refusal(error).status, error.body()
        with self._lock:
            items = list(self._interpreter.feed(call))
            for item in items:
                self._auditor.observe(item)
            if error.status not in (FINAL if items else INVALID):  # the auditor quotes those itself
                self._auditor.tally.note_refusal(error.message)
        if self._writer and items:
            self._writer.write(call)
        return Answer(error=error)

    def _observe(self, accepted: Accepted, answer: Answer) -> None:
        assert answer.judgement is not None
        incoming, call = accepted.incoming, accepted.incoming.call
        whole = answer.error is None and answer.step.cut_after is None
        with self._lock:
            exchange = Exchange(
                accepted.request,
                incoming.model,
                response=answer.message if whole else incoming.dialect.read_reply(call.response),
                status=call.status,
                kind=incoming.kind,
                platform=incoming.platform,
                account=call.account,
                time=call.time,
                index=self._interpreter.next_index(),
                paths=incoming.paths,
                user_agent=call.user_agent,
            )
            self._auditor.adopt(exchange, answer.judgement, answer.bound, whole)
        if self._writer:
            self._writer.write(call)


def _put_in_client_form(incoming: Incoming, answer: Answer) -> None:
    """Gives the answer its `reply` and `events`, and the call as much of them as reaches the client."""
    call, dialect, cut_after = incoming.call, incoming.dialect, answer.step.cut_after
    if answer.error:
        call.status, call.response = dialect.refusal(answer.error).status, answer.error.body()
        return
    answer.reply = dialect.write_reply(answer.message, incoming.kind, incoming.sent)
    if incoming.stream:
        answer.events = list(islice(dialect.events(answer.reply, answer.opening), cut_after))
    call.status = 200
    call.response = answer.reply if cut_after is None else dialect.assemble(answer.events or ())
