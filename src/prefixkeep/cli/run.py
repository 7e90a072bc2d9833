"""`run`, `demo` and `serve`: the commands around the emulator."""

import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from prefixkeep.cli import log, options, repair_options, report_file, run_options
from prefixkeep.cli.common import (
    Reporting,
    announce_and_wait,
    close_baseline,
    explained,
    finish,
    remark,
    show,
    take_reporting,
)
from prefixkeep.runner.passes import DEFAULT_TURNS, PASSES, PLAIN

if TYPE_CHECKING:
    from prefixkeep.runner.backend import Opener, Repairing
    from prefixkeep.runner.confinement import Confinement

_STDERR = 2


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@run_options.running
@repair_options.for_run
@options.reporting
@options.record
@options.emulating
@click.pass_context
def run(context: click.Context, /, command: tuple[str, ...], **given: Any) -> None:
    """Run a program against the emulator and report its edits.

    The program needs no change, no API key and no network: prefixkeep run -- python my_agent.py

    The emulator calls the program's tools with made-up arguments, and the program really runs them. So the
    program is confined: its writes vanish, and only the emulator answers it. Where it is not, only tools
    whose name says that they read are called.
    """
    from prefixkeep.runner.clock import NoClock
    from prefixkeep.runner.confinement import Unavailable
    from prefixkeep.runner.explore import Exploration
    from prefixkeep.runner.intercept import host_name
    from prefixkeep.runner.limits import Limits
    from prefixkeep.runner.process_tree import Streams
    from prefixkeep.runner.runner import Job, Runner
    from prefixkeep.runner.shared_input import SharedInput
    from prefixkeep.support.text import printable

    if sys.stdin is None:  # or the next file that we open would become the program's input
        os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    reporting = take_reporting(given)
    report_file.refuse_program("--output", reporting.output, command)
    report_file.refuse_program("--record", given["record"], command)
    repairing = repair_options.take(given, reporting.settings, lasting=False)
    wishes = run_options.take(context, given, reporting.config)
    limits = Limits.chosen(wishes.timeout, wishes.max_requests)
    report_takes_stdout = reporting.format_name != "text" and not reporting.output
    streams = Streams(stdout=_STDERR if report_takes_stdout else None)
    with explained(ValueError, NoClock, Unavailable):
        hosts = list(map(host_name, wishes.intercept))
        confinement, why_unconfined = _confinement(wishes)
        opener = _opener(wishes, given, reporting, repairing)
        runner = Runner(Job(command, opener, wishes.again, hosts, confinement))
        if wishes.explore or wishes.only:
            exploration = Exploration(
                runner,
                limits,
                streams,
                turns=wishes.turns,
                seed=given["seed"],
                reproduce=partial(
                    run_options.repeating, context, command if reporting.content else ["COMMAND"]
                ),
                say=lambda line: remark(f"prefixkeep: {line}\n"),
            )
            if wishes.only:
                outcome = exploration.one(PASSES[wishes.only], recorded=bool(given["record"]))
            else:
                outcome = exploration.all(wishes.skip_pass)
        else:
            turns = DEFAULT_TURNS if wishes.again and wishes.turns is None else wishes.turns or 0
            with SharedInput(wanted=bool(wishes.again)).for_pass(shown=True) as stdin:
                outcome = runner.run(
                    PLAIN._replace(turns=turns), lambda: limits, streams._replace(stdin=stdin)
                )
    if names := printable(", ".join(dict.fromkeys(outcome.left_behind))):
        remark(f"prefixkeep: ended what the program left running: {names}\n")
    outcome.report.coverage.why_unconfined = why_unconfined
    finish(outcome.report, reporting, outcome.programs)


def _confinement(wishes: run_options.Wishes) -> tuple["Confinement | None", str]:
    """Returns the confinement, or else why there is none."""
    from prefixkeep.runner.confinement import Confinement, Unavailable
    from prefixkeep.runner.intercept import address

    allowed = list(map(address, wishes.allow))
    if wishes.upstream or wishes.unconfined:
        return None, "--upstream" if wishes.upstream else "--unconfined"
    try:
        return Confinement(wishes.writable, allowed), ""
    except Unavailable as error:
        if (wishes.explore or wishes.only) and not os.environ.get("CI"):
            raise Unavailable(
                f"the program cannot be confined: {error}. Its tools would really run, and it might save "
                "made-up turns among your own chats. To go on all the same, add --unconfined"
            ) from None
        return None, str(error)


