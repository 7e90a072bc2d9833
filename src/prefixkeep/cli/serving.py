"""Keeps a server running until it is told to stop."""

import signal
import threading

from prefixkeep.cli import log
from prefixkeep.support import signals
from prefixkeep.support.tuning import tune_process


def announce_and_wait(line: str) -> None:
    """Until SIGINT or SIGTERM. A second signal then ends the process at once."""
    tune_process()
    stop = threading.Event()
    signals.handle((signal.SIGINT, signal.SIGTERM), lambda _: stop.set())
    log.announce(line)
    while not stop.wait(0.2):  # a signal that reaches another thread is handled only when this one wakes
        pass
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
