"""The model of the prompt cache: in the emulator's `usage`, and against recordings of the real API."""

import json
import time
from itertools import pairwise

import pytest
from helpers import (
    BY_REFERENCE,
    CONTROLS,
    EFFORT,
    INLINE,
    MODEL,
    SHARED,
    Chat,
    behavior,
    post,
    sdk,
    text,
    tool,
    user,
)

from prefixkeep import Emulator
from prefixkeep.captures.reader import read_capture
from prefixkeep.history.cache import Layout, prompt_of
from prefixkeep.history.cache_forecast import forecast
from prefixkeep.history.parse import Parser
from prefixkeep.rules.models import Models
from prefixkeep.rules.prices import read_usage

MARKER = {"type": "ephemeral"}
HOUR = MARKER | {"ttl": "1h"}
LONG = "Plan the journey with care. " * 700  # about 4,900 tokens, which is above every minimum
EDITING = "context-management-2025-06-27"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
CITED = {
    "type": "document",
    "source": {"type": "text", "media_type": "text/plain", "data": "A leaflet."},
    "citations": {"enabled": True},
}


def marked(item, marker=MARKER):
    return item | {"cache_control": marker}


@pytest.fixture(scope="module")
def server():
    with Emulator(seed=1, keep_going=True) as emulator:
        yield emulator


@pytest.fixture
def start(server, request):
    """Starts a chat in an account of its own, with a breakpoint at the end of each level."""

    def start(**changes):
        fields = {
            "tools": [tool("weather"), marked(tool("trains", description=LONG))],
            "system": [marked(text(LONG))],
            "cache_control": MARKER,
        }
        return Chat(server, sdk(server, api_key=request.node.name), **fields | changes)

    return start


