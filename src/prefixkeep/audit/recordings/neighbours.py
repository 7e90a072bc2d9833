"""Finds the files that a log refers to. It looks only inside what the user asked to have audited."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prefixkeep.audit.recordings.inputs import Input
from prefixkeep.audit.recordings.storage import STDIN
from prefixkeep.support.compression import DAMAGED, decompressed
from prefixkeep.wire.request import MAX_REQUEST_BYTES


class Neighbours:
    def __init__(self, log: Input, used: dict[str, str]) -> None:
        """`used` takes the real path of each file that is read, with the log's name."""
        self._log, self._used = log, used

    def read(self, paths: list[str]) -> bytes | None:
        """The decompressed content of the first of these relative paths that is a whole file."""
        if self._log.name == STDIN:
            return None
        folder = Path(os.path.abspath(self._log.name)).parent
        trees = [folder, *map(Path, self._log.tree)]
        above = [parent for parent in folder.parents if any(map(parent.is_relative_to, trees))]
        for file in _files(dict.fromkeys([folder, *above, *trees]), paths):
            if any(file.is_relative_to(tree.resolve()) for tree in trees):
                self._used[str(file)] = self._log.name
                with suppress(OSError, *DAMAGED), open(file, "rb") as stream:
                    data = decompressed(stream).read(2 * MAX_REQUEST_BYTES + 1)
                    return data if len(data) <= 2 * MAX_REQUEST_BYTES else None
        return None


def _files(folders: dict[Path, None], paths: list[str]) -> Iterator[Path]:
    for folder in folders:
        for path in paths:
            with suppress(OSError, ValueError):  # a name that no file can have
                if (folder / path).is_file():
                    yield (folder / path).resolve()
