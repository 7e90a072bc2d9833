"""`check-gateway` and `probe`: the commands that test an endpoint, and show a table of checks."""

import os
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Any, NoReturn

import click

from prefixkeep.cli import options, report_file
from prefixkeep.cli.console import BadInput, explained, remark, save_and_show, show
from prefixkeep.cli.option_types import EXISTING_FILE, Header, Url
from prefixkeep.cli.options import flag, option, repeatable

if TYPE_CHECKING:
    from prefixkeep.conformance.checklist import Check

_FOR_GATEWAY = [
    option("--url", "The gateway's base URL.", required=True, type=Url()),
    option(
        "--port",
        "The port that the gateway's upstream points at.",
        required=True,
        type=click.IntRange(1, 65535),
    ),
    options.HOST,
    option("--model", "A model that runs the check.", default="claude-fable-5-1"),
    option("--other-model", "A second one, for the model switch.", default="claude-opus-5"),
    option("--api-key", "The gateway's own key, if it needs one.", envvar="PREFIXKEEP_GATEWAY_KEY"),
    repeatable(
        "--header 'NAME: VALUE'",
        "Send this with every request.",
        type=Header(),
        envvar="PREFIXKEEP_GATEWAY_HEADERS",
    ),
]
_FOR_PROBE = [
    option("--url", "The endpoint.", type=Url(), envvar="ANTHROPIC_BASE_URL"),
    option("--model", "The model to ask.", default="claude-fable-5-1"),
    flag("--rules", "Try each rule that is only assumed or observed."),
    flag("--repair", "Ask whether the model reads a part that a repair rule has moved."),
    option("--replay", "Ask for its verdict on this capture.", type=EXISTING_FILE),
    flag("--yes -y", "Do not ask before sending."),
]
_FOR_TABLE = [*options.OUTPUT, flag("--strict", "Fail on a check that shows nothing, too.")]


@click.command("check-gateway", params=[*_FOR_GATEWAY, *_FOR_TABLE])
def check_gateway(url: str, port: int, host: str, model: str, other_model: str, **given: Any) -> None:
    """Test whether a gateway keeps thinking intact.

    This plays the client in front of the gateway and the API behind it.
    """
    from prefixkeep.conformance.endpoint import Endpoint, EndpointError
    from prefixkeep.conformance.gateway import checks as gateway_checks
    from prefixkeep.conformance.gateway.bench import Bench
    from prefixkeep.emulator.environment import DUMMY_KEY

    report_file.refuse_capture(given["output"])
    key, headers = given.pop("api_key") or DUMMY_KEY, dict(given.pop("header"))
    endpoint = Endpoint(url, {"x-api-key": key, "authorization": f"Bearer {key}", **headers}, timeout=60)
    with (
        explained(EndpointError),
        closing(Bench(endpoint, host, port, model, other_model, bool(headers))) as bench,
    ):
        checks = gateway_checks.check_gateway(bench)
    _finish(f"Gateway at {endpoint.url}", checks, **given)


@click.command(params=[*_FOR_PROBE, *_FOR_TABLE])
def probe(
    url: str | None, model: str, rules: bool, repair: bool, replay: str | None, yes: bool, **given: Any
) -> None:
    """Ask a live endpoint how it behaves. This uses your key, and costs tokens."""
    from importlib.metadata import version

    from prefixkeep.cli.choices import take_choices
    from prefixkeep.conformance.endpoint import Endpoint, EndpointError
    from prefixkeep.conformance.probe import experiments, moved_parts, recorded
    from prefixkeep.conformance.probe.prober import Prober, case_probe

    if url is None:
        raise click.UsageError(
            "name the endpoint with --url or ANTHROPIC_BASE_URL, such as https://api.anthropic.com"
        )
    if rules + repair + bool(replay) > 1:
        raise click.UsageError("use only one of --rules, --repair and --replay")
    settings = take_choices({"replay": replay, "output": given["output"]}).settings
    endpoint = Endpoint(url, _credentials(), timeout=600)
    with explained(EndpointError):
        if replay:
            chosen = recorded.probe(replay, settings)
        elif repair:
            chosen = moved_parts.probe(model)
        elif rules:
            chosen = experiments.probe(model)
        else:
            chosen = case_probe(model, settings.models)
        remark(f"This will send to {endpoint.url}, with your key:\n  {chosen.sends}\n")
        if not (yes or _confirmed()):
            raise BadInput("nothing was sent; answer y, or pass --yes")
        checks = list(chosen.run(Prober(endpoint, model)))
    subject = "recorded requests" if replay else model
    _finish(f"prefixkeep {version('prefixkeep')}, probe of {subject}", checks, private=bool(replay), **given)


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
    title: str,
    checks: list["Check"],
    format: str | None,
    output: str | None,
    strict: bool,
    private: bool = False,
) -> NoReturn:
    from prefixkeep.conformance.checklist import Checklist, render

    table = Checklist(title, checks)
    rendered = render(table, format or "text")
    if output:
        save_and_show(output, click.unstyle(rendered), render(table, "text"), private=private)
    else:
        show(rendered)
    sys.exit(1 if strict and table.exit_code else table.exit_code)
