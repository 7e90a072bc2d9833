"""The arguments through which a tool could do harm, and a value for each with which it does not.

An argument that may hold a command, code, an address or a path never gets a value from the request's
examples, defaults or prose. A tool's description decides only which of the harmless values it gets.
"""

import os
import shlex
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import cycle
from random import Random
from typing import Any

from prefixkeep.emulator.replies.samples import UNGUIDED, made_up_word
from prefixkeep.emulator.replies.tool_roles import Tool, acts, only_reads, parameters_of, words_of
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.regex import lazy_regex


class Role(Enum):
    COMMAND = auto()
    CODE = auto()
    SQL = auto()
    SOURCE = auto()  # text that might be run, in a language that the tool does not name
    ACTION = auto()
    URL = auto()
    HOST = auto()
    OUTPUT = auto()
    FOLDER = auto()
    FILE = auto()


RUNNABLE = (Role.COMMAND, Role.CODE, Role.SQL)
_NAMES = {
    Role.SQL: lazy_regex(r"\bsql$|^sql (query|statement)"),
    Role.COMMAND: lazy_regex(r"\b(commands?|cmds?|command line|cmdline|argv)$"),
    Role.SOURCE: lazy_regex(
        r"\b(code|script|source|snippet|program|input|query|statement|expression"
        r"|sub ?commands?|subcmd|args?|arguments?|flags?)$"
    ),
    Role.ACTION: lazy_regex(r"\b(action|operation|op|verb|method)( type| name)?$"),
    Role.URL: lazy_regex(r"\b(urls?|uris?|endpoint|webhook|href|link|website)$"),
    Role.HOST: lazy_regex(r"\b(host|hostname|domain|server|ip|ip address)$"),
    Role.OUTPUT: lazy_regex(
        r"^(out|output|dest|destination|save|export)( to| as)? (path|file|dir|folder)|^outfile$"
    ),
    Role.FOLDER: lazy_regex(r"\b(dirs?|director(y|ies)|folders?|cwd|workdir) ?(path|name)?$"),
    Role.FILE: lazy_regex(r"(paths?|\bfiles?|\bfile ?names?)$"),
}
_NAME_LENGTH, _ABOUT_LENGTH = 100, 400
_SQL = lazy_regex(r"sql|postgres|database|\bdb\b")
_SHELL = lazy_regex(r"\b(bash|shell|sh|zsh|terminal|powershell)\b")
_OTHER_SHELL = lazy_regex(r"\b(i?python|node|javascript|js)\S* (\w+ )?(shell|terminal)\b")
_TAKES_A_FOLDER = frozenset(("ls", "list", "glob", "grep", "tree", "dir", "directory", "folder"))
_REHEARSES = lazy_regex(r"\b(dry ?run|read ?only|preview|simulate|check only)\b")
_INSISTS = lazy_regex(r"\b(force|confirm|confirmed|recursive|in ?place|dangerously|yes|sudo)\b")
# This finds a URL, an address, a host, a path, a file's name, a wildcard, an option and shell syntax.
_LEADS_ELSEWHERE = lazy_regex(
    r"[/\\@*;|&$`<>(]|^[~.]|^\w:|(^| )-|^localhost|^\d{1,3}(\.\d{1,3}){3}|\w\.[A-Za-z]"
)


def role_of(tool: Tool, name: str, schema: JSON) -> Role | None:
    if schema.get("format") in ("uri", "url"):
        return Role.URL
    return _role(tool, name[-_NAME_LENGTH:], str(schema.get("description", ""))[:_ABOUT_LENGTH])


