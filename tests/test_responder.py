"""Replies that really drive an agent."""

import json
from decimal import Decimal

import anthropic
import jsonschema
import pytest
from helpers import MODEL, Chat, sdk, tool, user
from pydantic import BaseModel, Field

NODE = {
    "type": "object",
    "properties": {
        "kids": {"type": "array", "items": {"$ref": "#/$defs/node"}},
        "next": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]},
    },
    "required": ["kids", "next"],
}
VALUES = [
    {"$ref": "#/$defs/node"},
    {"anyOf": [{"type": "null"}, {"type": "integer", "minimum": 90, "maximum": 91}]},
    {
        "allOf": [
            {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]},
            {"required": ["b"]},
        ]
    },
    {"oneOf": [{"const": "x"}, {"enum": [1, 2]}]},
    {"type": ["string", "null"], "minLength": 30, "maxLength": 31},
    {"type": "string", "maxLength": 2},
    {"type": "string", "pattern": r"^[A-Z]{3}-\d{2,4}(x|y)$"},
    {"type": "string", "pattern": "^[a-z_]+$", "maxLength": 4},
    {"type": "string", "pattern": "^[0-9a-f]*$", "minLength": 64, "maxLength": 64},
    *({"type": "string", "format": name} for name in ("date", "date-time", "email", "uuid", "ipv4", "uri")),
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.01},
    {"type": "integer", "maximum": -5, "multipleOf": 7},
    {"type": "array", "items": {"enum": ["a", "b", "c"]}, "minItems": 3, "uniqueItems": True},
    {"type": "array", "prefixItems": [{"type": "boolean"}, {"type": "number"}], "maxItems": 2},
    {"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 2},
]


def calls(chat):
    blocks = [block for m in chat.messages if m["role"] == "assistant" for block in m["content"]]
    return [block for block in blocks if block["type"] == "tool_use"]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: json.dumps(value)[:50])
def test_arguments_satisfy_the_schema(emulate, value):
    schema = {"type": "object", "properties": {"v": value}, "required": ["v"], "$defs": {"node": NODE}}
    chat = Chat(emulate(tool_rounds=6), tools=[{"name": "t", "input_schema": schema}])
    chat.turn("Go.")
    assert len(calls(chat)) == 6
    for call in calls(chat):
        jsonschema.validate(call["input"], schema, format_checker=jsonschema.FormatChecker())


def test_the_default_reply_rotates_through_the_tools_for_two_rounds(emulator):
    chat = Chat(emulator, tools=[tool("a"), tool("b"), tool("c")])
    answers = {chat.turn("Go.").content[-1].text for _ in range(2)}
    assert [block["type"] for block in chat.messages[1]["content"]] == ["thinking", "text", "tool_use"]
    assert [call["name"] for call in calls(chat)] == ["a", "b", "c", "a"]
    assert len(answers) == 2


def test_rounds_are_counted_by_id_when_the_history_hides_them(emulate):
    chat = Chat(emulate(keep_going=True, tool_rounds=4), messages=[user("Go.")])
    for _ in range(4):
        assert chat.step().stop_reason == "tool_use"
        chat.answer_calls()
        chat.messages[:-2] = [user("Summary.")]
    assert chat.step().stop_reason == "end_turn"


def test_tool_choice_output_format_and_side_requests(emulator):
    chat = Chat(emulator, model="claude-haiku-5-5", messages=[user("Go.")])
    assert chat.ask(tool_choice={"type": "tool", "name": "trains"}).content[-1].name == "trains"
    assert chat.ask(tool_choice={"type": "none"}).stop_reason == "end_turn"
    assert chat.ask(messages=[user("Summarize the conversation so far.")]).stop_reason == "end_turn"
    schema = tool("x")["input_schema"]
    reply = chat.turn(output_config={"format": {"type": "json_schema", "schema": schema}})
    jsonschema.validate(json.loads(reply.content[-1].text), schema)


def test_inflated_token_counts(emulate):
    usual, inflated = (Chat(emulate(token_scale=n), messages=[user("Go.")]).ask().usage for n in (1, 1000))
    assert inflated.input_tokens == 1000 * usual.input_tokens


def test_structured_output_keeps_the_bounds_that_the_sdk_moves_into_descriptions(emulator):
    class Answer(BaseModel):
        confidence: float = Field(ge=0, le=1, description="How sure.")
        code: str = Field(pattern=r"^[A-Z]{2,3}$")
        steps: list[int] = Field(min_length=3)
        price: Decimal

    for _ in range(10):
        reply = sdk(emulator).messages.parse(
            model=MODEL, max_tokens=99, messages=[user("Go.")], output_format=Answer
        )
        assert len(reply.parsed_output.steps) == 3


@anthropic.beta_tool
def weather(city: str) -> str:
    """Look up the weather."""
    return city


def runner(emulator, **options):
    request = {
        "model": MODEL,
        "max_tokens": 99,
        "messages": [user("Write a summary of the news.")],
        "tools": [weather],
    }
    return sdk(emulator).beta.messages.tool_runner(**request, max_iterations=20, **options)


def test_a_tool_loop_ends_although_every_round_is_compacted(emulate):
    emulator, reasons = emulate(token_scale=5000), []
    for message in (on_demand := runner(emulator, betas=["compact-2026-09-04"])):
        reasons.append(message.stop_reason)
        if message.stop_reason == "tool_use":
            on_demand.compact_before_next_turn()
    assert (reasons.count("tool_use"), reasons[-1]) == (2, "end_turn")

    edits = [{"type": "compact_20260112", "pause_after_compaction": True}]
    paused = runner(emulator, betas=["compact-2026-01-12"], context_management={"edits": edits})
    reasons = [message.stop_reason for message in paused]
    assert (reasons.count("tool_use"), reasons[-1]) == (2, "end_turn")


@pytest.mark.parametrize("options", [{}, {"thread": False}])
def test_the_tool_runner_resumes_a_paused_turn(emulate, options):
    emulator = emulate(script={"replies": [{"stop_reason": "pause_turn"}]})
    reasons = [message.stop_reason for message in runner(emulator, **options)]
    assert (reasons, emulator.report().verdict) == (
        ["pause_turn", "tool_use", "tool_use", "end_turn"],
        "pass",
    )


def test_a_tool_search_loads_deferred_tools(emulator):
    searcher = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    chat = Chat(emulator, tools=[searcher, tool("hidden", defer_loading=True)])
    chat.turn("Go.")
    assert ({call["name"] for call in calls(chat)}, emulator.report().verdict) == ({"hidden"}, "pass")


@pytest.mark.parametrize(
    "pattern",
    ["(a{60000}){60000}", "(a{99})(\\1{99})(\\2{99})(\\3{99})(\\4{99})", "^(a+)+$", "(" * 500 + ")" * 500],
    ids=["repeats", "back-references", "backtracking", "nesting"],
)
def test_a_pattern_that_explodes_still_gets_a_reply(emulator, pattern):
    value = {"type": "string", "pattern": pattern, "description": f"One of {'a' * 60}b, c."}
    schema = {"type": "object", "properties": {"name": value}, "required": ["name"]}
    reply = Chat(emulator, tools=[{"name": "t", "input_schema": schema}]).ask(messages=[user("Go.")])
    assert len(reply.content[-1].input["name"]) < 100
