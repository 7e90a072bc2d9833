"""Replies that take an agent to its handoffs, its sub-agents, its summary and its end."""

import anthropic
import pytest
from helpers import Chat, sdk, text, tool, user

TEXT = {"type": "string"}
WINDOW = 200_000
SMALL = {
    "model": "claude-haiku-4-5",
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "max_tokens": 2048,
}


def define(name, description="", /, **properties):
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    return {"name": name, "description": description, "input_schema": schema}


def drive(chat, opening="Go.", answer=lambda call: "Done."):
    """One user turn. Returns its calls and its replies."""
    chat.messages.append(user(opening))
    calls, replies = [], []
    while True:
        replies.append(chat.step())
        new = [block for block in replies[-1].content if block.type == "tool_use"]
        if not new:
            return calls, replies
        calls += new
        chat.messages.append(
            user([{"type": "tool_result", "tool_use_id": call.id, "content": answer(call)} for call in new])
        )


@pytest.mark.parametrize(
    ("schema", "description", "system"),
    [
        ({"default": "planner"}, "", ""),
        ({"examples": ["planner"]}, "", ""),
        ({"description": "Who takes over, such as 'planner'."}, "", ""),
        ({}, "Hand off.\n\nAvailable agents:\n{'planner': 'Plans trips.'}", ""),
        ({}, "Notes:\n- Brevity: keep it short\n\nAgent types:\n- planner: Plans trips.", ""),
        ({}, "The agent is one of planner, critic or judge.", ""),
        ({}, "", "Cities: Bern, Basel.\n\n## Agents\n1. **planner** - Plans trips."),
        ({}, "", "<available_agents>\n<agent>\n<name>planner</name>\n</agent>\n</available_agents>"),
    ],
)
def test_an_argument_is_taken_from_what_the_request_offers(emulator, schema, description, system):
    handoff = define("handoff", description, to_agent=TEXT | schema, reason=TEXT)
    [first, *_], _ = drive(Chat(emulator, tools=[handoff], system=system or "Help."))
    assert first.input["to_agent"] == "planner" != first.input["reason"]


def test_after_an_error_another_candidate_is_tried(emulate):
    tools = [define("skill", "Skills: alpha, beta, gamma", name=TEXT), tool("weather")]
    calls, _ = drive(
        Chat(emulate(tool_rounds=5), tools=tools),
        answer=lambda call: "Done." if call.input.get("name", "gamma") == "gamma" else "Error: not now",
    )
    assert [call.input.get("name") for call in calls[:4]] == ["alpha", "beta", "gamma", None]


def test_the_names_in_an_error_are_candidates(emulator):
    calls, _ = drive(
        Chat(emulator, tools=[define("handoff", to_agent=TEXT), tool("weather")]),
        answer=lambda call: f"Agent {call.input['to_agent']} not found. Valid agents: Planner",
    )
    assert calls[1].input == {"to_agent": "Planner"}


def test_calls_go_to_the_tools_not_yet_called_although_the_list_changes(emulate):
    emulator = emulate()
    drive(Chat(emulator, tools=[tool("a"), tool("b")]))
    calls, _ = drive(Chat(emulator, tools=[tool(name) for name in "abcd"]))
    assert [call.name for call in calls] == ["c", "d"]


@pytest.mark.parametrize("name", ["submit", "final_answer", "finish", "attempt_completion"])
def test_a_finishing_tool_is_called_once_when_the_rounds_are_used_up(emulate, name):
    calls, _ = drive(Chat(emulate(tool_rounds=5), tools=[define(name, answer=TEXT), tool("a")]))
    assert [call.name for call in calls] == [*"aaaaa", name]


@pytest.mark.parametrize(("passes_on_the_task", "deepest"), [(True, 1), (False, 3)])
def test_sub_agents_do_not_nest_without_end(emulate, passes_on_the_task, deepest):
    emulator, depths = emulate(), []

    def agent(task, depth):
        depths.append(depth)
        assert len(depths) < 50
        chat = Chat(emulator, tools=[define("task", "Launch a sub-agent.", prompt=TEXT)])
        drive(
            chat, task, lambda call: agent(call.input["prompt"] if passes_on_the_task else "Go.", depth + 1)
        )
        return "Done."

    agent("Go.", 0)
    assert max(depths) == deepest


