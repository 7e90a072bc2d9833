"""Sends the probe's requests. Their signatures are those that the endpoint issued, unaltered."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from prefixkeep.conformance.checklist import Check, Grade
from prefixkeep.conformance.endpoint import Endpoint, EndpointError, HttpResult
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.models import Model, Models
from prefixkeep.rules.platforms import Platform
from prefixkeep.support.text import clip
from prefixkeep.wire.betas import BINDING_CONTROLS, betas_for
from prefixkeep.wire.errors import DIFFERENT_CONVERSATION
from prefixkeep.wire.exchange import known_transformations

TRIES = 3
MAX_TOKENS = 4096
EACH_REQUEST = f"each with up to {MAX_TOKENS} output tokens and up to {TRIES} tries"
QUESTIONS = (
    "How many integers from 1 to 400 are divisible by 6 or 15 but not by 4? Work it out, then give only "
    "the number.",
    "How many of those have a digit sum that is prime? Work it out, then give only the number.",
    "What is the sum of the five largest of them? Work it out, then give only the number.",
)


class NoThinking(Exception):
    def __str__(self) -> str:
        return f"the model did not think in {TRIES} tries, so this shows nothing"


class Prober:
    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self._endpoint, self.model = endpoint, model

    def send(
        self,
        request: JSON,
        behavior: str | None,
        *,
        count: bool = False,
        betas: tuple[str, ...] | None = None,
    ) -> HttpResult:
        """Sends the request with the betas that it needs, or with `betas` in their place."""
        thinking: JSON = {"type": "adaptive", "display": "summarized"}
        thinking |= {"block_binding": {"prefix_mismatch_behavior": behavior}} if behavior else {}
        limit = {} if count else {"max_tokens": MAX_TOKENS}
        body = {"model": self.model, "thinking": thinking, **request, **limit}
        names = betas_for(body, Platform.API) if betas is None else betas
        result = self._endpoint.post(body, {BINDING_CONTROLS, *names}, count=count)
        if result.status not in (200, 400) and not (count and result.status in (404, 405)):
            raise _unexpected(result)
        return result

    def turn(self, request: JSON, behavior: str | None = None) -> JSON:
        """Sends the request until a reply holds thinking, and returns it with that reply appended."""
        for attempt in range(TRIES):
            effort = {"output_config": {"effort": "max"}} if attempt else {}
            result = self.send(request | effort, behavior)
            if result.error:
                raise _unexpected(result)
            thinking = [block.get("type") in THINKING_TYPES for block in result.content]
            if any(thinking) and not thinking[-1]:  # a reply that was cut off in thinking cannot be sent back
                return with_messages(request, {"role": "assistant", "content": result.content})
        raise NoThinking


class Probe(NamedTuple):
    sends: str  # what the user has to agree to, before it is run
    run: Callable[[Prober], Iterable[Check]]


def _unexpected(result: HttpResult) -> EndpointError:
    return EndpointError(f"the endpoint answered {result.status}: {clip(result.error, 300)}")


def user(*blocks: JSON) -> JSON:
    return {"role": "user", "content": list(blocks)}


def with_messages(request: JSON, *messages: JSON) -> JSON:
    return request | {"messages": [*request["messages"], *messages]}


def asking(request: JSON, question: int) -> JSON:
    return with_messages(request, {"role": "user", "content": QUESTIONS[question]})


def case_probe(model: str, models: Models) -> Probe:
    sends = f"2 requests for {model}, {EACH_REQUEST}: {QUESTIONS[0]!r}"
    return Probe(
        f"{sends}, then a follow-up under a changed system prompt",
        lambda prober: [Check("case", *_find_case(prober, models.find(model)))],
    )


def _find_case(prober: Prober, model: Model) -> tuple[Grade, str]:
    """Runs the documented test: it changes the system prompt behind a block, with the behaviour unset."""
    try:
        history = prober.turn(asking({"messages": []}, 0))
    except NoThinking as why:
        return Grade.UNKNOWN, str(why)
    result = prober.send(asking(history, 1) | {"system": "Answer briefly."}, None)
    if DIFFERENT_CONVERSATION in result.error:
        return Grade.PASS, "400: an edited request is refused"
    if result.error:
        raise _unexpected(result)
    entries = known_transformations(result.body)
    kinds = {entry["type"] for entry in entries or [] if entry["reason"] == "prefix_binding_mismatch"}
    if "thinking_dropped" in kinds:
        return Grade.PASS, "dropped: an edited request succeeds, and the model loses that thinking"
    if kinds:
        return Grade.PASS, "let through: an edited request succeeds, and the model reads stale thinking"
    reason = "no block failed" if entries is not None else "`input_transformations` did not come back"
    hint = "" if model.checks else f"; {model.id} does not run the check"
    return Grade.UNKNOWN, f"this shows nothing: {reason}{hint}"
