"""`proxy`, which forwards live traffic and reports its edits."""

import sys
from contextlib import ExitStack, closing
from copy import copy
from functools import partial
from typing import Any

import click

from prefixkeep.cli import log, options, repair_options
from prefixkeep.cli.console import BadInput, explained
from prefixkeep.cli.option_types import PORT, Amount, Url, not_a_credential
from prefixkeep.cli.options import flag, option

_DAY = 86_400


class _Port(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Ignores the PREFIXKEEP_PORT=tcp://… that Kubernetes sets near a service named prefixkeep."""
        value = super().resolve_envvar_value(ctx)
        return None if value and value.startswith("tcp://") else value


_OPTIONS = [
    option(
        "--upstream", "Where to forward to, such as https://api.anthropic.com.", required=True, type=Url()
    ),
    option("--port", "0 picks a free one.", cls=_Port, type=PORT, default=8766),
    option(
        "--admin-port", "Serve /_prefixkeep/ on this port, and not on the clients'.", cls=_Port, type=PORT
    ),
    options.HOST,
    flag("--add-beta", "Add the binding-controls beta, so that the API reports its own verdict."),
    flag("--show-content", "Show conversation text in the log and the report page."),
    option(
        "--log-format", "json writes one object a line.", type=click.Choice(["text", "json"]), default="text"
    ),
    option("--ledger URL", "redis://… to share the ledger between replicas."),
    option("--ledger-expiry SECONDS", "For keys in Redis.  [default: 7 days]", type=click.IntRange(1)),
    option(
        "--drain", "How long open streams may take after SIGTERM.", type=Amount("seconds", 10**6), default=600
    ),
    option(
        "--drain-delay SECONDS",
        "How long to go on taking requests after SIGTERM, for a load balancer to notice.",
        type=click.IntRange(0, 3600),
        default=0,
    ),
    option(
        "--window SECONDS",
        "How far back the verdict on the report page looks.",
        type=click.IntRange(1, 365 * _DAY),
        default=3600,
    ),
    option("--app-header NAME", "The header that names a request's app.", callback=not_a_credential),
    *repair_options.FOR_PROXY,
    *options.JUDGING,
    options.ALLOW_UNCHECKED,
    options.RECORD,
]


def _from_environment(shared: click.Option) -> click.Option:
    """Lets PREFIXKEEP_ADD_BETA stand for `--add-beta`, and so on, in this command alone."""
    own = copy(shared)
    own.envvar, own.show_envvar = f"PREFIXKEEP_{own.name}".upper(), True
    return own


@click.command(params=list(map(_from_environment, _OPTIONS)))
def proxy(upstream: str, ledger: str | None, drain: float, drain_delay: int, **given: Any) -> None:
    """Forward live traffic and report its edits. Only --repair and --add-beta change a request."""
    from prefixkeep.captures.writer import CaptureWriter
    from prefixkeep.cli.choices import take_choices
    from prefixkeep.cli.serving import announce_and_wait, close_baseline
    from prefixkeep.proxy.observer import Observer
    from prefixkeep.proxy.server import OWN_ROUTES, Proxy
    from prefixkeep.repair.repairer import Repairer

    click.get_current_context().with_resource(log.formatted(given.pop("log_format")))
    choices = take_choices(given, grid=True, for_ever=True)
    record, expiry = given.pop("record"), given.pop("ledger_expiry") or 7 * _DAY
    if ledger and not ledger.startswith(("redis://", "rediss://", "unix://")):
        raise click.BadParameter("should begin with redis://, rediss:// or unix://", param_hint="--ledger")
    repair = repair_options.take(given, choices.settings, lasting=True)
    on_finding = partial(log.finding, content=given["show_content"])
    with explained(), ExitStack() as on_failure:
        writer = on_failure.enter_context(closing(CaptureWriter(record, append=True))) if record else None
        try:
            observer = Observer(choices.settings, writer, ledger, expiry, on_finding, given.pop("app_header"))
        except ImportError:
            raise BadInput("--ledger needs the redis package; install prefixkeep's `redis` extra") from None
        except (ValueError, TypeError):  # its text could quote the password
            raise click.BadParameter("is not a valid Redis URL", param_hint="--ledger") from None
        repairer = Repairer(repair) if repair else None
        server = Proxy(upstream, observer, options=choices.in_force(), repairer=repairer, **given)
        on_failure.pop_all()
    sys.setswitchinterval(0.0005)  # how long the observer's thread may keep the relay's waiting
    announce_and_wait(
        f"prefixkeep proxy: ANTHROPIC_BASE_URL={server.url} (report: {server.admin_url}{OWN_ROUTES}report)"
    )
    server.drain(drain, drain_delay)
    close_baseline(observer.report(), choices)
