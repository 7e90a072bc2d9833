"""Which differences are an edit: each pair is a request as a block was made behind it, and as sent later."""

import pytest
from judging import (
    MAX_NESTING,
    History,
    Malformed,
    assistant,
    call,
    result,
    system,
    text,
    thinking,
    tool,
    tool_addition,
    tool_removal,
    user,
)

CACHED = {"cache_control": {"type": "ephemeral"}}
PNG = {"type": "base64", "media_type": "image/png", "data": "AA=="}
TOOLSET = {"type": "mcp_toolset", "mcp_server_name": "maps", "tools": []}
WEATHER = {"type": "tool_reference", "name": "weather"}


def verdict(made, sent, strict=False):
    def history(messages=(), **request):
        return History(user("Go."), *messages, **request)

    first, second = history(**made).reply(thinking("a"), "Done."), history(**sent)
    second.known = first.known
    return second.add(first.messages[-1]).blocks(strict=strict)["a"]


def in_messages(made, sent, strict=False):
    return verdict({"messages": made}, {"messages": sent}, strict)


def defined(definition):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}


def document(content):
    return {"type": "document", "source": {"type": "content", "content": content}}


SAME_BLOCKS = {
    "whitespace at the edges": ([text("Hi.")], [text(" Hi.\n")]),
    "a block of whitespace": ([text("Hi.")], [text(" \n"), text("Hi.")]),
    "a cache marker": ([text("Hi.")], [text("Hi.", **CACHED)]),
    "a null member": ([text("Hi.")], [text("Hi.", citations=None)]),
    "no citations": ([text("Hi.")], [text("Hi.", citations=[])]),
    "key order": ([call(input={"a": 1, "b": 2})], [call(input={"b": 2, "a": 1})]),
    "1.0 at any depth": ([call(input={"a": [{"b": 1}]})], [call(input={"a": [{"b": 1.0}]})]),
    "1.0 in a citation": ([text("Hi.", citations=[1])], [text("Hi.", citations=[1.0])]),
    "a result as a string": ([result("Sunny.")], [result([text("Sunny.")])]),
    "an MCP result as a string": (
        [result("Sunny.", type="mcp_tool_result")],
        [result([text("Sunny.")], type="mcp_tool_result")],
    ),
    "a document as a string": ([document("Hi.")], [document([text("Hi.")])]),
    "is_error false": ([result()], [result(is_error=False)]),
    "a cache marker in a result": ([result()], [result([text("Sunny.", **CACHED)])]),
    "whitespace in a result": ([result()], [result([text(" "), text("Sunny. ")])]),
    "an empty result": ([result(None)], [result("")]),
    "a null in a source": (
        [{"type": "image", "source": PNG}],
        [{"type": "image", "source": PNG | {"url": None}}],
    ),
    "a null in a caller": ([call(caller={"type": "x"})], [call(caller={"type": "x", "tool_id": None})]),
    "defaults in an added tool": ([defined(tool())], [defined(tool(strict=False, description=""))]),
    "markers on an unknown block": ([{"type": "novel"}], [{"type": "novel", "text": None} | CACHED]),
    "a fallback's trigger": ([{"type": "fallback"}], [{"type": "fallback", "trigger": {"type": "refusal"}}]),
    "a threshold block without content": ([], [{"type": "compaction", "content": None}]),
}
OTHER_BLOCKS = {
    "inner whitespace": ([text("Hi there.")], [text("Hi  there.")]),
    "merged": ([text("Hi"), text("there.")], [text("Hi there.")]),
    "reordered": ([text("One."), text("Two.")], [text("Two."), text("One.")]),
    "a call's id": ([call("one")], [call("two")]),
    "1.5": ([call(input={"a": 1})], [call(input={"a": 1.5})]),
    "a list's item": ([call(input={"a": [1]})], [call(input={"a": [2]})]),
    "a null in input": ([call(input={})], [call(input={"a": None})]),
    "cache_control in input": ([call(input={})], [call(input=CACHED)]),
    "whitespace in input": ([call(input=text("Hi."))], [call(input=text("Hi. "))]),
    "another caller": ([call()], [call(caller={"type": "code_execution"})]),
    "a result's text": ([result("Sunny.")], [result("Rainy.")]),
    "is_error true": ([result()], [result(is_error=True)]),
    "a citation": ([text("Hi.", citations=[1])], [text("Hi.", citations=[2])]),
    "inline bytes": (
        [{"type": "image", "source": PNG}],
        [{"type": "image", "source": PNG | {"data": "AQ=="}}],
    ),
    "an added tool": ([defined(tool())], [defined(tool(strict=True))]),
    "a field after a marker": ([CACHED | text("One.")], [CACHED | text("Two.")]),
    "a field beside a definition": ([text("One.", definition={})], [text("Two.", definition={})]),
    "whitespace in another block's text": ([call(text="Hi.")], [call(text="Hi. ")]),
    "an unknown field": ([text("Hi.")], [text("Hi.", novel=1)]),
    "a null under an unknown field": ([text("Hi.", novel={})], [text("Hi.", novel={"a": None})]),
    "an unknown block": ([], [{"type": "novel", "text": ""}]),
    "a default on an unknown block": ([{"type": "novel"}], [{"type": "novel", "is_error": False}]),
    "a null inside an unknown block": (
        [{"type": "novel", "content": {}}],
        [{"type": "novel", "content": {"a": None}}],
    ),
    "the url of an unknown block": (
        [{"type": "novel", "source": {"type": "url", "url": "one"}}],
        [{"type": "novel", "source": {"type": "url", "url": "two"}}],
    ),
}


