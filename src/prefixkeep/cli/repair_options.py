"""`--repair` and its options, for `proxy` and `run`."""

from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from prefixkeep.cli import log
from prefixkeep.cli.console import BadInput
from prefixkeep.cli.option_types import PERCENT, OnePerLine
from prefixkeep.cli.options import DRAFTING, REPAIR_RULES, flag, option, repeatable
from prefixkeep.support.text import printable

if TYPE_CHECKING:
    from prefixkeep.config import Settings
    from prefixkeep.repair.repairer import RepairOptions

_NAMES = ("repair", "store", "store_expiry", "repair_keep", "account", "user_header", "repair_share")


def _with_store(default: str) -> list[click.Option]:
    where = "Where the repair keeps conversation content: sqlite:///FILE or postgresql://…"
    return [
        flag("--repair", "Send edits on as appended messages, so that thinking stays valid."),
        option("--store URL", f"{where}  [default: {default}]"),
        option(
            "--store-expiry SECONDS",
            "How long the store keeps a conversation.  [default: 30 days]",
            type=click.IntRange(1, 3650 * 86_400),
        ),
        repeatable(
            "--repair-keep REGEX",
            "Treat the lines that this matches as a part, as a repair rule would.",
            type=OnePerLine(),
        ),
        option("--account NAME", "Take all credentials for this one account, so that keys can rotate."),
        option("--user-header NAME", "The header that names the end user, in place of metadata.user_id."),
    ]


FOR_RUN = [*_with_store("in memory"), *DRAFTING]
FOR_PROXY = [
    *_with_store("sqlite:///prefixkeep-repair.db"),
    option(
        "--repair-share",
        "Repair this share of new conversations. Those that it has begun always go on.  [default: 100]",
        type=PERCENT,
    ),
    REPAIR_RULES,
]


def take(given: dict[str, Any], settings: "Settings", *, lasting: bool) -> "RepairOptions | None":
    """Takes these options out of `given`, and tries the store. With `lasting`, the default one is a file."""
    wanted, store, expiry, _, account, user_header, share = (given.pop(name, None) for name in _NAMES)
    if not wanted:
        for name in _NAMES[1:]:
            source = click.get_current_context().get_parameter_source(name)
            if source is ParameterSource.COMMANDLINE:
                raise click.UsageError(f"--{name.replace('_', '-')} needs --repair")
            if source is ParameterSource.ENVIRONMENT:  # one variable has to be enough to turn it off
                log.write("warning", f"PREFIXKEEP_{name.upper()} has no effect without --repair")
        return None

    from prefixkeep.repair.memory import DEFAULT_EXPIRY, StoreFault
    from prefixkeep.repair.repairer import DEFAULT_STORE, Repairer, RepairOptions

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
    return chosen
