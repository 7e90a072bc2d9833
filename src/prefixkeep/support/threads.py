"""Threads for work that may never end. The standard pool would wait for it when the process exits."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 5
_Inbox = SimpleQueue[tuple[Future[Any], Callable[[], Any]]]
_idle: dict[_Inbox, None] = {}  # the inboxes of the threads that wait for work
_lock = threading.Lock()


def in_background(work: Callable[[], T]) -> Future[T]:
    """Starts work at once. It reuses an idle thread, since starting one takes as long as a short query."""
    outcome: Future[T] = Future()
    with _lock:
        inbox = _idle.popitem()[0] if _idle else None
    if inbox is None:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="prefixkeep-background", daemon=True).start()
    inbox.put((outcome, work))
    return outcome


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            _settle(*inbox.get(timeout=_IDLE_SECONDS))
        except Empty:
            with _lock:
                if inbox in _idle:  # or else work is on its way
                    del _idle[inbox]
                    return
        else:
            with _lock:
                _idle[inbox] = None


def _settle(outcome: Future[T], work: Callable[[], T]) -> None:
    try:
        outcome.set_result(work())
    except Exception as error:
        outcome.set_exception(error)


def _start_afresh() -> None:
    """Forgets the idle threads in a forked process, which has none of them."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
