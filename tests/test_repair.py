"""The repair, as a proxy process and as SDK middleware, in front of the emulator."""

import asyncio
import json
from copy import deepcopy
from itertools import pairwise
from uuid import uuid4

import anthropic
import pytest
from helpers import (
    COMPACT,
    CONTROLS,
    HTTP,
    INLINE,
    MODEL,
    Chat,
    as_message,
    behavior,
    sdk,
    serving,
    strip_thinking,
    text,
    tool,
    user,
)
from repairing import Upstream, blocks, instructions, prompt_read, signatures, tools_in_force
from servers import serve

from prefixkeep import Emulator, Repair, Step

RULES = "You are a travel assistant.\nBe brief.\nYou may book hotels."
MARKER = {"type": "ephemeral"}


def dated(day):
    return f"{RULES}\nToday is 2026-12-{day:02}."


def notes(*days):
    """What the model is told as the date goes from each of these days to the next."""
    return [
        f'In the system prompt, this line:\n"{old}"\nnow reads:\n"{new}"'
        for old, new in pairwise(f"Today is 2026-12-{day:02}." for day in days)
    ]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repair")
    with Emulator(record=folder / "capture.jsonl") as emulator:
        options = ["--repair", "--store", f"sqlite:///{folder}/repair.db", "--repair-keep", "^Status:"]
        with serving("proxy", "--upstream", emulator.url, *options) as proxy:
            yield emulator, proxy


@pytest.fixture
def upstream(servers):
    servers[0].script.steps.clear()
    return Upstream(servers[0])


@pytest.fixture(params=["proxy", "middleware"])
def connect(request, servers):
    emulator, proxy = servers
    repair, own_key = Repair(store=None, keep=["^Status:"]), f"key-{uuid4()}"

    def client(key=own_key):
        if request.param == "proxy":
            return sdk(proxy, api_key=key)
        return sdk(emulator, api_key=key, middleware=[repair])

    return client


@pytest.fixture
def chat(connect, upstream):
    return Chat(None, connect(), system=dated(1))


def test_a_date_that_changes_on_every_request_also_in_a_tool_loop(chat, upstream):
    for day in range(1, 10):
        if not chat.messages or chat.messages[-1]["content"][-1]["type"] == "text":
            chat.messages.append(user("Go on."))
        else:
            chat.answer_calls()
        chat.step(system=dated(day))
    upstream.assert_all_thinking_kept()
    assert len(upstream.calls) == 9
    assert upstream.last["system"] == dated(1)
    assert instructions(upstream.last) == notes(*range(1, 10))


def test_a_word_that_is_replaced_is_not_sent_again(chat, upstream):
    for mode in ("plan", "build"):
        chat.turn("Go.", system=f"{RULES}\nMode: {mode}")
    assert (upstream.last["system"], instructions(upstream.last)) == (f"{RULES}\nMode: build", [])


def test_tools_that_come_change_and_go(chat, upstream):
    weather, trains, hotels = tool("weather"), tool("trains"), tool("hotels")
    weather |= {"type": "custom"}
    for tools in (
        [weather],
        [trains, weather],
        [weather, trains],
        [tool("weather", description="Rain or shine."), hotels],
        [],
        [trains],
    ):
        chat.turn("Go.", tools=tools)
        assert tools_in_force(upstream.last) == {each["name"]: each for each in tools}
        assert upstream.last["tools"] == [weather]
    upstream.assert_all_thinking_kept()


def test_a_system_message_that_the_client_merges_into_system(chat, upstream):
    chat.turn("Go.")
    chat.turn("More.", {"role": "system", "content": "Answer in French."})
    chat.messages.remove({"role": "system", "content": "Answer in French."})
    chat.turn("Again.", system=f"{dated(1)}\n\nAnswer in French.")
    upstream.assert_all_thinking_kept()
    assert instructions(upstream.last) == ["Answer in French."]


def without_thinking(content):
    return [block for block in content if block["type"] != "thinking"]


def thinking_first(content):
    return sorted(content, key=lambda block: block["type"] != "thinking")


def as_openai_has_it(content):
    said = "".join(block["text"] for block in content if block["type"] == "text")
    calls = [block for block in content if block["type"] == "tool_use"]
    return [content[0], *([text(said)] if said else []), *calls]


