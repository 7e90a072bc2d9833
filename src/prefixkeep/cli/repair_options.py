"""`--repair` and its options, for `proxy` and `run`, and the repair rules, which `audit` takes too."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from prefixkeep.cli import log, options
from prefixkeep.cli.common import BadInput

if TYPE_CHECKING:
    from prefixkeep.config import Settings
    from prefixkeep.repair.repairer import Repairer

NAMES = ("repair", "store", "store_expiry", "repair_keep", "account", "user_header", "repair_share")

_rules = click.option(
    "--repair-rules",
    type=click.Path(dir_okay=False),
    help="A TOML file that names the text which is changing state of your own.",
)
drafting = options.together(
    _rules,
    click.option(
        "--update-repair-rules",
        is_flag=True,
        help="Draft rules from this traffic, and add them to that file.",
    ),
)


def _with_store(default: str) -> Callable[[Any], Any]:
    return options.together(
        click.option(
            "--repair", is_flag=True, help="Send edits on as appended messages, so that thinking stays valid."
        ),
        click.option(
            "--store",
            metavar="URL",
            help="Where the repair keeps conversation content: sqlite:///FILE or postgresql://…  "
            f"[default: {default}]",
        ),
        click.option(
            "--store-expiry",
            type=click.IntRange(1, 3650 * 86_400),
            metavar="SECONDS",
            help="How long the store keeps a conversation.  [default: 30 days]",
        ),
        click.option(
            "--repair-keep",
            multiple=True,
            type=options.Line(),
            metavar="REGEX",
            help="Treat the lines that this matches as a part, as a repair rule would. Repeatable.",
        ),
        click.option(
            "--account",
            metavar="NAME",
            help="Take all credentials for this one account, so that keys can rotate.",
        ),
        click.option(
            "--user-header",
            metavar="NAME",
            help="The header that names the end user, in place of metadata.user_id.",
        ),
    )


for_proxy = options.together(
    _with_store("sqlite:///prefixkeep-repair.db"),
    click.option(
        "--repair-share",
        type=options.Percent(),
        help="Repair this share of new conversations. Those that it has begun always go on.  [default: 100]",
    ),
    _rules,
)
for_run = options.together(_with_store("in memory"), drafting)


def take(given: dict[str, Any], settings: "Settings", *, lasting: bool) -> "Callable[[], Repairer] | None":
    """Takes these options out of `given`, and tries the store. `lasting`: the default one is a file."""
    wanted, store, expiry, _, account, user_header, share = (given.pop(name, None) for name in NAMES)
    if not wanted:
        for name in NAMES[1:]:
            source = click.get_current_context().get_parameter_source(name)
            if source is ParameterSource.COMMANDLINE:
                raise click.UsageError(f"--{name.replace('_', '-')} needs --repair")
            if source is ParameterSource.ENVIRONMENT:  # one variable has to be enough to turn it off
                log.write("warning", f"PREFIXKEEP_{name.upper()} has no effect without --repair")
        return None

    from prefixkeep.repair.memory import DEFAULT_EXPIRY, StoreFault
    from prefixkeep.repair.repairer import DEFAULT_STORE, Repairer, RepairOptions
    from prefixkeep.support.text import printable

    chosen = RepairOptions(
        store=store or (DEFAULT_STORE if lasting else None),
        expiry=expiry or DEFAULT_EXPIRY,
        rules=settings.repair_rules,
        models=settings.models,
        account=account,
        user_header=user_header,
        share=100 if share is None else share,
        logs_strips=lasting,  # the report of a run tells of them
    )
    try:
        Repairer(chosen).check_store()
    except ValueError as error:
        raise BadInput(printable(str(error))) from None
    except StoreFault as fault:
        if not fault.may_pass:
            raise BadInput(printable(str(fault))) from None
        log.write("warning", f"{fault}; until it answers, requests are not repaired")
    return partial(Repairer, chosen)
