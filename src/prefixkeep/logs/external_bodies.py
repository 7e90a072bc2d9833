"""Finds the files that a log refers to. It looks only inside what the user asked to have audited."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prefixkeep.history.body import MAX_REQUEST_BYTES
from prefixkeep.logs.inputs import Input
from prefixkeep.logs.storage import STDIN, open_input
from prefixkeep.logs.urls import is_url, shown
from prefixkeep.support.compression import DAMAGED, decompressed


class ExternalBodies:
    def __init__(self, log: Input, used: dict[str, str]) -> None:
        """`used` takes the real path of each file that is read, with the log's name."""
        self._log, self._used = log, used

    def read(self, paths: list[str]) -> bytes | None:
        """Returns the decompressed content of the first of these relative paths that is a whole file."""
        if self._log.name == STDIN:
            return None
        for file in _urls(self._log, paths) if is_url(self._log.path) else _local_files(self._log, paths):
            try:
                with open_input(file) as stream:
                    self._used[shown(file) if is_url(file) else file] = self._log.name
                    data = decompressed(stream).read(2 * MAX_REQUEST_BYTES + 1)
            except DAMAGED:
                continue
            return data if len(data) <= 2 * MAX_REQUEST_BYTES else None
        return None


def _local_files(log: Input, paths: list[str]) -> Iterator[str]:
    folder = Path(os.path.abspath(log.path)).parent
    trees = [folder, *(Path(tree) for tree in log.tree if not is_url(tree))]
    above = [parent for parent in folder.parents if any(map(parent.is_relative_to, trees))]
    for file in _files(dict.fromkeys([folder, *above, *trees]), paths):
        if any(file.is_relative_to(tree.resolve()) for tree in trees):
            yield str(file)


def _urls(log: Input, paths: list[str]) -> Iterator[str]:
    """Yields the URLs to try. Each costs a request, so one that fits the folder's own name comes first."""
    folder = log.path.partition("?")[0].rpartition("/")[0]
    trees = [folder, *filter(is_url, log.tree)]
    folders = []
    while any(f"{folder}/".startswith(f"{tree}/") for tree in trees):
        folders.append(folder)
        folder = folder.rpartition("/")[0]
    paths = [path for path in paths if ".." not in path.split("/") and "::" not in path]
    places = [(folder, path) for folder in dict.fromkeys([*folders, *trees]) for path in paths]
    places.sort(key=lambda place: not _goes_on(place[0], place[1], paths))
    return (f"{folder}/{path}" for folder, path in places)


def _goes_on(folder: str, path: str, paths: list[str]) -> bool:
    return f"{folder.rpartition('/')[2]}/{path}" in paths


def _files(folders: dict[Path, None], paths: list[str]) -> Iterator[Path]:
    for folder in folders:
        for path in paths:
            with suppress(OSError, ValueError):  # a name that no file can have
                if (folder / path).is_file():
                    yield (folder / path).resolve()
