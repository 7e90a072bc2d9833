"""What `Guard` and `Repair` share: an audit of the calls that pass through them, from any thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anthropic

from prefixkeep.audit.auditor import Auditor
from prefixkeep.config import Settings
from prefixkeep.findings.finding import Finding
from prefixkeep.findings.repairs import Outcome
from prefixkeep.findings.results import Report
from prefixkeep.report.redact import finding_without_content
from prefixkeep.report.text_view import diagnostic
from prefixkeep.wire.call import Call
from prefixkeep.wire.interpreter import Interpreter

log = logging.getLogger("prefixkeep")


class Auditing(anthropic.Middleware):
    def __init__(self, settings: Settings, content: bool, on_finding: Callable[[Finding], None]) -> None:
        self._auditor = Auditor(settings, on_finding=on_finding)
        self._interpreter = Interpreter(self._auditor.parser, "", live=True)
        self._content, self._lock = content, threading.RLock()

    def report(self) -> Report:
        with self._lock:
            return self._auditor.report()

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """Keeps a fault from breaking the call, which then counts as not checked."""
        with self._lock:
            try:
                yield
            except Exception as error:  # its text could quote a conversation
                self._auditor.tally.count_missed()
                log.warning("prefixkeep could not check a request: %s", type(error).__name__)

    def _observe(self, call: Call, outcome: Outcome | None = None) -> None:
        for item in self._interpreter.feed(call):
            self._auditor.observe(item, outcome)

    def _diagnostic(self, finding: Finding) -> str:
        return diagnostic(finding if self._content else finding_without_content(finding))
