"""`run`, `demo` and `serve`: the commands around the emulator."""

import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from prefixkeep.cli import log, options, repair_options, report_file, run_options
from prefixkeep.cli.console import explained, remark, show
from prefixkeep.cli.option_types import PORT
from prefixkeep.runner.passes import PASSES
from prefixkeep.support.text import printable

if TYPE_CHECKING:
    from prefixkeep.cli.choices import Choices
    from prefixkeep.runner.confinement import Confinement

_STDERR = 2
_FOR_RUN = [*run_options.OPTIONS, *repair_options.FOR_RUN, *options.REPORTING]
_FOR_SERVE = [options.option("--port", "0 picks a free one.", type=PORT, default=8765), options.HOST]


@click.command(
    params=[*_FOR_RUN, options.RECORD, *options.EMULATING],
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], **given: Any) -> None:
    """Run a program against the emulator and report its edits.

    The program needs no change, no API key and no network: prefixkeep run -- python my_agent.py

    The emulator calls the program's tools with made-up arguments, and the program really runs them. So the
    program is confined: its writes vanish, and only the emulator answers it. Where it is not, only tools
    whose name says that they read are called.
    """
    from prefixkeep.cli.choices import take_choices
    from prefixkeep.cli.conclusion import finish
    from prefixkeep.cli.reproduce import command_line
    from prefixkeep.runner import backend
    from prefixkeep.runner.clock import NoClock
    from prefixkeep.runner.confinement import Unavailable
    from prefixkeep.runner.explore import Exploration
    from prefixkeep.runner.intercept import host_name
    from prefixkeep.runner.limits import Limits
    from prefixkeep.runner.process_tree import Streams
    from prefixkeep.runner.runner import Job, Runner

    if sys.stdin is None:  # or the next file that we open would become the program's input
        os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    context, choices, record = click.get_current_context(), take_choices(given), given["record"]
    report_file.refuse_program("--output", choices.output, command)
    report_file.refuse_program("--record", record, command)
    repair = repair_options.take(given, choices.settings, lasting=False)
    run_options.settle(context, choices)
    if choices.upstream:
        opener = partial(backend.upstream, choices.settings, choices.upstream, record, repair)
    else:
        opener = partial(backend.emulator, choices.settings, _keywords(given, choices), repair)
    limits = Limits.chosen(choices.timeout, choices.max_requests)
    report_takes_stdout = choices.format != "text" and not choices.output
    streams = Streams(stdout=_STDERR if report_takes_stdout else None)
    with explained(ValueError, NoClock, Unavailable):
        hosts = list(map(host_name, choices.intercept))
        confinement, why_unconfined = _confinement(choices)
        job = Job(command, opener, choices.again, hosts, confinement, choices.turns, limits, streams)
        runner, seed = Runner(job), given["seed"]
        if choices.only:
            outcome = Exploration(runner, seed, _say).one(PASSES[choices.only], recorded=bool(record))
        elif choices.explore:
            reproduce = partial(command_line, context, ["COMMAND"] if choices.no_content else command)
            outcome = Exploration(runner, seed, _say).all(choices.skip_pass, reproduce)
        else:
            outcome = runner.run_plain()
    if names := printable(", ".join(dict.fromkeys(outcome.left_behind))):
        _say(f"ended what the program left running: {names}")
    outcome.report.coverage.why_unconfined = why_unconfined
    finish(outcome.report, choices, outcome.programs)


def _say(line: str) -> None:
    remark(f"prefixkeep: {line}\n")


def _confinement(choices: "Choices") -> tuple["Confinement | None", str]:
    """Returns the confinement, or else why there is none."""
    from prefixkeep.runner.confinement import Confinement, Unavailable
    from prefixkeep.runner.intercept import address

    allowed = list(map(address, choices.allow))
    if choices.upstream or choices.unconfined:
        return None, "--upstream" if choices.upstream else "--unconfined"
    try:
        return Confinement(choices.writable, allowed), ""
    except Unavailable as error:
        if (choices.explore or choices.only) and not os.environ.get("CI"):
            raise Unavailable(
                f"the program cannot be confined: {error}. Its tools would really run, and it might save "
                "made-up turns among your own chats. To go on all the same, add --unconfined"
            ) from None
        return None, str(error)


def _keywords(given: dict[str, Any], choices: "Choices") -> dict[str, Any]:
    """Returns the user's keywords for `Emulator`."""
    # The 400 for an edit that the baseline accepts would end the run before a new one.
    keep_going = given["keep_going"] or bool(choices.baseline) or choices.update_repair_rules
    keywords: dict[str, Any] = given | {"call": choices.call, "skip": choices.skip, "keep_going": keep_going}
    keywords["linked_keys"] = [keys.split(",") for keys in keywords.pop("link")]
    return keywords


@click.command()
def demo() -> None:
    """Watch a small agent make an edit, and then pass once it is fixed or repaired."""
    from prefixkeep.config import Settings
    from prefixkeep.repair.repairer import RepairOptions
    from prefixkeep.report.text_view import coloured
    from prefixkeep.runner import backend
    from prefixkeep.runner.runner import Job, Runner

    agent = [sys.executable, "-I", str(Path(__file__).with_name("demo_agent.py"))]
    codes = []
    for heading, flags, repair in (
        ("1. An agent that writes the date into its system prompt, while midnight passes", [], None),
        ("2. The same agent, fixed: it appends the new date as a system message", ["--fixed"], None),
        ("3. The first agent again, unchanged, under `--repair`", [], RepairOptions()),
    ):
        show(f"{click.style(heading, bold=True)}\n\n")
        with explained(ValueError):
            opener = partial(backend.emulator, Settings(), {"seed": 1}, repair)
            report = Runner(Job([*agent, *flags], opener)).run_plain().report
        show(f"\n{coloured(report)}\n")
        if report.cut_short:
            sys.exit(3)
        codes.append(report.exit_code)
    show("Now try your own: prefixkeep run -- python my_agent.py\n")
    sys.exit(0 if codes == [1, 0, 0] else 4)


@click.command(
    params=[*_FOR_SERVE, *options.JUDGING, options.RECORD, *options.CHOOSING_TOOLS, *options.EMULATING]
)
def serve(**given: Any) -> None:
    """Run the emulator on its own, and print each finding as it occurs.

    Your program really runs the tools that the emulator calls. Without --call, these are only the ones
    whose name begins with a reading verb, such as get, list, read or search, and holds no acting verb.
    """
    from prefixkeep.cli.choices import take_choices
    from prefixkeep.cli.serving import announce_and_wait, close_baseline
    from prefixkeep.emulator.server import Emulator

    choices = take_choices(given, for_ever=True)
    with explained(ValueError):
        emulator = Emulator(
            settings=choices.settings,
            cautious=True,
            on_finding=partial(log.finding, content=not choices.no_content),
            on_left_alone=_say_left_alone,
            **_keywords(given, choices),
        )
    with emulator:
        announce_and_wait(f"prefixkeep emulator: ANTHROPIC_BASE_URL={emulator.url}")
    close_baseline(emulator.report(), choices)


def _say_left_alone(names: list[str]) -> None:
    words = " ".join(f"--call {shlex.quote(name)}" for name in names)
    _say(f"some tools are left alone; if they are safe to run, add {printable(words)}")
