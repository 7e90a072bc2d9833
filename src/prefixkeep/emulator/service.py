"""The engine together with what watches it: the auditor and the capture."""

import threading
from itertools import count, islice

from prefixkeep.audit.auditor import Auditor
from prefixkeep.audit.results import Report
from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.emulator.engine import Accepted, Answer, Engine
from prefixkeep.emulator.fetcher import Fetcher
from prefixkeep.emulator.incoming import Incoming
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.wire.calls import Call, Unchecked, now
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.stream import assemble, to_events


class Service:
    def __init__(self, engine: Engine, auditor: Auditor, writer: CaptureWriter | None) -> None:
        self.engine = engine
        self._auditor, self._writer = auditor, writer
        self._fetcher = Fetcher(engine.options.fetch_from)
        self._numbers = count(1)
        self._lock = threading.Lock()  # the report is read from another thread

    def report(self) -> Report:
        with self._lock:
            report = self._auditor.report()
        report.live = True
        return report

    async def handle(self, incoming: Incoming) -> Answer:
        accepted = None
        try:
            accepted = self.engine.accept(incoming)
            urls = accepted.transcript.tail.context.urls
            answer = self.engine.answer(accepted, await self._fetcher.digests(urls) if urls else {})
        except Malformed as error:
            answer = Answer(error=ApiError(str(error)))
        except ApiError as error:
            answer = Answer(error=error)
        self._observe(incoming, accepted, answer)
        return answer

    def note_refusal(self, error: ApiError, reason: Unchecked = Unchecked.REFUSED) -> None:
        with self._lock:
            self._auditor.tally.skip(reason, error.message[:300])

    def _observe(self, incoming: Incoming, accepted: Accepted | None, answer: Answer) -> None:
        index, time, error = next(self._numbers), now(), answer.error
        status, response = (error.status, error.body()) if error else (200, _as_delivered(incoming, answer))
        if self._writer:
            self._writer.write(
                Call(incoming.raw, response, status, incoming.path, time, incoming.account), incoming.betas
            )
        if accepted is None or answer.judgement is None:
            assert error is not None
            self.note_refusal(error)
            return
        exchange = Exchange(
            accepted.request,
            incoming.model,
            response,
            status,
            incoming.kind,
            incoming.platform,
            incoming.account,
            time,
            index=index,
        )
        with self._lock:
            self._auditor.adopt(
                exchange, answer.judgement, answer.bound if response is answer.message else None
            )


def _as_delivered(incoming: Incoming, answer: Answer) -> JSON | None:
    if answer.step is None or answer.step.cut_after is None:
        return answer.message
    events = islice(to_events(answer.message, answer.opening), answer.step.cut_after)
    return assemble(events) if incoming.stream else None