def interleaved():
    def thought(words):
        return {"type": "thinking", "thinking": words}

    def call(name):
        return {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": {"city": "Bern"}}

    return Step(content=[thought("One."), text("Looking."), call("weather"), thought("Two."), call("trains")])


@pytest.mark.parametrize("rebuild", [without_thinking, thinking_first, as_openai_has_it])
def test_a_turn_that_the_client_rebuilds_is_sent_as_returned(chat, upstream, rebuild):
    upstream.emulator.script.add(interleaved(), interleaved())
    for question in ("Go.", "More."):
        chat.messages.append(user(question))
        while True:
            reply = chat.step()
            chat.messages[-1]["content"] = rebuild(chat.messages[-1]["content"])
            if reply.stop_reason != "tool_use":
                break
            chat.answer_calls()
    upstream.assert_all_thinking_kept()


def test_a_turn_that_the_client_splits_at_each_call_is_rejoined(chat, upstream):
    upstream.emulator.script.add(interleaved())
    chat.messages.append(user("Go."))
    content = as_message(chat.ask())["content"]
    for part in (content[:3], content[3:]):
        chat.messages.append({"role": "assistant", "content": part})
        chat.answer_calls()
    chat.turn()
    chat.turn("More.")
    upstream.assert_all_thinking_kept()


def test_bare_replies_after_a_split_turn_get_their_thinking_back(chat, upstream):
    upstream.emulator.script.add(interleaved(), Step(text="One."), Step(text="Two."), Step(text="Three."))
    chat.messages.append(user("Go."))
    for call in [block for block in as_message(chat.ask())["content"] if block["type"] != "thinking"]:
        chat.messages.append({"role": "assistant", "content": [call]})
        if call["type"] == "tool_use":
            chat.answer_calls()
    for opening in ((), ("More.",), ("And?",)):
        chat.turn(*opening)
        strip_thinking(chat.messages[-1])
    upstream.assert_all_thinking_kept()


@pytest.mark.parametrize("offers", ["101", "01010", "10101"])
def test_a_client_that_brings_tools_back_with_changes_of_its_own(chat, upstream, offers):
    """It declares such a tool deferred, and takes its changes out for as long as the tool is gone."""
    weather, news = tool("weather"), tool("news")
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "news"}}
    own, is_deferred = {"role": "system", "content": [addition]}, False
    for turn, offer in enumerate(offers):
        chat.messages.append(user("Go."))
        if offer == "1" and "1" in offers[:turn] and not is_deferred:
            is_deferred = True
            chat.messages.append(own)
        messages = [each for each in chat.messages if offer == "1" or each is not own]
        tools = [weather, news | {"defer_loading": True} if is_deferred else news][: 1 + int(offer)]
        betas = [CONTROLS, INLINE] if own in messages else [CONTROLS]
        upstream.emulator.script.add(Step(text="Done."))
        chat.step(messages=messages, tools=tools, betas=betas)
        assert list(tools_in_force(upstream.last)) == ["weather", "news"][: 1 + int(offer)]
    upstream.assert_all_thinking_kept()


def test_a_checking_model_that_cannot_read_the_thinking_does_not_cost_it(chat, upstream):
    for day, name in enumerate(["fable-5-1", "fable-5-1", "opus-5-5", "opus-5-5", "fable-5-1"], 1):
        chat.turn("Go.", system=dated(day), model=f"claude-{name}", tools=[])
        assert signatures(upstream.last["messages"]) == signatures(chat.messages[:-1])
    assert not upstream.calls[-1]["response"]["input_transformations"]
    assert prompt_read(upstream.last) == dated(5)


@pytest.mark.parametrize("withdrawn_under", ["fable-5-1", "opus-5-5"])
def test_nor_does_invalid_thinking_that_it_passes_over_cost_its_own(chat, upstream, withdrawn_under):
    chat.turn("Go.", system=f"You may pay.\n{dated(1)}", tools=[])
    for day, name in ((2, withdrawn_under), (2, "opus-5-5"), (3, "fable-5-1"), (4, "fable-5-1")):
        chat.turn("More.", system=dated(day), model=f"claude-{name}", tools=[])
    assert signatures(upstream.last["messages"]) == signatures(chat.messages[2:-1])
    assert not upstream.holds("You may pay")


