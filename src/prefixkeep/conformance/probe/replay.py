"""Asks an endpoint for its own verdict on recorded requests, through token counting."""

from collections.abc import Iterator
from typing import NamedTuple

from prefixkeep.audit.auditor import Observation
from prefixkeep.audit.recordings.inference import RecordingAuditor
from prefixkeep.audit.recordings.ordering import Sequencer
from prefixkeep.captures.formats.recorders import FORMATS
from prefixkeep.captures.reader import NotACapture, read_capture
from prefixkeep.config import Settings
from prefixkeep.conformance.checklist import Check, Outcome
from prefixkeep.conformance.endpoint import EndpointError
from prefixkeep.conformance.probe.prober import Prober
from prefixkeep.findings.results import Problem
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


class _Collecting(RecordingAuditor):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.recorded: list[Recorded] = []

    def observe(self, exchange: Exchange) -> Observation | None:
        observation = super().observe(exchange)
        if observation and (judgement := observation.judgement).verdicts and judgement.reader.model.checks:
            model, failing = judgement.reader.model.id, errors.mismatch_path(judgement)
            self.recorded.append(Recorded(exchange, model, judgement.transcript, failing, judgement.unsure))
        return observation


def read_recorded(path: str, settings: Settings) -> list[Recorded]:
    """The requests that send thinking back to a model that runs the check."""
    auditor = _Collecting(settings)
    sequencer = Sequencer(auditor)
    try:
        with open(path, "rb") as file:
            for item in read_capture(file, path, auditor.parser):
                if isinstance(item, Problem):
                    raise EndpointError(str(item))
                if isinstance(item, Exchange):
                    sequencer.feed(item)
    except NotACapture:
        raise EndpointError(f"{path}: not a capture in a known format ({FORMATS})") from None
    sequencer.flush()
    return sorted(auditor.recorded, key=lambda recorded: recorded.exchange.index)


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
        "messages": [link.message.data for link in transcript.links],
        "context_management": recorded.exchange.request.body.context_management,
    }
    return {name: value for name, value in fields.items() if value}
