"""Moves the program's clock, with libfaketime. Only its wall clock moves, and only forward."""

import os
import sys
import tempfile
import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from glob import glob
from pathlib import Path

from prefixkeep.diagnosis.source_files import Program

_LIBRARY = "libfaketimeMT.so.1"  # the build for programs with threads
_FOLDERS = ("/usr/lib/*-linux-*", "/usr/lib64", "/usr/lib", "/usr/local/lib")
_HEAD_START = 120  # seconds before midnight, in which the program sends its first request
_DAY = 86_400
_LEAPS = frozenset(2**power for power in range(2, 13))


class NoClock(Exception):
    """Its text says why midnight cannot be played here."""


def find_library() -> Path:
    if sys.platform != "linux":
        raise NoClock("it needs libfaketime, on Linux")
    beside_path = [os.path.join(os.path.dirname(folder), "lib") for folder in os.get_exec_path() if folder]
    for folder in (*_FOLDERS, *beside_path):
        if found := glob(os.path.join(folder, "faketime", _LIBRARY)):
            return Path(min(found))
    raise NoClock("libfaketime is not installed (apt-get install faketime)")


class Clock:
    """A clock that starts at the true time. The program must see what is written to `folder`."""

    def __init__(self) -> None:
        library = find_library()
        self._folder = tempfile.TemporaryDirectory(prefix="prefixkeep-")
        self.folder = Path(self._folder.name)
        self._library, self._setting = self.folder / _LIBRARY, self.folder / "offset"
        # libfaketime 0.9.10 miscalculates `clock_nanosleep` on a monotonic clock that it leaves alone, and
        # Python's `time.sleep` then raises. Under another name, the function no longer replaces libc's.
        self._library.write_bytes(
            library.read_bytes().replace(b"\0clock_nanosleep\0", b"\0xlock_nanosleep\0")
        )
        self._set(0)

    def environment(self) -> dict[str, str | None]:
        return {
            "LD_PRELOAD": ":".join(filter(None, [os.environ.get("LD_PRELOAD"), str(self._library)])),
            "FAKETIME": None,
            "FAKETIME_TIMESTAMP_FILE": str(self._setting),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",  # or every compiled file would look stale
        }

    def leap(self) -> None:
        self._set(self._offset + _DAY)

    def missed(self, clients: Iterable[Program]) -> str:
        """Says why the program did not see the date change, where we can tell."""
        for client in clients:
            if client.loaded and not any(path.endswith(_LIBRARY) for path in client.loaded):
                return (
                    f"{os.path.basename(client.executable)} did not load libfaketime, so it saw no midnight"
                )
        return ""

    def tidy_after(self, pid: int) -> None:
        """Removes the shared memory of a killed program, which would trip the next with its process id."""
        for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
            Path("/dev/shm", name).unlink(missing_ok=True)

    def close(self) -> None:
        self._folder.cleanup()

    def _set(self, offset: float) -> None:
        self._offset = round(offset)
        draft = self._setting.with_suffix(".new")  # the program may read at any moment
        draft.write_text(f"{self._offset:+d}\n")
        draft.replace(self._setting)


class Midnight(Clock):
    """The clock starts just before local midnight, and crosses it while the first request waits.

    That step is short, so that no deadline of the program's expires. Later the clock leaps by whole days,
    ever more rarely, for conversations that begin later and for dates in other time zones.
    """

    def __init__(self) -> None:
        super().__init__()
        tomorrow = (datetime.now() + timedelta(days=1, seconds=_HEAD_START)).date()
        self._midnight = datetime.combine(tomorrow, datetime.min.time()).timestamp()
        # Outside UTC, the date in UTC is still to change after the first step.
        self._leaps = _LEAPS | {2} if time.localtime().tm_gmtoff else _LEAPS
        self._messages = 0
        self._set(self._midnight - _HEAD_START - time.time())

    def note_request(self, number: int, messages: int) -> bool:
        """Returns whether the date changes before the answer."""
        # The first requests may be asides, as for a title, and the real conversation begin after midnight.
        begins_anew = number < min(_LEAPS) and messages < self._messages + 2
        self._messages, before = messages, self._offset
        if number == 1:
            step = self._midnight + 1 - time.time() - self._offset
            self._set(self._offset + (step if step > 1 else _DAY))  # a slow start has missed this midnight
        elif begins_anew or number in self._leaps:
            self.leap()
        return self._offset != before
