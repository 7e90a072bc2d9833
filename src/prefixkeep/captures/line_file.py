"""A file of lines that stays readable if its writer is killed. It is not changed before the first new line.

A compressed file holds one zstd frame for many lines, since each request repeats the last. Every line ends
a block, so the file can be read to its end at any moment.
"""

import os
import tempfile
from contextlib import suppress
from enum import Enum, auto
from io import FileIO
from pathlib import Path

from prefixkeep.captures.locking import is_at, is_regular, open_locked, try_lock
from prefixkeep.support.compression import DAMAGED, decompressed, zstd

_END_OF_FRAME = b"\x01\0\0"  # an empty last block
_CHUNK_BYTES = 2**18


class _Ending(Enum):
    WHOLE = auto()
    OPEN_FRAME = auto()
    TORN = auto()


class LineFile:
    """It is compressed if its name ends in `.zst` or `.zstd`. Its methods raise `OSError`."""

    def __init__(self, path: Path, *, append: bool) -> None:
        self.path, self.append, self.written = path.absolute(), append, False
        self._compressed = path.suffix in (".zst", ".zstd")
        self._compressor: zstd.ZstdCompressor | None = None
        self._ending = _Ending.WHOLE
        self._created = not path.exists()
        self._interleaves = append and not self._compressed  # with other processes' lines, without harm
        self._file = open_locked(path, shared=self._interleaves)
        self._regular = is_regular(self._file)
        try:
            if self._regular:
                self.path = path.resolve()
                self.path.chmod(self.path.stat().st_mode)  # fails now if it could not be made private later
            if append and self._size():
                self._ending = self._find_ending()
        except DAMAGED as error:
            self._file.close()
            raise OSError(f"cannot record to {path}: {error}") from None

    @property
    def holds_older_lines(self) -> bool:
        return not (self.written or self._file.closed) and self._size() > 0

    def is_at(self, path: Path) -> bool:
        return not self._file.closed and is_at(self._file, path)

    def write(self, line: bytes) -> None:
        if self._regular and not self.written:
            self._begin()
        if self._regular and not self._size():  # new, or emptied by log rotation
            self._compressor, self._ending = None, _Ending.WHOLE
        if self._compressed and self._ending is _Ending.TORN:
            self._rewrite()
        separator = b"\n" if self._ending is _Ending.TORN else b""
        self._put(self._compress(line) if self._compressed else separator + line)
        self._ending = _Ending.OPEN_FRAME if self._compressed else _Ending.WHOLE

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file, suppress(OSError):  # a frame that stays open can be read all the same
            if self._regular and not self._size():
                unused = self._created and try_lock(self._file, shared=False) and not self._size()
                if unused and self.is_at(self.path):
                    self.path.unlink()
            elif self.written and self._ending is _Ending.OPEN_FRAME:
                self._put(_END_OF_FRAME)

    def abandon(self) -> None:
        """Lets go of the file in a forked process. The file and its lock stay with the parent."""
        self._file.close()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size if self._regular else 0

    def _begin(self) -> None:
        if not self.is_at(self.path):  # moved or removed since the start
            moved, self._file = self._file, open_locked(self.path, shared=self._interleaves)
            moved.close()
            self._ending = self._find_ending() if self.append and self._size() else _Ending.WHOLE
        self.path.chmod(0o600)
        if not self.append:
            self._file.truncate(0)
        self.written = True

    def _compress(self, line: bytes) -> bytes:
        start = b""
        if self._compressor is None:
            self._compressor = zstd.ZstdCompressor()
            start = _END_OF_FRAME if self._ending is _Ending.OPEN_FRAME else b""
        return start + self._compressor.compress(line, zstd.ZstdCompressor.FLUSH_BLOCK)

    def _put(self, data: bytes) -> None:
        """Writes all of the data, or takes back the part that was written."""
        done = 0
        try:
            while done < len(data):
                done += self._file.write(data[done:])
        except BaseException:
            self._compressor = None  # it would refer back to what was not written
            if done and not self._take_back(done):
                self._ending = _Ending.TORN
            raise

    def _take_back(self, count: int) -> bool:
        with suppress(OSError):
            if self._regular and self._file.tell() == self._size():  # or another process has written since
                self._file.truncate(self._size() - count)
                return True
        return False

    def _find_ending(self) -> _Ending:
        with self.path.open("rb") as file:
            stream = decompressed(file)
            if not self._compressed:
                if stream is not file:
                    raise OSError("it is compressed, but its name does not end in .zst")
                file.seek(-1, os.SEEK_END)
                return _Ending.WHOLE if file.read(1) == b"\n" else _Ending.TORN
            last = b"\n"
            try:
                while chunk := stream.read(_CHUNK_BYTES):
                    last = chunk[-1:]
            except EOFError:
                return _Ending.TORN
        return self._frame_ending() if last == b"\n" else _Ending.TORN

    def _frame_ending(self) -> _Ending:
        try:
            with zstd.ZstdFile(self.path) as frames:
                frames.seek(0, os.SEEK_END)
        except EOFError:
            return _Ending.OPEN_FRAME
        except zstd.ZstdError:  # readable, but not zstd
            return _Ending.TORN
        return _Ending.WHOLE

    def _rewrite(self) -> None:
        """Moves all that precedes a torn block to a new file, since nothing after it could be read."""
        if not self._regular:
            raise OSError("an earlier write was cut short")
        descriptor, name = tempfile.mkstemp(".tmp", f"{self.path.name}.", self.path.parent)
        os.close(descriptor)
        copy = Path(name)
        file = open_locked(copy, shared=False)
        try:
            _copy_lines(self.path, copy, file)
            copy.replace(self.path)
        except BaseException:
            file.close()
            copy.unlink()
            raise
        self._file.close()
        self._file, self._ending = file, _Ending.WHOLE


def _copy_lines(source: Path, target: Path, target_file: FileIO) -> None:
    with source.open("rb") as earlier, zstd.ZstdFile(target, "wb") as copy, suppress(EOFError):
        for line in decompressed(earlier):
            copy.write(line if line.endswith(b"\n") else line + b"\n")
    os.fsync(target_file)
