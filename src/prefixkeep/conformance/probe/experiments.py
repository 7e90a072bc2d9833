"""One experiment for each rule that is only observed or assumed."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

from prefixkeep.conformance.checklist import Check, Grade
from prefixkeep.conformance.endpoint import EndpointError, HttpResult
from prefixkeep.conformance.probe.prober import (
    EACH_REQUEST,
    QUESTIONS,
    NoThinking,
    Probe,
    Prober,
    asking,
    user,
    with_messages,
)
from prefixkeep.rules.appends import effort, instruction
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.evidence import CONVERSE_FACTS, FACTS, MODEL_FACTS, Label
from prefixkeep.rules.models import Models, plain_id
from prefixkeep.rules.tools import tool_addition, tool_removal
from prefixkeep.support.text import clip
from prefixkeep.wire import betas, errors

_ANSWERED_REQUESTS = 10  # if the model thinks each time, and the endpoint can count tokens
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
_MARKER = {"cache_control": {"type": "ephemeral"}}
_BRIEF = instruction("Be brief.")
_BRIEF_TEXT = {"type": "text", "text": "Be brief."}
_SCHEMA = {"type": "object", "properties": {}}
_LOOKUP = {"name": "lookup", "description": "Look a word up.", "input_schema": _SCHEMA}
_SPARE = {"name": "spare", "description": "Not needed.", "input_schema": _SCHEMA, "defer_loading": True}
_BARE_CALL = {"type": "tool_use", "id": "toolu_probe1", "name": "lookup", "input": {}}
_CALL = _BARE_CALL | {"caller": {"type": "direct"}}
_RESULT = {"type": "tool_result", "tool_use_id": "toolu_probe1", "content": "Nothing found."}
# A made-up tool round stands before the first block, so that there is something to vary.
_OPENING: JSON = {
    "system": "You solve puzzles.",
    "tools": [_LOOKUP, _SPARE],
    "tool_choice": {"type": "none"},
    "messages": [
        user({"type": "text", "text": "Look it up."}, {"type": "text", "text": "Then go on."}),
        {"role": "assistant", "content": [_CALL]},
        user(_RESULT, {"type": "text", "text": QUESTIONS[0]}),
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


def _changed(request: JSON, path: str, value: object) -> JSON:
    """Returns a copy that has this value at a path such as `messages.0.content`."""
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    place: Any
    place = request = deepcopy(request)
    for step in steps:
        place = place[step]
    place[last] = value
    return request


def _spliced(request: JSON, start: int, end: int, *new: JSON) -> JSON:
    messages = request["messages"]
    return request | {"messages": [*messages[:start], *new, *messages[end:]]}


def _with_call_id(request: JSON, call_id: str) -> JSON:
    request = _changed(request, "messages.1.content.0.id", call_id)
    return _changed(request, "messages.2.content.0.tool_use_id", call_id)


def _editing(*kinds: str) -> JSON:
    return _OPENING | {"context_management": {"edits": [{"type": kind} for kind in kinds]}}


_HOUR_MARKER = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
_UNSIGNED_SUMMARY = {"role": "assistant", "content": [{"type": "compaction", "content": "So far."}]}
# By rule, the trials that need no reply from the model.
_FIXED = {
    "open-round": Trial(_spliced(_OPENING, 2, 3, user(_RESULT)), _ACCEPTED, countable=False),
    "empty-text": Trial(_OPENING | {"messages": [user({"type": "text", "text": ""})]}, "must be non-empty"),
    "marked-deferred": _refused(_changed(_OPENING, "tools.1", _SPARE | _MARKER), "cannot use prompt caching"),
    "five-markers": _refused(
        _OPENING | {"system": [_BRIEF_TEXT | _MARKER] * 5}, "A maximum of 4 blocks with cache_control"
    ),
    "marker-order": _refused(
        _OPENING | {"system": [_BRIEF_TEXT | _MARKER, _BRIEF_TEXT | _HOUR_MARKER]},
        "must not come after a ttl='5m' cache_control block",
    ),
    "call-id": _refused(_with_call_id(_OPENING, "lookup.1"), "tool_use.id: String should match pattern"),
    "all-deferred": _refused(
        _changed(_OPENING, "tools.0.defer_loading", True), "At least one tool must have defer_loading=false"
    ),
    "blank-system-message": _refused(
        with_messages(_OPENING, instruction(" ")), "must contain non-whitespace text"
    ),
    "undeclared-tool": _refused(
        with_messages(_OPENING, instruction([tool_removal("absent")])), "references unknown tool 'absent'"
    ),
    "user-tool-change": _refused(
        with_messages(_OPENING, user(tool_removal("lookup"))), "blocks are only permitted within role"
    ),
    "clear-thinking-first": _refused(
        _editing("clear_tool_uses_20250919", "clear_thinking_20251015"), "must be the first strategy"
    ),
    "unsigned-summary": _refused(
        asking({"messages": [_UNSIGNED_SUMMARY]}, 0), "requires its `signature`", (betas.COMPACT_ON_DEMAND,)
    ),
    "compaction-beta": _refused(
        _OPENING | {"compaction": {"type": "summarize"}},
        f"requires anthropic-beta: {betas.COMPACT_ON_DEMAND}",
        (),
    ),
    "threshold-beta": _refused(
        _editing("compact_20260112"), "Input tag 'compact_20260112'", (betas.CONTEXT_EDITING,)
    ),
    "clearing-beta": Trial(_editing("clear_tool_uses_20250919"), _ACCEPTED, betas=(betas.COMPACT_THRESHOLD,)),
    "per-turn-control": Trial(
        with_messages(_OPENING, effort("low")), _ACCEPTED, betas=(betas.PER_TURN_CONTROL,)
    ),
}


class _Experiments:
    """Makes the trials that depend on the model. Each public method is named after its rule."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober

    @cached_property
    def _one(self) -> JSON:
        """Returns a request whose message 3 is a reply with thinking. `_two` has another as message 5."""
        return asking(self._prober.turn(_OPENING), 1)

    @cached_property
    def _two(self) -> JSON:
        return asking(self._prober.turn(self._one), 2)

    @cached_property
    def _with_efforts(self) -> JSON:
        """Returns a request whose messages 3 to 5 are an effort, a text and an effort."""
        return self._behind(effort("medium"), _BRIEF, effort("high"))

    def _with_system_messages(self, *new: JSON) -> JSON:
        return _spliced(self._with_efforts, 3, 6, *new)

    def _reply_of(self, content: list[JSON]) -> JSON:
        return _changed(self._one, "messages.3.content", content)

    def _with_call(self, call: JSON) -> JSON:
        return _changed(self._one, "messages.1.content.0", call)

    def _behind(self, *system_messages: JSON) -> JSON:
        return asking(self._prober.turn(with_messages(_OPENING, *system_messages)), 1)

    def control(self) -> Trial:
        return Trial(self._one | {"system": "Changed."}, _MISMATCH)

    def thinking_text(self) -> Trial:
        request = deepcopy(self._one)
        block = next((b for b in request["messages"][3]["content"] if b.get("thinking")), None)
        if block is None:
            raise NoThinking
        block["thinking"] += " Edited."
        return Trial(request, _ACCEPTED, countable=False)

    def tools_sentence(self) -> Trial:
        return Trial(_changed(self._one, "tools.0.description", "Changed."), errors.TOOLS_DIFFER)

    def content_sentence(self) -> Trial:
        request = _changed(self._one, "messages.0.content.0.text", "Changed.")
        return Trial(request, errors.CONTENT_DIFFERS.format("messages.0.content.0"))

    def gap_sentence(self) -> Trial:
        three = asking(self._prober.turn(self._two), 0)
        return Trial(_without_thinking(three, 5), errors.PREDECESSOR_MISSING)

    def system_placement(self) -> Trial:
        request = _spliced(self._one, 4, 4, {"role": "system", "content": "Be brief."})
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
        request = self._reply_of(_thinking_in(self._one["messages"][3]["content"]))
        return _refused(_spliced(request, 4, 5), "The final block in an assistant message cannot be")

    def marked_thinking(self) -> Trial:
        content = [block | _MARKER for block in self._one["messages"][3]["content"]]
        return _refused(self._reply_of(content), f"thinking.cache_control: {errors.EXTRA_INPUT}")

    def misplaced_run(self) -> Trial:
        return _refused(_spliced(self._one, 4, 4, _BRIEF, _BRIEF), "messages.4: role 'system' must follow")

    def folded_sentence(self) -> Trial:
        request = self._with_system_messages(effort("medium"), instruction("Be long."), effort("high"))
        return Trial(request, "first at `messages.2.content.2`")

    def inserted_sentence(self) -> Trial:
        return Trial(_spliced(self._one, 1, 1, _BRIEF), "content before this block that was not present")

    def effort_thinking_off(self) -> Trial:
        thinking = {"type": _THINKING_OFF[plain_id(self._prober.model)]}
        return Trial(with_messages(_OPENING, effort("low")) | {"thinking": thinking}, _ACCEPTED)

    def untyped_thinking(self) -> Trial:
        request = _OPENING | {"thinking": {"block_binding": {"prefix_mismatch_behavior": "error"}}}
        accepted = Models().find(self._prober.model).accepts_untyped_thinking()
        return Trial(request, _ACCEPTED) if accepted else _refused(request, "thinking")

    def defaults(self) -> Trial:
        result = _RESULT | {"is_error": False, "cache_control": None}
        request = _changed(self._one, "messages.2.content.0", result)
        return Trial(_changed(request, "tools.0.type", "custom"), _ACCEPTED)

    def call_ids(self) -> Trial:
        return Trial(_with_call_id(self._one, "toolu_probe2"), _MISMATCH)

    def direct_caller(self) -> Trial:
        return Trial(self._with_call(_BARE_CALL), _ACCEPTED)

    def same_role(self) -> Trial:
        return Trial(_spliced(self._one, 0, 1, *map(user, _OPENING["messages"][0]["content"])), _ACCEPTED)

    def clear_at_never(self) -> Trial:
        request = self._behind({"role": "system", "content": "Be brief."})
        return Trial(_changed(request, "messages.3.clear_at", "never"), _ACCEPTED)

    def fallback_marker(self) -> Trial:
        marker = {
            "type": "fallback",
            "from": {"model": "claude-fable-5-1"},
            "to": {"model": "claude-opus-4-8"},
        }
        return Trial(_changed(self._one, "messages.1.content", [marker, _CALL]), _ACCEPTED)

    def null_in_input(self) -> Trial:
        return Trial(self._with_call(_CALL | {"input": {"word": None}}), _MISMATCH)

    def cache_control_in_input(self) -> Trial:
        return Trial(self._with_call(_CALL | {"input": _MARKER}), _MISMATCH)

    def oldest_restored(self) -> Trial:
        made_without = self._prober.turn(_without_thinking(self._two, 3))["messages"][-1]
        return Trial(asking(with_messages(self._two, made_without), 0), _MISMATCH)

    def survivor(self) -> Trial:
        edited = _changed(self._two, "messages.4.content", f"{QUESTIONS[1]} Thanks.")
        return Trial(_without_thinking(asking(self._prober.turn(edited, "drop_block"), 0), 5), _ACCEPTED)

    def late_reference(self) -> Trial:
        request = with_messages(self._one, {"role": "system", "content": [tool_addition("spare")]})
        return Trial(_changed(request, "tools.1.description", "Changed."), _ACCEPTED)

    def removal_refers(self) -> Trial:
        request = self._behind({"role": "system", "content": [tool_removal("spare")]})
        return Trial(_changed(request, "tools.1.description", "Changed."), _MISMATCH)


