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
from prefixkeep.wire.errors import BAD_SIGNATURE, CANNOT_BE_MODIFIED, ApiError
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.stream import assemble, to_events

_MAX_STUCK = 1000


class Service:
    def __init__(self, engine: Engine, auditor: Auditor, writer: CaptureWriter | None) -> None:
        self.engine = engine
        self._auditor, self._writer = auditor, writer
        self._fetcher = Fetcher(engine.options.fetch_from)
        self._numbers = count(1)
        self._stuck: set[int] = set()
        self._lock = threading.Lock()  # the report is read from another thread

    def report(self) -> Report:
        with self._lock:
            report = self._auditor.report()
        report.live, report.stuck = True, len(self._stuck)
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

    def note_refusal(self, error: ApiError, reason: Unchecked = Unchecked.REFUSED) -> None:
        with self._lock:
            self._auditor.tally.skip(reason)
            self._auditor.tally.note_refusal(error.message)

    def _observe(self, incoming: Incoming, accepted: Accepted | None, answer: Answer) -> None:
        index, time, error = next(self._numbers), now(), answer.error
        status, response = (error.status, error.body()) if error else (200, _as_delivered(incoming, answer))
        if self._writer:
            self._writer.write(
                Call(incoming.raw, response, status, incoming.path, time, incoming.account),
                [("anthropic-beta", name) for name in incoming.betas],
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
            bound = answer.bound if response is answer.message else None
            conversation = self._auditor.adopt(exchange, answer.judgement, bound)
            if error is None:
                self._stuck.discard(conversation.number)
            elif _is_clients_fault(error, answer):
                self._auditor.tally.note_refusal(error.message)
                if (
                    answer.judgement.verdicts
                    and incoming.kind is Kind.MESSAGE
                    and len(self._stuck) < _MAX_STUCK
                ):
                    self._stuck.add(conversation.number)


def _is_clients_fault(error: ApiError, answer: Answer) -> bool:
    """A refusal that no finding explains, no script asked for, and the SDK does not expect."""
    scripted = answer.step is not None and answer.step.status is not None
    explained = BAD_SIGNATURE in error.message or CANNOT_BE_MODIFIED in error.message
    return not (scripted or explained or error.code == "thread_unsupported_request")


def _as_delivered(incoming: Incoming, answer: Answer) -> JSON | None:
    if answer.step is None or answer.step.cut_after is None:
        return answer.message
    events = islice(to_events(answer.message, answer.opening), answer.step.cut_after)
    return assemble(events) if incoming.stream else None
