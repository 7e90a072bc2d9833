"""The options that only `run` has, and which of them go together."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from click.core import ParameterSource

from prefixkeep.cli import options
from prefixkeep.runner.passes import PASSES

if TYPE_CHECKING:
    from prefixkeep.config import Config

# These decide where the report goes and which passes run, not what a pass finds.
_NOT_REPEATED = {
    "command",
    "explore",
    "only",
    "skip_pass",
    "format_name",
    "output",
    "update_baseline",
    "baseline",
    "keep_going",
    "store",  # its URL may hold a password
    "store_expiry",
}
_FOR_THE_EMULATOR = ("only", "call", "skip", "turns", "again", "writable", "allow")


class Seconds(click.types.FloatParamType):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if not number > 0:  # click's own range lets NaN through
            self.fail("should be a number above 0", param, ctx)
        return number


running = options.together(
    click.option(
        "--explore/--no-explore",
        default=None,
        help="Run the program several times, each time down another path, and merge the findings.",
    ),
    click.option("--pass", "only", type=click.Choice(list(PASSES)), help="Run one pass of --explore alone."),
    click.option(
        "--skip-pass",
        type=click.Choice(list(PASSES)[1:]),
        multiple=True,
        help="Do without this pass of --explore. Repeatable.",
    ),
    click.option(
        "--turns",
        type=click.IntRange(0),
        metavar="N",
        help="Type N questions into the program.  [default: 10 under --explore, if nothing is piped in]",
    ),
    click.option(
        "--again",
        metavar="CMD",
        help="A shell command that resumes the program's saved session. It runs for each further turn.",
    ),
    click.option(
        "--writable",
        type=click.Path(exists=True),
        multiple=True,
        help="Let the program's writes here last. Repeatable.",
    ),
    click.option(
        "--allow", multiple=True, metavar="HOST:PORT", help="Let the program reach this address. Repeatable."
    ),
    click.option(
        "--unconfined",
        is_flag=True,
        envvar="PREFIXKEEP_UNCONFINED",
        help="Let the program write and connect as it does without prefixkeep.",
    ),
    options.choosing_tools,
    click.option("--timeout", type=Seconds(), help="End the program after this long, in each pass."),
    click.option(
        "--max-requests",
        type=click.IntRange(1),
        metavar="N",
        help="End the program when it sends more, in each pass.  [default: 5000, or 500 in one conversation]",
    ),
    click.option(
        "--intercept",
        multiple=True,
        metavar="HOST",
        help="Also answer for this host, when the program has its address written in. Repeatable.",
    ),
    click.option(
        "--upstream",
        type=options.Url(),
        help="Use this real endpoint, with your own key, and not the emulator.",
    ),
)


class Wishes(NamedTuple):
    explore: bool
    only: str | None
    call: list[str]
    skip: list[str]
    timeout: float | None
    max_requests: int | None
    intercept: list[str]
    upstream: str | None
    skip_pass: list[str]
    turns: int | None
    again: str | None
    writable: list[str]
    allow: list[str]
    unconfined: bool


def take(context: click.Context, given: dict[str, Any], config: "Config") -> Wishes:
    """Takes these options out of `given`, and fills in the rest from the settings file."""
    explore, only, turns = given.pop("explore"), given.pop("only"), given.pop("turns")
    wishes = Wishes(
        explore=config.explore and not only if explore is None else explore,
        only=only,
        call=[*config.call, *given.pop("call")],
        skip=[*config.skip, *given.pop("skip")],
        timeout=given.pop("timeout") or config.timeout,
        max_requests=given.pop("max_requests") or config.max_requests,
        intercept=[*config.intercept, *given.pop("intercept")],
        upstream=given.pop("upstream"),
        skip_pass=[*config.skip_pass, *given.pop("skip_pass")],
        turns=config.turns if turns is None else turns,
        again=given.pop("again") or config.again,
        writable=[*config.writable, *given.pop("writable")],
        allow=[*config.allow, *given.pop("allow")],
        unconfined=given.pop("unconfined"),
    )
    if unknown := set(wishes.skip_pass) - set(list(PASSES)[1:]):
        raise click.UsageError(f"skip-pass in the settings: {min(unknown)!r} is no pass that can be skipped")
    if context.params["skip_pass"] and not wishes.explore:
        raise click.UsageError("--skip-pass needs --explore")
    way_out = "" if explore else " (the settings turn it on; add --no-explore)"
    if wishes.explore and only:
        raise click.UsageError("--explore runs every pass and --pass runs one; choose either")
    if wishes.explore and wishes.upstream:
        raise click.UsageError(f"--explore{way_out} needs the emulator, and cannot be used with --upstream")
    if wishes.explore and given["record"]:
        raise click.UsageError(
            f"--record holds one run, and --explore{way_out} makes several; record one with --pass NAME"
        )
    for option in _typed(context):
        if wishes.upstream and option.name in {*given, *_FOR_THE_EMULATOR} - {"record"}:
            raise click.UsageError(
                f"{option.opts[0]} is for the emulator, and cannot be used with --upstream"
            )
    return wishes._replace(turns=None, again=None) if wishes.upstream else wishes


def repeating(context: click.Context, command: Sequence[str], name: str) -> str:
    """This command line, for one pass alone."""
    from prefixkeep.runner.reproduce import command_line

    words = []
    for option in _typed(context):
        if option.name is None or option.name in _NOT_REPEATED:
            continue
        value = context.params[option.name]
        if isinstance(value, bool):
            words.append(option.opts[0] if value else option.secondary_opts[0])
        else:
            for each in value if option.multiple else [value]:
                words += [
                    option.opts[0],
                    str(each).removesuffix(".0") if isinstance(each, float) else str(each),
                ]
    return command_line(name, words, command)


def _typed(context: click.Context) -> list[click.Parameter]:
    return [
        option
        for option in context.command.params
        if context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
    ]