def _opener(
    wishes: run_options.Wishes, given: dict[str, Any], reporting: Reporting, repairing: "Repairing | None"
) -> "Opener":
    """What the program talks to, in every pass."""
    from prefixkeep.runner import backend

    if wishes.upstream:
        return backend.upstream(reporting.settings, wishes.upstream, given["record"], repairing)
    tools = {"call": wishes.call, "skip": wishes.skip}
    return backend.emulator(reporting.settings, _keywords(given, reporting) | tools, repairing)


def _keywords(given: dict[str, Any], reporting: Reporting) -> dict[str, Any]:
    """For `Emulator`. The 400 for an edit that the baseline accepts would end the run before a new one."""
    return given | {
        "linked_keys": [keys.split(",") for keys in given["linked_keys"]],
        "keep_going": given["keep_going"]
        or reporting.baseline is not None
        or reporting.settings.drafts_rules,
    }


@click.command()
def demo() -> None:
    """Watch a small agent make an edit, and then pass once it is fixed or repaired."""
    from prefixkeep.config import Settings
    from prefixkeep.repair.repairer import Repairer, RepairOptions
    from prefixkeep.report.text_view import coloured
    from prefixkeep.runner import backend
    from prefixkeep.runner.limits import Limits
    from prefixkeep.runner.process_tree import Streams
    from prefixkeep.runner.runner import Job, Runner

    agent = [sys.executable, "-I", str(Path(__file__).with_name("demo_agent.py"))]
    codes = []
    for heading, flags, repairing in (
        ("1. An agent that writes the date into its system prompt, while midnight passes", [], None),
        ("2. The same agent, fixed: it appends the new date as a system message", ["--fixed"], None),
        ("3. The first agent again, unchanged, under `--repair`", [], partial(Repairer, RepairOptions())),
    ):
        show(f"{click.style(heading, bold=True)}\n\n")
        with explained(ValueError):
            opener = backend.emulator(Settings(), {"seed": 1}, repairing)
            runner = Runner(Job([*agent, *flags], opener))
            report = runner.run(PLAIN, Limits, Streams()).report
        show(f"\n{coloured(report)}\n")
        if report.cut_short:
            sys.exit(3)
        codes.append(report.exit_code)
    show("Now try your own: prefixkeep run -- python my_agent.py\n")
    sys.exit(0 if codes == [1, 0, 0] else 4)


@click.command()
@click.option("--port", type=options.PORT, default=8765, show_default=True, help="0 picks a free one.")
@options.host
@options.judging
@options.record
@options.choosing_tools
@options.emulating
def serve(call: tuple[str, ...], skip: tuple[str, ...], **given: Any) -> None:
    """Run the emulator on its own, and print each finding as it occurs.

    Your program really runs the tools that the emulator calls. Without --call, these are only the ones
    whose name begins with a reading verb, such as get, list, read or search, and holds no acting verb.
    """
    from prefixkeep.emulator.server import Emulator

    reporting = take_reporting(given, for_ever=True)
    with explained(ValueError):
        emulator = Emulator(
            settings=reporting.settings,
            cautious=True,
            call=[*reporting.config.call, *call],
            skip=[*reporting.config.skip, *skip],
            on_finding=partial(log.finding, content=reporting.content),
            on_left_alone=_say_left_alone,
            **_keywords(given, reporting),
        )
    with emulator:
        announce_and_wait(f"prefixkeep emulator: ANTHROPIC_BASE_URL={emulator.url}")
    close_baseline(emulator.report(), reporting)


def _say_left_alone(names: list[str]) -> None:
    from prefixkeep.support.text import printable

    words = " ".join(f"--call {shlex.quote(name)}" for name in names)
    remark(f"prefixkeep: some tools are left alone; if they are safe to run, add {printable(words)}\n")