@pytest.mark.parametrize(("made", "sent"), SAME_BLOCKS.values(), ids=SAME_BLOCKS)
def test_blocks_that_the_api_takes_for_the_same(made, sent):
    assert in_messages([user(*made)], [user(*sent)], strict=True) == "valid"


@pytest.mark.parametrize(("made", "sent"), OTHER_BLOCKS.values(), ids=OTHER_BLOCKS)
def test_blocks_that_differ(made, sent):
    assert in_messages([user(*made)], [user(*sent)]) == "prefix: messages"


SAME_MESSAGES = {
    "a string": (user("Hi."), {"role": "user", "content": "Hi."}),
    "a null clear_at": (system("Hi."), system("Hi.", clear_at=None)),
    "a null effort": (system("Hi."), system("Hi.", output_config={"effort": None})),
    "clear_at on a user message": (user("Hi."), user("Hi.") | {"clear_at": "x"}),
    "no content": (system(clear_at="x"), {"role": "system", "clear_at": "x"}),
}
OTHER_MESSAGES = {
    "the role": (user("Hi."), system("Hi.")),
    "clear_at": (system("Hi."), system("Hi.", clear_at="next_user_message")),
    "another clear_at": (system("Hi.", clear_at="x"), system("Hi.", clear_at="y")),
    "clear_at without content": (system(), system(clear_at="next_user_message")),
}
ASSUMED_HARMLESS = {
    "a direct caller": ([assistant(call())], [assistant(call(caller={"type": "direct"}))]),
    "a split message": ([user("One.", "Two.")], [user("One."), user("Two.")]),
    "clear_at never": ([system("Hi.")], [system("Hi.", clear_at="never")]),
}


@pytest.mark.parametrize(("made", "sent"), SAME_MESSAGES.values(), ids=SAME_MESSAGES)
def test_messages_that_the_api_takes_for_the_same(made, sent):
    assert in_messages([made], [sent], strict=True) == "valid"


@pytest.mark.parametrize(("made", "sent"), OTHER_MESSAGES.values(), ids=OTHER_MESSAGES)
def test_messages_that_differ(made, sent):
    assert in_messages([made], [sent]) == "prefix: messages"


@pytest.mark.parametrize(("made", "sent"), ASSUMED_HARMLESS.values(), ids=ASSUMED_HARMLESS)
def test_a_difference_that_is_assumed_harmless_counts_only_when_strict(made, sent):
    assert in_messages(made, sent) == "valid"
    assert in_messages(made, sent, strict=True) == "prefix: nuance"


@pytest.mark.parametrize(
    ("made", "sent", "expected"),
    [
        ("Hi.", [text("Hi. ", **CACHED), text(" ")], "valid"),
        (None, [], "valid"),
        (None, "Hi.", "prefix: system"),
        ("One.\nTwo.", [text("One."), text("Two.")], "prefix: system"),
    ],
)
def test_the_system_prompt_is_compared_as_blocks(made, sent, expected):
    assert verdict({"system": made}, {"system": sent}) == expected