def _thinking_in(content: list[JSON]) -> list[JSON]:
    return [block for block in content if block["type"] in THINKING_TYPES]


def _without_thinking(request: JSON, index: int) -> JSON:
    kept = [block for block in request["messages"][index]["content"] if block["type"] not in THINKING_TYPES]
    return _changed(request, f"messages.{index}.content", kept)


def probe(model: str) -> Probe:
    sends = f"{_ANSWERED_REQUESTS} requests for {model}, {EACH_REQUEST}"
    return Probe(f"{sends}, and about 40 to be counted or refused, on made-up puzzles", _try_rules)


def _try_rules(prober: Prober) -> Iterator[Check]:
    experiments = _Experiments(prober)
    # Unless a plain edit is refused, an endpoint that accepts everything would confirm every harmless rule.
    try:
        control = experiments.control().request
    except NoThinking as why:
        yield Check("control", Grade.UNKNOWN, str(why))
        return
    counting = _MISMATCH in prober.send(control, "error", count=True).error
    if not counting and _MISMATCH not in prober.send(control, "error").error:
        evidence = "a changed system prompt was not refused, so no rule can be tried"
        yield Check("control", Grade.UNKNOWN, evidence)
        return
    how = " by token counting" if counting else ""
    yield Check("control", Grade.PASS, f"a changed system prompt is refused{how}")

    for fact in (*FACTS, *MODEL_FACTS, *CONVERSE_FACTS):
        name = f"{fact.name} ({fact.label})"
        if fact.name in _NOT_PROBED:
            yield Check(name, Grade.SKIPPED, _NOT_PROBED[fact.name])
        elif fact.name == "effort-thinking-off" and plain_id(prober.model) not in _THINKING_OFF:
            yield Check(name, Grade.SKIPPED, f"it needs --model {' or '.join(_THINKING_OFF)}")
        elif fact.label is not Label.DOCUMENTED:
            try:
                trial = _FIXED.get(fact.name) or getattr(experiments, fact.name.replace("-", "_"))()
                count = counting and trial.countable
                result = prober.send(trial.request, "error", count=count, betas=trial.betas)
            except (NoThinking, EndpointError) as why:
                yield Check(name, Grade.UNKNOWN, str(why))
            else:
                yield _compared(name, fact.statement, trial, result)


def _compared(name: str, statement: str, trial: Trial, result: HttpResult) -> Check:
    expected = trial.expected
    if expected in result.error if expected else not result.error:
        return Check(name, Grade.PASS, "as in our table")
    about_thinking = any(text in result.error for text in (errors.BAD_SIGNATURE, errors.CANNOT_BE_MODIFIED))
    got = f"{result.status} {clip(result.error, 400)}".strip()
    # A trial that replays no thinking is about validation, so there any refusal is the answer.
    replays = any(_thinking_in(as_blocks(message["content"])) for message in trial.request["messages"])
    if replays and result.error and not about_thinking and expected in (_ACCEPTED, _MISMATCH):
        return Check(name, Grade.UNKNOWN, f"refused for another reason: {got}")
    wanted = f"400 with {expected!r}" if expected else "200"
    fix = f"please report this. Our table says: {statement}"
    return Check(name, Grade.FAIL, f"expected {wanted}; got {got}", fix)
