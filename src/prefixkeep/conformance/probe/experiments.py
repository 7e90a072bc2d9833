"""One experiment for each rule that is only observed or assumed."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

from prefixkeep.conformance.checklist import Check, Outcome
from prefixkeep.conformance.endpoint import EndpointError, Result
from prefixkeep.conformance.probe.prober import QUESTIONS, NoThinking, Prober, asking, with_messages
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.evidence import FACTS, MODEL_FACTS, Label
from prefixkeep.rules.tools import tool_addition, tool_removal
from prefixkeep.support.text import clip
from prefixkeep.wire import errors

ANSWERED_REQUESTS = 9  # if the model thinks each time, and the endpoint can count tokens

_ACCEPTED = ""
_MISMATCH = errors.DIFFERENT_CONVERSATION
_NOT_PROBED = {
    "file-id": "it would need an upload",
    "unknown-model": "it is about the emulator alone",
    "own-wording": "it is about the emulator alone",
    "default-fallback": "it would need a refusal",
    "vertex-readers": "it would need Vertex credentials",
    "features-5-6": "it would need a second account",
}
_SCHEMA = {"type": "object", "properties": {}}
_CALL = {
    "type": "tool_use",
    "id": "toolu_probe1",
    "name": "lookup",
    "input": {},
    "caller": {"type": "direct"},
}
_RESULT = {"type": "tool_result", "tool_use_id": "toolu_probe1", "content": "Nothing found."}
# A made-up tool round stands before the first block, so that there is something to vary.
_OPENING: JSON = {
    "system": "You solve puzzles.",
    "tools": [
        {"name": "lookup", "description": "Look a word up.", "input_schema": _SCHEMA},
        {"name": "spare", "description": "Not needed.", "input_schema": _SCHEMA, "defer_loading": True},
    ],
    "tool_choice": {"type": "none"},
    "messages": [
        {
            "role": "user",
            "content": [{"type": "text", "text": "Look it up."}, {"type": "text", "text": "Then go on."}],
        },
        {"role": "assistant", "content": [_CALL]},
        {"role": "user", "content": [_RESULT, {"type": "text", "text": QUESTIONS[0]}]},
    ],
}


class Trial(NamedTuple):
    request: JSON
    expected: str  # a part of the 400's text, or nothing for a 200
    countable: bool = True


class Experiments:
    """Each public method is named after its rule."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober

    @cached_property
    def _one(self) -> JSON:
        return asking(self._prober.turn(_OPENING), 1)

    @cached_property
    def _two(self) -> JSON:
        return asking(self._prober.turn(self._one), 2)

    def _varied(self, change: Callable[[JSON], object], base: JSON | None = None) -> JSON:
        request = deepcopy(base or self._one)
        change(request)
        return request

    def _with_block(self, message: int, block: JSON) -> JSON:
        return self._varied(lambda request: request["messages"][message]["content"].__setitem__(0, block))

    def _behind(self, *system_messages: JSON) -> JSON:
        return asking(self._prober.turn(with_messages(_OPENING, *system_messages)), 1)

    def _with_spare_changed(self, request: JSON) -> JSON:
        return self._varied(lambda varied: varied["tools"][1].update(description="Changed."), request)

    def control(self) -> Trial:
        return Trial(self._one | {"system": "Changed."}, _MISMATCH)

    def thinking_text(self) -> Trial:
        request = deepcopy(self._one)
        block = next((b for b in request["messages"][3]["content"] if b.get("thinking")), None)
        if block is None:
            raise NoThinking
        block["thinking"] += " Edited."
        return Trial(request, _ACCEPTED, countable=False)

    def open_round(self) -> Trial:
        messages = [*_OPENING["messages"][:2], {"role": "user", "content": [_RESULT]}]
        return Trial(_OPENING | {"messages": messages}, _ACCEPTED, countable=False)

    def tools_sentence(self) -> Trial:
        return Trial(
            self._varied(lambda request: request["tools"][0].update(description="Changed.")),
            errors.TOOLS_DIFFER,
        )

    def content_sentence(self) -> Trial:
        request = self._with_block(0, {"type": "text", "text": "Changed."})
        return Trial(request, errors.CONTENT_DIFFERS.format("messages.0.content.0"))

    def gap_sentence(self) -> Trial:
        three = asking(self._prober.turn(self._two), 0)
        return Trial(_without_thinking(three, 5), errors.PREDECESSOR_MISSING)

    def empty_text(self) -> Trial:
        return Trial(
            _OPENING | {"messages": [{"role": "user", "content": [{"type": "text", "text": ""}]}]},
            "must be non-empty",
        )

    def system_placement(self) -> Trial:
        request = self._varied(
            lambda request: request["messages"].insert(4, {"role": "system", "content": "Be brief."})
        )
        return Trial(request, "role 'system' must follow a 'user' message")

    def defaults(self) -> Trial:
        request = self._with_block(2, _RESULT | {"is_error": False, "cache_control": None})
        request["tools"][0]["type"] = "custom"
        return Trial(request, _ACCEPTED)

    def call_ids(self) -> Trial:
        request = self._with_block(1, _CALL | {"id": "toolu_probe2"})
        request["messages"][2]["content"][0]["tool_use_id"] = "toolu_probe2"
        return Trial(request, _MISMATCH)

    def direct_caller(self) -> Trial:
        return Trial(
            self._with_block(1, {key: value for key, value in _CALL.items() if key != "caller"}), _ACCEPTED
        )

    def same_role(self) -> Trial:
        first, *rest = self._one["messages"]
        split = [{"role": "user", "content": [block]} for block in first["content"]]
        return Trial(self._one | {"messages": split + rest}, _ACCEPTED)

    def clear_at_never(self) -> Trial:
        request = self._behind({"role": "system", "content": "Be brief."})
        return Trial(
            self._varied(lambda varied: varied["messages"][3].update(clear_at="never"), request), _ACCEPTED
        )

    def fallback_marker(self) -> Trial:
        marker = {
            "type": "fallback",
            "from": {"model": "claude-fable-5-1"},
            "to": {"model": "claude-opus-4-8"},
        }
        return Trial(
            self._varied(lambda request: request["messages"][1]["content"].insert(0, marker)), _ACCEPTED
        )

    def null_in_input(self) -> Trial:
        return Trial(self._with_block(1, _CALL | {"input": {"word": None}}), _MISMATCH)

    def cache_control_in_input(self) -> Trial:
        return Trial(
            self._with_block(1, _CALL | {"input": {"cache_control": {"type": "ephemeral"}}}), _MISMATCH
        )

    def oldest_restored(self) -> Trial:
        made_without = self._prober.turn(_without_thinking(self._two, 3))["messages"][-1]
        return Trial(asking(with_messages(self._two, made_without), 0), _MISMATCH)

    def survivor(self) -> Trial:
        edited = self._varied(
            lambda request: request["messages"][4].update(content=f"{QUESTIONS[1]} Thanks."), self._two
        )
        return Trial(_without_thinking(asking(self._prober.turn(edited, "drop_block"), 0), 5), _ACCEPTED)

    def late_reference(self) -> Trial:
        addition = {"role": "system", "content": [tool_addition("spare")]}
        return Trial(self._with_spare_changed(with_messages(self._one, addition)), _ACCEPTED)

    def removal_refers(self) -> Trial:
        removal = {"role": "system", "content": [tool_removal("spare")]}
        return Trial(self._with_spare_changed(self._behind(removal)), _MISMATCH)


