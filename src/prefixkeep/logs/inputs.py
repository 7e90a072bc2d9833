"""Finds the files to audit, and accounts for all else that a folder holds."""

import bz2
import io
import lzma
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import IO, NamedTuple

from prefixkeep.captures.signs import seems_to_hold_calls
from prefixkeep.logs.storage import STDIN, open_input
from prefixkeep.logs.urls import is_url, list_url, shown
from prefixkeep.support.compression import decompressed

_NOT_SEARCHED = ("node_modules", "__pycache__")
_CAPTURE_ENDINGS = {"jsonl", "ndjson", "json", "har", "yaml", "yml"}
_SOURCE_ENDINGS = {
    *("py", "pyi", "js", "jsx", "mjs", "cjs", "ts", "tsx", "go", "rs", "rb", "java", "kt", "cs", "php"),
    *("swift", "ex", "exs", "sh", "md", "mdx", "rst"),
    *("ipynb", "map", "mts", "cts", "vue", "svelte", "c", "cc", "cpp", "h", "scala", "dart", "lua", "pyc"),
}
_ARCHIVE_ENDINGS = {"zip", "tar", "tgz", "7z", "rar"}


class Input(NamedTuple):
    name: str
    path: str
    named: bool  # by the user, so that it has to be a capture
    obstacle: str = ""  # why it cannot be read
    passed_over: str = ""  # why it need not be
    tree: tuple[str, ...] = ()  # the folders that the user named
    size: int = 0

    @property
    def identity(self) -> str:
        """Returns a name that is the same however the file is reached."""
        return self.name if is_url(self.path) else os.path.realpath(self.path)

    @property
    def is_pipe(self) -> bool:
        """Says whether it can be read only once, and only by this process."""
        if self.obstacle or self.passed_over:
            return False
        return self.path == STDIN or (os.path.exists(self.path) and not os.path.isfile(self.path))

    @property
    def looks_like_capture(self) -> bool:
        """Goes by any of its endings, as in `a.jsonl.xz`."""
        return self.named or bool(_CAPTURE_ENDINGS & _endings(self.name))

    def may_hide_calls(self) -> bool:
        """Searches a file that has given no call for signs that it holds some all the same."""
        if self.obstacle or self.is_pipe:
            return False
        try:
            with open_input(self.path) as stream:
                if _ARCHIVE_ENDINGS & _endings(self.name):
                    return _archive_may_hide_calls(stream, "zip" in _endings(self.name))
                return seems_to_hold_calls(_unpacked(stream))
        except (OSError, lzma.LZMAError):
            return True


def _endings(name: str) -> set[str]:
    """Returns all endings of a name. A hidden file gets none, since editors leave such copies."""
    stem, *endings = os.path.basename(name).lower().split(".")
    return set(endings) if stem else set()


def _is_source(name: str) -> bool:
    return os.path.splitext(name)[1][1:].lower() in _SOURCE_ENDINGS


def _unpacked(stream: io.BufferedReader) -> IO[bytes]:
    """Decompresses a stream, also from xz and bzip2, which captures are not read from."""
    if stream.peek(6).startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(stream)
    if stream.peek(6).startswith(b"BZh"):
        return bz2.BZ2File(stream)
    return decompressed(stream, lambda damage: None)


def _archive_may_hide_calls(stream: IO[bytes], is_zip: bool) -> bool:
    """Searches an archive for signs of calls. One that cannot be listed may hold anything."""
    import tarfile
    import zipfile

    def is_suspect(name: str, content: IO[bytes] | None) -> bool:
        if _CAPTURE_ENDINGS & _endings(name):
            return True
        return content is not None and not _is_source(name) and seems_to_hold_calls(content)

    try:
        if is_zip:
            archive = zipfile.ZipFile(stream)
            return any(is_suspect(name, archive.open(name)) for name in archive.namelist())
        with tarfile.open(fileobj=stream, mode="r|*") as members:
            return any(is_suspect(each.name, members.extractfile(each)) for each in members if each.isfile())
    except (OSError, EOFError, ValueError, RuntimeError, tarfile.TarError, zipfile.BadZipFile):
        return True


def find_inputs(paths: Iterable[str]) -> list[Input]:
    inputs: dict[str, Input] = {}
    searched: set[str] = set()
    paths = list(paths)
    tree = tuple(os.path.abspath(path) for path in paths if path != STDIN and os.path.isdir(path))
    for path in paths:
        if is_url(path):
            folder, files = _listed(path)
            tree += (folder,) if folder else ()
            inputs |= {file.path: file for file in files if file.named or file.path not in inputs}
            continue
        if path == STDIN or not os.path.isdir(path):
            inputs[os.path.realpath(path)] = Input(path, path, named=True)
            continue
        for found in _search(path, searched):
            inputs.setdefault(found.path if found.obstacle else os.path.realpath(found.path), found)
    kept = (item for key, item in inputs.items() if not (item.passed_over and key in searched))
    return [
        item._replace(
            tree=tree,
            size=item.size or _size(item.path),
            passed_over=item.passed_over or _why_not_read(item),
        )
        for item in _named_apart(kept)
    ]


def _why_not_read(item: Input) -> str:
    """Passes over source code, which may spell out a request and would look like a broken capture."""
    if _is_source(item.name) and not (item.named or item.obstacle):
        return "source code or documentation; it is read only if you name it"
    return ""


def _named_apart(inputs: Iterable[Input]) -> Iterator[Input]:
    """Numbers the inputs that have the same name, as URLs do that differ only in their secrets."""
    seen: Counter[str] = Counter()
    for item in inputs:
        seen[item.name] += 1
        yield item._replace(name=f"{item.name} ({seen[item.name]})") if seen[item.name] > 1 else item


def _listed(url: str) -> tuple[str, list[Input]]:
    try:
        folder, sizes = list_url(url)
    except OSError as error:
        return "", [Input(shown(url), url, named=True, obstacle=str(error.strerror))]
    return folder, [Input(shown(each), each, named=not folder, size=size) for each, size in sizes.items()]


def _size(path: str) -> int:
    return os.path.getsize(path) if path != STDIN and os.path.isfile(path) else 0


def _search(top: str, searched: set[str]) -> Iterator[Input]:
    """Follows links, and comes to each folder once."""
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) in searched:
            continue
        searched.add(real)
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            yield Input(folder, folder, named=True, obstacle=error.strerror or "cannot be searched")
            continue
        folders = []
        for name in names:
            path = os.path.join(folder, name)
            if not os.path.isdir(path):
                yield Input(path, path, named=False, obstacle=_why_no_file(path))
            elif reason := _why_not_searched(path, real):
                yield Input(path, path, named=False, passed_over=reason)
            else:
                folders.append(path)
        waiting += reversed(folders)


def _why_no_file(path: str) -> str:
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        return f"a broken link ({error.strerror})" if os.path.islink(path) else str(error.strerror)
    return "" if stat.S_ISREG(mode) else "a pipe, socket or device; it is read only if you name it"


def _why_not_searched(path: str, real_parent: str) -> str:
    name = os.path.basename(path)
    if name.startswith("."):
        return "a hidden folder; it is searched only if you name it"
    if name in _NOT_SEARCHED:
        return "a folder of installed or generated files; it is searched only if you name it"
    if PurePath(real_parent).is_relative_to(os.path.realpath(path)):
        return "a link to a folder above it"
    return ""
