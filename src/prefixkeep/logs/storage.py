"""Opens an input, be it a file, a URL or the standard input, and names the faults that end an audit."""

import io
import sys

from prefixkeep.logs.urls import RemoteFile, is_url
from prefixkeep.support.compression import BUFFER_BYTES

STDIN = "-"


class Unfinished(Exception):
    """Not all of the input could be audited, through no fault of the input. There is no report."""


def no_room(cause: object) -> Unfinished:
    return Unfinished(f"cannot write to the temporary folder: {cause}; set TMPDIR")


def open_input(path: str) -> io.BufferedReader:
    if is_url(path):
        return io.BufferedReader(RemoteFile(path), BUFFER_BYTES)
    file = io.FileIO(sys.stdin.fileno(), closefd=False) if path == STDIN else io.FileIO(path)
    return io.BufferedReader(file, BUFFER_BYTES)