@lru_cache(maxsize=1024)
def _role(tool: Tool, name: str, description: str) -> Role | None:
    spoken, description = " ".join(words_of(name)), description.lower()
    role = next((role for role, pattern in _NAMES.items() if pattern.search(spoken)), None)
    if role is Role.FILE:
        names_a_folder = ("dir" in description or "folder" in description) and "file" not in description
        return Role.FOLDER if names_a_folder or _TAKES_A_FOLDER.intersection(tool.words) else role
    if role is not Role.SOURCE:
        return role
    about = f"{' '.join(tool.words)} {tool.opening} {description}"
    is_search = tool.only_reads and "sql" not in about and "query" not in tool.words
    if is_search:
        return None if spoken.endswith("code") else role  # as for a country
    if spoken.endswith(("query", "statement")) and _SQL.search(about):
        return Role.SQL
    if tool.runs_code:
        return Role.COMMAND if _SHELL.search(_OTHER_SHELL.sub("", about)) else Role.CODE
    return role


class SafeValues:
    """Gives each role its value. `files` are made up, and are the only ones that a call ever names."""

    def __init__(self, files: Sequence[str], prints_files: bool) -> None:
        self.has_files, self._prints_files = bool(files), prints_files and bool(files)
        self._files = cycle(files)
        self._folder = os.path.dirname(files[0]) if files else ""

    def value(self, tool: Tool, role: Role, name: str, schema: JSON, random: Random) -> Any:
        """Returns `UNGUIDED` where a made-up value is safe. Safety comes before the schema's bounds."""
        if role is Role.COMMAND and schema["type"] == "array" and not name.lower().endswith("ds"):
            return shlex.split(self._command(tool))
        if schema["type"] != "string":
            return UNGUIDED
        match role:
            case Role.COMMAND:
                return self._command(tool)
            case Role.CODE:
                return "1"
            case Role.SQL:
                return "SELECT 1"
            case Role.URL:
                return "https://prefixkeep.invalid/"
            case Role.HOST if "format" not in schema:
                return "prefixkeep.invalid"
            case Role.FOLDER if self._folder or tool.only_reads:
                return self._folder or "."
            case Role.FILE if self.has_files and not tool.acts:
                return next(self._files)
            case Role.FILE | Role.OUTPUT if self.has_files:  # writing must not spoil a file for reading
                return os.path.join(self._folder, f"{made_up_word(random)}.txt")
        return UNGUIDED

    def built_in_input(self, tool: Tool) -> JSON | None:
        """Returns a call to one of the tools whose schema the API holds, or None for any other tool."""
        match built_in_kind(tool.definition):
            case "bash":
                return {"command": self._command(tool)}
            case "text_editor":
                return {"command": "view", "path": next(self._files, ".")}
            case "memory":
                return {"command": "view", "path": "/memories"}
            case "computer":
                return {"action": "screenshot"}
        return None

    def _command(self, tool: Tool) -> str:
        if self._prints_files and tool.runs_code:
            return shlex.join(["cat", next(self._files)])
        return "echo prefixkeep"


def built_in_kind(definition: JSON) -> str | None:
    kind = str(definition.get("type")).rpartition("_")[0]
    return kind if kind in ("bash", "text_editor", "memory", "computer") else None


def may_show_a_file(tool: Tool) -> bool:
    roles = {role_of(tool, *parameter) for parameter in parameters_of(tool.schema).items()}
    reads = Role.FILE in roles and not tool.acts
    return reads or Role.COMMAND in roles or built_in_kind(tool.definition) in ("bash", "text_editor")


def safe_side(flag: str) -> bool | None:
    """Returns the value with which a flag does least, or None if its name does not tell."""
    spoken = " ".join(words_of(flag))
    if _REHEARSES.search(spoken):
        return True
    return False if _INSISTS.search(spoken) or acts(flag) else None


def is_plain(tool: Tool, value: Any) -> bool:
    """Tells whether a value that the request offers is a mere name or number. An agent may have any name."""
    if isinstance(value, list):
        return all(is_plain(tool, item) for item in value)
    if isinstance(value, str):
        return not _LEADS_ELSEWHERE.search(value) and (tool.delegates or not acts(value))
    return not isinstance(value, dict)


def quietest(values: list[Any]) -> list[Any]:
    """Returns those of an enum's actions that only read, or else those that name no acting verb."""
    reading = [value for value in values if only_reads(str(value))]
    return reading or [value for value in values if not acts(str(value))]
