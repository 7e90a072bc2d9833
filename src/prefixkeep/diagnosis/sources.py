"""Finds the line that probably writes an edit, by the fixed text around the change.

A finding's needles are tried best first. For each, the nearest kind of file that holds it answers: the
script that was run, the project's code, its templates, each ring of dependencies, the executable, and last
the project's tests. Many hits there are no answer, and neither is a search that time cut short.
"""

import json
import mmap
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from prefixkeep.diagnosis.source_files import (
    Dependencies,
    Program,
    binaries_of,
    files_in,
    is_installed,
    read,
    scripts_of,
)
from prefixkeep.findings.finding import Finding, Location
from prefixkeep.support.regex import lazy_regex

MAX_FILES = 3
MAX_PLACES = 6  # a library often has each line twice, for its synchronous and its asynchronous use
_SECONDS_FOR_PROJECT = 5
_SECONDS_FOR_PACKAGES = 10
_MAX_NEEDLES = 200
_MIN_LETTERS = 6
_MIN_LETTERS_IN_PACKAGES = 12  # among millions of lines, a short phrase turns up by chance
_MAX_BINARY_BYTES = 2**30

_NOT_SOURCE = lazy_regex(
    r"(?i)^(readme|changelog|changes|history|licen[cs]e)(\.(md|rst|txt))?$|\.d\.[cm]?ts$|"
    r"\.(jsonl|ndjson|har|sarif|log|out|map|lock|pyc|pyi|so|node|gz|zst|zip|png|jpg|db|sqlite3?|snap|diff|patch)$"
)
_DATA = lazy_regex(r"(?i)^[^.]*$|\.(json|ya?ml|txt|md|mdx|rst|html?|xml|csv|toml|ipynb)$")
# What marks a data file as recorded traffic, or as our own output.
_RECORDED = lazy_regex(
    rb"""prefixkeep|"fingerprint"|(?:error|warning|note)\[[a-z-]+\]|anthropic-version|/v1/messages|"""
    rb"""signature\\*["']?\s*:|role\\*["']?\s*:\s*\\*["']?assistant|(?s:max_tokens\\*".*"messages\\*")"""
)
_TEST = lazy_regex(r"(^|/)(tests?|__tests__|spec|testdata|fixtures)/|(^|/)test_[^/]*$|[._](test|spec)\.\w+$")
_PROSE = lazy_regex(r"(^|/)docs?/")
_BULLET = lazy_regex(r"^([-*•]|#+) +")  # usually added by other code than that which has the words
_DATE = lazy_regex(rb"[ :]*\d{4}-\d\d-\d\d")
_COMMENT = lazy_regex(rb"\s*(#|//|/\*|\* |>>> )")

_Hits = dict[str, list[Location]]  # by needle, in one kind of file


def locate(findings: Iterable[Finding], folders: Sequence[str], programs: Sequence[Program] = ()) -> None:
    """Fills in `likely_sources`. With `programs`, the working directory counts as the project."""
    wanted = {finding: needles for finding in findings if (needles := _usable(finding.needles))}
    if not wanted or not (folders or programs):
        return
    ranked = sorted((rank, needle) for each in wanted.values() for rank, needle in enumerate(each))
    needles = list(dict.fromkeys(needle for _, needle in ranked))[:_MAX_NEEDLES]
    search = _Search(needles, programs)
    search.project([Path(os.path.realpath(each)) for each in (*folders, *(["."] if programs else []))])
    grouped = {finding: _by_change(finding, own) for finding, own in wanted.items()}
    search.packages({group[0] for groups in grouped.values() for group in groups})
    for finding, groups in grouped.items():
        answers: list[list[Location]] = [next(filter(None, map(search.answer, each)), []) for each in groups]
        finding.likely_sources = list(dict.fromkeys(place for answer in answers for place in answer))


def _by_change(finding: Finding, needles: list[str]) -> list[list[str]]:
    """Groups the needles, since each changed place may be written somewhere else.

    A needle from around a change goes with the first.
    """
    texts = [f"{change.before or ''}\n{change.after or ''}" for change in finding.changes]
    groups: dict[int, list[str]] = {}
    for needle in needles:
        number = next((number for number, text in enumerate(texts) if needle in text), 0)
        groups.setdefault(number, []).append(needle)
    return [groups[number] for number in sorted(groups)]


def program_file(programs: Sequence[Program]) -> str:
    """Returns the first file of the project that a command line names."""
    names = (_shown(path) for path in scripts_of(programs) if not is_installed(path))
    return next((name for name in names if not os.path.isabs(name)), "")


