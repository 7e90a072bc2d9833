"""Both ends of a gateway under test: the client in front of it, and the emulator behind it."""

from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from prefixkeep.config import Settings
from prefixkeep.conformance.endpoint import Endpoint, Result
from prefixkeep.emulator.engine import Answer, Engine
from prefixkeep.emulator.http.app import create_app
from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.options import Options
from prefixkeep.emulator.script import Script, Step
from prefixkeep.emulator.service import Service
from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.hosting import Host
from prefixkeep.wire.betas import BINDING_CONTROLS
from prefixkeep.wire.exchange import Kind


class Arrival(NamedTuple):
    body: JSON
    betas: frozenset[str]
    answer: Answer


class Trip(NamedTuple):
    """One request's way through the gateway and back."""

    sent: JSON
    result: Result
    arrivals: list[Arrival]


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
    def __init__(self, endpoint: Endpoint, host: str, port: int, model: str, other_model: str) -> None:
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
            "system": "You are under test.",
            "thinking": {"type": "adaptive", "display": "summarized"},
            "messages": messages,
            "stream": self.stream,
            **fields,
        }
        self._reply, self._service.arrivals = reply, []
        result = self._endpoint.post(body, betas)
        # A gateway may make requests of its own, for a guardrail or a title.
        ours = [each for each in self._service.arrivals if body["system"] in str(each.body.get("system"))]
        return Trip(body, result, ours or self._service.arrivals)
