"""How an option is declared, and the options that several commands share."""

from typing import Any

import click

from prefixkeep.cli.option_types import EXISTING_FILE, EXISTING_PATH, FILE, PERCENT, NewFile
from prefixkeep.report import FORMATS


def option(usage: str, help: str, cls: type[click.Option] = click.Option, **more: Any) -> click.Option:
    """Declares an option by its `usage`, such as `--output -o FILE`. The help shows any default."""
    names = [word for word in usage.split() if word.startswith("-")]
    metavar = " ".join(usage.split()[len(names) :]) or None
    shown = {"show_default": more.get("default") is not None, "show_envvar": "envvar" in more}
    return cls(names, help=help, metavar=metavar, **shown | more)


def flag(usage: str, help: str, **more: Any) -> click.Option:
    return option(usage, help, is_flag=True, **more)


def repeatable(usage: str, help: str, **more: Any) -> click.Option:
    return option(usage, f"{help} Repeatable.", multiple=True, **more)


def as_typed(option: click.Parameter, value: object) -> list[list[str]]:
    """Returns the words for each use of the option that it takes to give it this value."""
    if isinstance(value, tuple | list):
        return [words for each in dict.fromkeys(value) for words in as_typed(option, each)]
    if isinstance(value, bool):
        return [[option.opts[0] if value else option.secondary_opts[0]]]
    return [[option.opts[0], str(value).removesuffix(".0") if isinstance(value, float) else str(value)]]


HOST = option("--host", "The address to listen on.", default="127.0.0.1")
RECORD = option("--record", "Write the traffic to this capture; .zst compresses it.", type=NewFile())
OUTPUT = [
    option("--format", "The report's format.  [default: text]", type=click.Choice(FORMATS)),
    option("--output -o", "Write the report to this file.", type=NewFile()),
]
# A flag whose default is None leaves the matter to the settings file.
JUDGING = [
    flag("--strict/--no-strict", "Fail on warnings, and count assumed-harmless differences.", default=None),
    flag(
        "--check-cache/--no-check-cache",
        "Fail on what breaks the prompt cache or leaves it unused, on any model.",
        default=None,
    ),
    repeatable("--ignore RULE", "Accept the findings of this rule."),
    option("--models", "A TOML file of further models.", type=EXISTING_FILE),
    option("--baseline", "Accept the known findings that this file lists.", type=FILE),
    flag("--update-baseline", "Write the findings of this run to the baseline."),
]
ALLOW_UNCHECKED = option(
    "--allow-unchecked",
    "Pass although this share of the requests could not be checked.  [default: 0]",
    type=PERCENT,
)
REPORTING = [
    *OUTPUT,
    *JUDGING,
    ALLOW_UNCHECKED,
    repeatable("--source DIR", "Search this folder for the line that writes each edit.", type=EXISTING_PATH),
    flag("--no-content", "Leave conversation text out of the report.", default=None),
]
REPAIR_RULES = option(
    "--repair-rules", "A TOML file that names the text which is changing state of your own.", type=FILE
)
DRAFTING = [
    REPAIR_RULES,
    flag("--update-repair-rules", "Draft rules from this traffic, and add them to that file."),
]
CHOOSING_TOOLS = [
    repeatable("--call PATTERN", "Call these tools too, such as 'write_*' or '*'."),
    repeatable("--skip PATTERN", "Never call these tools."),
]
EMULATING = [
    flag("--old-account", "Let mismatches through by default, as some accounts see."),
    flag("--keep-going", "Let mismatches through, so that one run shows every edit."),
    option("--script", "A JSON or YAML file of replies and faults.", type=EXISTING_FILE),
    option("--seed", "Make the replies repeatable.", type=int),
    option("--tool-rounds", "Tool calls after each user message.", type=click.IntRange(0), default=2),
    flag("--multi-block", "Reply with several thinking, text and tool blocks."),
    option(
        "--token-scale N", "Multiply the input token counts.", type=click.FloatRange(0.001, 1e6), default=1
    ),
    repeatable("--link KEY,KEY", "Treat these test keys as linked accounts."),
    repeatable("--fetch-from HOST", "Fetch image and document URLs from this host."),
]