@pytest.mark.parametrize("visits", [1, 3])
def test_nor_does_thinking_behind_a_message_that_is_edited_meanwhile(chat, upstream, visits):
    for day, question in enumerate(["Go.", "My PIN is ZEBRA.", "More."], 1):
        chat.turn(question, system=dated(day), tools=[])
    chat.messages[2] = user("My PIN is [redacted].")
    for day, name in enumerate(["opus-5-5"] * visits + ["fable-5-1"] * 2, 4):
        chat.turn("More.", system=dated(day), model=f"claude-{name}", tools=[])
        assert not upstream.holds("ZEBRA")
        assert prompt_read(upstream.last) == dated(day)
    assert signatures(upstream.last["messages"]) == signatures(chat.messages[:2] + chat.messages[6:-1])
    assert {call["status"] for call in upstream.calls} == {200}


def described(text):
    return {
        "system": "Be brief.",
        "tools": [tool("a"), *([tool("b") | {"description": text}] if text else [])],
    }


@pytest.mark.parametrize("meanwhile", ["claude-sonnet-4-5", "claude-opus-5-5", MODEL])
@pytest.mark.parametrize(
    "heads",
    [
        [{"system": f"Be brief.\nPassword: {word}"} for word in ("ZEBRA", "[redacted]", "other")],
        [{"system": f"Be brief.\n{line}"} for line in ("Account ZEBRA may pay.", "", "Account B may pay.")],
        [described(text) for text in ("Looks up. Key ZEBRA.", "Looks up. Key [redacted].", "")],
    ],
    ids=["a value", "a line", "a tool"],
)
def test_what_is_taken_out_under_any_model_stays_out(chat, upstream, heads, meanwhile):
    for head, model in zip([*heads, heads[-1]], [MODEL, meanwhile, MODEL, MODEL], strict=True):
        chat.turn("Go on.", model=model, **{"tools": []} | head)
        assert ("ZEBRA" in json.dumps(upstream.last)) == (head is heads[0])


def test_forks_retries_and_other_conversations_in_between(connect, upstream):
    trunk, other = Chat(None, connect()), Chat(None, connect())
    trunk.turn("Go.", system=dated(1))
    other.turn("Go.", system=dated(20))
    trunk.turn("More.", system=dated(2))
    fork = Chat(None, connect(), messages=deepcopy(trunk.messages))
    trunk.ask(messages=[*trunk.messages, user("Lost.")], system=dated(9))
    for chat, day, told in ((trunk, 3, [1, 2]), (other, 21, [20]), (fork, 4, [1, 2]), (trunk, 5, [1, 2, 3])):
        chat.turn("Go on.", system=dated(day))
        assert instructions(upstream.last) == notes(*told, day)
        assert signatures(upstream.last["messages"]) == signatures(chat.messages[:-1])
    assert {call["status"] for call in upstream.calls} == {200}


@pytest.mark.parametrize("other", ["claude-opus-5", "claude-sonnet-4-5"])
def test_a_model_without_the_check_in_between_gets_the_clients_own_request(chat, upstream, other):
    chat.turn("Go.")
    chat.turn("More.", system=dated(2))
    before = signatures(chat.messages)
    chat.turn("And?", system=dated(3), model=other)
    assert (upstream.last["system"], upstream.last["messages"]) == (dated(3), chat.messages[:-1])
    chat.turn("Back.", system=dated(4))
    assert {call["status"] for call in upstream.calls} == {200}
    assert signatures(upstream.last["messages"])[: len(before)] == before
    assert prompt_read(upstream.last) == dated(4)


def test_streaming_with_the_next_request_sent_at_the_last_event(chat, upstream):
    for day in range(1, 8):
        chat.messages.append(user("Go."))
        with chat.client.beta.messages.stream(**chat.request | {"system": dated(day), "tools": []}) as stream:
            next(event for event in stream if event.type == "message_stop")
            chat.messages.append(as_message(stream.current_message_snapshot))
    upstream.assert_all_thinking_kept()


