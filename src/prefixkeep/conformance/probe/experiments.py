"""One experiment for each rule that is only observed or assumed."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

from prefixkeep.conformance.checklist import Check, Outcome
from prefixkeep.conformance.endpoint import EndpointError, Result
from prefixkeep.conformance.probe.prober import QUESTIONS, NoThinking, Prober, asking, with_messages
from prefixkeep.rules.appends import effort, instruction
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.evidence import CONVERSE_FACTS, FACTS, MODEL_FACTS, Label
from prefixkeep.rules.models import Models, plain_id
from prefixkeep.rules.tools import tool_addition, tool_removal
from prefixkeep.support.text import clip
from prefixkeep.wire import betas, errors

ANSWERED_REQUESTS = 10  # if the model thinks each time, and the endpoint can count tokens

_ACCEPTED = ""
_MISMATCH = errors.DIFFERENT_CONVERSATION
_NOT_PROBED = {
    "file-id": "it would need an upload",
    "unknown-model": "it is about the emulator alone",
    "own-wording": "it is about the emulator alone",
    "default-fallback": "it would need a refusal",
    "vertex-readers": "it would need Vertex credentials",
    "features-5-6": "it would need a second account",
    "thinking-tokens": "it is about token counts, and gives no verdict",
    "sonnet-5-system": "that model runs no check, so the control fails",
    "bedrock-compaction": "it would need Bedrock credentials",
    **{
        fact.name: "the probe does not speak Converse"
        for fact in CONVERSE_FACTS
        if fact.label is not Label.DOCUMENTED
    },
}
_THINKING_OFF = {"claude-sonnet-5-5": "between_tools", "claude-haiku-5-5": "disabled"}
_ONLY_ON = {"effort-thinking-off": tuple(_THINKING_OFF)}
_MARKER = {"cache_control": {"type": "ephemeral"}}
_BRIEF = instruction("Be brief.")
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
    betas: tuple[str, ...] | None = None  # in place of those that the request needs


def _refused(request: JSON, expected: str, names: tuple[str, ...] | None = None) -> Trial:
    """Returns a trial that is really sent, since a refusal is free and token counting may validate less."""
    return Trial(request, expected, countable=False, betas=names)


def _editing(*kinds: str) -> JSON:
    return _OPENING | {"context_management": {"edits": [{"type": kind} for kind in kinds]}}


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

    @cached_property
    def _with_efforts(self) -> JSON:
        """Returns a request whose messages 3 to 5 are an effort, a text and an effort."""
        return self._behind(effort("medium"), _BRIEF, effort("high"))

    def _with_system_messages(self, *new: JSON) -> JSON:
        messages = self._with_efforts["messages"]
        return self._with_efforts | {"messages": [*messages[:3], *new, *messages[6:]]}

    def _inserted(self, index: int, *new: JSON) -> JSON:
        messages = self._one["messages"]
        return self._one | {"messages": [*messages[:index], *new, *messages[index:]]}

    def _reply_of(self, content: list[JSON]) -> JSON:
        return self._varied(lambda request: request["messages"][3].update(content=content))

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

    def attribution(self) -> Trial:
        texts = ("x-anthropic-billing-header: cc_version=0; cc_entrypoint=prefixkeep;", _OPENING["system"])
        return Trial(self._one | {"system": [{"type": "text", "text": text} for text in texts]}, _ACCEPTED)

    def effort_level(self) -> Trial:
        return Trial(self._with_system_messages(effort("low"), _BRIEF, effort("high")), _ACCEPTED)

    def effort_behind_text(self) -> Trial:
        return Trial(self._with_system_messages(effort("medium"), _BRIEF), _ACCEPTED)

    def effort_on_text(self) -> Trial:
        return Trial(self._with_system_messages(effort("medium"), effort("high") | _BRIEF), _ACCEPTED)

    def effort_alone(self) -> Trial:
        return Trial(self._with_system_messages(_BRIEF, effort("high")), _MISMATCH)

    def joined_replies(self) -> Trial:
        first, second = (self._two["messages"][index]["content"] for index in (3, 5))
        return _refused(self._reply_of([*_thinking_in(first), *second]), errors.CANNOT_BE_MODIFIED)

    def final_thinking(self) -> Trial:
        thinking = _thinking_in(self._one["messages"][3]["content"])
        request = self._reply_of(thinking)
        del request["messages"][4:]
        return _refused(request, "The final block in an assistant message cannot be")

    def marked_thinking(self) -> Trial:
        content = [block | _MARKER for block in self._one["messages"][3]["content"]]
        return _refused(self._reply_of(content), f"thinking.cache_control: {errors.EXTRA_INPUT}")

    def marked_deferred(self) -> Trial:
        lookup, spare = _OPENING["tools"]
        return _refused(_OPENING | {"tools": [lookup, spare | _MARKER]}, "cannot use prompt caching")

    def five_markers(self) -> Trial:
        system = [{"type": "text", "text": "Be brief."} | _MARKER] * 5
        return _refused(_OPENING | {"system": system}, "A maximum of 4 blocks with cache_control")

    def marker_order(self) -> Trial:
        text = {"type": "text", "text": "Be brief."}
        system = [text | _MARKER, text | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}]
        return _refused(_OPENING | {"system": system}, "must not come after a ttl='5m' cache_control block")

    def call_id(self) -> Trial:
        request = deepcopy(_OPENING)
        call, result = (request["messages"][index]["content"][0] for index in (1, 2))
        call["id"] = result["tool_use_id"] = "lookup.1"
        return _refused(request, "tool_use.id: String should match pattern")

    def all_deferred(self) -> Trial:
        tools = [tool | {"defer_loading": True} for tool in _OPENING["tools"]]
        return _refused(_OPENING | {"tools": tools}, "At least one tool must have defer_loading=false")

    def blank_system_message(self) -> Trial:
        return _refused(with_messages(_OPENING, instruction(" ")), "must contain non-whitespace text")

    def misplaced_run(self) -> Trial:
        return _refused(self._inserted(4, _BRIEF, _BRIEF), "messages.4: role 'system' must follow")

    def undeclared_tool(self) -> Trial:
        request = with_messages(_OPENING, instruction([tool_removal("absent")]))
        return _refused(request, "references unknown tool 'absent'")

    def user_tool_change(self) -> Trial:
        request = with_messages(_OPENING, {"role": "user", "content": [tool_removal("lookup")]})
        return _refused(request, "blocks are only permitted within role")

    def clear_thinking_first(self) -> Trial:
        request = _editing("clear_tool_uses_20250919", "clear_thinking_20251015")
        return _refused(request, "must be the first strategy")

    def unsigned_summary(self) -> Trial:
        summary = {"role": "assistant", "content": [{"type": "compaction", "content": "So far."}]}
        return _refused(
            asking({"messages": [summary]}, 0), "requires its `signature`", (betas.COMPACT_ON_DEMAND,)
        )

    def compaction_beta(self) -> Trial:
        request = _OPENING | {"compaction": {"type": "summarize"}}
        return _refused(request, f"requires anthropic-beta: {betas.COMPACT_ON_DEMAND}", ())

    def threshold_beta(self) -> Trial:
        return _refused(
            _editing("compact_20260112"), "Input tag 'compact_20260112'", (betas.CONTEXT_EDITING,)
        )

    def clearing_beta(self) -> Trial:
        return Trial(_editing("clear_tool_uses_20250919"), _ACCEPTED, betas=(betas.COMPACT_THRESHOLD,))

    def per_turn_control(self) -> Trial:
        return Trial(with_messages(_OPENING, effort("low")), _ACCEPTED, betas=(betas.PER_TURN_CONTROL,))

    def folded_sentence(self) -> Trial:
        request = self._with_system_messages(effort("medium"), instruction("Be long."), effort("high"))
        return Trial(request, "first at `messages.2.content.2`")

    def inserted_sentence(self) -> Trial:
        return Trial(self._inserted(1, _BRIEF), "content before this block that was not present")

    def effort_thinking_off(self) -> Trial:
        thinking = {"type": _THINKING_OFF[plain_id(self._prober.model)]}
        return Trial(with_messages(_OPENING, effort("low")) | {"thinking": thinking}, _ACCEPTED)

    def untyped_thinking(self) -> Trial:
        request = _OPENING | {"thinking": {"block_binding": {"prefix_mismatch_behavior": "error"}}}
        accepted = Models().find(self._prober.model).accepts_untyped_thinking()
        return Trial(request, _ACCEPTED) if accepted else _refused(request, "thinking")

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


def _thinking_in(content: list[JSON]) -> list[JSON]:
    return [block for block in content if block["type"] in THINKING_TYPES]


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

    for fact in (*FACTS, *MODEL_FACTS, *CONVERSE_FACTS):
        name = f"{fact.name} ({fact.label})"
        if fact.name in _NOT_PROBED:
            yield Check(name, Outcome.SKIPPED, _NOT_PROBED[fact.name])
        elif fact.name in _ONLY_ON and plain_id(prober.model) not in _ONLY_ON[fact.name]:
            yield Check(name, Outcome.SKIPPED, f"it needs --model {' or '.join(_ONLY_ON[fact.name])}")
        elif fact.label is not Label.DOCUMENTED:
            try:
                trial: Trial = getattr(experiments, fact.name.replace("-", "_"))()
                count = counting and trial.countable
                result = prober.send(trial.request, "error", count=count, betas=trial.betas)
            except (NoThinking, EndpointError) as why:
                yield Check(name, Outcome.UNKNOWN, str(why))
            else:
                yield _compared(name, fact.statement, trial, result)


def _compared(name: str, statement: str, trial: Trial, result: Result) -> Check:
    expected = trial.expected
    if expected in result.error if expected else not result.error:
        return Check(name, Outcome.PASS, "as in our table")
    about_thinking = any(text in result.error for text in (errors.BAD_SIGNATURE, errors.CANNOT_BE_MODIFIED))
    got = f"{result.status} {clip(result.error, 400)}".strip()
    # A trial that replays no thinking is about validation, so there any refusal is the answer.
    replays = any(_thinking_in(as_blocks(message["content"])) for message in trial.request["messages"])
    if replays and result.error and not about_thinking and expected in (_ACCEPTED, _MISMATCH):
        return Check(name, Outcome.UNKNOWN, f"refused for another reason: {got}")
    wanted = f"400 with {expected!r}" if expected else "200"
    return Check(
        name,
        Outcome.FAIL,
        f"expected {wanted}; got {got}",
        f"please report this. Our table says: {statement}",
    )
