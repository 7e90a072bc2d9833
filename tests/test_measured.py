"""What others have measured on the live API, and the limits that its documentation gives."""

from copy import deepcopy

import anthropic
import pytest
from helpers import (
    BY_REFERENCE,
    COMPACT,
    CONTROLS,
    EFFORT,
    INLINE,
    MISMATCH,
    Chat,
    agreed_report,
    as_message,
    behavior,
    lines,
    post,
    rules,
    strip_thinking,
    text,
    tool,
    user,
)
from judging import assistant, call, result, system, tool_addition, tool_removal

EDITING, THRESHOLD = "context-management-2025-06-27", "compact-2026-01-12"
PER_TURN = "per-turn-control-2026-07-01"
MARKER = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
LATE_HOUR = "cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m'"
CLEAR_TOOLS, CLEAR_THINKING = {"type": "clear_tool_uses_20250919"}, {"type": "clear_thinking_20251015"}
UNTYPED = {"block_binding": {"prefix_mismatch_behavior": "error"}}
SUMMARY = {"type": "compaction", "content": "So far."}
GO = user("Go.")


def effort(level, *content):
    return system(*content, output_config={"effort": level})


def attribution(value):
    return text(f"x-anthropic-billing-header: cc_version=1.0; cch={value};")


def edits(*strategies):
    return {"context_management": {"edits": list(strategies)}}


def talk(emulator, *opening, **request):
    """One answered turn, and the next question."""
    chat = Chat(emulator, **{"tools": [], "betas": [CONTROLS, EFFORT]} | request)
    chat.turn(*opening)
    chat.messages.append(user("More."))
    return chat


def on_bedrock(emulator, model, **request):
    client = anthropic.AnthropicBedrock(
        base_url=emulator.url, aws_access_key="AKIDTEST", aws_secret_key="x", aws_region="us-east-1"
    )
    return Chat(emulator, client, model=f"global.anthropic.claude-{model}", tools=[], **request)


@pytest.mark.parametrize("strict", [False, True])
def test_a_leading_attribution_block_is_no_part_of_the_prompt(emulate, strict):
    emulator, prompt = emulate(strict=strict), text("Plan trips.")
    chat = talk(emulator, GO, system=[attribution(1), prompt])
    assert chat.dropped(system=[attribution(2), prompt]) == chat.dropped(system=[prompt]) == []
    assert agreed_report(emulator)["verdict"] == "pass"
    assert chat.dropped(system=[prompt, attribution(1)]) == [1]
    assert chat.dropped(system=[attribution(1), attribution(1), prompt]) == [1]


def test_an_edit_behind_the_attribution_block_is_shown_without_it(emulator):
    talk(emulator, GO, system=[attribution(1), text("Old.")]).refusal(system=[attribution(2), text("New.")])
    [finding] = agreed_report(emulator)["findings"]
    assert (finding["rule"], finding["before"], finding["after"]) == ("system-changed", "Old.", "New.")


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-fable-5-1"])
@pytest.mark.parametrize(
    ("then", "now"),
    [
        ([effort("low")], [effort("max")]),
        ([effort("low", "Be brief.")], [effort("max", "Be brief.")]),
        ([system("Be brief."), effort("low")], [system("Be brief.")]),
        ([system("Be brief."), effort("low"), effort("max")], [system("Be brief."), effort("max")]),
        ([system("Be brief."), effort("low")], [effort("low", "Be brief.")]),
    ],
)
def test_effort_is_an_edit_only_when_strict(emulate, model, then, now):
    emulator = emulate()
    chat = talk(emulator, GO, *then, model=model)
    chat.messages[1:-2] = now
    assert chat.dropped() == []
    assert agreed_report(emulator)["verdict"] == "pass"
    assert MISMATCH in Chat(emulate(strict=True), **chat.request).refusal()["message"]


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ([effort("low")], []),
        ([effort("low"), system("Be brief.")], [system("Be brief.")]),
        ([effort("low", "Be brief.")], [effort("low", "Be long.")]),
    ],
)
def test_other_changes_to_effort_messages_are_edits(emulator, then, now):
    chat = talk(emulator, GO, *then)
    chat.messages[1:-2] = now
    assert MISMATCH in chat.refusal()["message"]