@pytest.mark.parametrize(
    "asking",
    [
        "Summarize our conversation.",
        "Your task is to create a detailed summary of the conversation so far.",
        "You are not done yet. Write a continuation summary for yourself.",
        "Earlier talk. " * 900 + "Now condense the above transcript.",
    ],
    ids=lambda asking: asking[:20],
)
def test_a_request_for_a_summary_gets_no_call_inside_a_tool_loop(emulate, asking):
    chat = Chat(emulate(tool_rounds=5), messages=[user("Go.")])
    chat.step()
    chat.answer_calls()
    chat.messages[-1]["content"].append(text(asking))
    assert chat.step().stop_reason == "end_turn"


def test_a_tool_loop_ends_although_the_client_summarises_after_every_round(emulate):
    emulator = emulate(tool_rounds=3)
    chat, rounds = Chat(emulator, messages=[user("Go.")]), 0
    while chat.step().stop_reason == "tool_use" and rounds < 9:
        rounds += 1
        summary = Chat(emulator, tools=[]).ask(messages=[user("Summarize this conversation: ...")])
        chat.messages[:] = [user(f"So far: {summary.content[-1].text}")]
    assert rounds == 3


@pytest.mark.parametrize(
    ("system", "asking", "tags"),
    [
        ("Help.", "Put your answer in <answer></answer> tags.", ["answer"]),
        ("Help.", "First think. Then, generate the <state_snapshot>.", ["state_snapshot"]),
        (
            "Your output MUST use XML tags.\n\n<facts>\n...\n</facts>\n\n<next>\n...\n</next>",
            "Go.",
            ["facts", "next"],
        ),
        ("Help.", "Answer the question in <question> tags: <question>Why?</question>", []),
    ],
)
def test_an_answer_stands_inside_the_tags_that_the_prompt_names(emulator, system, asking, tags):
    answer = Chat(emulator, tools=[], system=system).turn(asking).content[-1].text
    expected = "\n".join(f"<{tag}>Emulated answer 1.</{tag}>" for tag in tags)
    assert answer == (expected or "Emulated answer 1.")


def test_reported_tokens_stay_within_the_window(emulate):
    usage = Chat(emulate(token_scale=1e6), **SMALL).turn("Go.").usage
    assert 0.9 * WINDOW < usage.input_tokens + usage.output_tokens <= WINDOW


def test_every_tool_is_called_in_few_rounds_and_every_listed_agent_last(emulate):
    names = [f"tool_{number}" for number in range(30)]
    tools = [define("delegate", "Agents: one, two", agent=TEXT), *map(tool, names)]
    calls, replies = drive(Chat(emulate(every_tool=True), tools=tools))
    assert [call.input.get("agent", call.name) for call in calls] == [*names, "one", "two"]
    assert len(replies) <= 10


def test_one_loop_is_long(emulate):
    chat = Chat(emulate(long_loop=12))
    assert [len(drive(chat)[0]) for _ in range(2)] == [12, 2]


def test_long_replies_fill_the_window_within_ten_requests(emulate):
    chat = Chat(emulate(fill_context=True), **SMALL)
    _, replies = drive(chat)
    assert len(replies) <= 10
    assert 0.98 * WINDOW < replies[-1].usage.input_tokens < WINDOW
    assert 0.95 * WINDOW < len(str(chat.messages)) / 4 < 1.02 * WINDOW


def test_rising_counts_fall_when_old_thinking_goes(emulate):
    chat = Chat(emulate(rising_counts=True), **SMALL)
    counts = [reply.usage.input_tokens for reply in drive(chat)[1]]
    assert counts == sorted(counts)
    assert 0.98 * WINDOW < counts[-1] < WINDOW
    assert chat.ask(messages=chat.messages[:1] + chat.messages[-3:-1]).usage.input_tokens < 1000


