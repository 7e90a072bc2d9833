"""Which signals ask us to stop, and how a command takes them over."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn


def _available(*names: str) -> tuple[signal.Signals, ...]:
    return tuple(signal.Signals[name] for name in names if hasattr(signal, name))


STOPPING = _available("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
FROM_KEYBOARD = _available("SIGINT", "SIGQUIT")
PASSED_ON = _available("SIGUSR1", "SIGUSR2")


class Interrupted(BaseException):
    """A signal has stopped the work. Its text is the signal's name."""


def handle(numbers: Iterable[signal.Signals], handler: Callable[[signal.Signals], None]) -> None:
    """Takes signals over for the rest of the command, so that there is no moment in which one kills it."""
    for number in numbers:
        under_nohup = number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN
        if not under_nohup:
            signal.signal(number, lambda received, _: handler(signal.Signals(received)))


def ignore_stopping() -> None:
    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)


def interrupt(number: signal.Signals) -> NoReturn:
    """Handles a signal by abandoning the work and killing the worker processes."""
    from multiprocessing import active_children

    ignore_stopping()
    for worker in active_children():
        worker.kill()
    raise Interrupted(number.name)


@contextmanager
def handlers_restored() -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in STOPPING + PASSED_ON}
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)