class _Search:
    def __init__(self, needles: list[str], programs: Sequence[Program]) -> None:
        self._spellings = {needle: _spellings(needle) for needle in needles}
        self._programs = programs
        self._dependencies = Dependencies(programs)
        self._read: set[Path] = set()
        self._kinds: list[_Hits] = []  # nearest first
        self._tests: _Hits = defaultdict(list)

    def answer(self, needle: str) -> list[Location]:
        places = next((kind[needle] for kind in (*self._kinds, self._tests) if kind.get(needle)), [])
        few = len(places) <= MAX_PLACES and len({place.file for place in places}) <= MAX_FILES
        return places if few else []

    def project(self, roots: list[Path]) -> None:
        deadline = time.monotonic() + _SECONDS_FOR_PROJECT
        named: _Hits = defaultdict(list)
        code: _Hits = defaultdict(list)
        templates: _Hits = defaultdict(list)
        self._kinds.append(named)
        for path in scripts_of(self._programs):
            if not is_installed(path):
                self._scan(path, named, self._spellings)
        for root in roots:
            for path in files_in(root):
                if time.monotonic() > deadline:
                    self._tests.clear()
                    return
                within, is_data = path.relative_to(root).as_posix(), _DATA.search(path.name)
                if not (is_data and _PROSE.search(within)):
                    hits = self._tests if _TEST.search(within) else templates if is_data else code
                    self._scan(path, hits, self._spellings)
        self._kinds += [code, templates]

    def packages(self, best: set[str]) -> None:
        """Goes outwards until each of the `best` needles has turned up."""
        deadline = time.monotonic() + _SECONDS_FOR_PACKAGES
        telling = [needle for needle in self._spellings if _letters(needle) >= _MIN_LETTERS_IN_PACKAGES]
        while self._missing(best) and (needles := self._missing(telling)):
            hits: _Hits = defaultdict(list)
            ring = self._dependencies.take()
            if not ring:
                for path in binaries_of(self._programs):
                    _scan_binary(path, hits, needles, deadline)
            for package in ring:
                for path in files_in(package):
                    if time.monotonic() > deadline:
                        return
                    within = path.relative_to(package).as_posix()
                    if not (_TEST.search(within) or _PROSE.search(within)):
                        self._scan(path, hits, needles)
            self._kinds.append(hits)
            if not ring:
                return

    def _missing(self, needles: Iterable[str]) -> list[str]:
        return [needle for needle in needles if not any(kind.get(needle) for kind in self._kinds)]

    def _scan(self, path: Path, hits: _Hits, needles: Iterable[str]) -> None:
        if path in self._read or _NOT_SOURCE.search(path.name):
            return
        self._read.add(path)
        data = read(path)
        if b"\0" in data[:8192]:
            return
        self._dependencies.follow(path, data)
        found = [(needle, text) for needle in needles for text in self._spellings[needle] if text in data]
        is_data = _DATA.search(path.name) and not data.startswith(b"#!")
        if not found or (is_data and _RECORDED.search(data)):
            return
        for needle, text in found:
            lines = _lines_with(data, text, comments=bool(is_data), samples=not is_installed(path))
            for line in islice(lines, MAX_PLACES + 1):
                if (place := Location(_shown(path), line)) not in hits[needle][: MAX_PLACES + 1]:
                    hits[needle].append(place)


def _scan_binary(path: Path, hits: _Hits, needles: list[str], deadline: float) -> None:
    """Searches a bundled executable, which holds its scripts and strings as they were written."""
    with (
        suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        for needle in needles:
            if time.monotonic() > deadline or len(data) > _MAX_BINARY_BYTES:
                return
            starts = list(islice(_starts(data, needle.encode(errors="replace")), MAX_PLACES + 1))
            if len(starts) > MAX_PLACES:
                hits[needle] += [Location(_shown(path), 1)] * len(starts)
            elif starts:
                pieces = (data[at : min(at + 2**24, starts[0])] for at in range(0, starts[0], 2**24))
                hits[needle].append(Location(_shown(path), 1 + sum(piece.count(b"\n") for piece in pieces)))


def _starts(data: bytes | mmap.mmap, text: bytes) -> Iterator[int]:
    start = -1
    while (start := data.find(text, start + 1)) >= 0:
        yield start


def _lines_with(data: bytes, text: bytes, *, comments: bool, samples: bool) -> Iterator[int]:
    """Yields the lines that hold the text. Only with `samples` does one count that has a date filled in."""
    for start in islice(_starts(data, text), 100):
        end = start + len(text)
        inside_word = data[max(start - 1, 0) : start + 1].isalpha() and data[start - 2 : start - 1] != b"\\"
        if (start and inside_word) or (end < len(data) and data[end - 1 : end + 1].isalpha()):
            continue
        if not samples and _DATE.match(data, end):
            continue
        lead = data[data.rfind(b"\n", 0, start) + 1 : start]
        # A prompt's heading or bullet looks like a comment, but then the needle follows at once.
        if comments or not _COMMENT.match(lead) or lead.strip() in (b"#", b"##", b"###", b"*"):
            yield data.count(b"\n", 0, start) + 1


def _usable(needles: list[str]) -> list[str]:
    lines = (_BULLET.sub("", line.strip()) for needle in needles for line in needle.splitlines())
    return list(dict.fromkeys(line for line in lines if _letters(line) >= _MIN_LETTERS))


def _letters(text: str) -> int:
    """Counts letters by their bytes, since a few of Chinese say as much as a dozen of English."""
    return len("".join(filter(str.isalpha, text)).encode())


def _spellings(needle: str) -> list[bytes]:
    """Returns the needle as it is, and as string literals escape it."""
    escaped = (json.dumps(needle, ensure_ascii=ascii_only)[1:-1] for ascii_only in (False, True))
    forms = (needle, needle.replace("'", "\\'"), needle.replace("`", "\\`"), *escaped)
    return [form.encode(errors="replace") for form in dict.fromkeys(forms)]


def _shown(path: Path) -> str:
    here = Path.cwd()
    return path.relative_to(here).as_posix() if path.is_relative_to(here) else str(path)