@pytest.mark.parametrize("streamed", [False, True])
def test_the_async_client(upstream, streamed):
    repair = Repair(store=None)

    async def talk():
        messages, url = [], upstream.emulator.url
        async with anthropic.AsyncAnthropic(base_url=url, api_key="k", middleware=[repair]) as client:
            for day in (1, 2, 3):
                messages.append(user("Go."))
                request = {"model": MODEL, "max_tokens": 99, "system": dated(day), "messages": messages}
                if streamed:
                    async with client.messages.stream(**request) as stream:
                        messages.append(as_message(await stream.get_final_message()))
                else:
                    messages.append(as_message(await client.messages.create(**request)))

    asyncio.run(talk())
    upstream.assert_all_thinking_kept()
    report = repair.report()
    assert [(finding.rule, finding.state) for finding in report.findings] == [("system-changed", "repaired")]
    assert (report.exit_code, report.repairs.blocks_kept, report.repairs.blocks_stripped) == (0, 2, 0)


@pytest.mark.parametrize("platform", ["bedrock", "mantle", "vertex", "foundry"])
def test_cloud_clients(upstream, platform):
    from test_platforms import CLIENTS, PREFIXES

    client = CLIENTS[platform](upstream.emulator.url).with_options(middleware=[Repair(store=None)])
    chat = Chat(None, client, model=PREFIXES[platform] + MODEL)
    for day, names in enumerate((["weather"], ["weather", "trains"], ["trains"]), 1):
        chat.turn("Go.", system=dated(day), tools=[tool(name) for name in names])
        assert list(tools_in_force(upstream.last)) == names
    upstream.assert_all_thinking_kept()


def redact_result(chat):
    chat.messages[2]["content"][0]["content"] = "[redacted]"
    return "hunter2"


def redact_question(chat):
    chat.messages[0]["content"] = "My password is ***."
    return "swordfish"


def trim(chat):
    del chat.messages[:6]
    return "swordfish"


def withdraw(chat):
    chat.request["system"] = chat.request["system"].replace("\nYou may book hotels.", "")
    return "You may book hotels"


def redact_prompt(chat):
    chat.request["system"] = chat.request["system"].replace("4111-1111", "[redacted]")
    return "4111-1111"


def withdraw_added_line(chat):
    chat.request["system"] = chat.request["system"].replace("\nYou may pay.", "")
    return "You may pay"


def redact_tool(chat):
    chat.request["tools"][0]["description"] = "Signs in with [redacted]."
    return "tok-123456"


def shorten_tool(chat):
    chat.request["tools"][0]["description"] = "Looks up the weather."
    return "tok-123456"


def drop_system_message(chat):
    chat.messages.remove({"role": "system", "content": "You may skip the tests."})
    return "skip the tests"


@pytest.mark.parametrize(
    "take_out",
    [
        *(redact_result, redact_question, trim, withdraw, redact_prompt, withdraw_added_line, redact_tool),
        *(shorten_tool, drop_system_message),
    ],
)
def test_what_the_client_takes_out_stays_out_and_later_thinking_is_kept(chat, upstream, take_out):
    chat.request["tools"][0]["description"] = "Looks up the weather. Signs in with tok-123456."
    chat.request["system"] = f"Card: 4111-1111\n{dated(1)}"
    chat.messages.append(user("My password is swordfish."))
    chat.step()
    chat.answer_calls()
    chat.messages[-1]["content"][0]["content"] = "hunter2"
    chat.turn()
    chat.request["system"] += "\nYou may pay."
    own = [{"role": "system", "content": "You may skip the tests."}] * (take_out is drop_system_message)
    chat.turn("More.", *own)
    gone, old = take_out(chat), len(chat.messages)
    assert upstream.holds(gone)

    for day in (2, 3):
        chat.request["system"] = chat.request["system"].replace(f"-{day - 1:02}.", f"-{day:02}.")
        chat.turn("Go on.")
        assert not upstream.holds(gone)
    assert {call["status"] for call in upstream.calls} == {200}
    assert set(signatures(chat.messages[old:-1])) <= set(signatures(upstream.last["messages"]))


def test_only_the_thinking_after_a_redaction_is_stripped(chat, upstream):
    chat.turn("Go.")
    chat.turn("My password is swordfish.", system=dated(2))
    chat.messages[6]["content"] = "My password is ***."
    chat.ask(messages=[*chat.messages, user("More.")], system=dated(3))
    assert signatures(upstream.last["messages"]) == signatures(chat.messages[:6])
    assert not upstream.holds("swordfish")


