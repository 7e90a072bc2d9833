"""The operator's repair rules, which name the text that is changing state of their own, and their file."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from prefixkeep.history.body import malformed
from prefixkeep.rules.canonical import JSON

VERSION = 1

_Text = Annotated[str, Meta(pattern=r"\S")]


class RulesError(ValueError):
    pass


class Part(Struct, frozen=True, forbid_unknown_fields=True):
    """Names a stretch of `system`, or of a user's message, by the fixed text around it."""

    within: Literal["system", "user"] = field(name="in")
    start: _Text | None = field(default=None, name="from")
    after: _Text | None = None
    until: Annotated[str, Meta(min_length=1)] | None = None
    through: _Text | None = None
    pattern: _Text | None = None

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.start, self.after, self.until, self.through) if bound]
        if self.start and self.after:
            raise ValueError("a part takes `from` or `after`, not both")
        if self.until and self.through:
            raise ValueError("a part takes `until` or `through`, not both")
        if self.pattern and (bounds or self.within == "system"):
            raise ValueError('`pattern` stands alone, and only with `in = "user"`')
        if not (bounds or self.pattern):
            raise ValueError("a part needs `from`, `after`, `until`, `through` or `pattern`")
        if self.within == "system" and any("\n" in bound.strip() or bound.isspace() for bound in bounds):
            raise ValueError("a part of `system` is bounded by the start of one line, without a line break")
        if self.pattern:
            _compiled(self.pattern)


class TrailingMessage(Struct, frozen=True, forbid_unknown_fields=True):
    """Names a system message that ends each request, and that the next request lacks."""

    start: _Text | None = field(default=None, name="from")


class ToolResults(Struct, frozen=True, forbid_unknown_fields=True):
    cleared: _Text | tuple[_Text, ...] = ()

    @property
    def markers(self) -> list[str]:
        return [each.strip() for each in ([self.cleared] if isinstance(self.cleared, str) else self.cleared)]


class ToolCalls(Struct, frozen=True, forbid_unknown_fields=True):
    """Names the tools whose calls the client takes out of the history, with their results."""

    removed: tuple[_Text, ...] = ()


class _File(Struct, forbid_unknown_fields=True):
    version: int
    part: list[Part] = []
    trailing_message: list[TrailingMessage] = []
    tool_results: ToolResults = ToolResults()
    tool_calls: ToolCalls = ToolCalls()


class RepairRules(Struct, frozen=True):
    system_parts: tuple[Part, ...] = ()
    user_parts: tuple[Part, ...] = ()
    trailing: tuple[TrailingMessage, ...] = ()
    markers: tuple[str, ...] = ()  # what the client puts in place of an old tool result
    calls: tuple[str, ...] = ()  # the tools whose calls the client takes out
    patterns: tuple[re.Pattern[str], ...] = ()  # of `--repair-keep`, for lines of `system` and of messages

    def __bool__(self) -> bool:
        return any(msgspec.structs.astuple(self))

    def names_trailing(self, text: str) -> bool:
        return any(text.lstrip().startswith((rule.start or "").strip()) for rule in self.trailing)

    def names_calls(self, blocks: Iterable[JSON]) -> bool:
        """Tells whether there are calls among these blocks, and all are of tools that a rule names."""
        names = {block.get("name") for block in blocks if block.get("type") == "tool_use"}
        return bool(names) and names.issubset(self.calls)


NO_RULES = RepairRules()


def read_rules(path: str | Path | None, keep: Iterable[str] = (), *, may_be_new: bool = False) -> RepairRules:
    """Raises `RulesError`, which names the line of a mistake."""
    patterns = tuple(map(_compiled, keep))
    if path is None or (may_be_new and not Path(path).exists()):
        return RepairRules(patterns=patterns)
    try:
        text = Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise RulesError(f"{path}: {getattr(error, 'strerror', None) or 'it should be in UTF-8'}") from None
    return msgspec.structs.replace(parse_rules(text, str(path)), patterns=patterns)


def parse_rules(text: str, name: str) -> RepairRules:
    try:
        document = _document(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = f"at line {text.rstrip().count(chr(10)) + 1}"
        raise RulesError(f"{name}: {str(error).replace('at end of document', place)}") from None
    except RulesError as error:
        raise RulesError(f"{name}, line {_line_of(str(error), text)}: {error}") from None
    return RepairRules(
        tuple(part for part in document.part if part.within == "system"),
        tuple(part for part in document.part if part.within == "user"),
        tuple(document.trailing_message),
        tuple(document.tool_results.markers),
        document.tool_calls.removed,
    )


def _document(text: str) -> _File:
    table = tomllib.loads(text)
    version = table.get("version")
    if type(version) is int and version > VERSION:
        raise RulesError(f"version {version} needs a newer prefixkeep")
    if version != VERSION:
        raise RulesError(f"the file should begin with `version = {VERSION}`")
    try:
        return msgspec.convert(table, _File)
    except msgspec.ValidationError as error:
        raise RulesError(str(malformed(error, ""))) from None


def _line_of(mistake: str, text: str) -> int:
    """Returns the first line with which the file shows this mistake, since tomllib keeps no positions."""
    lines = text.split("\n")
    for count in range(1, len(lines)):
        try:
            _document("\n".join(lines[:count]))
        except tomllib.TOMLDecodeError:
            continue
        except RulesError as error:
            if str(error) == mistake and lines[count - 1].strip()[:1] not in ("", "#"):
                return count
    return len(lines)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise RulesError(f"{pattern!r} is not a regular expression: {error}") from None
