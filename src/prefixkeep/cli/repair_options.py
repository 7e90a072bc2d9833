"""`--repair` and its options, for `proxy` and `run`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from prefixkeep.cli import options
from prefixkeep.cli.common import BadInput, remark

if TYPE_CHECKING:
    from prefixkeep.repair.repairer import Repairer
    from prefixkeep.rules.models import Models

NAMES = ("repair", "store", "store_expiry", "repair_keep")


def _with_store(**store: Any) -> Callable[[Any], Any]:
    return options.together(
        click.option(
            "--repair", is_flag=True, help="Send edits on as appended messages, so that thinking stays valid."
        ),
        click.option("--store", metavar="URL", **store),
        click.option(
            "--store-expiry",
            type=click.IntRange(1, 3650 * 86_400),
            metavar="SECONDS",
            help="How long the store keeps a conversation.  [default: 30 days]",
        ),
        click.option(
            "--repair-keep",
            multiple=True,
            metavar="REGEX",
            help="Text that may stay in the conversation although the client has removed it. Repeatable.",
        ),
    )


_WHERE = "Where the repair keeps conversation content: sqlite:///FILE or postgresql://…"
for_proxy = _with_store(
    envvar="PREFIXKEEP_STORE", show_envvar=True, help=f"{_WHERE}  [default: sqlite:///prefixkeep-repair.db]"
)
for_run = _with_store(help=f"{_WHERE}  [default: in memory]")


def take(given: dict[str, Any], models: "Models", *, lasting: bool) -> "Callable[[], Repairer] | None":
    """Takes these options out of `given`, and tries the store. `lasting`: the default one is a file."""
    wanted, store, expiry, keep = (given.pop(name) for name in NAMES)
    if not wanted:
        for name in NAMES[1:]:
            if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
                raise click.UsageError(f"--{name.replace('_', '-')} needs --repair")
        return None

    from prefixkeep.repair.memory import DEFAULT_EXPIRY, StoreFault
    from prefixkeep.repair.repairer import DEFAULT_STORE, Repairer
    from prefixkeep.support.text import printable

    store = store or (DEFAULT_STORE if lasting else None)
    create = partial(Repairer, store, expiry=expiry or DEFAULT_EXPIRY, keep=keep, models=models)
    try:
        create().check_store()
    except ValueError as error:
        raise BadInput(printable(str(error))) from None
    except StoreFault as fault:
        if not fault.may_pass:
            raise BadInput(printable(str(fault))) from None
        remark(f"prefixkeep: {printable(str(fault))}; until it answers, requests are not repaired\n")
    return create