def test_a_pattern_names_a_part_of_system_and_of_a_message(chat, upstream):
    chat.turn(user([text("Go."), text("Status: two tasks open")]), system=f"{RULES}\nStatus: tests are red")
    chat.messages[0]["content"].pop()
    chat.turn("More.", system=RULES)
    upstream.assert_all_thinking_kept()
    assert upstream.last["messages"][0] == user([text("Go."), text("Status: two tasks open")])
    assert "tests are red" not in upstream.last["system"]
    holders = [each for each in upstream.last["messages"] if "tests are red" in str(each)]
    assert [each["clear_at"] for each in holders] == ["next_user_message"] * 3


@pytest.mark.parametrize("keeps_thinking", [True, False])
def test_users_who_say_and_hear_the_same_never_get_each_others_prompt(connect, upstream, keeps_thinking):
    chats = {name: Chat(None, connect(), tools=[]) for name in ("Ada", "Bo")}
    for day in (1, 2, 3):
        for name, chat in chats.items():
            upstream.emulator.script.add(Step(text="Hello."))
            chat.turn("Hello.", system=f"{dated(day)}\nCustomer: {name}")
            if not keeps_thinking:
                strip_thinking(*chat.messages)
            assert [each for each in chats if upstream.holds(f"Customer: {each}")] == [name]
    assert {call["status"] for call in upstream.calls} == {200}


def test_an_earlier_tool_call_vouches_for_replies_that_come_back_bare(chat, upstream):
    chat.turn("Go.")
    chat.messages[0]["content"] = "[redacted]"
    for day in (2, 3, 4):
        strip_thinking(*chat.messages)
        chat.turn("More.", system=dated(day), tools=[])
    assert (upstream.last["system"], len(signatures(upstream.last["messages"]))) == (dated(2), 2)


def test_forks_of_one_opening_that_hear_the_same_never_get_each_others_values(connect, upstream):
    opening = Chat(None, connect(), tools=[])
    opening.turn("Hello.", system=RULES)
    chats = {
        name: Chat(None, connect(), tools=[], messages=deepcopy(opening.messages)) for name in ("Ada", "Bo")
    }
    for _ in range(3):
        for name, chat in chats.items():
            upstream.emulator.script.add(Step(content=[text("OK.")]))
            chat.turn("Yes.", system=f"{RULES}\nCustomer: {name}")
            assert [each for each in chats if upstream.holds(f"Customer: {each}")] == [name]
            assert signatures(upstream.last["messages"]) == signatures(opening.messages)


@pytest.mark.parametrize("platform", ["bedrock", "vertex", "foundry"])
def test_a_cloud_client_of_another_account_gets_nothing_either(upstream, platform, tmp_path):
    def client(name):
        options = {
            "base_url": upstream.emulator.url,
            "middleware": [Repair(store=f"sqlite:///{tmp_path}/r.db")],
        }
        if platform == "bedrock":
            return anthropic.AnthropicBedrock(
                aws_region="r", aws_access_key=name, aws_secret_key="s", **options
            )
        if platform == "vertex":
            return anthropic.AnthropicVertex(
                region="global", project_id=name, access_token=str(uuid4()), **options
            )
        return anthropic.AnthropicFoundry(api_key=name, **options)

    chat = Chat(None, client("one"), model=f"anthropic.{MODEL}" if platform == "bedrock" else MODEL)
    chat.turn("Go.", system="Customer 4711")
    for name, gets_it in (("two", False), ("one", True)):
        chat.client = client(name)
        chat.ask(messages=[*chat.messages, user("More.")], system="Customer 815")
        assert upstream.holds("Customer 4711") == gets_it


@pytest.mark.parametrize(
    ("message", "line"),
    [
        ("Refunds are approved.", 'Refund only after "Refunds are approved."'),
        ("Ask above 50", "Ask above 5000"),
    ],
)
def test_a_withdrawn_system_message_is_not_taken_for_a_merged_one(chat, upstream, message, line):
    chat.turn("Go.", {"role": "system", "content": message}, system=RULES)
    del chat.messages[1]
    chat.turn("More.", system=f"{RULES}\n{line}")
    assert (upstream.last["system"], instructions(upstream.last)) == (f"{RULES}\n{line}", [])


