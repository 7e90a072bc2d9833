"""What a confined program may write and reach, as arguments for bubblewrap.

The whole file system is read-only. The project, the home and the temporary folders get an overlay in memory,
so that writes succeed and vanish. The network has only its own loopback. This guards against accidents: a
hostile program can still read all that the user can.
"""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import psutil

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "pts")
_STREAMS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
_HOMES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
_FOR_PORTS = ("NET_BIND_SERVICE", "NET_ADMIN")
_FOR_ROOT = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")  # none for mounts or the clock


class Unavailable(Exception):
    """Its text says why a program cannot be confined here."""


class Confinement:
    def __init__(self, writable: Iterable[str] = (), allowed: Iterable[tuple[str, int]] = ()) -> None:
        """Tries the real mounts once. Raises `Unavailable` if they fail."""
        if sys.platform != "linux":
            raise Unavailable("confinement needs Linux")
        if not (program := shutil.which("bwrap")):
            raise Unavailable("bubblewrap 0.11 or newer is not installed")
        self.writable = [Path(path).resolve(strict=True) for path in writable]
        self.allowed = set(allowed)
        self._program, self._folder = program, Path.cwd()
        self._overlays = _overlays(self._folder)
        trial = subprocess.run(
            self.command([program, "--version"]), stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if b"Unknown option" in trial.stderr:
            raise Unavailable(f"{program} is older than bubblewrap 0.11")
        if trial.returncode:
            raise Unavailable(f"bubblewrap failed ({trial.stderr.decode(errors='replace').strip()})")

    @property
    def is_sealed(self) -> bool:
        """Whether nothing that the program does can last."""
        return not (self.writable or self.allowed)

    @property
    def scratch(self) -> Path | None:
        """The working folder, if files can be added to it that vanish with the pass."""
        vanishes = _within(self._folder, self._overlays) and not _within(self._folder, self.writable)
        return self._folder if vanishes and os.access(self._folder, os.W_OK) else None

    def command(self, inner: Sequence[str], shared: Iterable[tuple[Path, Path]] = ()) -> list[str]:
        """Wraps `inner` in bubblewrap. `shared` pairs paths of ours with where the program sees them."""
        words: list[object] = [self._program, "--unshare-net", "--unshare-pid", "--unshare-ipc", "--as-pid-1"]
        words += ["--unshare-uts", "--cap-drop", "ALL"]
        for name in _FOR_PORTS + (_FOR_ROOT if os.getuid() == 0 else ()):
            words += ["--cap-add", f"CAP_{name}"]
        words += ["--ro-bind", "/", "/", *_devices(), *self._without_sockets()]
        for path in self._overlays:
            if path.is_dir():
                mode = f"{stat.S_IMODE(path.stat().st_mode):o}"
                words += ["--overlay-src", path, "--tmp-overlay", path, "--chmod", mode, path]
            elif path.is_file():
                words += ["--ro-bind", path, path]
        for path in self.writable:
            words += ["--dev-bind", path, path]
        for source, place in shared:
            words += ["--ro-bind", source, place]
        return [*map(str, words), "--proc", "/proc", "--chdir", str(self._folder), "--", *inner]

    def _without_sockets(self) -> Iterator[object]:
        """Hides the sockets that no overlay covers, since a read-only mount does not protect them."""
        emptied = _folders(["/run", "/var/run", os.environ.get("XDG_RUNTIME_DIR")])
        for folder in emptied:
            yield from ("--perms", f"{stat.S_IMODE(folder.stat().st_mode):o}", "--tmpfs", folder)
        for link in filter(os.path.islink, Path("/run").glob("*")):  # NixOS keeps its programs behind these
            yield from ("--symlink", link.readlink(), link)
        rows = [line.split(maxsplit=7) for line in Path("/proc/net/unix").read_bytes().splitlines()]
        for name in {os.fsdecode(row[7]) for row in rows if len(row) == 8 and row[7].startswith(b"/")}:
            path = Path(os.path.realpath(name))
            if os.path.exists(path) and not _within(path, [Path("/dev"), *emptied, *self._overlays]):
                yield from ("--ro-bind", os.devnull, path)


def _devices() -> Iterator[str]:
    """Builds /dev by hand. With `--dev`, an ordinary user would have no right to open our low ports."""
    yield from ("--tmpfs", "/dev", "--perms", "1777", "--dir", "/dev/shm")
    for name in _DEVICES:
        yield from ("--dev-bind-try", f"/dev/{name}", f"/dev/{name}")
    # New terminals can be opened only where `ptmx` and `pts` lie in one mounted folder.
    yield from ("--dev-bind", "/dev", "/dev/.outer", "--symlink", ".outer/ptmx", "/dev/ptmx")
    for name, number in _STREAMS.items():
        yield from ("--symlink", f"/proc/self/fd{number}", f"/dev/{name}")


def _overlays(folder: Path) -> list[Path]:
    """Lists what gets an overlay, outermost first. One hides the mounts below it, so each gets its own."""
    project = next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), folder)
    homes = [os.path.expanduser("~"), *map(os.environ.get, _HOMES)]
    roots = _folders([str(folder), str(project), *homes, "/tmp", "/var/tmp", tempfile.gettempdir()])
    mounts = {Path(each.mountpoint) for each in psutil.disk_partitions(all=True)}
    return sorted({*roots, *(path for path in mounts if _within(path, roots) and os.path.exists(path))})


def _folders(names: Iterable[str | None]) -> list[Path]:
    """Returns the folders that exist, without `/` and without any that another covers."""
    found = {Path(name).resolve() for name in names if name and os.path.isdir(name)} - {Path("/")}
    return sorted(path for path in found if not _is_covered(path, found))


def _is_covered(path: Path, folders: Collection[Path]) -> bool:
    """Says whether an overlay on one of the `folders` makes `path` writable."""
    # An ordinary user's overlay cannot write below a folder of another owner, unless it begins there.
    status = path.stat()
    if path == path.parent or (status.st_uid, status.st_gid) != (os.getuid(), os.getgid()):
        return False
    return path.parent in folders or _is_covered(path.parent, folders)


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))
