"""`proxy`, `check-gateway` and `probe`: the commands that talk to a real endpoint."""

import os
import sys
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import click

from prefixkeep.cli import log, options, repair_options, report_file
from prefixkeep.cli.common import (
    BadInput,
    announce_and_wait,
    close_baseline,
    explained,
    remark,
    save_and_show,
    show,
    take_reporting,
)

if TYPE_CHECKING:
    from prefixkeep.conformance.checklist import Table

_port = partial(click.option, cls=options.PortOption, type=options.PORT)
_STRICT_TABLE = click.option("--strict", is_flag=True, help="Fail on a check that shows nothing, too.")


@options.from_environment
@click.command()
@click.option(
    "--upstream",
    required=True,
    type=options.Url(),
    help="Where to forward to, such as https://api.anthropic.com.",
)
@_port("--port", default=8766, show_default=True, help="0 picks a free one.")
@_port("--admin-port", help="Serve /_prefixkeep/ on this port, and not on the clients'.")
@options.host
@click.option(
    "--add-beta", is_flag=True, help="Add the binding-controls beta, so that the API reports its own verdict."
)
@click.option("--show-content", is_flag=True, help="Show conversation text in the log and the report page.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="json writes one object a line.",
)
@click.option("--ledger", metavar="URL", help="redis://… to share the ledger between replicas.")
@click.option(
    "--ledger-expiry",
    type=click.IntRange(1),
    default=7 * 86_400,
    metavar="SECONDS",
    help="For keys in Redis.  [default: 7 days]",
)
@click.option(
    "--drain",
    type=options.Seconds(),
    default=600,
    metavar="SECONDS",
    show_default=True,
    help="How long open streams may take after SIGTERM.",
)
@click.option(
    "--drain-delay",
    type=click.IntRange(0, 3600),
    default=0,
    metavar="SECONDS",
    show_default=True,
    help="How long to go on taking requests after SIGTERM, for a load balancer to notice.",
)
@click.option(
    "--window",
    type=click.IntRange(1, 365 * 86_400),
    default=3600,
    metavar="SECONDS",
    show_default=True,
    help="How far back the verdict on the report page looks.",
)
@click.option(
    "--app-header",
    metavar="NAME",
    callback=options.not_a_credential,
    help="The header that names a request's app.",
)
@repair_options.for_proxy
@options.judging
@options.allow_unchecked
@options.record
def proxy(upstream: str, ledger: str | None, ledger_expiry: int, drain: float, **given: Any) -> None:
    """Forward live traffic and report its edits. Only --repair and --add-beta change a request."""
    from prefixkeep.captures.writer import CaptureWriter
    from prefixkeep.cli.conclusion import options_in_force
    from prefixkeep.proxy.observer import Observer
    from prefixkeep.proxy.server import OWN_ROUTES, Proxy

    click.get_current_context().with_resource(log.formatted(given.pop("log_format")))
    delay = given.pop("drain_delay")
    reporting = take_reporting(given, grid=True, for_ever=True)
    settings = reporting.settings
    record = given.pop("record")
    if ledger and not ledger.startswith(("redis://", "rediss://", "unix://")):
        raise click.BadParameter("should begin with redis://, rediss:// or unix://", param_hint="--ledger")
    repairing = repair_options.take(given, settings, lasting=True)
    with explained(), ExitStack() as on_failure:
        writer = on_failure.enter_context(closing(CaptureWriter(record, append=True))) if record else None
        try:
            observer = Observer(
                settings,
                writer,
                ledger,
                ledger_expiry,
                partial(log.finding, content=given["show_content"]),
                given.pop("app_header"),
            )
        except ImportError:
            raise BadInput("--ledger needs the redis package; install prefixkeep's `redis` extra") from None
        except (ValueError, TypeError):  # its text could quote the password
            raise click.BadParameter("is not a valid Redis URL", param_hint="--ledger") from None
        given["repairer"] = repairing() if repairing else None
        server = Proxy(upstream, observer, options=options_in_force(reporting.config), **given)
        on_failure.pop_all()
    sys.setswitchinterval(0.0005)  # how long the observer's thread may keep the relay's waiting
    announce_and_wait(
        f"prefixkeep proxy: ANTHROPIC_BASE_URL={server.url} (report: {server.admin_url}{OWN_ROUTES}report)"
    )
    server.drain(drain, delay)
    close_baseline(observer.report(), reporting)


