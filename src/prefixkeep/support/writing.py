"""Writes a file so that the old one stays whole if the write fails."""

import errno
import os
import stat
import uuid
from contextlib import suppress

from prefixkeep.support.regex import lazy_regex

_OPEN_DESCRIPTOR = lazy_regex(r"/dev/(stdout$|stderr$|fd/)|/proc/")
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS)


def same_file(one: str, other: str | int) -> bool:
    """Tells whether two names lead to one regular file, through any link."""
    try:
        first, second = os.stat(one), os.stat(other)
    except OSError:
        return isinstance(other, str) and os.path.realpath(one) == os.path.realpath(other)
    return stat.S_ISREG(first.st_mode) and os.path.samestat(first, second)


def write_file(path: str, text: str, *, private: bool) -> None:
    """Writes text to a file, a device or a pipe. A `private` file can be read by its owner alone."""
    data = text.encode(errors="backslashreplace")
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    if is_stream or _OPEN_DESCRIPTOR.match(os.path.abspath(path)) or same_file(path, 1):
        _append(path, data, private)
        return
    target = os.path.realpath(path)
    try:
        _replace(target, data, private)
    except OSError as error:
        # The folder is not ours to write, or the file is mounted into a container.
        if error.errno not in _CANNOT_REPLACE or not os.path.isfile(target):
            raise
        _overwrite(target, data, private)


def _append(path: str, data: bytes, private: bool) -> None:
    # Standard output keeps its own position, from which the text report is printed next.
    with open(os.dup(1) if same_file(path, 1) else path, "ab") as file:
        if private and os.path.isfile(path):
            os.chmod(path, 0o600)
        file.write(data)


def _replace(path: str, data: bytes, private: bool) -> None:
    draft = os.path.join(os.path.dirname(path), f".prefixkeep-{uuid.uuid4().hex}")
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        if not private and os.path.exists(path):
            os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _overwrite(path: str, data: bytes, private: bool) -> None:
    """Grows the file first, so that a full disk shows before the old content is touched."""
    if private:
        os.chmod(path, 0o600)
    size = os.path.getsize(path)
    try:
        with open(path, "ab") as file:
            file.write(data[size:])
    except OSError:
        os.truncate(path, size)
        raise
    with open(path, "r+b") as file:
        file.write(data)
        file.truncate()
