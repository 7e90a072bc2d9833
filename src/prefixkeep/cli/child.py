"""Runs the user's program with our input, output and signals."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def run_child(
    command: Sequence[str], changes: Mapping[str, str | None], *, keep_stdout_clean: bool = False
) -> int:
    """Returns its exit status as a shell would. In `changes`, None unsets a variable."""
    environment = {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def forward(number: int, _: object) -> None:
        if not children:
            early.append(number)
        elif not _came_from_keyboard(number):
            children[0].send_signal(number)

    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    previous = {number: signal.signal(number, forward) for number in numbers}
    try:
        children.append(
            subprocess.Popen(command, env=environment, stdout=sys.stderr if keep_stdout_clean else None)
        )
        for number in early:
            children[0].send_signal(number)
        status = children[0].wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


def _came_from_keyboard(number: int) -> bool:
    """The terminal signals the whole foreground group, so the child has had this one already."""
    if signal.Signals(number).name not in ("SIGINT", "SIGQUIT"):
        return False
    return os.name == "nt" or any(os.isatty(fd) and _in_foreground(fd) for fd in (0, 1, 2))


def _in_foreground(descriptor: int) -> bool:
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return False