@click.command("check-gateway")
@click.option("--url", required=True, type=options.Url(), help="The gateway's base URL.")
@click.option(
    "--port",
    required=True,
    type=click.IntRange(1, 65535),
    help="The port that the gateway's upstream points at.",
)
@options.host
@click.option("--model", default="claude-fable-5-1", show_default=True, help="A model that runs the check.")
@click.option(
    "--other-model", default="claude-opus-5", show_default=True, help="A second one, for the model switch."
)
@click.option(
    "--api-key",
    envvar="PREFIXKEEP_GATEWAY_KEY",
    show_envvar=True,
    help="The gateway's own key, if it needs one.",
)
@click.option(
    "--header",
    "headers",
    multiple=True,
    type=options.Header(),
    metavar="'NAME: VALUE'",
    envvar="PREFIXKEEP_GATEWAY_HEADERS",
    show_envvar=True,
    help="Send this with every request. Repeatable.",
)
@options.output
@_STRICT_TABLE
def check_gateway(
    url: str, port: int, host: str, model: str, other_model: str, api_key: str | None, **given: Any
) -> None:
    """Test whether a gateway keeps thinking intact.

    This plays the client in front of the gateway and the API behind it.
    """
    from prefixkeep.conformance.checklist import Table
    from prefixkeep.conformance.endpoint import Endpoint, EndpointError
    from prefixkeep.conformance.gateway import checks as gateway_checks
    from prefixkeep.conformance.gateway.bench import Bench
    from prefixkeep.emulator.environment import DUMMY_KEY

    report_file.refuse_capture(given["output"])
    key, headers = api_key or DUMMY_KEY, dict(given.pop("headers"))
    endpoint = Endpoint(url, {"x-api-key": key, "authorization": f"Bearer {key}", **headers}, timeout=60)
    with (
        explained(EndpointError),
        closing(Bench(endpoint, host, port, model, other_model, bool(headers))) as bench,
    ):
        checks = gateway_checks.check_gateway(bench)
    _finish(Table(f"Gateway at {endpoint.url}", checks), **given)


@click.command()
@click.option(
    "--url", type=options.Url(), envvar="ANTHROPIC_BASE_URL", show_envvar=True, help="The endpoint."
)
@click.option("--model", default="claude-fable-5-1", show_default=True, help="The model to ask.")
@click.option("--rules", is_flag=True, help="Try each rule that is only assumed or observed.")
@click.option(
    "--repair", is_flag=True, help="Ask whether the model reads a part that a repair rule has moved."
)
@click.option(
    "--replay",
    "capture",
    type=click.Path(exists=True, dir_okay=False),
    help="Ask for its verdict on this capture.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before sending.")
@options.output
@_STRICT_TABLE
def probe(
    url: str | None, model: str, rules: bool, repair: bool, capture: str | None, yes: bool, **given: Any
) -> None:
    """Ask a live endpoint how it behaves. This uses your key, and costs tokens."""
    from importlib.metadata import version

    from prefixkeep.conformance.checklist import Table
    from prefixkeep.conformance.endpoint import Endpoint, EndpointError
    from prefixkeep.conformance.probe import experiments, moved_parts, replay
    from prefixkeep.conformance.probe.prober import MAX_TOKENS, QUESTIONS, TRIES, Prober, find_case

    if url is None:
        raise click.UsageError(
            "name the endpoint with --url or ANTHROPIC_BASE_URL, such as https://api.anthropic.com"
        )
    if rules + repair + bool(capture) > 1:
        raise click.UsageError("use only one of --rules, --repair and --replay")
    settings = take_reporting({"replay": capture, "output": given["output"]}).settings
    endpoint = Endpoint(url, _credentials(), timeout=600)
    with explained(EndpointError):
        recorded = replay.read_recorded(capture, settings) if capture else []
        each = f"for {model}, each with up to {MAX_TOKENS} output tokens and up to {TRIES} tries"
        if capture:
            plan = (
                f"{len(recorded)} requests from {capture}, with all their conversation text, to be counted "
                "only"
            )
        elif repair:
            plan = f"{moved_parts.REQUESTS} requests for {model}, each asking for a made-up word of the day"
        elif rules:
            plan = (
                f"{experiments.ANSWERED_REQUESTS} requests {each}, and about 40 to be counted or refused, "
                "on made-up puzzles"
            )
        else:
            plan = f"2 requests {each}: {QUESTIONS[0]!r}, then a follow-up under a changed system prompt"
        remark(f"This will send to {endpoint.url}, with your key:\n  {plan}\n")
        if not (yes or _confirmed()):
            raise BadInput("nothing was sent; answer y, or pass --yes")
        prober = Prober(endpoint, model)
        if capture:
            checks = list(replay.replay(prober, recorded))
        elif repair:
            checks = list(moved_parts.try_moved_parts(prober))
        else:
            checks = (
                list(experiments.try_rules(prober))
                if rules
                else [find_case(prober, settings.models.find(model))]
            )
    subject = "recorded requests" if capture else model
    _finish(
        Table(f"prefixkeep {version('prefixkeep')}, probe of {subject}", checks),
        private=bool(capture),
        **given,
    )


def _credentials() -> dict[str, str]:
    if key := os.environ.get("ANTHROPIC_API_KEY", "").strip():
        return {"x-api-key": key}
    if token := os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip():
        return {"authorization": f"Bearer {token}"}
    raise click.UsageError("set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN")


def _confirmed() -> bool:
    try:
        return click.confirm("Send them?", err=True)
    except click.Abort:
        return False


def _finish(
    table: "Table", format_name: str | None, output: str | None, strict: bool, private: bool = False
) -> NoReturn:
    from prefixkeep.conformance.checklist import render

    if output:
        saved = click.unstyle(render(table, format_name or "text"))
        save_and_show(output, saved, render(table, "text"), private=private)
    else:
        show(render(table, format_name or "text"))
    sys.exit(1 if strict and table.exit_code else table.exit_code)
