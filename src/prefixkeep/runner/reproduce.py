"""The command that shows a finding of one pass again."""

import shlex
from collections.abc import Sequence

from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.credentials import without_credentials

_HIDDEN = "REDACTED"
_SECRET = lazy_regex(r"\bsk-[\w-]{8,}|(?<=://)[^/\s@]+(?=@)|(?i:(?<=bearer )\S+)")
# NAME=value and `name: value` anywhere, and `--name value`.
_NAMED_VALUE = lazy_regex(
    r"""(?<![\w-])(?P<lead>(?P<name>[\w-]++)(?:=|: ?)|(?P<flag>--[\w-]++) )(?=("[^"]*"|'[^']*'|[^\s&]+))"""
)


def command_line(name: str, options: Sequence[str], command: Sequence[str]) -> str:
    """Reports are uploaded and shared, so whatever looks like a credential is left out."""
    words = ["prefixkeep", "run", "--pass", name, *options, "--", *command]
    return shlex.join(
        _HIDDEN if before.startswith("--") and "=" not in before and _is_secret(before) else _masked(word)
        for before, word in zip(["", *words], words, strict=False)
    )


def _masked(word: str) -> str:
    word = _SECRET.sub(_HIDDEN, word)
    for found in reversed(list(_NAMED_VALUE.finditer(word))):
        if _is_secret(found["name"] or found["flag"]):
            word = word[: found.end()] + _HIDDEN + word[found.end(4) :]
    return word


def _is_secret(name: str) -> bool:
    return name.upper().endswith("_KEY") or not without_credentials({name: ""})
