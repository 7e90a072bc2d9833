"""Opens a file under a lock that ends with the process, however that ends."""

import os
import stat
import sys
from contextlib import suppress
from io import FileIO
from pathlib import Path


def open_locked(path: Path, *, shared: bool) -> FileIO:
    """Opens a file to append to. A missing one is created for its owner alone, and no other is changed."""
    while True:
        file = FileIO(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))
        if not is_regular(file):
            return file
        if not try_lock(file, shared=shared):
            file.close()
            raise OSError(f"another writer is recording to {path}; give each its own file")
        if is_at(file, path):
            return file
        file.close()  # the lock's last holder removed or replaced it meanwhile


def try_lock(file: FileIO, *, shared: bool) -> bool:
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # some network file systems have no locks
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
    return True


def is_regular(file: FileIO) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def is_at(file: FileIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