def _without_thinking(request: JSON, index: int) -> JSON:
    request = deepcopy(request)
    message = request["messages"][index]
    message["content"] = [block for block in message["content"] if block["type"] not in THINKING_TYPES]
    return request


def try_rules(prober: Prober) -> Iterator[Check]:
    experiments = Experiments(prober)
    # Unless a plain edit is refused, an endpoint that accepts everything would confirm every harmless rule.
    try:
        control = experiments.control().request
    except NoThinking as why:
        yield Check("control", Outcome.UNKNOWN, str(why))
        return
    counting = _MISMATCH in prober.send(control, "error", count=True).error
    if not counting and _MISMATCH not in prober.send(control, "error").error:
        yield Check(
            "control", Outcome.UNKNOWN, "a changed system prompt was not refused, so no rule can be tried"
        )
        return
    yield Check(
        "control",
        Outcome.PASS,
        f"a changed system prompt is refused{' by token counting' if counting else ''}",
    )

    for fact in (*FACTS, *MODEL_FACTS):
        name = f"{fact.name} ({fact.label})"
        if fact.name in _NOT_PROBED:
            yield Check(name, Outcome.SKIPPED, _NOT_PROBED[fact.name])
        elif fact.label is not Label.DOCUMENTED:
            try:
                trial: Trial = getattr(experiments, fact.name.replace("-", "_"))()
                result = prober.send(trial.request, "error", count=counting and trial.countable)
            except (NoThinking, EndpointError) as why:
                yield Check(name, Outcome.UNKNOWN, str(why))
            else:
                yield _compared(name, fact.statement, trial.expected, result)


def _compared(name: str, statement: str, expected: str, result: Result) -> Check:
    if expected in result.error if expected else not result.error:
        return Check(name, Outcome.PASS, "as in our table")
    about_thinking = any(text in result.error for text in (errors.BAD_SIGNATURE, errors.CANNOT_BE_MODIFIED))
    got = f"{result.status} {clip(result.error, 400)}".strip()
    if result.error and not about_thinking and expected in (_ACCEPTED, _MISMATCH):
        return Check(name, Outcome.UNKNOWN, f"refused for another reason: {got}")
    wanted = f"400 with {expected!r}" if expected else "200"
    return Check(
        name,
        Outcome.FAIL,
        f"expected {wanted}; got {got}",
        f"please report this. Our table says: {statement}",
    )