DEFAULTS = {"type": "custom", "description": "", "allowed_callers": ["direct"], "strict": False}
SAME_TOOLS = {
    "none": (None, []),
    "order": ([tool("a"), tool("b")], [tool("b"), tool("a")]),
    "order without names": ([{"type": "a"}, {"type": "b"}], [{"type": "b"}, {"type": "a"}]),
    "defaults": ([tool()], [tool(**DEFAULTS, eager_input_streaming=False, defer_loading=False)]),
    "markers": ([tool()], [tool(description=None, **CACHED)]),
    "1.0": ([tool(input_schema={"minimum": 1})], [tool(input_schema={"minimum": 1.0})]),
    "a null in a location": ([tool(user_location={})], [tool(user_location={"city": None})]),
    "a deferred tool added": ([tool()], [tool(), tool("late", defer_loading=True)]),
    "a deferred toolset added": ([], [TOOLSET | {"default_config": {"defer_loading": True}}]),
}
OTHER_TOOLS = {
    "added": ([tool("a")], [tool("a"), tool("b")]),
    "one of a type": ([tool("a", type="x"), tool("b", type="x")], [tool("b", type="x")]),
    "one of two toolsets": ([TOOLSET | {"mcp_server_name": "mail"}, TOOLSET], [TOOLSET]),
    "described": ([tool()], [tool(description="Weather.")]),
    "strict": ([tool()], [tool(strict=True)]),
    "eager": ([tool()], [tool(eager_input_streaming=True)]),
    "deferred": ([tool()], [tool(defer_loading=True)]),
    "a null in the schema": ([tool(input_schema={})], [tool(input_schema={"default": None})]),
    "cache_control in the schema": ([tool(input_schema={})], [tool(input_schema=CACHED)]),
}


@pytest.mark.parametrize(("made", "sent"), SAME_TOOLS.values(), ids=SAME_TOOLS)
def test_tools_that_the_api_takes_for_the_same(made, sent):
    assert verdict({"tools": made}, {"tools": sent}, strict=True) == "valid"


@pytest.mark.parametrize(("made", "sent"), OTHER_TOOLS.values(), ids=OTHER_TOOLS)
def test_tools_that_differ(made, sent):
    assert verdict({"tools": made}, {"tools": sent}) == "prefix: tools"


FOUND = {"type": "tool_reference", "tool_name": "weather"}
REFERENCES = {
    "in a result": result([FOUND]),
    "in a search result": {"type": "tool_search_tool_result", "content": {"tool_references": [FOUND]}},
    "in an addition": {"type": "tool_addition", "tool": WEATHER},
}


@pytest.mark.parametrize("reference", REFERENCES.values(), ids=REFERENCES)
def test_a_deferred_tool_is_bound_from_its_first_reference(reference):
    weather, trains = tool(defer_loading=True), tool("trains", defer_loading=True)
    history = History(tools=[weather, trains]).turn("a").add(user(reference)).turn("b")
    history.add(system(tool_addition("trains"))).turn("c")
    history.tools = [trains, weather]
    assert history.blocks() == {"a": "valid", "b": "valid", "c": "valid"}
    history.tools = [weather]
    assert history.blocks() == {"a": "valid", "b": "valid", "c": "prefix: tools"}
    history.tools = [weather | {"description": "Other."}, trains]
    assert history.blocks() == {"a": "valid", "b": "prefix: tools", "c": "prefix: tools"}


@pytest.mark.parametrize("kind", ["mcp_tool_reference", "mcp_toolset_reference"])
def test_a_deferred_toolset_is_bound_once_it_is_referred_to(kind):
    messages = [system({"type": "tool_addition", "tool": {"type": kind, "server_name": "maps"}})]
    tools = [TOOLSET | {"default_config": {"defer_loading": True}}]
    assert verdict({"messages": messages, "tools": tools}, {"messages": messages}) == "prefix: tools"


