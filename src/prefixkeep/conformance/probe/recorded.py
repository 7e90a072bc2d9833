"""Asks an endpoint for its own verdict on recorded requests, through token counting."""

from collections.abc import Iterator
from functools import partial

from prefixkeep.audit.observation import Observation
from prefixkeep.config import Settings
from prefixkeep.conformance.checklist import Check, Grade
from prefixkeep.conformance.endpoint import EndpointError
from prefixkeep.conformance.probe.prober import Probe, Prober
from prefixkeep.logs.files import audit_files
from prefixkeep.logs.inputs import Input
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.judge import Judgement
from prefixkeep.support.text import clip
from prefixkeep.wire import errors
from prefixkeep.wire.exchange import Exchange


def probe(path: str, settings: Settings) -> Probe:
    """Takes a file's requests that send thinking back to a model that runs the check."""
    recorded: list[tuple[Exchange, Judgement]] = []

    def collect(exchange: Exchange, observation: Observation) -> None:
        judgement = observation.judgement
        if judgement.rulings and judgement.recipient.model.checks:
            recorded.append((exchange, judgement))

    report = audit_files([Input(path, path, named=True)], settings, on_observed=collect)
    if report.problems:
        raise EndpointError(str(report.problems[0]))
    sends = f"{len(recorded)} requests from {path}, with all their conversation text, to be counted only"
    return Probe(sends, partial(_compare, sorted(recorded, key=lambda pair: pair[0].index)))


def _compare(recorded: list[tuple[Exchange, Judgement]], prober: Prober) -> Iterator[Check]:
    for exchange, judgement in recorded:
        name = f"request {exchange.index}"
        if exchange.request.body.mcp_servers:
            yield Check(name, Grade.UNKNOWN, "not sent: the endpoint would contact its MCP servers")
            continue
        result = prober.send(_body(exchange, judgement), "error", count=True)
        ours = f"refused at {errors.mismatch_path(judgement)}" if judgement.failing else "accepted"
        if result.error and errors.DIFFERENT_CONVERSATION not in result.error:
            yield Check(name, Grade.UNKNOWN, f"refused for another reason: {clip(result.error, 200)}")
            continue
        theirs = f"refused at {errors.path_in(result.error)}" if result.error else "accepted"
        if theirs == ours:
            yield Check(name, Grade.PASS, f"{theirs}, as prefixkeep says")
        elif judgement.unsure:
            yield Check(name, Grade.UNKNOWN, f"{theirs}; prefixkeep could not verify every block")
        else:
            yield Check(name, Grade.FAIL, f"{theirs}; prefixkeep says {ours}", "please report this")


def _body(exchange: Exchange, judgement: Judgement) -> JSON:
    transcript = judgement.transcript
    fields = {
        "model": judgement.recipient.model.id,
        "system": transcript.system.declared,
        "tools": transcript.tools.declared,
        "messages": [node.message.data for node in transcript.nodes],
        "context_management": exchange.request.body.context_management,
    }
    return {name: value for name, value in fields.items() if value}