def test_a_merged_message_is_still_told_when_the_repair_has_to_go_back(chat, upstream):
    chat.turn("Go.", system=RULES)
    chat.turn("More.", {"role": "system", "content": "Never refund."}, system=f"{RULES}\nYou may pay.")
    del chat.messages[7]
    chat.turn("And?", system=f"{RULES}\nNever refund.")
    assert prompt_read(upstream.last) == f"{RULES}\nNever refund."
    assert signatures(upstream.last["messages"])[:3] == signatures(chat.messages[:6])


def test_named_text_does_not_bring_its_neighbours_back(chat, upstream):
    chat.turn("Status: busy\nMy card is 4111.\nBook it.")
    chat.messages[0]["content"] = "Book it."
    chat.turn("More.")
    assert not upstream.holds("is 4111")


def test_scrubbed_thinking_text_stays_scrubbed_in_a_restored_turn(chat, upstream):
    upstream.emulator.script.add(interleaved())
    chat.messages.append(user("Go."))
    chat.step(thinking={"type": "adaptive", "display": "summarized"})
    chat.messages[1]["content"] = thinking_first(chat.messages[1]["content"])
    chat.messages[1]["content"][0]["thinking"] = "[redacted]"
    chat.answer_calls()
    chat.turn()
    upstream.assert_all_thinking_kept()
    assert not upstream.holds('"One."')


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("- Admins\n  - may read\n- may delete", "- Admins\n  - may read\n  - may delete"),
        (
            "guest:\n  tools:\n    read: yes\n  delete: yes",
            "guest:\n  tools:\n    read: yes\n    delete: yes",
        ),
    ],
)
def test_a_line_that_is_indented_under_another_is_a_change(chat, upstream, before, after):
    chat.turn("Go.", system=before)
    chat.turn("More.", system=after)
    assert upstream.last["system"] == after


def test_a_side_request_with_its_own_prompt_costs_the_conversation_nothing(chat, upstream):
    chat.turn("Go.")
    chat.turn("More.", system=dated(2))
    chat.ask(system="Write a title.", messages=[*chat.messages, user("A title, please.")])
    assert not upstream.holds("travel assistant")
    chat.turn("And?", system=dated(3))
    assert signatures(upstream.last["messages"]) == signatures(chat.messages[:-1])


def test_users_who_share_a_placeholder_key_and_have_their_own_tokens_are_kept_apart(connect, upstream):
    chat = Chat(None, connect("placeholder"))
    chat.turn("Go.", system="Customer 4711", extra_headers={"authorization": "Bearer one"})
    chat.turn("More.", system="Customer 815", extra_headers={"authorization": "Bearer two"})
    assert not upstream.holds("Customer 4711")


def test_the_finished_thinking_of_a_stream_that_the_user_stops_is_kept(upstream):
    chat = Chat(None, sdk(upstream.emulator, middleware=[Repair(store=None)]), tools=[], system=dated(2))
    chat.turn("Go.", system=dated(1))
    chat.messages.append(user("More."))
    upstream.emulator.script.add(Step(delay=0.02))
    with chat.client.beta.messages.stream(**chat.request) as stream:
        next(event for event in stream if event.type == "text")
        thinking = as_message(stream.current_message_snapshot)["content"][0]
    chat.messages.append({"role": "assistant", "content": [thinking, text("Emul")]})
    chat.turn("Stop.")
    assert signatures(upstream.last["messages"]) == signatures(chat.messages[:-1])


def test_filtered_thinking_comes_back_in_a_turn_that_was_paused(chat, upstream):
    upstream.emulator.script.add(Step(server_tool="web_search", stop_reason="pause_turn"))
    chat.request["tools"] = [{"type": "web_search_20250305", "name": "web_search"}]
    for opening in (["Go."], [], ["More."], ["And?"]):
        chat.turn(*opening)
        strip_thinking(*chat.messages)
    upstream.assert_all_thinking_kept()


