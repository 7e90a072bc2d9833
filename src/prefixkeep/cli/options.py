"""The options that several commands share."""

import os
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import click

from prefixkeep.report import FORMATS

F = TypeVar("F", bound=Callable[..., Any])


class Url(click.types.StringParamType):
    name = "url"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            parts = urlsplit(value)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            self.fail("should begin with http:// or https:// and name a host", param, ctx)
        if "@" in parts.netloc or parts.query or parts.fragment:
            self.fail("should be a base URL, without a user, a password or a query", param, ctx)
        return str(value)


class NewFile(click.Path):
    """Checked before the work begins, so that no result is lost to a typing mistake."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, readable=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not os.path.isdir(folder := os.path.dirname(value) or "."):
            self.fail(f"the folder {folder!r} does not exist", param, ctx)
        return super().convert(value, param, ctx)


class _Amount(click.types.FloatParamType):
    most: int

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if not 0 <= number <= self.most:  # click's own range lets NaN through
            self.fail(f"should be a number from 0 to {self.most}", param, ctx)
        return number


class Percent(_Amount):
    name, most = "percent", 100


class Seconds(_Amount):
    name, most = "seconds", 10**6


class Line(click.types.StringParamType):
    """Text that may hold spaces, so an environment variable gives one value a line."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return [line for line in rv.splitlines() if line]


class Header(Line):
    """Its value is a credential, so no error quotes it."""

    name = "header"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        name, _, text = (part.strip() for part in value.partition(":"))
        is_name = name.isascii() and name.replace("-", "").replace("_", "").replace(".", "").isalnum()
        if not (is_name and text and text.isprintable()):
            self.fail("should be 'NAME: VALUE', in quotes and on one line", param, ctx)
        return name.lower(), text


class PortOption(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Kubernetes sets PREFIXKEEP_PORT=tcp://… in every pod near a service that is named prefixkeep."""
        value = super().resolve_envvar_value(ctx)
        return None if value and value.startswith("tcp://") else value


def from_environment(command: click.Command) -> click.Command:
    """Lets PREFIXKEEP_ADD_BETA stand for `--add-beta`, and so on."""
    for option in command.params:
        assert isinstance(option, click.Option)
        option.envvar = f"PREFIXKEEP{option.opts[0][1:].replace('-', '_').upper()}"
        option.show_envvar = True
    return command


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


PORT = click.IntRange(0, 65535)
host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
record = click.option(
    "--record", type=NewFile(), help="Write the traffic to this capture; .zst compresses it."
)
output = together(
    click.option(
        "--format", "format_name", type=click.Choice(FORMATS), help="The report's format.  [default: text]"
    ),
    click.option("--output", "-o", type=NewFile(), help="Write the report to this file."),
)
judging = together(
    click.option(
        "--strict/--no-strict", default=None, help="Fail on warnings, and count assumed-harmless differences."
    ),
    click.option(
        "--check-cache/--no-check-cache",
        default=None,
        help="Fail on what breaks the prompt cache or leaves it unused, on any model.",
    ),
    click.option(
        "--ignore", multiple=True, metavar="RULE", help="Accept the findings of this rule. Repeatable."
    ),
    click.option(
        "--models", type=click.Path(exists=True, dir_okay=False), help="A TOML file of further models."
    ),
    click.option(
        "--baseline", type=click.Path(dir_okay=False), help="Accept the known findings that this file lists."
    ),
    click.option("--update-baseline", is_flag=True, help="Write the findings of this run to the baseline."),
)
allow_unchecked = click.option(
    "--allow-unchecked",
    type=Percent(),
    help="Pass although this share of the requests could not be checked.  [default: 0]",
)
source = click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="DIR",
    type=click.Path(exists=True),
    help="Search this folder for the line that writes each edit. Repeatable.",
)
reporting = together(
    output,
    judging,
    allow_unchecked,
    source,
    click.option(
        "--no-content", is_flag=True, default=None, help="Leave conversation text out of the report."
    ),
)
choosing_tools = together(
    click.option(
        "--call",
        multiple=True,
        metavar="PATTERN",
        help="Call these tools too, such as 'write_*' or '*'. Repeatable.",
    ),
    click.option("--skip", multiple=True, metavar="PATTERN", help="Never call these tools. Repeatable."),
)
emulating = together(
    click.option(
        "--old-account", is_flag=True, help="Let mismatches through by default, as some accounts see."
    ),
    click.option(
        "--keep-going", is_flag=True, help="Let mismatches through, so that one run shows every edit."
    ),
    click.option(
        "--script",
        type=click.Path(exists=True, dir_okay=False),
        help="A JSON or YAML file of replies and faults.",
    ),
    click.option("--seed", type=int, help="Make the replies repeatable."),
    click.option(
        "--tool-rounds",
        type=click.IntRange(0),
        default=2,
        show_default=True,
        help="Tool calls after each user message.",
    ),
    click.option("--multi-block", is_flag=True, help="Reply with several thinking, text and tool blocks."),
    click.option(
        "--token-scale",
        type=click.FloatRange(0.001, 1e6),
        default=1,
        metavar="N",
        help="Multiply the input token counts.",
    ),
    click.option(
        "--link",
        "linked_keys",
        multiple=True,
        metavar="KEY,KEY",
        help="Treat these test keys as linked accounts.",
    ),
    click.option(
        "--fetch-from", multiple=True, metavar="HOST", help="Fetch image and document URLs from this host."
    ),
)


def not_a_credential(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    """Refuses a header or a field that holds a secret, since its value would go into reports."""
    from prefixkeep.wire.credentials import names_credential

    if name and names_credential(name.rpartition(".")[2]):
        raise click.BadParameter("names a credential, which would then be written to reports")
    return name