def test_strict_signs_what_the_default_signs(emulate):
    opening = {"system": [attribution(1)], "messages": [GO, system("Be brief."), effort("low")]}
    replies = [Chat(emulate(strict=strict), betas=[EFFORT], **opening).ask() for strict in (False, True)]
    assert replies[0].content[0].signature == replies[1].content[0].signature


UNDOCUMENTED = {
    "the other effort beta": {"messages": [GO, effort("low")], "betas": [PER_TURN]},
    "no thinking type on Fable": {"thinking": UNTYPED},
    "no thinking type on Opus": {"thinking": UNTYPED, "model": "claude-opus-5-5"},
    "effort between tools": {
        "model": "claude-sonnet-5-5",
        "thinking": {"type": "between_tools"},
        "messages": [GO, effort("low")],
    },
    "effort without thinking": {
        "model": "claude-haiku-5-5",
        "thinking": {"type": "disabled"},
        "messages": [GO, effort("low")],
    },
    "clearing under the compaction beta": {"betas": [THRESHOLD], **edits(CLEAR_TOOLS)},
    "a system message on Sonnet 5": {"model": "claude-sonnet-5", "messages": [GO, system("Be brief.")]},
}


@pytest.mark.parametrize("name", UNDOCUMENTED)
def test_accepted_unless_strict(emulate, name):
    request = {"messages": [GO], "betas": [CONTROLS, EFFORT]} | UNDOCUMENTED[name]
    assert Chat(emulate(), **request).ask().content
    assert Chat(emulate(strict=True), **request).refusal()["status"] == 400


def test_invoke_model_compacts_on_demand_unless_strict(emulate):
    chat = on_bedrock(emulate(), "opus-5-5", betas=[CONTROLS, COMPACT])
    chat.turn(GO)
    chat.messages[:] = [as_message(chat.ask(compaction={"type": "summarize"}))]
    assert chat.turn("More.").stop_reason == "end_turn"
    strict = on_bedrock(emulate(strict=True), "opus-5-5", betas=[COMPACT], messages=[GO])
    assert "not available on Amazon Bedrock" in strict.refusal(compaction={"type": "summarize"})["message"]


@pytest.mark.parametrize("model", ["opus-5", "sonnet-5-5", "haiku-5-5"])
def test_bedrock_offers_effort_messages_to_fewer_models(emulator, model):
    request = {"messages": [GO, effort("low")], "betas": [EFFORT]}
    assert "supports per-turn effort" in on_bedrock(emulator, model, **request).refusal()["message"]
    assert on_bedrock(emulator, "opus-5-5", **request).ask().content


def test_mythos_5_1_runs_no_check_on_bedrock(emulate):
    emulator = emulate()
    chat = on_bedrock(emulator, "mythos-5-1")
    chat.turn(GO)
    assert chat.turn("More.", system="Changed.", thinking=behavior("error")).input_transformations == []
    assert rules(agreed_report(emulator)) == []
    assert MISMATCH in talk(emulate(), GO, model="claude-mythos-5-1").refusal(system="Changed.")["message"]


def defining(*definitions):
    return {"messages": [GO, system(*(tool_addition("", each) for each in definitions))]}


def answering(blocks, *answer):
    return {"messages": [GO, assistant(*blocks), user(list(answer))]}


