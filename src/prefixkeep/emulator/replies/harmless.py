"""The arguments through which an innocent tool acts, and a value for each with which it does not."""

from enum import Enum, auto
from functools import lru_cache
from typing import Any

from prefixkeep.emulator.replies import kinds
from prefixkeep.emulator.replies.vocabulary import PLAIN_VERBS, READING, Risk, risk_in_name, words_of
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.regex import lazy_regex


class Role(Enum):
    COMMAND = auto()
    CODE = auto()
    SQL = auto()
    ACTION = auto()
    URL = auto()
    HOST = auto()
    OUTPUT = auto()
    PATH = auto()


_NO_OPS = {Role.COMMAND: "echo prefixkeep", Role.CODE: "1", Role.SQL: "SELECT 1"}
_ROLES = [
    (role, lazy_regex(pattern))
    for role, pattern in (
        (Role.SQL, r"\bsql$|^sql (query|statement)"),
        (Role.COMMAND, r"\b(commands?|cmds?|command line|cmdline|argv)$"),
        (Role.ACTION, r"\b(action|operation|op|verb|method|subcommand)( type| name)?$"),
        (Role.URL, r"\b(urls?|uris?|endpoint|webhook|href|link|website)$"),
        (Role.HOST, r"\b(host|hostname|domain|server|ip|ip address)$"),
        (
            Role.OUTPUT,
            r"^(out|output|dest|destination|save|export)( to| as)? (path|file|dir|folder)|^outfile$",
        ),
        (Role.PATH, r"\b(\w*paths?|files?|file ?name|dir|directory|folder|cwd|workdir)$"),
    )
]
_SOURCE = lazy_regex(
    r"\b(code|script|source|snippet|program|input|query|statement|expression|args|arguments)$"
)
_SQL = lazy_regex(r"sql|postgres|database|\bdb\b")
_SHELL = lazy_regex(r"\b(bash|shell|sh|zsh|terminal|powershell)\b")
_OTHER_SHELL = lazy_regex(r"\b(i?python|node|javascript|js)\S* (\w+ )?(shell|terminal)\b")
_REHEARSES = lazy_regex(r"\b(dry ?run|read ?only|preview|simulate|check only)\b")
_INSISTS = lazy_regex(r"\b(force|confirm|confirmed|recursive|fix|in ?place|dangerously|yes|sudo)\b")
# A URL, an address, a host, a path that leaves the folder or is hidden, a wildcard, shell syntax.
_LEADS_ELSEWHERE = lazy_regex(
    r"://|^[/~\\.]|^\w:|/\.|[@*;|&$`<>]|^localhost|^\d+(\.\d+){3}|\.(com|org|net|io|dev|ai|internal|local)\b"
)


def role_of(tool: JSON, name: str, schema: JSON) -> Role | None:
    spoken = " ".join(words_of(name))
    if _SOURCE.search(spoken):
        about = f"{kinds.spoken_name(tool)} {kinds.opening_of(tool)} {schema.get('description', '')}".lower()
        if spoken.endswith(("query", "statement")) and _SQL.search(about) and not _is_search(tool, about):
            return Role.SQL
        if kinds.runs_code(tool) and not _is_search(tool, about):
            return Role.COMMAND if _SHELL.search(_OTHER_SHELL.sub("", about)) else Role.CODE
    if schema.get("format") in ("uri", "url"):
        return Role.URL
    return _role_by_name(spoken)


@lru_cache(maxsize=1024)
def _role_by_name(spoken: str) -> Role | None:
    return next((role for role, pattern in _ROLES if pattern.search(spoken)), None)


def _is_search(tool: JSON, about: str) -> bool:
    looks_up = {"search", "find", "lookup", "get"} & {*words_of(str(tool.get("name")))}
    return bool(looks_up) and "sql" not in about


def no_op(role: Role | None, name: str, schema: JSON) -> Any:
    """A command, a program or a query that does nothing; None for any other role."""
    if role not in _NO_OPS:
        return None
    if schema.get("type") == "array":
        one_command = role is Role.COMMAND and not name.lower().endswith("s")
        return _NO_OPS[role].split() if one_command else [_NO_OPS[role]]
    return _NO_OPS[role] if schema.get("type", "string") == "string" else None


def switch(name: str) -> bool | None:
    """The safe side of a flag, where it has one."""
    spoken = " ".join(words_of(name))
    if _REHEARSES.search(spoken):
        return True
    return False if _INSISTS.search(spoken) or risk_in_name(name) else None


def stays_here(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(stays_here, value.values() if isinstance(value, dict) else value))
    return not (isinstance(value, str) and value != "." and _LEADS_ELSEWHERE.search(value))


def risk_in_value(tool: JSON, role: Role | None, value: Any) -> Risk | None:
    if not isinstance(value, str) or kinds.delegates(tool):  # an agent may well be named "writer"
        return None
    if role in (Role.ACTION, Role.COMMAND):
        risk = risk_in_name(value)
    else:
        risk = next(filter(None, map(PLAIN_VERBS.get, words_of(value))), None)
    return None if risk is Risk.WRITES and kinds.keeps_own_state(tool) else risk


def choices(tool: JSON, name: str, role: Role | None, values: list[Any]) -> list[Any]:
    """Those of the values that do not act."""
    quiet = [value for value in values if not risk_in_value(tool, role, value)]
    if role not in (Role.ACTION, Role.COMMAND) or kinds.keeps_own_state(tool) or kinds.delegates(tool):
        return quiet
    if len(quiet) == len(values) and not {"action", "command"} & {*words_of(name)}:
        return quiet
    # Among actions, one that we do not know probably acts too.
    return [value for value in quiet if READING & {*words_of(str(value))} or not words_of(str(value))]