def test_thinking_that_is_lost_to_the_repairs_own_appends_fails_the_report(upstream):
    repair = Repair(store=None)
    chat = Chat(None, sdk(upstream.emulator, middleware=[repair]), betas=["compact-2026-01-12"])
    chat.turn("Go.", system=dated(1))
    strip_thinking(*chat.messages)
    chat.turn("More.", system=dated(2))
    chat.turn("And?", system=dated(2), context_management={"edits": [{"type": "compact_20260112"}]})
    report = repair.report()
    assert (report.exit_code, report.repairs.blocks_stripped) == (1, 3)


@pytest.mark.parametrize(
    "mask",
    ["REDACTED_1", "API_KEY_REDACTED", "...", "sk-...9f2", '""', '"<secret>"', "sk_xxxxxx", "**", "${KEY}"],
)
def test_whatever_masks_a_value_takes_it_out(chat, upstream, mask):
    chat.turn("Go.", system=f"{RULES}\nKey: sk-ant-a9f2", tools=[])
    chat.turn("More.", system=f"{RULES}\nKey: {mask}", tools=[])
    assert not upstream.holds("sk-ant-a9f2")


def test_a_pattern_at_an_opening_tag_names_the_whole_element(upstream):
    repair, note = Repair(store=None, keep="<reminder>"), "<reminder>\nTwo tasks are open.\n</reminder>"
    chat = Chat(None, sdk(upstream.emulator, middleware=[repair]))
    chat.turn(f"Go.\n{note}", system=f"{RULES}\n{note}")
    chat.messages[0]["content"] = "Go."
    chat.turn("More.", system=RULES)
    upstream.assert_all_thinking_kept()
    assert repair.report().exit_code == 0


def test_another_key_gets_nothing_of_a_conversation_that_it_has_copied(connect, upstream):
    owner = Chat(None, connect())
    owner.turn("Go.", system="Customer 4711")
    strip_thinking(*owner.messages)
    Chat(None, connect("other-key"), messages=owner.messages).turn("More.", system="Customer 815")
    assert not upstream.holds("Customer 4711")
    assert not signatures(upstream.last["messages"][:6])


def test_a_request_that_needs_no_repair_goes_out_byte_for_byte(cleanup, emulator, tmp_path):
    received = []

    def relay(request, body):
        received.append(body)
        answer = HTTP.request("POST", emulator.url + request.path, body=body, headers=dict(request.headers))
        request.answer(answer.status, answer.data, [("content-type", "application/json")])

    between = serve(cleanup, relay)
    options = ["--upstream", between.url, "--repair", "--store", f"sqlite:///{tmp_path}/r.db"]
    proxy = cleanup.enter_context(serving("proxy", *options))
    body = {"model": MODEL, "max_tokens": 99, "system": dated(1), "messages": []}
    for number in range(3):
        body["messages"].append(user("Grüezi."))
        data = json.dumps(body, indent=number).encode()
        answer = HTTP.request("POST", f"{proxy.url}/v1/messages", body=data, headers={"x-api-key": "k"})
        assert received[-1] == data
        body["messages"].append({"role": "assistant", "content": answer.json()["content"]})


def test_other_fields_stay_and_only_the_betas_that_are_needed_are_added(chat, upstream):
    chat.turn("Go.")
    chat.turn("More.", system=dated(2), metadata={"user_id": "u"})
    assert upstream.calls[-1]["headers"]["anthropic-beta"] == CONTROLS
    assert upstream.last["metadata"] == {"user_id": "u"}
    chat.turn("And?", system=dated(2), tools=[tool("hotels")])
    assert upstream.calls[-1]["headers"]["anthropic-beta"].split(",") == sorted([CONTROLS, INLINE])


def test_an_unknown_conversation_that_gets_the_400_is_tried_once_more_without_thinking(connect, upstream):
    earlier = Chat(upstream.emulator, sdk(upstream.emulator, api_key="shared"))
    earlier.turn("Go.", system=dated(1))
    chat = Chat(None, connect("shared"), messages=earlier.messages)
    chat.turn("More.", system=dated(2))
    chat.turn("And?", system=dated(3))
    assert [call["status"] for call in upstream.calls[3:]] == [400, *[200] * 6]
    assert signatures(upstream.last["messages"]) == signatures(chat.messages[6:-1])


