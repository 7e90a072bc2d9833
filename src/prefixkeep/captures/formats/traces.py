"""Exports of tracing tools. They mostly keep their own view of a call, without the signatures."""

from typing import Any

from prefixkeep.captures.formats.base import RECORD_INSTEAD, CannotJudge, Format, Logged, as_text, first
from prefixkeep.captures.formats.own_logs import field_at
from prefixkeep.support.json_values import objects_in

LACKS_BODIES = f", which does not hold the requests as they were sent; {RECORD_INSTEAD}"
_MODEL_ATTRIBUTES = (b'"gen_ai', b'"llm', b'"openinference', b'"ai.model')


class _Export(Format):
    bodies: tuple[str, str]  # where a record has the request and the response, if it has them whole

    def fits(self, record: Any) -> bool:
        if not isinstance(record, dict) or "request" in record or self.surroundings.fields.request:
            return False
        return any(map(self.is_entry, [record, *objects_in(record.get("data"))[:1]]))

    def is_entry(self, record: dict[str, Any]) -> bool:
        raise NotImplementedError

    def read(self, record: Any, document: Any) -> list[Logged]:
        if b"claude" not in as_text(record).lower():
            return []
        request, response = self.bodies
        if all(field_at(record, f"{request}.{name}") for name in ("messages", "max_tokens")):
            options = f"--request-field {request} --response-field {response}"
            raise CannotJudge(f"{self.name} with whole bodies; read it with `{options}`")
        raise CannotJudge(f"{self.name}{LACKS_BODIES}")


class Langfuse(_Export):
    name = "a Langfuse export"
    if_empty = f"{name}, with no call to Claude"
    bodies = ("input", "output")

    def is_entry(self, record: dict[str, Any]) -> bool:
        is_observation = first(record, "traceId trace_id") and record.get("type") in ("GENERATION", "SPAN")
        return bool(is_observation) or {"observations", "input"} <= record.keys()


class OpenTelemetry(_Export):
    name = "an OpenTelemetry export"
    if_empty = f"{name}, with no call to Claude"
    bodies = ("attributes.input.value", "attributes.output.value")

    def is_entry(self, record: dict[str, Any]) -> bool:
        is_batch = first(record, "resourceSpans resource_spans resourceLogs")
        if is_batch or {"traceID", "spans"} <= record.keys():
            return True
        is_span = first(record, "traceId trace_id context.trace_id spanContext.traceId") is not None
        attributes = as_text(record.get("attributes")) if is_span else b""
        return any(name in attributes for name in _MODEL_ATTRIBUTES)
