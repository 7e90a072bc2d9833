"""The files that a program is made of, nearest first. Nothing of it is run or imported."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from prefixkeep.support.regex import lazy_regex

_MAX_FILE_BYTES = 32 * 2**20
_SECONDS_FOR_IMPORTS = 5
_NEVER_SOURCE = {"node_modules", "site-packages", "dist-packages", "__pycache__"}
_SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")
_PYTHON = lazy_regex(r"(python|pypy)[\d.]*t?(\.exe)?")
_INTERPRETER = lazy_regex(r"(python|pypy|node|nodejs|bun|deno|ruby|perl|php|java|dotnet|(ba|da|z)?sh)[\d.]*")
_PYTHON_IMPORT = lazy_regex(
    rb"(?:\n|;)[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+(\w[\w., \t]*))"
)
_PYTHON_LATE_IMPORT = lazy_regex(rb"""import_module\(\s*["'](\w+)""")
_NODE_IMPORT = lazy_regex(rb"""(?:from|require|import)[ (]*["']((?:@[\w.-]+/)?\w[\w.-]*)""")


class Program(NamedTuple):
    """A command, or one of the processes that it started."""

    arguments: Sequence[str]
    executable: str = ""
    folder: str = ""
    loaded: Sequence[str] = ()  # the files that it had open or mapped


def read(path: Path, limit: int = _MAX_FILE_BYTES) -> bytes:
    """Returns nothing for anything but a plain file of a size to search. A pipe would never end."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= limit:
            return path.read_bytes()
    return b""


def files_in(root: Path) -> Iterator[Path]:
    """Yields the files below a folder, except those in hidden folders and in installed packages."""
    if os.path.isfile(root):
        yield root
    for folder, folders, names in os.walk(root):
        if "pyvenv.cfg" in names and folder != str(root):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NEVER_SOURCE)
        yield from (Path(folder, name) for name in sorted(names) if name[0] != ".")


def scripts_of(programs: Iterable[Program]) -> list[Path]:
    """Returns the text files that the command lines name."""
    named = [path for program in programs for path in (_launcher(program), *_named_files(program)) if path]
    return [path for path in dict.fromkeys(named) if _is_text(path)]


def binaries_of(programs: Iterable[Program]) -> list[Path]:
    """Returns the executables that are no interpreters, whose own messages could match by chance."""
    paths = [Path(program.executable) if program.executable else _launcher(program) for program in programs]
    own = [path for path in dict.fromkeys(paths) if path and not _INTERPRETER.fullmatch(path.name)]
    return [path for path in own if not _is_text(path)]


def is_installed(path: Path) -> bool:
    return not {"node_modules", "site-packages", "dist-packages"}.isdisjoint(path.parts)


def packages_of(programs: Sequence[Program]) -> set[str]:
    """Returns the installed packages that the programs' own code imports, or that they belong to."""
    dependencies, names = Dependencies(programs), set[str]()
    paths: Iterable[Path] = scripts_of(programs)
    deadline = time.monotonic() + _SECONDS_FOR_IMPORTS
    while True:
        for path in paths:
            if time.monotonic() > deadline:
                return set()  # a part of them could name the wrong framework
            if path.suffix in ("", ".py", *_SCRIPT_SUFFIXES):
                dependencies.follow(path, read(path))
        if not (ring := dependencies.take()):
            return names
        for package in filter(is_installed, ring):
            scope = package.parent.name
            names.add(f"{scope}/{package.name}" if scope.startswith("@") else package.name)
        paths = chain.from_iterable(files_in(package) for package in ring if not is_installed(package))


def _named_files(program: Program) -> list[Path]:
    paths = (os.path.join(program.folder, argument) for argument in program.arguments[1:])
    return [Path(os.path.realpath(path)) for path in paths if os.path.isfile(path)]


def _command_path(program: Program) -> str | None:
    """Returns the command with its links left alone, since a virtual environment's interpreter is one."""
    name = program.arguments[0] if program.arguments else ""
    return shutil.which(os.path.join(program.folder, name) if os.sep in name else name)


def _launcher(program: Program) -> Path | None:
    found = _command_path(program)
    return Path(os.path.realpath(found)) if found else None


def _head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(1024)
    return b"\0"


def _is_text(path: Path) -> bool:
    return b"\0" not in _head(path)


class Dependencies:
    """Follows imports and manifests from file to package, so that what is merely installed stays out."""

    def __init__(self, programs: Sequence[Program]) -> None:
        self._python_path = list(dict.fromkeys(path for each in programs for path in _python_path(each)))
        self._names: set[str] = {"prefixkeep"}
        self._known: set[Path] = set()
        self._next: list[Path] = []
        for program in programs:
            for flag, value in zip(program.arguments, program.arguments[1:], strict=False):
                if flag == "-m":
                    self._add_python(value.partition(".")[0])
                elif flag == "-c":
                    self._follow_python(value.encode(errors="replace"))
            for path in (*map(Path, program.loaded), *scripts_of([program])):
                self._add_owner(path)

    def follow(self, path: Path, data: bytes) -> None:
        if path.suffix == ".py" or (data.startswith(b"#!") and b"python" in data[:300]):
            self._follow_python(data)
        elif path.name == "package.json":
            for name in _declared(data):
                self._add_node(name, path.parent)
        elif path.suffix in _SCRIPT_SUFFIXES and "node_modules" not in path.parts:
            for found in set(_NODE_IMPORT.findall(data)):
                self._add_node(found.decode(), path.parent)

    def take(self) -> list[Path]:
        """Returns the packages that have come to light since the last call."""
        packages, self._next = self._next, []
        return packages

    def _follow_python(self, data: bytes) -> None:
        lists = {one or other for one, other in _PYTHON_IMPORT.findall(b"\n" + data)}
        for names in lists | set(_PYTHON_LATE_IMPORT.findall(data)):
            for name in re.findall(r"(?:^|,)\s*(\w+)", names.decode()):
                self._add_python(name)

    def _add_python(self, name: str) -> None:
        if name and name not in self._names:
            self._names.add(name)
            for folder in self._python_path:
                self._add(folder / name)
                self._add(folder / f"{name}.py")

    def _add_node(self, name: str, start: Path) -> None:
        candidates = (folder / "node_modules" / name for folder in (start, *start.parents))
        if found := next(filter(os.path.isdir, candidates), None):
            self._add(found)

    def _add_owner(self, path: Path) -> None:
        """Adds the installed package that this file belongs to."""
        for inner in (path, *path.parents):
            outer = inner.parent
            if outer.name in ("site-packages", "dist-packages"):
                self._add_python(inner.name.partition(".")[0])
                return
            scoped = outer.name.startswith("@") and outer.parent.name == "node_modules"
            if scoped or outer.name in ("node_modules", "gems"):
                self._add(inner)
                return

    def _add(self, package: Path) -> None:
        if os.path.exists(package) and (real := Path(os.path.realpath(package))) not in self._known:
            self._known.add(real)
            self._next.append(real)


def _declared(manifest: bytes) -> list[str]:
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        document = json.loads(manifest)
        return [name for key in ("dependencies", "optionalDependencies") for name in document.get(key, ())]
    return []


def _added_by(site: Path) -> Iterator[Path]:
    """Yields the folders that editable installs and layered environments put on the path."""
    for listing in site.glob("*.pth"):
        for line in os.fsdecode(read(listing)).splitlines():
            if line.startswith("import"):
                yield from map(Path, re.findall(r"""addsitedir\(["']([^"']+)""", line))
            elif line and not line.startswith("#"):
                yield site / line
    for finder in site.glob("__editable__*_finder.py"):
        mapping = re.search(r"^MAPPING\b.*", os.fsdecode(read(finder)), re.M)
        yield from (Path(path).parent for path in re.findall(r": '([^']+)'", mapping[0] if mapping else ""))


def _python_path(program: Program) -> list[Path]:
    """Returns where this program's interpreter looks for packages, if it is Python."""
    command = _command_path(program) or ""
    shebang = re.match(rb"#![ \t]*(?:\S*/env +)?(\S+)", _head(Path(command)))
    interpreter = Path(shutil.which(os.fsdecode(shebang[1])) or "" if shebang else command).absolute()
    if not _PYTHON.fullmatch(interpreter.name):
        return []
    prefix = interpreter.parent.parent
    settings = read(prefix / "pyvenv.cfg")
    prefixes = [prefix] if settings else [prefix, prefix / "local", Path(os.path.expanduser("~/.local"))]
    if not settings or b"include-system-site-packages = true" in settings:
        prefixes.append(Path(os.path.realpath(interpreter)).parent.parent)
    sites = [site for each in prefixes for site in sorted(each.glob("lib/py*/*-packages"))]
    sites += [
        Path(path.partition("-packages/")[0] + "-packages") for path in program.loaded if "-packages/" in path
    ]
    sites = list(dict.fromkeys(sites))
    editable = [folder for site in sites for folder in _added_by(site)]
    extra = [
        Path(program.folder, path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path
    ]
    beside = [path.parent for path in _named_files(program) if path.suffix == ".py"]
    return [*beside, *extra, *sites, *editable]