def test_long_answers_nearly_double_the_history_and_shrink_where_none_is_kept(emulate):
    chat = Chat(emulate(long_answers=3000), tools=[])
    sizes = [chat.turn("Go.").usage.output_tokens for _ in range(4)]
    chat.messages.clear()
    sizes.append(chat.turn("Go.").usage.output_tokens)
    assert sizes == pytest.approx([3000, 2700, 5100, 9800, 1000], rel=0.1)


def test_faults_follow_replayed_thinking_and_one_retry_survives_each(emulate):
    seen = []
    emulator = emulate(faults=True, on_request=lambda number, messages: seen.append(messages))
    chat = Chat(emulator, sdk(emulator).with_options(max_retries=0), messages=[user("Go.")])
    faults = []
    while len(faults) < 3:
        chat.step()
        chat.answer_calls()
        with pytest.raises(anthropic.APIError) as caught:
            chat.ask()
        faults.append(getattr(caught.value, "status_code", "cut"))
    chat.turn()
    assert (faults, seen, emulator.report().verdict) == ([429, 529, "cut"], [1, 3, 3, 5, 5, 7, 7], "pass")


def test_a_long_loop_goes_on_over_short_turns(emulate):
    emulator = emulate(long_loop=10, max_rounds=4)
    chat = Chat(emulator)
    assert [len(drive(chat)[0]) for _ in range(4)] == [4, 4, 2, 2]
    progress = emulator.progress()
    assert (progress.loop_rounds, progress.longest_turn, progress.turns_ended) == (12, 4, 4)


def test_rounds_of_separate_conversations_do_not_add_up(emulator):
    for _ in range(2):
        drive(Chat(emulator))
    progress = emulator.progress()
    assert (progress.loop_rounds, [*progress.spans]) == (2, [(1, 2), (2, 3), (4, 5), (5, 6)])


@pytest.mark.parametrize("keyword", ["fill_context", "rising_counts"])
@pytest.mark.parametrize("cap", [1, 3])
def test_the_window_fills_within_a_short_turn(emulate, keyword, cap):
    emulator = emulate(max_rounds=cap, **{keyword: True})
    assert not emulator.progress().filled
    assert len(drive(Chat(emulator, **SMALL))[0]) == cap
    assert emulator.progress().filled


def test_progress_names_the_call_that_got_no_result_and_ignores_side_requests(emulate):
    emulator = emulate(tool_rounds=3)
    chat = Chat(emulator, tools=[*map(tool, "abc")], messages=[user("Go.")])
    chat.step()
    chat.answer_calls()
    chat.step()
    chat.ask(tools=[], messages=[user("Give this a title.")])
    progress = emulator.progress()
    assert (progress.open_calls, progress.returned, progress.uncalled) == (["b"], {"a"}, {"c"})
    assert (progress.turn_ended, progress.rounds_in_turn, progress.said) == (False, 1, "Go.")


def test_a_finishing_tool_ends_the_turn_once(emulate):
    emulator = emulate(tool_rounds=0)
    chat = Chat(emulator, tools=[tool("submit")], messages=[user("Go.")])
    chat.step()
    assert emulator.progress().turn_ended
    chat.answer_calls()
    chat.step()
    assert emulator.progress().turns_ended == 1


def test_a_reply_of_several_blocks_counts_once_it_is_followed(emulate):
    emulator = emulate(multi_block=True)
    chat = Chat(emulator, tools=[])
    chat.turn("Go.")
    assert not emulator.progress().blocks_followed
    chat.messages[-1]["content"] = "".join(block.get("text", "") for block in chat.messages[-1]["content"])
    chat.turn("Go on.")
    assert emulator.progress().blocks_followed


def test_large_results_keep_to_the_tools_that_give_them(emulate):
    tools = [tool("weather"), define("stat", path=TEXT), define("bash", command=TEXT)]
    calls, _ = drive(
        Chat(emulate(files=["a b.txt"], large_results=True, tool_rounds=4), tools=tools),
        answer=lambda call: "Large. " * 1000 if call.input == {"command": "cat 'a b.txt'"} else "Small.",
    )
    assert [call.name for call in calls] == ["stat", "bash", "bash", "bash"]
