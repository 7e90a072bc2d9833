"""Keeps a server running until it is told to stop, and then reviews its baseline."""

import signal
import threading

from prefixkeep.cli import log
from prefixkeep.cli.choices import Choices
from prefixkeep.cli.conclusion import review_baseline
from prefixkeep.cli.console import explained
from prefixkeep.findings.results import Report
from prefixkeep.report.wording import baseline_notes
from prefixkeep.support import signals
from prefixkeep.support.tuning import tune_process


def announce_and_wait(line: str) -> None:
    """Waits for SIGINT or SIGTERM. A second signal then ends the process at once."""
    tune_process()
    stop = threading.Event()
    signals.handle((signal.SIGINT, signal.SIGTERM), lambda _: stop.set())
    log.announce(line)
    while not stop.wait(0.2):  # a signal that reaches another thread is handled only when this one wakes
        pass
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


def close_baseline(report: Report, choices: Choices) -> None:
    """Reviews the baseline. A server cannot know that it saw everything, so it removes no entry."""
    if baseline := choices.settings.baseline:
        with explained():
            result = review_baseline(report, baseline, update=choices.update_baseline, ended=False)
        for name, text in baseline_notes(result):
            log.write("info", f"{name}: {text}")
