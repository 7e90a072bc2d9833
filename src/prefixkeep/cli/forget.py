"""`forget`, which erases one end user from the repair's store."""

from contextlib import closing

import click

from prefixkeep.cli.console import BadInput, explained, remark, show
from prefixkeep.cli.options import option
from prefixkeep.support.text import plural

_OPTIONS = [
    option(
        "--store URL",
        "The repair's store: sqlite:///FILE or postgresql://…",
        required=True,
        envvar="PREFIXKEEP_STORE",
    ),
    option("--user ID", "The value of metadata.user_id, or of the --user-header.", required=True),
]


@click.command(params=list(_OPTIONS))
def forget(store: str, user: str) -> None:
    """Erase one end user from the repair's store, in every account."""
    from prefixkeep.repair.records import user_digest
    from prefixkeep.repair.store import RepairStore
    from prefixkeep.support.sql import DatabaseError

    if not user:  # as from an unset variable; it would match every request that named no user
        raise click.BadParameter("is empty", param_hint="--user")
    with explained(DatabaseError), closing(RepairStore(store)) as opened:
        count = opened.forget(user_digest(user))
        if count:
            show(f"Erased {count} stored {'reply' if count == 1 else 'replies'} of this user.\n")
        else:
            show(
                "The store holds nothing under this id. It has to be exactly what the requests sent: "
                "the --user-header's value where they had that header, or else metadata.user_id.\n"
            )
        if unowned := opened.count_unadopted():
            remark(
                f"The store also has {plural(unowned, 'row')} from release 0.2.0, which recorded no users. "
                "Such rows stay until they expire.\n"
            )
        if not opened.erase_scraps():
            raise BadInput("the file is in use, so traces of erased rows may still be in it; run this again")
