"""The proxy's Prometheus metrics. No label holds anything of a conversation."""

from collections import Counter as Tally
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from prefixkeep.audit.observation import Observation
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.repairs import Outcome
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.judge import Validity
from prefixkeep.rules.models import TABLE
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.call import Unread
from prefixkeep.wire.errors import Complaint, Fault
from prefixkeep.wire.exchange import Exchange

_MAX_MODELS = _MAX_APPS = 50
_MODEL_NAME = lazy_regex(r"claude-[a-z0-9-]{1,56}")
FAULTS = ("backlog", "too_large", "unreadable", "not_checked", "record", "ledger", "internal")


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._models: set[str] = set()
        self._apps = {""}
        self._requests = self._counter("requests", "Messages requests judged", "model")
        self._blocks = self._counter("blocks", "Replayed thinking blocks", "state", "model")
        self._lost = self._counter("lost_blocks", "Distinct thinking blocks that were lost", "app", "model")
        self._up = Gauge("prefixkeep_backend_up", "Whether it answers", ["backend"], registry=self._registry)
        self._findings = self._counter("findings", "Distinct findings", "rule", "model", "app")
        self._affected = self._counter(
            "affected_requests", "Requests that show a finding", "rule", "model", "app"
        )
        self._input = self._counter(
            "input_tokens", "Input tokens, by what the cache did", "cache", "model", "app"
        )
        self._wasted = self._counter(
            "wasted_tokens", "Input that findings kept from being read from the cache", "model", "app"
        )
        self._entries = self._counter(
            "api_transformations", "The API's input_transformations", "type", "reason", "model"
        )
        self._refusals = self._counter("api_prefix_errors", "The API's prefix 400s", "model")
        self._faults = self._counter(
            "observer_faults", "Traffic that was forwarded but not fully observed", "kind"
        )
        self._repaired = self._counter("repaired_requests", "Requests that the repair changed")
        self._saved = self._counter("repair_blocks", "Distinct blocks in repaired requests", "outcome")
        self._retries = self._counter("repair_retries", "Requests sent once more without their thinking")
        self._repair_faults = self._counter("repair_faults", "Faults that the repair stood aside for", "kind")
        for outcome, kind in (("kept", "store"), ("stripped", "internal")):
            self._saved.labels(outcome)
            self._repair_faults.labels(kind)
        for kind in FAULTS:
            self._faults.labels(kind)
        for name in ("other", *(model.id for model in TABLE if model.checks)):
            self._add_model(name)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def fault(self, kind: str) -> None:
        self._faults.labels(kind).inc()

    def backend(self, name: str, is_up: Callable[[], bool]) -> None:
        self._up.labels(name).set_function(is_up)

    def lost(self, blocks: int, app: str, model: str) -> None:
        """Counts a request's lost blocks, also none, so that an app's series exists before its first loss."""
        self._lost.labels(self._app(app), self._label(model)).inc(blocks)

    def repair(self, outcome: Outcome) -> None:
        if not outcome.outside_share:  # requests outside a small share would drown those within it
            self._repaired.inc(outcome.changed)
            self._saved.labels("kept").inc(outcome.kept)
            self._saved.labels("stripped").inc(outcome.stripped)
        self._retries.inc(outcome.retried_after is not None)
        for kind in outcome.faults:
            self._repair_faults.labels(kind).inc()

    def finding(self, finding: Finding) -> None:
        self._findings.labels(finding.rule, self._label(finding.model), self._app(finding.app or "")).inc()

    def count(self, exchange: Exchange | Unread, model_id: str, observation: Observation | None) -> None:
        model = self._label(model_id)
        named = self._count_answer(exchange.complaint, exchange.transformations, model)
        rulings = observation.judgement.rulings if observation else []
        states: Tally[str] = Tally(ruling.validity for ruling in rulings)
        if observation and observation.repaired:  # the API saw no mismatch, so there is nothing to alert on
            states["repaired"] = states.pop(Validity.PREFIX, 0)
        # The API's word counts too, since it knows the blocks that the ledger lacks.
        beyond_ours = max(named - states[Validity.PREFIX], 0)
        seen_before = isinstance(exchange, Exchange) and exchange.seen_before
        if seen_before:
            states.clear()
        states[Validity.PREFIX] += beyond_ours
        states[Validity.UNVERIFIABLE] -= beyond_ours
        for state, count in (+states).items():
            self._blocks.labels(str(state), model).inc(count)
        if observation is None:
            self.fault("not_checked")
        elif not seen_before:
            self._requests.labels(model).inc()
            app, bill = self._app(exchange.app), observation.bill
            if bill and bill.usage:
                self._wasted.labels(model, app).inc(bill.wasted_tokens)
                for share in ("read", "written", "uncached"):
                    self._input.labels(share, model, app).inc(getattr(bill.usage, share))
            for finding in observation.findings:
                if finding.state is not State.ACCEPTED:
                    self._affected.labels(finding.rule, model, app).inc()

    def _count_answer(self, complaint: Complaint | None, entries: list[JSON] | None, model: str) -> int:
        """Returns how many blocks the API names for their prefix."""
        for entry in entries or ():
            self._entries.labels(entry["type"], entry["reason"], model).inc()
        if complaint and complaint.fault is Fault.PREFIX:
            self._refusals.labels(model).inc()
            return 1
        return sum(entry["reason"] == Validity.PREFIX for entry in entries or ())

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"prefixkeep_{name}", meaning, labels, registry=self._registry)

    def _label(self, model: str) -> str:
        """Returns a model's name as a label. Clients choose it, so its form and the series are limited."""
        if model not in self._models and _MODEL_NAME.fullmatch(model) and len(self._models) < _MAX_MODELS:
            self._add_model(model)
        return model if model in self._models else "other"

    def _app(self, name: str) -> str:
        """Returns an app's name as a label. Only the first few get one of their own."""
        if len(self._apps) <= _MAX_APPS:
            self._apps.add(name)
        return name if name in self._apps else "other"

    def _add_model(self, model: str) -> None:
        # A series that first appears with the first edit would show no increase to alert on.
        self._models.add(model)
        self._blocks.labels(Validity.PREFIX.value, model)
        self._lost.labels("", model)
        self._refusals.labels(model)
