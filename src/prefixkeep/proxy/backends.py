"""Asks the store and the ledger whether they answer, so that no readiness check has to wait for them."""

import logging
import threading
from collections.abc import Callable

_EVERY_SECONDS = 2
_FIRST_ANSWER_SECONDS = 1
log = logging.getLogger("prefixkeep")


class HealthCheck:
    """Calls `check`, which raises if it gets no answer, again and again until `close`."""

    def __init__(self, name: str, check: Callable[[], object]) -> None:
        self.name, self.is_up = name, False
        self._check, self._checked, self._closed = check, threading.Event(), threading.Event()
        threading.Thread(target=self._watch, name=f"prefixkeep-{name}", daemon=True).start()
        self._checked.wait(_FIRST_ANSWER_SECONDS)

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.is_set():
            was_up = self.is_up or not self._checked.is_set()
            try:
                self._check()
                self.is_up = True
            except Exception:  # its text could quote a password
                self.is_up = False
            if self.is_up != was_up:
                log.warning("the %s %s", self.name, "answers again" if self.is_up else "cannot be reached")
            self._checked.set()
            self._closed.wait(_EVERY_SECONDS)