PROGRAMMATIC = call(caller={"type": "code_execution_20260120", "tool_id": "srvtoolu_1"})
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
REFUSED = {
    "messages.1: system text blocks must contain non-whitespace text": {"messages": [GO, system(" \n")]},
    "messages.2: role 'system' must follow a 'user' message": {
        "messages": [GO, assistant("Hi."), system("A."), system("B."), GO]
    },
    "messages.0: use the top-level 'system' parameter": {"messages": [system("A."), system("B."), GO]},
    "messages.2: role 'system' must follow a 'user' message or": {
        "messages": [GO, assistant("Hi."), system("A."), system("B."), system("C.")]
    },
    "messages.2: role 'system' must precede an 'assistant' message": {
        "messages": [GO, system("A."), system("B."), GO]
    },
    "`clear_thinking_20251015` must be the first strategy in `context_management.edits` when provided": {
        "betas": [EDITING],
        **edits(CLEAR_TOOLS, CLEAR_THINKING),
    },
    "messages.1.content.0: tool_addition/tool_removal references unknown tool 'hotels'": {
        "messages": [GO, system(tool_removal("hotels"))]
    },
    "tool_addition/tool_removal is not supported on this model": {
        "model": "claude-sonnet-5",
        "messages": [GO, system(tool_removal("weather"))],
    },
    "tool_addition/tool_removal requires a model that supports mid-conversation system content": {
        "model": "claude-haiku-4-5",
        "messages": [GO, system(tool_removal("weather"))],
    },
    "messages.0.content: 'tool_addition'/'tool_removal' blocks are only permitted within role: \"system\" "
    "messages": {"messages": [user([tool_removal("weather")])]},
    "messages.0.content.0: a `compaction` block with `content` requires its `signature`": {
        "betas": [COMPACT],
        "messages": [assistant(SUMMARY), GO],
    },
    "compaction: this parameter requires anthropic-beta: compact-2026-09-04": {
        "compaction": {"type": "summarize"}
    },
    "`signature` requires anthropic-beta: compact-2026-09-04": {
        "messages": [assistant(SUMMARY | {"signature": "x"}), GO]
    },
    "Input tag 'compaction'": {"messages": [assistant(SUMMARY), GO]},
    "Input tag 'compact_20260112'": {"betas": [EDITING], **edits({"type": "compact_20260112"})},
    "thinking.type: Field required": {"model": "claude-sonnet-5-5", "thinking": UNTYPED},
    "All tools cannot be deferred": {"tools": [tool("weather", defer_loading=True)]},
    "Tool 'late' cannot have both defer_loading=true and cache_control set": {
        "tools": [tool("weather"), tool("late", defer_loading=True, **MARKER)]
    },
    "Tool 'inline' cannot have both": defining(tool("inline", defer_loading=True, **MARKER)),
    "on the block or on its definition, not both": {
        "messages": [GO, system(tool_addition("", tool("inline", **MARKER)) | MARKER)]
    },
    "A maximum of 4 blocks with cache_control may be provided. Found 5.": {
        "system": [text("Plan trips.") | MARKER],
        "tools": [tool("weather", **MARKER)],
        **answering([call(**MARKER)], result([text("Sunny.") | MARKER])),
        **MARKER,
    },
    f"system.0.{LATE_HOUR}": {"tools": [tool("weather", **MARKER)], "system": [text("Plan.") | HOUR]},
    f"messages.0.content.1.{LATE_HOUR}": {"messages": [user([text("Go.") | MARKER, text("On.") | HOUR])]},
    f"messages.2.content.0.{LATE_HOUR}": answering([call()], result([text("Sunny.") | MARKER]) | HOUR),
    LATE_HOUR: {"system": [text("Plan.") | MARKER], **HOUR},
    **{
        f"messages.1.content.{len(before)}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'": (
            answering([*before, call() | {"id": name}], result() | {"tool_use_id": name})
        )
        for before, name in (([], "functions.weather:0"), ([text("Well.")], "call_1\n"))
    },
    "only tool_result blocks are allowed": answering([PROGRAMMATIC], result(), text("Also this.")),
    "`srvtoolu_1` was found without a corresponding": answering([SEARCH, call()], result(), text("And.")),
    "cannot be defined in `messages`": defining({"type": "computer_20251124", "name": "computer"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(emulator, message):
    refusal = Chat(emulator, messages=[GO], betas=[CONTROLS, INLINE]).refusal(**REFUSED[message])
    assert (refusal["status"], message in refusal["message"]) == (400, True), refusal
    if "'" not in message and "srvtoolu" not in message:  # a capture keeps all but names and ids
        assert message in lines(emulator.record)[0]["response"]["error"]["message"]


@pytest.mark.parametrize(
    "changes",
    [
        answering([PROGRAMMATIC], result()),
        answering([call()], result(), text("Also this.")),
        {"messages": [user([text("Go.") | MARKER] * 4)], **MARKER},
        {"tools": [tool("weather", **HOUR)], "system": [text("Plan.") | HOUR], "messages": [GO], **MARKER},
        answering([call(**HOUR)], result([text("Sunny.") | MARKER])),
        answering([call(input=MARKER)], result(), *[text("Go.") | MARKER] * 4),
        {"messages": [GO], "betas": [EDITING], **edits(CLEAR_THINKING, CLEAR_TOOLS)},
        {
            "tools": [{"type": "web_search_20250305", "name": "web_search"}],
            **defining({"type": "web_search_20260209", "name": "web_search"}),
        },
    ],
)
def test_their_neighbours_are_accepted(emulator, changes):
    assert Chat(emulator, betas=[INLINE]).ask(**changes).content


def test_a_definition_of_another_type_conflicts(emulator):
    refusal = Chat(emulator, betas=[INLINE]).refusal(**defining({"type": "bash_20250124", "name": "weather"}))
    assert refusal["details"]["error_code"] == "tool_name_conflict"


def many(count, **more):
    return [{"name": f"t{n}", "input_schema": {"type": "object"}} | more for n in range(count)]


@pytest.mark.parametrize(
    ("request_of", "most"),
    [
        (lambda n: {"tools": [tool("weather"), *many(n, defer_loading=True)], "messages": [GO]}, 10_000),
        (lambda n: defining(*many(n)), 10_000),
        (lambda n: defining(*many(n, description="x" * 1_100_000)), 3),
        (lambda n: {"tools": many(n, description="x" * 1_100_000), "messages": [GO]}, 3),
    ],
)
def test_the_tool_limits(emulate, request_of, most):
    def send(count):
        body = {"model": "claude-opus-5-5"} | request_of(count)
        return post(emulator.url, body, [INLINE], path="/v1/messages/count_tokens")

    emulator = emulate(record=None)
    assert send(most).status == 200
    assert send(most + 1).json()["error"]["details"]["error_code"] == "available_tools_limit_exceeded"


def test_only_the_last_message_cannot_end_in_thinking(emulator):
    chat = talk(emulator, GO)
    thinking, answer = chat.messages[1]["content"]
    refusal = chat.refusal(messages=[GO, assistant(thinking)])
    assert refusal["message"] == "messages.1: The final block in an assistant message cannot be `thinking`."
    assert chat.dropped(messages=[GO, assistant(thinking), user("More.")]) == []
    assert chat.dropped(messages=[GO, assistant(thinking), assistant(answer), user("More.")]) == []


def test_thinking_takes_no_cache_marker(emulator):
    chat = talk(emulator, GO)
    chat.messages[1]["content"][0] |= MARKER
    assert chat.refusal()["message"].endswith("thinking.cache_control: Extra inputs are not permitted")


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-opus-5"])
@pytest.mark.parametrize("retried", [False, True])
def test_blocks_of_two_replies_cannot_be_made_adjacent(emulate, model, retried):
    emulator = emulate(old_account=True)
    chat = talk(emulator, GO, model=model)
    second = as_message(chat.ask(messages=[GO]) if retried else chat.ask())["content"]
    refusal = chat.refusal(messages=[GO, assistant(chat.messages[1]["content"][0], *second), user("On.")])
    assert refusal["message"].startswith("messages.1.content.1: `thinking` or `redacted_thinking` blocks")
    assert "thinking-run-broken" in rules(agreed_report(emulator))


@pytest.mark.parametrize(
    ("change", "ending"),
    [
        (lambda m: m.pop(0), "missing from this request, starting at `messages.0.content.0`."),
        (lambda m: m.pop(1), "missing from this request, starting at `messages.0.content.0`."),
        (lambda m: m[1].update(content="Changed."), "was created, first at `messages.0.content.1`."),
        (lambda m: m[3].update(content="Changed."), "was created, first at `messages.2.content.0`."),
        (lambda m: m.__delitem__(slice(2, 4)), "missing from this request, starting at `messages.1`."),
    ],
)
def test_closing_sentences_count_folded_messages(emulator, change, ending):
    chat = talk(emulator, "One.", "Two.", assistant("Hi."), "Three.")
    change(chat.messages)
    assert chat.refusal()["message"].endswith(ending)


def test_the_closing_sentence_for_an_inserted_system_message(emulator):
    chat = talk(emulator, GO)
    chat.messages.insert(1, system("Be brief."))
    message = chat.refusal()["message"]
    assert message.startswith("messages.1.content.0: ")
    assert "content before this block that was not present" in message
    assert message.endswith("first at `messages.0.content.1`.")


def test_the_text_of_a_thinking_block_costs_nothing(emulator):
    chat = talk(emulator, GO, thinking={"type": "adaptive", "display": "summarized"})
    before = chat.ask().usage.input_tokens
    chat.messages[1]["content"][0]["thinking"] += " word" * 500
    assert chat.ask().usage.input_tokens == before


@pytest.mark.parametrize(("model", "billed"), [("claude-haiku-4-5", False), ("claude-opus-4-6", True)])
def test_who_bills_the_thinking_of_earlier_turns(emulator, model, billed):
    def cost():
        bare = deepcopy(chat.messages)
        strip_thinking(*bare)
        return chat.ask().usage.input_tokens - chat.ask(messages=bare).usage.input_tokens

    thinking = {"type": "adaptive"} if billed else {"type": "enabled", "budget_tokens": 1024}
    chat = Chat(emulator, model=model, messages=[GO], thinking=thinking)
    chat.step()
    chat.answer_calls()
    assert cost() > 0
    chat.turn()
    chat.messages.append(user("More."))
    assert (cost() > 0) is billed


def test_a_deferred_tool_binds_from_its_first_reference(emulator):
    tools = [tool("weather"), tool("late", defer_loading=True)]
    chat = talk(emulator, GO, tools=tools, tool_choice={"type": "none"}, betas=[CONTROLS, BY_REFERENCE])
    chat.turn(system(tool_addition("late")))
    chat.messages.append(user("On."))
    tools[1]["description"] = "Changed."
    assert chat.dropped() == [4]


def test_a_client_that_stores_no_caller_passes(emulator):
    chat = Chat(emulator, messages=[GO], thinking=behavior("error"))
    while chat.step().stop_reason == "tool_use":
        del chat.messages[-1]["content"][-1]["caller"]
        chat.answer_calls()
    assert agreed_report(emulator)["verdict"] == "pass"


def test_traffic_in_the_shape_of_the_claude_agent_sdk(emulator):
    """Several turns, a resume at another effort, and a rules file whose change arrives as user text."""
    chat = Chat(
        emulator,
        model="claude-opus-5-5",
        betas=[EDITING, BY_REFERENCE, PER_TURN, "thinking-display-updates-2026-08-18"],
        thinking={"type": "adaptive", "display": "updates"},
        **edits(CLEAR_THINKING | {"keep": "all"}),
    )
    turns = [
        [user([text("Rules: answer in English."), text("Go.")]), effort("medium", "You work in a folder.")],
        [user("More.")],
        [user([text("Rules, changed: answer in French."), text("Again.")]), effort("low")],
    ]
    for number, opening in enumerate(turns):
        chat.turn(*opening, system=[attribution(number), text("You write code.") | MARKER])
        chat.messages[1]["output_config"] = {"effort": "high"}
    assert {line["status"] for line in lines(emulator.record)} == {200}
    report = agreed_report(emulator)
    assert (report["verdict"], report["findings"]) == ("pass", [])
