"""Asks an endpoint for its own verdict on recorded requests, through token counting."""

from collections.abc import Iterator
from typing import NamedTuple

from prefixkeep.audit.auditor import Observation
from prefixkeep.config import Settings
from prefixkeep.conformance.checklist import Check, Outcome
from prefixkeep.conformance.endpoint import EndpointError
from prefixkeep.conformance.probe.prober import Prober
from prefixkeep.logs.files import audit_files
from prefixkeep.logs.inputs import Input
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.text import clip
from prefixkeep.wire import errors
from prefixkeep.wire.exchange import Exchange


class Recorded(NamedTuple):
    exchange: Exchange
    model: str
    transcript: Transcript
    first_failing: str | None
    unsure: bool


def read_recorded(path: str, settings: Settings) -> list[Recorded]:
    """Returns a file's requests that send thinking back to a model that runs the check."""
    recorded: list[Recorded] = []

    def collect(exchange: Exchange, observation: Observation) -> None:
        judgement, model = observation.judgement, observation.judgement.recipient.model
        if judgement.rulings and model.checks:
            failing = errors.mismatch_path(judgement)
            recorded.append(Recorded(exchange, model.id, judgement.transcript, failing, judgement.unsure))

    report = audit_files([Input(path, path, named=True)], settings, on_observed=collect)
    if report.problems:
        raise EndpointError(str(report.problems[0]))
    return sorted(recorded, key=lambda each: each.exchange.index)


def replay(prober: Prober, requests: list[Recorded]) -> Iterator[Check]:
    for recorded in requests:
        name = f"request {recorded.exchange.index}"
        if recorded.exchange.request.body.mcp_servers:
            yield Check(name, Outcome.UNKNOWN, "not sent: the endpoint would contact its MCP servers")
            continue
        result = prober.send(_body(recorded), "error", count=True)
        ours = f"refused at {recorded.first_failing}" if recorded.first_failing else "accepted"
        if result.error and errors.DIFFERENT_CONVERSATION not in result.error:
            yield Check(name, Outcome.UNKNOWN, f"refused for another reason: {clip(result.error, 200)}")
            continue
        theirs = f"refused at {errors.path_in(result.error)}" if result.error else "accepted"
        if theirs == ours:
            yield Check(name, Outcome.PASS, f"{theirs}, as prefixkeep says")
        elif recorded.unsure:
            yield Check(name, Outcome.UNKNOWN, f"{theirs}; prefixkeep could not verify every block")
        else:
            yield Check(name, Outcome.FAIL, f"{theirs}; prefixkeep says {ours}", "please report this")


def _body(recorded: Recorded) -> JSON:
    transcript = recorded.transcript
    fields = {
        "model": recorded.model,
        "system": transcript.system.declared,
        "tools": transcript.tools.declared,
        "messages": [node.message.data for node in transcript.nodes],
        "context_management": recorded.exchange.request.body.context_management,
    }
    return {name: value for name, value in fields.items() if value}
