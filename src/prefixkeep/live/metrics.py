"""The proxy's Prometheus metrics. No label holds anything of a conversation."""

from collections import Counter as Tally

from prometheus_client import CollectorRegistry, Counter, generate_latest

from prefixkeep.audit.auditor import Observation
from prefixkeep.audit.results import Finding
from prefixkeep.rules.judge import State
from prefixkeep.wire.errors import DIFFERENT_CONVERSATION
from prefixkeep.wire.exchange import Exchange

_MAX_MODELS = 50
FAULTS = ("backlog", "too_large", "unreadable", "not_checked", "record", "ledger", "internal")


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._models: set[str] = set()
        self._requests = self._counter("requests", "Messages requests judged", "model")
        self._blocks = self._counter("blocks", "Replayed thinking blocks", "state", "model")
        self._findings = self._counter("findings", "Distinct findings", "rule", "model")
        self._affected = self._counter("affected_requests", "Requests that show a finding", "rule", "model")
        self._entries = self._counter(
            "api_transformations", "The API's input_transformations", "type", "reason", "model"
        )
        self._refusals = self._counter("api_prefix_errors", "The API's prefix 400s", "model")
        self._faults = self._counter(
            "observer_faults", "Traffic that was forwarded but not fully observed", "kind"
        )
        for kind in FAULTS:
            self._faults.labels(kind)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def fault(self, kind: str) -> None:
        self._faults.labels(kind).inc()

    def finding(self, finding: Finding) -> None:
        self._findings.labels(finding.rule, self._label(finding.model)).inc()

    def exchange(self, exchange: Exchange, model_id: str, observation: Observation | None) -> None:
        model = self._label(model_id)
        # A series that first appears with the first edit would show no increase to alert on.
        self._blocks.labels(State.PREFIX.value, model)
        self._refusals.labels(model)
        for entry in exchange.transformations or ():
            self._entries.labels(entry["type"], entry["reason"], model).inc()
        if DIFFERENT_CONVERSATION in exchange.error:
            self._refusals.labels(model).inc()
        if observation is None:
            self.fault("not_checked")
            return
        self._requests.labels(model).inc()
        for state, count in Tally([verdict.state for verdict in observation.judgement.verdicts]).items():
            self._blocks.labels(state.value, model).inc(count)
        for finding in observation.findings:
            self._affected.labels(finding.rule, model).inc()

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"prefixkeep_{name}", meaning, labels, registry=self._registry)

    def _label(self, model: str) -> str:
        """Clients choose the name, so the number of series needs a limit."""
        if model.startswith("claude-") and len(model) < 64 and len(self._models) < _MAX_MODELS:
            self._models.add(model)
        return model if model in self._models else "other"