def test_a_threshold_summary_refers_to_the_tools_in_its_changes():
    summary = {"type": "compaction", "content": "So far.", "tool_changes": [tool_addition("weather")]}
    request = {"messages": [assistant(summary), user("Go.")]}
    assert verdict(request | {"tools": [tool(defer_loading=True)]}, request) == "prefix: tools"


def test_a_message_of_whitespace_is_no_edit():
    assert in_messages([], [user(" ")]) == "valid"


def test_a_reference_to_an_ordinary_tool_binds_no_deferred_one():
    request = {"messages": [system(tool_addition("weather"))], "tools": [tool()]}
    assert verdict(request, request | {"tools": [tool(), tool("late", defer_loading=True)]}) == "valid"


def test_tool_changes_are_written_as_the_api_takes_them():
    toolset = {"type": "mcp_toolset_reference", "server_name": "maps"}
    assert tool_addition("weather") == {"type": "tool_addition", "tool": WEATHER}
    assert tool_addition("weather", tool()) == defined(tool())
    assert tool_removal("weather") == {"type": "tool_removal", "tool": WEATHER}
    assert tool_removal("mcp:maps") == {"type": "tool_removal", "tool": toolset}


NOT_A_DICTIONARY, NOT_A_LIST = "Input should be a valid dictionary", "Input should be a valid list"
NOT_A_STRING, REQUIRED = "Input should be a valid string", "Field required"


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ("Hi.", NOT_A_DICTIONARY),
        ({"content": "Hi."}, f"role: {REQUIRED}"),
        ({"role": "tool", "content": "Hi."}, "role: Input should be 'user', 'assistant' or 'system'"),
        ({"role": "user"}, f"content: {REQUIRED}"),
        ({"role": "user", "content": 1}, f"content: {NOT_A_LIST}"),
        (user("Hi.", 1), f"content.1: {NOT_A_DICTIONARY}"),
        (user({}), f"content.0.type: {REQUIRED}"),
        (user(text(1)), f"content.0.text.text: {NOT_A_STRING}"),
        (
            user({"type": "compaction", "content": "Hi.", "signature": 1}),
            f"content.0.compaction.signature: {NOT_A_STRING}",
        ),
    ],
)
def test_a_malformed_message_is_refused_with_its_place(message, error):
    with pytest.raises(Malformed) as caught:
        History(message).judge()
    assert str(caught.value) == error


@pytest.mark.parametrize(
    ("part", "error"),
    [
        ({"system": 1}, f"system: {NOT_A_LIST}"),
        ({"system": [text("Hi."), "Hi."]}, f"system.1: {NOT_A_DICTIONARY}"),
        ({"tools": {}}, f"tools: {NOT_A_LIST}"),
        ({"tools": [tool(), 1]}, f"tools.1: {NOT_A_DICTIONARY}"),
        ({"tools": [{}]}, f"tools.0.name: {REQUIRED}"),
        ({"tools": [{"type": "custom"}]}, f"tools.0.name: {REQUIRED}"),
        ({"tools": [{"type": "mcp_toolset"}]}, f"tools.0.mcp_server_name: {REQUIRED}"),
    ],
)
def test_a_malformed_system_prompt_or_tool_is_refused_with_its_place(part, error):
    with pytest.raises(Malformed) as caught:
        History(**part).judge()
    assert str(caught.value) == error


NESTINGS = {
    "lists in input": (lambda inner: [inner], lambda deep: call(input=deep)),
    "objects in input": (lambda inner: {"a": inner}, lambda deep: call(input=deep)),
    "lists in a result": (lambda inner: [inner], result),
    "objects in a result": (lambda inner: {"content": inner}, result),
    "an added tool": (lambda inner: [inner], lambda deep: defined(tool(input_schema=deep))),
}


@pytest.mark.parametrize(("wrap", "block"), NESTINGS.values(), ids=NESTINGS)
def test_nesting_is_read_up_to_a_limit(wrap, block):
    def nested(levels):
        value = 1
        for _ in range(levels):
            value = wrap(value)
        return History(user(block(value)))

    assert nested(MAX_NESTING - 5).turn("a").blocks() == {"a": "valid"}
    with pytest.raises(Malformed, match=rf"^content\.0: Input is nested more than {MAX_NESTING} levels"):
        nested(MAX_NESTING).judge()
