"""The command that shows a finding of one pass again."""

import shlex
from collections.abc import Sequence
from itertools import chain

import click

from prefixkeep.cli.options import as_typed
from prefixkeep.cli.run_options import typed
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.credentials import without_credentials

# These decide where the report goes and which passes run, not what a pass finds. A store may have a password.
_NOT_REPEATED = {
    *("command", "explore", "only", "skip_pass", "keep_going", "store", "store_expiry"),
    *("format", "output", "baseline", "update_baseline"),
}
_HIDDEN = "REDACTED"
_SECRET = lazy_regex(r"\bsk-[\w-]{8,}|(?<=://)[^/\s@]+(?=@)|(?i:(?<=bearer )\S+)")
# NAME=value and `name: value` anywhere, and `--name value`.
_NAMED_VALUE = lazy_regex(
    r"""(?<![\w-])(?P<lead>(?P<name>[\w-]++)(?:=|: ?)|(?P<flag>--[\w-]++) )(?=("[^"]*"|'[^']*'|[^\s&]+))"""
)


def command_line(context: click.Context, command: Sequence[str], name: str) -> str:
    """Returns the command for one pass. Reports are shared, so what looks like a credential is left out."""
    words = ["prefixkeep", "run", "--pass", name]
    for option in typed(context):
        if option.name not in _NOT_REPEATED:
            words += chain(*as_typed(option, context.params[option.name]))
    words += ["--", *command]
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
