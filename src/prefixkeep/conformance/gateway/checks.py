"""The checks of a gateway. Each returns its evidence if it passes, and otherwise raises it."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from prefixkeep.conformance.checklist import Check, Grade
from prefixkeep.conformance.endpoint import MESSAGES, EndpointError
from prefixkeep.conformance.gateway.bench import Arrival, Bench, Trip
from prefixkeep.conformance.gateway.openai_routes import Chat, OpenAIRoute, Responses
from prefixkeep.rules.canonical import JSON, Malformed, as_blocks
from prefixkeep.rules.content import THINKING_TYPES, read_message, read_tools
from prefixkeep.support.text import clip, show
from prefixkeep.wire.betas import BINDING_CONTROLS
from prefixkeep.wire.errors import DIFFERENT_CONVERSATION

_UNKNOWN_BETA = "prefixkeep-unknown-2030-01-01"
_TOOLS = [
    {"name": "lookup", "description": "Look a word up.", "input_schema": {"type": "object", "properties": {}}}
]
_THOUGHT = {"type": "thinking", "thinking": "Some reasoning."}
_TEXT = {"type": "text", "text": "An answer."}
_CALL = {"type": "tool_use", "name": "lookup", "input": {}}
_EMPTY_THOUGHT, _REDACTED = _THOUGHT | {"thinking": ""}, {"type": "redacted_thinking"}
_MORE, _AGAIN = _TEXT | {"text": "More."}, _THOUGHT | {"thinking": "Again."}
_SIX_BLOCKS: list[JSON] = [_THOUGHT, _TEXT, _MORE, _CALL, _AGAIN, _CALL]
_DROPPING: JSON = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_NEXT = {"role": "user", "content": "Go on."}


class _Failed(Exception):
    pass


class _NotShown(Exception):
    """Something else went wrong first, so this check shows nothing."""


def _arrival(trip: Trip, otherwise: type[Exception] = _Failed) -> Arrival:
    if not trip.arrivals:
        raise otherwise(f"the request did not arrive; the gateway answered {trip.refusal}")
    return trip.arrivals[0]


def _accepted(trip: Trip) -> JSON:
    answer = _arrival(trip, _NotShown).answer
    if answer.error:
        raise _NotShown(f"the API refused what arrived: {clip(answer.error.message)}")
    return answer.message


def _how(sent: list[JSON], got: list[JSON]) -> str:
    before, after = (", ".join(str(block.get("type")) for block in blocks) for blocks in (sent, got))
    return f": [{before}] became [{after}]" if before != after else ""


def _continued(trip: Trip) -> list[JSON]:
    """Returns the history with the reply as the API gave it, whatever the gateway made of that."""
    content = _accepted(trip)["content"]
    calls = [block["id"] for block in content if block["type"] == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call, "content": "Found."} for call in calls]
    answer = {"role": "user", "content": results} if results else _NEXT
    return [*trip.sent["messages"], {"role": "assistant", "content": content}, answer]


def _assistant_blocks(arrival: Arrival) -> list[JSON]:
    replies = [message for message in arrival.body["messages"] if message["role"] == "assistant"]
    return [block for reply in replies for block in as_blocks(reply["content"])]


def _both_ways(bench: Bench, reply: list[JSON], view: Callable[[list[JSON]], Any], what: str) -> str:
    trip = bench.send(bench.opening(), reply=reply, tools=_TOOLS)
    for _ in range(2):  # some gateways keep only the last turn whole
        history = _continued(trip)
        originals = [block for message in history[1::2] for block in message["content"]]
        received, trip = trip.result.content, bench.send(history, reply=reply, tools=_TOOLS)
        directions = {
            "the client": (history[-2]["content"], received),
            "the API": (originals, _assistant_blocks(_arrival(trip))),
        }
        for direction, (sent, got) in directions.items():
            if view(sent) != view(got):
                raise _Failed(f"{what} changed on the way to {direction}{_how(sent, got)}")
        if _arrival(trip).answer.error:  # for another check's fault
            break
    return f"{what} unchanged both ways"


def _of_type(kind: str, field: str) -> Callable[[list[JSON]], Any]:
    return lambda blocks: [block.get(field) for block in blocks if block.get("type") == kind]


def _digests(blocks: list[JSON]) -> list[tuple[str, bytes]]:
    message = read_message({"role": "assistant", "content": blocks})
    return [(block.type, block.digest) for block in message.blocks]


def beta_header(bench: Bench) -> str:
    sent = (BINDING_CONTROLS, _UNKNOWN_BETA)
    if missing := set(sent) - _arrival(bench.send(bench.opening(), betas=sent)).betas:
        raise _Failed(f"did not arrive: {', '.join(sorted(missing))}")
    return "a known and an unknown value arrived"


def block_binding(bench: Bench) -> str:
    trip = bench.send(bench.opening(), betas=(BINDING_CONTROLS,), thinking=_DROPPING)
    arrived = _arrival(trip).body.get("thinking")
    if (arrived or {}).get("block_binding") != _DROPPING["block_binding"]:
        raise _Failed(f"`thinking` arrived as {clip(show(arrived))}")
    return "`thinking.block_binding` arrived"


def unknown_fields(bench: Bench) -> str:
    block = {"type": "text", "text": bench.opening()[0]["content"], "future_block": 1}
    message, tool = {"role": "user", "content": [block], "future_message": 1}, _TOOLS[0] | {"future_tool": 1}
    arrived = show(_arrival(bench.send([message], tools=[tool], future_request=1)).body)
    places = ("request", "message", "block", "tool")
    if lost := [place for place in places if f'"future_{place}"' not in arrived]:
        raise _Failed(f"an unknown field did not arrive on: {', '.join(lost)}")
    return "unknown fields of the request, a message, a block and a tool arrived"


def unknown_blocks(bench: Bench) -> str:
    reply = [_TEXT, {"type": "future_block", "payload": "kept"}]
    return _both_ways(bench, reply, _of_type("future_block", "payload"), "a block of an unknown type")


def input_transformations(bench: Bench) -> str:
    history = _continued(bench.send(bench.opening()))
    trip = bench.send(history, betas=(BINDING_CONTROLS,), system="Changed.", thinking=_DROPPING)
    if _arrival(trip, _NotShown).answer.error:  # the setting was lost, which another check reports
        trip = bench.send(history, betas=(BINDING_CONTROLS,))
    sent = _arrival(trip, _NotShown).answer.message.get("input_transformations")
    if sent is None:
        raise _NotShown("the API refused what arrived")
    if (got := trip.result.body.get("input_transformations")) != sent:
        raise _Failed(f"the API sent {len(sent)} entries; the client got {clip(show(got))}")
    return "the API's entries came back"


def empty_thinking(bench: Bench) -> str:
    return _both_ways(
        bench, [_EMPTY_THOUGHT, _TEXT], _of_type("thinking", "thinking"), "thinking with empty text"
    )


def redacted_thinking(bench: Bench) -> str:
    return _both_ways(bench, [_REDACTED, _TEXT], _of_type("redacted_thinking", "data"), "redacted thinking")


def signatures(bench: Bench) -> str:
    return _both_ways(bench, [_THOUGHT, _TEXT], _of_type("thinking", "signature"), "the signature")


def block_order(bench: Bench) -> str:
    return _both_ways(bench, _SIX_BLOCKS, _digests, "a turn of six blocks")


def system_message(bench: Bench) -> str:
    instruction = {"role": "system", "content": "Answer in verse."}
    history = [*bench.opening(), instruction, {"role": "assistant", "content": "Yes."}, _NEXT]
    arrived = _arrival(bench.send(history))
    messages = [read_message(message) for message in arrived.body["messages"]]
    wanted = read_message(instruction).blocks[0].digest
    place = next((at for at, each in enumerate(messages) if any(b.digest == wanted for b in each.blocks)), 0)
    roles = [message.role for message in messages]
    if not place or roles[place + 1 : place + 2] != ["assistant"]:
        hoisted = "; its text is in `system`" if "in verse" in show(arrived.body.get("system")) else ""
        raise _Failed(f"the roles arrived as {roles}{hoisted}")
    return "it stayed in place"


def tools_kept(bench: Bench) -> str:
    usual, forbidden = (
        _arrival(bench.send(bench.opening(), tools=_TOOLS, tool_choice={"type": choice})).body.get("tools")
        for choice in ("auto", "none")
    )
    if not forbidden or read_tools(usual).digest != read_tools(forbidden).digest:
        raise _Failed(f"under `tool_choice: none`, `tools` arrived as {clip(show(forbidden))}")
    return "`tools` stayed under `tool_choice: none`"


def stable_additions(bench: Bench) -> str:
    trip, checked = bench.send(bench.opening()), 0
    for pause in (1.1, 0):  # long enough for a timestamp to move
        time.sleep(pause)
        trip = bench.send(_continued(trip))
        judgement = _arrival(trip, _NotShown).answer.judgement
        if judgement and judgement.failing:
            parts = " and ".join(judgement.failing[0].parts)
            raise _Failed(f"an append-only conversation arrived with its {parts} changed")
        checked += judgement.checked if judgement else 0
    if not checked:
        raise _NotShown("no thinking block reached the check")
    return "three append-only requests passed the check"


def error_visible(bench: Bench) -> str:
    trip = bench.send(_continued(bench.send(bench.opening())), system="Changed.")
    first = _arrival(trip, _NotShown).answer
    if not (first.judgement and first.judgement.failing):
        raise _NotShown("the edited request arrived without a block that fails")
    if trip.result.status == 200 and not trip.result.error:
        how = f"sent the request {len(trip.arrivals)} times" if first.error else "set `drop_block` by itself"
        raise _Failed(f"the gateway {how}, and the client got a 200")
    if trip.result.status != 400 or DIFFERENT_CONVERSATION not in show(trip.result.body):
        raise _Failed(f"the client got {trip.refusal}")
    return "the client got the 400 and its text"


def model_switch(bench: Bench) -> str:
    trip = bench.send(_continued(bench.send(bench.opening())), model=bench.other_model)
    if not trip.arrivals:
        raise _NotShown(f"a request for {bench.other_model} did not arrive; name another with --other-model")
    if not any(block["type"] in THINKING_TYPES for block in _assistant_blocks(trip.arrivals[0])):
        raise _Failed(f"the request for {bench.other_model} arrived without its thinking")
    return "thinking was left for the API to drop"


CHECKS: dict[Callable[[Bench], str], str] = {
    beta_header: "forward every `anthropic-beta` value, known or not",
    block_binding: "forward `thinking` whole",
    unknown_fields: "forward the fields that you do not know",
    unknown_blocks: "pass on blocks of any type, in both directions",
    input_transformations: "return the API's response whole; in a stream this field is on `message_start`",
    empty_thinking: "keep thinking blocks whose text is empty: the signature holds the reasoning",
    redacted_thinking: "keep `redacted_thinking` blocks",
    signatures: "pass on `signature` and `signature_delta` untouched",
    block_order: "do not merge, sort or rebuild a turn's blocks",
    system_message: 'leave `role: "system"` messages where they are',
    tools_kept: "forward `tools` whatever `tool_choice` says",
    stable_additions: "add the same to every request of a conversation, at the same place, or add nothing",
    error_visible: "pass the 400 on unchanged; a retry without thinking hides the caller's edit",
    model_switch: "send thinking to every model: the API drops what the model cannot read",
}


def round_trip(form: OpenAIRoute, reply: list[JSON], bench: Bench) -> str:
    """Says whether the thinking in `reply` comes back to the API whole, in order and valid."""
    history, made = bench.opening(), list[JSON]()
    for number in range(3):  # some gateways keep only the last turn whole
        trip = bench.send_as(form, history, reply)
        arrival = _arrival(trip, _Failed if number else _NotShown)
        arrived, judgement = _assistant_blocks(arrival), arrival.answer.judgement
        if _thinking(arrived) != _thinking(made):
            raise _Failed(f"the thinking did not come back whole{_how(made, arrived) or ': a block changed'}")
        if judgement and (judgement.failing or (made and arrival.answer.error)):
            raise _Failed(f"an append-only client's thinking came back invalid{_how(made, arrived)}")
        made += _accepted(trip)["content"]
        if number and not (judgement and judgement.checked):
            raise _NotShown("no thinking block reached the check")
        if trip.result.status != 200:
            raise _Failed(f"the API answered, and the client got {trip.refusal}")
        history = history + form.echo(trip.result.body, trip.result.events) + [_NEXT] * (_CALL not in reply)
    return "the thinking came back whole and in order"


def _thinking(blocks: list[JSON]) -> list[list[object]]:
    return [
        [block.get(field) or "" for field in ("type", "thinking", "signature", "data")]
        for block in blocks
        if block["type"] in THINKING_TYPES
    ]


_REPLIES: dict[str, tuple[list[JSON], str]] = {
    "answer": ([_THOUGHT, _TEXT], "give the client each block with its signature, and take it back"),
    "tool-call": ([_THOUGHT, _TEXT, _CALL], "send a call's thinking back to the API with that call"),
    "empty-thinking": ([_EMPTY_THOUGHT, _CALL], CHECKS[empty_thinking]),
    "redacted-thinking": ([_REDACTED, _CALL], CHECKS[redacted_thinking]),
    "block-order": (_SIX_BLOCKS, "keep each block's place in the reply, and rebuild the turn in that order"),
}
_FORMATS: dict[str, OpenAIRoute] = {"chat": Chat(), "responses": Responses()}
_NO_SUCH_ROUTE = (404, 405, 501)


def check_gateway(bench: Bench) -> list[Check]:
    """Raises `EndpointError` if no route of the gateway carries even a plain request."""
    routes = {MESSAGES: _obstacle(MESSAGES, bench.send(bench.opening()))}
    for form in _FORMATS.values():
        try:
            routes[form.path] = _obstacle(form.path, bench.send_as(form, bench.opening()))
        except EndpointError as why:
            routes[form.path] = Check(form.path, Grade.UNKNOWN, str(why))
    obstacles = [each for each in routes.values() if each]
    if len(obstacles) == len(routes):
        first = next((each for each in obstacles if each.outcome is Grade.UNKNOWN), obstacles[0])
        raise EndpointError(
            f"{first.name}: {first.evidence}. "
            "Point the gateway's upstream at --port, and check --model, its key and any --header."
        )
    planned = [(MESSAGES, check.__name__.replace("_", "-"), check, fix) for check, fix in CHECKS.items()]
    planned += [
        (form.path, f"{route}-{name}", partial(round_trip, form, reply), fix)
        for route, form in _FORMATS.items()
        for name, (reply, fix) in _REPLIES.items()
    ]
    results = []
    for path, name, check, fix in planned:
        if routes[path]:
            continue
        for mode in ("json", "stream"):
            bench.stream = mode == "stream"
            results.append(Check(f"{name} ({mode})", *_outcome(check, bench), fix))
    return results + obstacles


def _obstacle(path: str, trip: Trip) -> Check | None:
    """Says why a route cannot be tested, if its plain request did not get through."""
    if not trip.arrivals and trip.result.status in _NO_SUCH_ROUTE:
        return Check(path, Grade.SKIPPED, f"the gateway lacks this route; it answered {trip.result.status}")
    try:
        _accepted(trip)
    except _NotShown as why:
        return Check(path, Grade.UNKNOWN, str(why))
    return None


def _outcome(check: Callable[[Bench], str], bench: Bench) -> tuple[Grade, str]:
    try:
        return Grade.PASS, check(bench)
    except _NotShown as why:
        return Grade.UNKNOWN, str(why)
    except (_Failed, EndpointError) as why:
        return Grade.FAIL, str(why)
    except (Malformed, LookupError, TypeError, AttributeError) as why:
        return Grade.FAIL, f"what came through is malformed: {why}"