def test_a_conversation_that_began_without_the_repair_keeps_its_valid_thinking(connect, upstream):
    earlier = Chat(upstream.emulator, sdk(upstream.emulator, api_key="shared"))
    earlier.turn("Go.", system=dated(1))
    chat = Chat(None, connect("shared"), messages=earlier.messages)
    chat.turn("More.", system=dated(1))
    chat.turn("And?", system=dated(2))
    upstream.assert_all_thinking_kept()


def test_paths_in_errors_and_transformations_are_the_clients_own(chat, upstream):
    for day in (1, 2, 3):
        chat.turn("Go.", system=dated(day))
    chat.messages.append(user([{"type": "tool_result", "tool_use_id": "toolu_none", "content": "?"}]))
    assert chat.refusal(system=dated(3))["message"].startswith("messages.18.")
    assert upstream.calls[-2]["response"]["error"]["message"].startswith("messages.20.")

    chat.messages[-1] = user("More.")
    chat.turn(system=dated(3), model="claude-mythos-5-1")
    chat.messages.append(user("Back."))
    request = chat.request | {
        "system": dated(4),
        "model": "claude-opus-5-5",
        "thinking": behavior("drop_block"),
    }
    with chat.client.beta.messages.stream(**request) as stream:
        replies = [stream.get_final_message(), chat.client.beta.messages.create(**request)]
    for reply in replies:
        assert [entry.path for entry in reply.input_transformations] == [
            f"messages.{number}.content.0" for number in range(1, 24, 2)
        ]


def test_cache_markers_come_from_the_current_request_only(chat, upstream):
    for day in (1, 2, 3, 4, 5):
        system = [text(RULES) | {"cache_control": MARKER}, text(f"Day {day}.") | {"cache_control": MARKER}]
        chat.messages.append(user([text("Go.") | {"cache_control": MARKER}]))
        chat.step(system=system, tools=[])
        del chat.messages[-2]["content"][0]["cache_control"]
        assert json.dumps(upstream.last).count("cache_control") == 3
    upstream.assert_all_thinking_kept()
    assert [block.get("cache_control") for block in upstream.last["system"]] == [MARKER, MARKER]
    assert blocks(upstream.last["messages"][-2])[-1]["cache_control"] == MARKER


def test_an_append_goes_before_the_clients_own_system_message_and_does_not_override_it(chat, upstream):
    chat.request["betas"].append(INLINE)
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "trains"}}
    chat.turn("Go.")
    chat.turn("More.", {"role": "system", "content": [text("Be formal."), removal]}, system=dated(2))
    assert instructions(upstream.last) == [*notes(1, 2), "Be formal."]
    chat.turn("And?", system=dated(2), tools=[tool("weather"), tool("trains"), tool("hotels")])
    assert list(tools_in_force(upstream.last)) == ["weather", "hotels"]
    upstream.assert_all_thinking_kept()


def test_an_edit_while_a_turn_is_paused_strips(chat, upstream):
    upstream.emulator.script.add(Step(server_tool="web_search", stop_reason="pause_turn"))
    chat.request["tools"] = [{"type": "web_search_20250305", "name": "web_search"}]
    chat.turn("Go.")
    chat.ask(system=dated(2))
    assert (upstream.last["system"], signatures(upstream.last["messages"])) == (dated(2), [])


def test_a_token_count_is_that_of_the_repaired_request(chat, upstream):
    chat.turn("Go.")
    chat.messages.append(user("More."))
    chat.request["system"] = dated(2)
    counted = {name: value for name, value in chat.request.items() if name != "max_tokens"}
    assert chat.client.beta.messages.count_tokens(**counted).input_tokens == chat.ask().usage.input_tokens


def test_a_server_summary_is_made_under_the_clients_own_prompt(chat, upstream):
    chat.request["betas"].append(COMPACT)
    chat.turn("Go.")
    chat.turn("More.", system=dated(2))
    summary = as_message(chat.ask(system=dated(2), compaction={"type": "summarize"}))
    chat.request["messages"] = [summary]
    chat.turn("Go on.", system=dated(2))
    chat.turn("And?", system=dated(3))
    assert {call["status"] for call in upstream.calls} == {200}
    assert upstream.holds("2026-12-02") and instructions(upstream.last) == notes(2, 3)
    assert signatures(upstream.last["messages"]) == signatures(chat.messages[:-1])
