"""Both ends of a gateway under test: the client in front of it, and the emulator behind it."""

from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from prefixkeep.config import Settings
from prefixkeep.conformance.endpoint import MESSAGES, Endpoint, HttpResult
from prefixkeep.conformance.gateway.openai_routes import OpenAIRoute
from prefixkeep.emulator.answer import Answer
from prefixkeep.emulator.engine import Engine
from prefixkeep.emulator.http.app import create_app
from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.options import Options
from prefixkeep.emulator.script import Script, Step
from prefixkeep.emulator.service import Service
from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.hosting import Host
from prefixkeep.support.text import clip
from prefixkeep.wire.betas import BINDING_CONTROLS
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.safe_errors import safe_error_text

_SYSTEM = "You are under test."


class Arrival(NamedTuple):
    body: JSON
    betas: frozenset[str]
    answer: Answer


class Trip(NamedTuple):
    """One request's way through the gateway and back."""

    sent: JSON
    result: HttpResult
    arrivals: list[Arrival]
    refusal: str  # the status and the error that the client got, fit to show


class _Recording(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, Settings())
        self.arrivals: list[Arrival] = []

    async def handle(self, incoming: Incoming) -> Answer:
        # Answering as if the beta had come keeps one fault from failing every check.
        answer = await super().handle(replace(incoming, betas=incoming.betas | {BINDING_CONTROLS}))
        if incoming.kind is Kind.MESSAGE:
            self.arrivals.append(Arrival(decode_json(incoming.raw), incoming.betas, answer))
        return answer


class Bench:
    def __init__(
        self, endpoint: Endpoint, host: str, port: int, model: str, other_model: str, masks_errors: bool
    ) -> None:
        """`masks_errors` shows only the API's usual words, since an error may quote any part of a header."""
        self._masks_errors = masks_errors
        self.model, self.other_model = model, other_model
        self.stream = False
        self._endpoint = endpoint
        self._reply: list[JSON] | None = None
        self._service = _Recording(Engine(Options(), Script(lambda _: Step(content=self._reply))))
        self._host = Host(create_app(self._service), host, port)

    def close(self) -> None:
        self._host.stop()

    def opening(self) -> list[JSON]:
        # Unique, so that no cache in the gateway answers for us.
        return [{"role": "user", "content": f"Gateway test {uuid4().hex}."}]

    def send(
        self,
        messages: list[JSON],
        *,
        reply: list[JSON] | None = None,
        betas: tuple[str, ...] = (),
        **fields: object,
    ) -> Trip:
        body: JSON = {
            "model": self.model,
            "max_tokens": 2048,
            "system": _SYSTEM,
            "thinking": {"type": "adaptive", "display": "summarized"},
            "messages": messages,
            "stream": self.stream,
            **fields,
        }
        return self._trip(MESSAGES, body, body["system"], reply, betas)

    def send_as(self, form: OpenAIRoute, history: list[JSON], reply: list[JSON] | None = None) -> Trip:
        body = {"model": self.model, "stream": self.stream, **form.request(_SYSTEM, history)}
        return self._trip(form.path, body, _SYSTEM, reply, ())

    def _trip(
        self, path: str, body: JSON, system: str, reply: list[JSON] | None, betas: tuple[str, ...]
    ) -> Trip:
        self._reply, self._service.arrivals = reply, []
        result = self._endpoint.post(body, betas, path=path)
        # A gateway may make requests of its own, for a guardrail or a title.
        ours = [each for each in self._service.arrivals if system in str(each.body.get("system"))]
        error = safe_error_text(result.error[:1000]) if self._masks_errors else result.error
        return Trip(body, result, ours or self._service.arrivals, f"{result.status} {clip(error)}")
