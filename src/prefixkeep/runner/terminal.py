"""The terminal that we share with the user's program."""

import os
import signal
import sys
from contextlib import suppress

if sys.platform != "win32":
    import termios


class Terminal:
    """Remembers the terminal's modes, to restore them. Without a terminal, it does nothing."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = os.open("/dev/tty", os.O_RDONLY)
        self._modes = None
        if self._descriptor is not None and self.signals(os.getpid()):
            self._modes = termios.tcgetattr(self._descriptor)

    def signals(self, pid: int) -> bool:
        """Says whether Ctrl-C reaches this process."""
        if self._descriptor is None:
            return sys.platform == "win32"
        try:
            return os.tcgetpgrp(self._descriptor) == os.getpgid(pid)
        except OSError:
            return False

    def restore(self) -> None:
        """Mends a terminal that a killed program has left without echo, or in the hands of a dead group."""
        if self._descriptor is None or self._modes is None:
            return
        previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with suppress(OSError, termios.error):
            if not _group_exists(os.tcgetpgrp(self._descriptor)):
                os.tcsetpgrp(self._descriptor, os.getpgrp())
            if self.signals(os.getpid()):
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._modes)
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def _group_exists(group: int) -> bool:
    try:
        os.getpriority(os.PRIO_PGRP, group)
    except ProcessLookupError:
        return False
    return True
