"""The engine together with what watches it: the auditor and the capture."""

import threading
from collections.abc import Callable
from itertools import islice

from prefixkeep.audit.auditor import Auditor
from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import Settings
from prefixkeep.emulator.engine import Accepted, Answer, Engine
from prefixkeep.emulator.http.fetcher import Fetcher
from prefixkeep.emulator.incoming import Incoming
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.results import Report
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.prices import read_usage
from prefixkeep.wire.call import Call
from prefixkeep.wire.dialects.messages import MESSAGES, Dialect
from prefixkeep.wire.errors import FINAL, INVALID, ApiError
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.interpreter import Interpreter

_NEARLY_FULL = 0.9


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

    async def handle(self, incoming: Incoming) -> Answer:
        progress, accepted = self.engine.responder.progress, None
        progress.requests += 1
        if self._on_request:
            self._on_request(progress.requests, len(incoming.body.messages or ()))
        try:
            accepted = self.engine.accept(incoming)
            urls = accepted.transcript.tail.context.urls
            answer = self.engine.answer(
                accepted, await self._fetcher.digests(urls) if urls and not accepted.invalid else {}
            )
        except (ApiError, Malformed) as fault:
            answer = Answer(error=ApiError.of(fault))
        self._observe(incoming, accepted, answer)
        if answer.judgement and (usage := read_usage(answer.message.get("usage"))):
            progress.filled |= usage.total >= _NEARLY_FULL * answer.judgement.recipient.model.window
        return answer

    def note_refusal(self, error: ApiError, call: Call, dialect: Dialect = MESSAGES) -> None:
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

    def _observe(self, incoming: Incoming, accepted: Accepted | None, answer: Answer) -> None:
        call, error, dialect = incoming.call, answer.error, incoming.dialect
        if accepted is None or answer.judgement is None:
            assert error is not None
            self.note_refusal(error, call, dialect)
            return
        whole = error is None and (answer.step is None or answer.step.cut_after is None)
        call.status, call.response = (
            (dialect.refusal(error).status, error.body()) if error else (200, _as_delivered(incoming, answer))
        )
        with self._lock:
            exchange = Exchange(
                accepted.request,
                incoming.model,
                response=answer.message if whole else dialect.read_reply(call.response),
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


def _as_delivered(incoming: Incoming, answer: Answer) -> JSON | None:
    """Returns what reached the client, in its own form."""
    dialect = incoming.dialect
    if answer.step is None or answer.step.cut_after is None:
        return dialect.write_reply(answer.message, incoming.kind, incoming.sent)
    events = islice(dialect.events(answer.message, answer.opening, incoming.sent), answer.step.cut_after)
    return dialect.assemble(events) if incoming.stream else None
