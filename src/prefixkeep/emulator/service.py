"""The engine together with what watches it: the auditor and the capture."""

import threading
from itertools import islice

from prefixkeep.audit.auditor import Auditor
from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.emulator.engine import Accepted, Answer, Engine
from prefixkeep.emulator.http.fetcher import Fetcher
from prefixkeep.emulator.incoming import Incoming
from prefixkeep.findings.results import Report
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.wire.call import Call, Unread, now
from prefixkeep.wire.errors import INVALID, ApiError
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.interpreter import Interpreter
from prefixkeep.wire.stream import assemble, to_events


class Service:
    def __init__(self, engine: Engine, auditor: Auditor, writer: CaptureWriter | None) -> None:
        self.engine = engine
        self._auditor, self._writer = auditor, writer
        auditor.ledger, auditor.tally.own_refusals = engine.signer, True
        self._fetcher = Fetcher(engine.options.fetch_from)
        self._interpreter = Interpreter(auditor.parser, "")
        self._lock = threading.Lock()  # the report is read from another thread

    def report(self) -> Report:
        with self._lock:
            report = self._auditor.report()
        report.live = True
        report.not_recorded = self._writer.fault if self._writer else ""
        return report

    async def handle(self, incoming: Incoming) -> Answer:
        accepted = None
        try:
            accepted = self.engine.accept(incoming)
            urls = accepted.transcript.tail.context.urls
            answer = self.engine.answer(
                accepted, await self._fetcher.digests(urls) if urls and not accepted.invalid else {}
            )
        except (ApiError, Malformed) as fault:
            answer = Answer(error=ApiError.of(fault))
        self._observe(incoming, accepted, answer)
        return answer

    def note_refusal(self, error: ApiError, raw: bytes, path: str, account: str) -> None:
        """A call that the engine did not judge is audited just as its recording would be."""
        call = Call(raw, error.body(), error.status, path, now(), account)
        with self._lock:
            items = list(self._interpreter.feed(call))
            for item in items:
                if isinstance(item, Unread):
                    self._auditor.observe_unread(item)
                else:
                    self._auditor.observe(item)
            if error.status not in INVALID:  # the auditor quotes those itself
                self._auditor.tally.note_refusal(error.message)
        if self._writer and items:
            self._writer.write(call, [])

    def _observe(self, incoming: Incoming, accepted: Accepted | None, answer: Answer) -> None:
        time, error = now(), answer.error
        if accepted is None or answer.judgement is None:
            assert error is not None
            self.note_refusal(error, incoming.raw, incoming.path, incoming.account)
            return
        status, response = (error.status, error.body()) if error else (200, _as_delivered(incoming, answer))
        exchange = Exchange(
            accepted.request,
            incoming.model,
            response,
            status,
            incoming.kind,
            incoming.platform,
            incoming.account,
            time,
        )
        with self._lock:
            exchange.index = self._interpreter.next_index()
            self._auditor.adopt(
                exchange, answer.judgement, answer.bound if response is answer.message else None
            )
        if self._writer:
            self._writer.write(
                Call(incoming.raw, response, status, incoming.path, time, incoming.account),
                [("anthropic-beta", name) for name in incoming.betas],
            )


def _as_delivered(incoming: Incoming, answer: Answer) -> JSON | None:
    if answer.step is None or answer.step.cut_after is None:
        return answer.message
    events = islice(to_events(answer.message, answer.opening), answer.step.cut_after)
    return assemble(events) if incoming.stream else None
