"""The options that only `run` has, and which of them go together."""

from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from prefixkeep.cli.option_types import EXISTING_PATH, Amount, Url
from prefixkeep.cli.options import CHOOSING_TOOLS, EMULATING, flag, option, repeatable
from prefixkeep.runner.passes import PASSES

if TYPE_CHECKING:
    from prefixkeep.cli.choices import Choices

_LATER_PASSES = list(PASSES)[1:]
_FOR_THE_EMULATOR = {"only", "call", "skip", "turns", "again", "writable", "allow"}

OPTIONS = [
    flag(
        "--explore/--no-explore",
        "Run the program several times, each time down another path, and merge the findings.",
        default=None,
    ),
    click.Option(
        ["--pass", "only"], help="Run one pass of --explore alone.", type=click.Choice(list(PASSES))
    ),
    repeatable("--skip-pass", "Do without this pass of --explore.", type=click.Choice(_LATER_PASSES)),
    option(
        "--turns N",
        "Type N questions into the program.  [default: 10 under --explore, if nothing is piped in]",
        type=click.IntRange(0),
    ),
    option(
        "--again CMD",
        "A shell command that resumes the program's saved session. It runs for each further turn.",
    ),
    repeatable("--writable", "Let the program's writes here last.", type=EXISTING_PATH),
    repeatable("--allow HOST:PORT", "Let the program reach this address."),
    flag(
        "--unconfined",
        "Let the program write and connect as it does without prefixkeep.",
        envvar="PREFIXKEEP_UNCONFINED",
    ),
    *CHOOSING_TOOLS,
    option("--timeout", "End the program after this long, in each pass.", type=Amount("seconds")),
    option(
        "--max-requests N",
        "End the program when it sends more, in each pass.  [default: 5000, or 500 in one conversation]",
        type=click.IntRange(1),
    ),
    repeatable("--intercept HOST", "Also answer for this host, when the program has its address written in."),
    option("--upstream", "Use this real endpoint, with your own key, and not the emulator.", type=Url()),
]


def settle(context: click.Context, choices: "Choices") -> None:
    """Refuses options that do not go together. A setting gives way to `--pass` and `--upstream`."""
    given = context.params
    if choices.only and not given["explore"]:
        choices.explore = False
    if unknown := set(choices.skip_pass) - set(_LATER_PASSES):
        raise click.UsageError(f"skip-pass in the settings: {min(unknown)!r} is no pass that can be skipped")
    if given["skip_pass"] and not choices.explore:
        raise click.UsageError("--skip-pass needs --explore")
    way_out = "" if given["explore"] else " (the settings turn it on; add --no-explore)"
    if choices.explore and choices.only:
        raise click.UsageError("--explore runs every pass and --pass runs one; choose either")
    if choices.explore and choices.upstream:
        raise click.UsageError(f"--explore{way_out} needs the emulator, and cannot be used with --upstream")
    if choices.explore and given["record"]:
        raise click.UsageError(
            f"--record holds one run, and --explore{way_out} makes several; record one with --pass NAME"
        )
    if choices.upstream:
        choices.turns = choices.again = None
        for each in typed(context):
            if each in EMULATING or each.name in _FOR_THE_EMULATOR:
                raise click.UsageError(
                    f"{each.opts[0]} is for the emulator, and cannot be used with --upstream"
                )


def typed(context: click.Context) -> list[click.Parameter]:
    """Returns the options that are on the command line."""
    source = context.get_parameter_source
    return [each for each in context.command.params if source(each.name) is ParameterSource.COMMANDLINE]
