"""Judges and records the proxy's traffic in a thread of its own, where nothing can hold a request up."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable

from msgspec import Struct

from prefixkeep.audit.auditor import Auditor
from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import Settings
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.grid import Moment
from prefixkeep.findings.repairs import Outcome
from prefixkeep.findings.results import Report
from prefixkeep.history.body import MAX_REQUEST_BYTES
from prefixkeep.history.ledger import Ledger
from prefixkeep.history.memory import History
from prefixkeep.proxy.metrics import Metrics
from prefixkeep.rules.canonical import Malformed
from prefixkeep.support.compression import decompress_body
from prefixkeep.wire.call import Call, Unchecked, app_name, now
from prefixkeep.wire.interpreter import Interpreter
from prefixkeep.wire.routes import speaks_other_api

MAX_BACKLOG_BYTES = 128 * 2**20
# With a shared ledger a request waits this long, since another replica may still be storing its blocks.
_REPLICA_LAG_SECONDS = 0.25
log = logging.getLogger("prefixkeep")


class Seen(Struct):
    """A call as it passed through, still in pieces."""

    url: str
    headers: list[tuple[str, str]]
    is_watched: bool  # otherwise no copy is kept, and the observer does not get it
    request: list[bytes] = []
    response: list[bytes] = []
    status: int | None = None
    response_encoding: str = ""
    request_id: str | None = None  # the API's
    size: int = 2000
    ended: float = 0
    outcome: Outcome | None = None  # of the repair
    call: Call | None = None  # as the repair has read it, with its answer

    def keep(self, pieces: list[bytes], piece: bytes) -> None:
        self.size += len(piece)
        if self.is_watched and self.size <= 2 * MAX_REQUEST_BYTES:
            pieces.append(piece)


class Observer:
    def __init__(
        self,
        settings: Settings,
        writer: CaptureWriter | None = None,
        ledger_url: str | None = None,
        ledger_expiry: int = 0,
        on_finding: Callable[[Finding, str | None], None] | None = None,
        app_header: str | None = None,
    ) -> None:
        """`on_finding` also gets the API's id of the request that showed it."""
        self.metrics = Metrics()
        self.check_ledger: Callable[[], None] | None = None
        self._request_id: str | None = None  # of the call that is being judged
        self._writer, self._on_finding = writer, on_finding
        self._app_header = (app_header or "").lower()
        ledger = Ledger()
        if ledger_url:
            from prefixkeep.history.redis import RedisLedger

            ledger = RedisLedger(ledger_url, ledger_expiry, lambda: self.metrics.fault("ledger"))
            self.check_ledger = ledger.check
        self._lag = _REPLICA_LAG_SECONDS if ledger_url else 0
        self._auditor = Auditor(settings, History(ledger=ledger), on_finding=self._found)
        self._interpreter = Interpreter(self._auditor.parser, "", live=True)
        self._queue: queue.SimpleQueue[Seen | None] = queue.SimpleQueue()
        self._submitted = self._finished = self._missed = 0  # each is written by one thread only
        self._missed_at: deque[str] = deque(maxlen=1000)
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._work, name="prefixkeep-observer", daemon=True)
        self._thread.start()

    def submit(self, seen: Seen) -> None:
        too_large = seen.size > 2 * MAX_REQUEST_BYTES
        if too_large or self._submitted - self._finished + seen.size > MAX_BACKLOG_BYTES:
            self.metrics.fault("too_large" if too_large else "backlog")
            self._missed += 1
            self._missed_at.append(now())
            return
        self._submitted += seen.size
        seen.ended = time.monotonic()
        self._queue.put(seen)

    def report(self) -> Report:
        with self._lock:
            report = self._auditor.report()
        report.not_recorded = self._writer.fault if self._writer else ""
        if self._missed:
            report.note_read("").calls += self._missed
            report.note_unchecked("", Unchecked.MISSED.value, self._missed)
            report.recent += [
                Moment(at, None, False, Unchecked.MISSED.value, []) for at in list(self._missed_at)
            ]
        return report

    def close(self) -> None:
        """Works off the backlog first."""
        self._queue.put(None)
        self._thread.join()
        for exchange in self._interpreter.finish():
            self._auditor.observe(exchange)
        if self._writer:
            self._writer.close()

    def _found(self, finding: Finding) -> None:
        self.metrics.finding(finding)
        if self._on_finding:
            self._on_finding(finding, self._request_id)

    def _work(self) -> None:
        while seen := self._queue.get():
            try:
                self._observe(seen)
            except Exception as error:  # its text could quote a conversation
                self._skip("unreadable" if isinstance(error, Malformed) else "internal")
                log.warning("a request was forwarded but not judged: %s", type(error).__name__)
            if seen.outcome:
                self.metrics.repair(seen.outcome)
            self._finished += seen.size

    def _skip(self, fault: str) -> None:
        self.metrics.fault(fault)
        with self._lock:
            self._auditor.tally.count_missed()

    def _observe(self, seen: Seen) -> None:
        call, self._request_id = seen.call or _as_call(seen), seen.request_id
        if self._app_header:
            call.app = app_name(dict(seen.headers).get(self._app_header))
        request = call.request
        assert isinstance(request, bytes)
        other_vendor = speaks_other_api(seen.url) and b"claude" not in request.lower()
        if self._writer and not other_vendor and not self._writer.write(call):
            self.metrics.fault("record")
        if seen.request and not request:
            raise Malformed("", "the body is too large, or cannot be decompressed")
        if self._lag and b'"assistant"' in request:
            time.sleep(max(seen.ended + self._lag - time.monotonic(), 0))
        for item in self._interpreter.feed(call):
            lost_before = self._auditor.tally.blocks_lost
            with self._lock:
                observation = self._auditor.observe(item, seen.outcome)
            named = self._auditor.tracker.model
            model = observation.judgement.recipient.model if observation else named(item.model)
            self.metrics.lost(self._auditor.tally.blocks_lost - lost_before, call.app, model.id)
            self.metrics.count(item, model.id, observation)


def _as_call(seen: Seen) -> Call:
    encoding = dict(seen.headers).get("content-encoding", "")
    body = decompress_body(b"".join(seen.request), MAX_REQUEST_BYTES, encoding)
    call = Call.sent(seen.url, seen.headers, body)
    call.answered(seen.status, b"".join(seen.response), seen.response_encoding)
    return call