def cached(usage):
    return usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def survives(chat, change):
    """Holds a turn, makes the change, and says how far the next request is read from the cache."""
    before = cached(chat.turn("Go.").usage)
    chat.messages.append(user("More."))
    read = chat.ask(**change(chat) or {}).usage.cache_read_input_tokens
    if read == before:
        return "all"
    one_level = len(LONG) // 4
    assert read < before
    assert read % one_level < 400
    return ["nothing", "tools", "system"][read // one_level]


def fields(**changes):
    return lambda chat: changes


def with_tools(change):
    return lambda chat: {"tools": change(*chat.request["tools"])}


def appending(*messages, betas=()):
    return lambda chat: {"messages": [*chat.messages, *messages], "betas": [CONTROLS, *betas]}


def reverse_schema(first, last):
    return [first | {"input_schema": dict(reversed(first["input_schema"].items()))}, last]


def edit_opening(chat):
    chat.messages[0] = user("Go!")


def spell_opening_as_a_block(chat):
    chat.messages[0] = user([text("Go.")])


def system_message(content, **more):
    return {"role": "system", "content": content} | more


ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("boats")}}
REMOVAL = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "weather"}}
FORMAT = {"type": "json_schema", "schema": {"type": "object", "properties": {}}}
CLEARING = {"edits": [{"type": "clear_tool_uses_20250919"}]}
CHANGES = {
    "none": ("all", fields()),
    "model": ("nothing", fields(model="claude-fable-5-2")),
    "a tool's definition": ("nothing", with_tools(lambda a, b: [a | {"description": "New."}, b])),
    "the set of tools": ("nothing", with_tools(lambda a, b: [a, tool("boats"), b])),
    "the order of tools": ("nothing", with_tools(lambda a, b: [b, a])),
    "the order of a schema's keys": ("nothing", with_tools(reverse_schema)),
    "a deferred tool": ("all", with_tools(lambda a, b: [a, b, tool("boats", defer_loading=True)])),
    "system": ("tools", fields(system=[marked(text(LONG + "More."))])),
    "an attribution block": (
        "all",
        fields(system=[text("x-anthropic-billing-header: cch=1"), marked(text(LONG))]),
    ),
    "web search": (
        "tools",
        with_tools(lambda a, b: [{"type": "web_search_20250305", "name": "web_search"}, a, b]),
    ),
    "speed": ("tools", fields(extra_body={"speed": "fast"})),
    "citations": ("tools", appending(user([CITED]))),
    "tool_choice": ("system", fields(tool_choice={"type": "none"})),
    "parallel calls": ("system", fields(tool_choice={"type": "auto", "disable_parallel_tool_use": True})),
    "an image": ("system", appending(user([IMAGE]))),
    "effort": ("system", fields(output_config={"effort": "low"})),
    "defaults": (
        "all",
        fields(thinking={"type": "adaptive"}, output_config={"effort": "high"}, tool_choice={"type": "auto"}),
    ),
    "the output's format": ("tools", fields(output_config={"format": FORMAT})),
    "betas": ("system", fields(betas=[CONTROLS, EDITING])),
    "an earlier message": ("system", edit_opening),
    "a string as a block": ("all", spell_opening_as_a_block),
    "moved markers": ("all", fields(system=LONG)),
    "a system message": ("all", appending(system_message("Be brief."))),
    "a tool's addition": ("all", appending(system_message([ADDITION]), betas=[INLINE])),
    "a tool's removal": ("all", appending(system_message([REMOVAL]), betas=[BY_REFERENCE])),
    "an effort message": (
        "all",
        appending(system_message([], output_config={"effort": "low"}), betas=[EFFORT]),
    ),
    "max_tokens": ("all", fields(max_tokens=2000)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_what_a_change_leaves_of_the_cache(start, name):
    expected, change = CHANGES[name]
    assert survives(start(), change) == expected


def enabled(budget):
    return {"type": "enabled", "budget_tokens": budget}


@pytest.mark.parametrize(
    ("first", "change", "expected"),
    [
        ({"model": "claude-opus-4-8"}, fields(thinking={"type": "adaptive"}), "system"),
        ({"model": "claude-opus-5"}, fields(thinking={"type": "disabled"}), "nothing"),
        ({"model": "claude-opus-5"}, fields(output_config={"effort": "low"}), "nothing"),
        (
            {"model": "claude-opus-4-6", "thinking": enabled(1024), "max_tokens": 4000},
            fields(thinking=enabled(2048)),
            "system",
        ),
        ({"betas": [EDITING]}, fields(context_management=CLEARING), "system"),
        (
            {"tools": []},
            appending(system_message([ADDITION]), betas=[INLINE]),
            "nothing",
        ),
    ],
)
def test_changes_that_depend_on_how_it_began(start, first, change, expected):
    assert survives(start(**first), change) == expected


def test_temperature_does_not_count(server):
    body = {"model": "claude-opus-4-6", "max_tokens": 9, "messages": [user([marked(text(LONG))])]}
    usages = [post(server.url, body | {"temperature": each}).json()["usage"] for each in (0, 1)]
    assert usages[1]["cache_read_input_tokens"] == usages[0]["cache_creation_input_tokens"] > 0


def test_the_order_of_a_calls_input_counts(start):
    def ask(arguments):
        call = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": arguments}
        result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": LONG}
        messages = [user("Go."), {"role": "assistant", "content": [call]}, user([result])]
        return start().ask(messages=messages).usage.cache_creation_input_tokens

    assert ask({"a": 1, "b": 2}) > ask({"b": 2, "a": 1}) > ask({"a": 1, "b": 2}) == 0


def test_what_the_api_takes_out_spoils_the_cache_from_that_block(start):
    def second_turn(chat, **changes):
        """Returns what is read, beyond the opening's entry."""
        chat.messages.append(user(chat.request["model"] + str(changes)))
        opening = cached(chat.step().usage)
        chat.answer_calls()
        assert chat.turn().usage.cache_read_input_tokens > opening
        chat.messages.append(user("More."))
        return chat.ask(**changes).usage.cache_read_input_tokens - opening

    thinking = {"thinking": enabled(1024), "max_tokens": 4000}
    assert second_turn(start(model="claude-opus-4-6", **thinking)) > 0
    assert second_turn(start(model="claude-haiku-4-5", **thinking)) == 0

    def clearing(trigger):
        edit = {"trigger": {"type": "tool_uses", "value": trigger}, "keep": {"type": "tool_uses", "value": 1}}
        return start(betas=[EDITING], context_management={"edits": [CLEARING["edits"][0] | edit]})

    for trigger, is_read in ((9, True), (2, False)):
        chat = clearing(trigger)
        chat.turn("Go.")
        chat.messages.append(user("More."))
        before = cached(chat.step().usage)
        chat.answer_calls()
        assert (chat.ask().usage.cache_read_input_tokens == before) is is_read


def test_a_dropped_block_spoils_the_cache_once(start):
    chat = start(thinking=behavior("drop_block"))
    chat.turn("Go.")
    chat.messages.append(user("More."))
    chat.request["system"] = [marked(text(LONG + "More."))]
    let_through = cached(chat.ask(thinking={"type": "adaptive"}).usage)
    dropped = chat.step().usage
    assert dropped.cache_read_input_tokens < cached(dropped) < let_through
    chat.answer_calls()
    assert chat.ask().usage.cache_read_input_tokens == cached(dropped)


@pytest.mark.parametrize("question", ["Go.", "Edited."])
def test_each_dropped_copy_of_a_turn_counts_as_if_it_was_not_sent(start, question):
    chat = start(thinking=behavior("drop_block"), tools=[])
    chat.turn("Go.")
    turn = chat.messages[-1]
    bare = turn | {"content": [block for block in turn["content"] if block["type"] == "text"]}

    def tokens(first, others):
        messages = [user(question), first, *[user("More."), others] * 4, user("Last.")]
        usage = chat.ask(messages=messages).usage
        return usage.input_tokens + cached(usage)

    assert tokens(turn, turn) == tokens(turn if question == "Go." else bare, bare)


def test_the_three_counts_add_up_to_the_whole_input_also_in_a_stream(start):
    chat = start(system=[marked(text(LONG), HOUR)], tools=[], messages=[user(LONG)])
    request = {name: value for name, value in chat.request.items() if name != "max_tokens"}
    whole = chat.client.beta.messages.count_tokens(**request).input_tokens
    first = next(iter(chat.ask(stream=True))).message.usage
    assert (first.cache_read_input_tokens, first.input_tokens + cached(first)) == (0, whole)
    split = first.cache_creation
    assert split.ephemeral_1h_input_tokens == pytest.approx(whole / 2, rel=0.01)
    assert split.ephemeral_1h_input_tokens + split.ephemeral_5m_input_tokens == cached(first)
    with chat.client.beta.messages.stream(**chat.request) as stream:
        second = stream.get_final_message().usage
    assert (second.cache_read_input_tokens, second.cache_creation_input_tokens) == (cached(first), 0)


def test_nothing_is_cached_without_a_marker_under_the_minimum_or_for_another_account(server, start):
    def read_again(**changes):
        chat = start(tools=[], messages=[user("Go.")], **changes)
        chat.ask()
        return cached(chat.ask().usage)

    assert read_again(system=LONG, cache_control=None) == 0
    assert read_again(system=LONG[:4000]) > 0
    assert read_again(system=LONG[:4000], model="claude-opus-4-7") == 0
    other = Chat(server, system=LONG[:4000], tools=[], cache_control=MARKER, messages=[user("Go.")])
    assert other.ask().usage.cache_read_input_tokens == 0


@pytest.mark.parametrize(
    ("marker", "waits", "is_read"),
    [(MARKER, [290, 290], True), (MARKER, [310], False), (HOUR, [3500], True), (HOUR, [3700], False)],
)
def test_an_entry_lives_from_its_last_use(start, monkeypatch, marker, waits, is_read):
    chat, now = start(tools=[], system=LONG, cache_control=marker, messages=[user("Go.")]), time.time()
    for wait in (0, *waits):
        now += wait
        monkeypatch.setattr(time, "time", lambda now=now: now)
        usage = chat.ask().usage
    assert bool(usage.cache_read_input_tokens) is is_read


def test_a_five_minute_hit_does_not_count_before_a_one_hour_miss(start):
    chat = start(tools=[], system=LONG, messages=[user("Go.")])
    chat.ask()
    assert (
        chat.ask(
            messages=[
                user([text("Go."), text("On.")]),
            ],
            cache_control=HOUR,
        ).usage.cache_read_input_tokens
        == 0
    )


@pytest.mark.parametrize(
    ("path", "added", "is_read"),
    [
        ("/v1/messages", 19, True),
        ("/v1/messages", 20, False),
        (f"/model/anthropic.{MODEL}/invoke", 21, True),
        (f"/model/anthropic.{MODEL}/invoke", 22, False),
    ],
)
def test_the_lookback(server, path, added, is_read):
    envelope = {"model": MODEL} if "v1" in path else {"anthropic_version": "bedrock-2023-05-31"}
    for count in (0, added):
        *blocks, last = [text(f"{LONG} {added}"), *[text("More.")] * count]
        body = envelope | {"max_tokens": 9, "messages": [user([*blocks, marked(last)])]}
        usage = post(server.url, body, path=path).json()["usage"]
    assert bool(usage["cache_read_input_tokens"]) is is_read


def test_a_run_of_calls_or_of_results_is_one_position(start):
    chat = start(messages=[user("Go.")])
    before = cached(chat.ask().usage)
    calls = [{"type": "tool_use", "id": f"toolu_{n}", "name": "weather", "input": {}} for n in range(30)]
    chat.messages.append({"role": "assistant", "content": calls})
    chat.answer_calls()
    assert chat.ask().usage.cache_read_input_tokens == before


def test_converse_has_cache_points_and_its_own_names(server):
    point = {"cachePoint": {"type": "default", "ttl": "1h"}}
    body = {"system": [{"text": LONG}, point], "messages": [user([{"text": "Go."}])]}
    path = f"/model/anthropic.{MODEL}/converse"
    first, second = (post(server.url, body, path=path).json()["usage"] for _ in range(2))
    written = first["cacheWriteInputTokens"]
    assert written == pytest.approx(len(LONG) / 4, rel=0.01)
    assert first["cacheDetails"] == [{"ttl": "1h", "inputTokens": written}]
    assert (second["cacheReadInputTokens"], second["cacheWriteInputTokens"]) == (written, 0)
    assert second["totalTokens"] == written + second["inputTokens"] + second["outputTokens"]
    streamed = post(server.url, body, path=f"{path}-stream").data
    assert b'"cacheReadInputTokens":%d' % written in streamed


def test_recordings_that_begin_cold_are_predicted_from_their_requests_alone():
    folder = SHARED / "corpus/cache"
    if not folder.is_dir():
        pytest.skip("the outside recordings are not here")
    answers = {}
    for entry in json.loads((folder / "index.json").read_text()):
        parser = Parser()
        with (folder / entry["file"]).open("rb") as file:
            exchanges = [each for each in read_capture(file, "", parser) if hasattr(each, "request")]
        hits = [read_usage(each.response["usage"]).read > 0 for each in exchanges]
        assert hits == [tokens > 0 for tokens in entry["read"]]
        layouts = [
            Layout(
                prompt_of(
                    each.request, parser.as_sent(each.request), Models().find(each.model), each.platform
                )
            )
            for each in exchanges
        ]
        if entry["note"] == "cold start":
            predicted = [forecast(*pair) for pair in pairwise(layouts)]
            answers[entry["file"]] = [each and each.is_hit for each in predicted]
            assert all(
                own in (None, hit) for own, hit in zip(answers[entry["file"]], hits[1:], strict=True)
            ), entry
    assert sum(None not in each for each in answers.values()) >= 0.75 * len(answers)
