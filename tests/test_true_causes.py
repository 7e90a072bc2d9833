"""Clients of kinds that public reports describe, each of which must get its true cause, once."""

from base64 import b64encode
from copy import deepcopy

import pytest
from helpers import (
    BY_REFERENCE,
    CONTROLS,
    EFFORT,
    THINKING,
    Chat,
    agreed_report,
    as_message,
    audit,
    cli,
    lines,
    rules,
    strip_thinking,
    text,
    tool,
    user,
    write_lines,
)


@pytest.fixture
def emulator(emulate):
    return emulate(keep_going=True)


def errors(emulator):
    return [finding for finding in agreed_report(emulator)["findings"] if finding["severity"] == "error"]


def converse(chat, view, questions=("Plan a day", "And a week", "Bye now")):
    """Keeps the true history, and sends `view(a copy of it, the request's number)`."""
    for question in questions:
        chat.messages.append(user([text(question)]))
        while chat.step(messages=view(deepcopy(chat.messages), len(chat.messages))).stop_reason == "tool_use":
            chat.answer_calls()


def stamp(message, form, number):
    block = message["content"][-1]
    key = "text" if block["type"] == "text" else "content"
    if form == "own block":
        message["content"].append(text(f"Sent at 10:{number:02}"))
    else:
        block[key] = form.format(said=block[key], time=f"10:{number:02}")


STAMPS = [
    "[{time}] {said}",
    "{said} (sent at {time})",
    "{said}\n\nTime: {time}",
    "<t>{time}</t>{said}",
    "own block",
]


@pytest.mark.parametrize("form", STAMPS)
def test_a_stamp_on_the_newest_message_is_one_finding(emulator, form):
    def view(messages, number):
        stamp(messages[-1], form, number)
        return messages

    converse(Chat(emulator), view)
    assert len(errors(emulator)) == 1


@pytest.mark.parametrize("form", STAMPS)
def test_the_present_time_on_every_message_is_one_finding(emulator, form):
    def view(messages, number):
        for message in messages[::2]:
            stamp(message, form, number)
        return messages

    converse(Chat(emulator), view)
    assert len(errors(emulator)) == 1


def test_a_stamp_and_a_cleared_result_are_two_findings(emulator):
    def view(messages, number):
        stamp(messages[0], STAMPS[0], number)
        if number > 6:
            messages[2]["content"][0]["content"] = "[cleared]"
        return messages

    converse(Chat(emulator), view)
    assert rules(agreed_report(emulator)) == ["first-message-changed", "tool-result-changed"]


@pytest.mark.parametrize(
    ("kept", "recent"), [(["text"], 7), (["text", *THINKING], 7), (["text", *THINKING], 1)]
)
@pytest.mark.parametrize("whole_rounds", [True, False])
def test_pruned_tool_calls_are_not_a_trimmed_history(emulator, kept, whole_rounds, recent):
    def view(messages, number):
        old = (number - recent) // 6 * 6
        for message in messages[: max(old, 0)]:
            is_round = any(block["type"] == "tool_use" for block in message["content"])
            wanted = () if is_round and whole_rounds else kept
            message["content"] = [block for block in message["content"] if block["type"] in wanted]
        return [message for message in messages if message["content"]]

    converse(Chat(emulator), view, "abcd")
    [finding] = errors(emulator)
    assert (finding["rule"], "tool calls" in finding["detail"]) == ("content-removed", True)


@pytest.mark.parametrize("order", ["q1 q2 a1 a2", "q1 q2 a2 a1", "q1 a1 q2 a2"])
def test_overlapping_turns_are_not_an_altered_reply(emulator, order):
    chat = Chat(emulator, tools=[])
    chat.turn("Hello.")
    said = {"q1": user("I can pay on"), "q2": user("I can pay on Friday.")}
    said["a1"] = as_message(chat.ask(messages=[*chat.messages, said["q1"]]))
    said["a2"] = as_message(chat.ask(messages=[*chat.messages, said["q1"], said["q2"]]))
    chat.messages.extend(said[name] for name in order.split())
    for question in ("Is that fine?", "Bye."):
        chat.turn(question)
    [finding] = agreed_report(emulator)["findings"]
    assert (finding["rule"], "overlapped" in finding["detail"]) == ("content-inserted", True)
    assert not any(remedy["append"] for remedy in finding["remedies"])


def without_redacted(messages, _=None):
    for message in messages:
        message["content"] = [block for block in message["content"] if block["type"] != "redacted_thinking"]
    return messages


def test_a_redacted_block_that_is_dropped_from_its_run_is_named_as_that(emulate):
    converse(Chat(emulator := emulate(keep_going=True, multi_block=True)), without_redacted)
    [finding] = agreed_report(emulator)["findings"]
    assert "`redacted_thinking`" in finding["detail"]


@pytest.mark.parametrize(("turn", "rule"), [(3, "thinking-gap"), (5, "thinking-lost")])
def test_a_redacted_block_that_stood_alone_is_named_as_that(emulator, tmp_path, turn, rule):
    chat = Chat(emulator, tools=[])
    converse(chat, lambda messages, _: messages, "abcd")
    block = chat.messages[turn]["content"][0]
    records = lines(emulator.record)
    for record in records:
        for message in (*record["request"]["messages"], record["response"]):
            if message["content"][0] == block:
                message["content"][0] = {"type": "redacted_thinking", "data": block["signature"]}
    without_redacted(records[-1]["request"]["messages"])
    [finding] = audit(write_lines(tmp_path / "redacted.jsonl", records))["findings"]
    assert (finding["rule"], "`redacted_thinking`" in finding["detail"]) == (rule, True)


@pytest.mark.parametrize("place", [-1, None])
@pytest.mark.parametrize("levels", [["low"], ["low", "high"]], ids=str)
def test_a_moving_effort_message_is_named_as_that(emulator, place, levels):
    def view(messages, number):
        effort = {"effort": levels[number // 2 % len(levels)]}
        messages.insert(place or number, {"role": "system", "content": [], "output_config": effort})
        return messages

    converse(Chat(emulator, tools=[], betas=[CONTROLS, EFFORT]), view, "abcd")
    [finding] = errors(emulator)
    assert (finding["rule"], "effort" in finding["detail"]) == ("system-message-moved", True)


@pytest.mark.parametrize("change", ["tool_removal", "tool_addition"])
def test_a_tool_that_leaves_tools_while_a_tool_change_names_it(emulate, change):
    more = {"defer_loading": True} if change == "tool_addition" else {}
    chat = Chat(emulator := emulate(), tools=[tool("weather"), tool("trains", **more)], betas=[BY_REFERENCE])
    block = {"type": change, "tool": {"type": "tool_reference", "name": "trains"}}
    chat.turn("Go.")
    chat.turn("Go on.", {"role": "system", "content": [block]})
    chat.messages.append(user("More."))
    assert "unknown tool" in chat.refusal(tools=[tool("weather")])["message"]
    report = agreed_report(emulator)
    assert (report["verdict"], rules(report)) == ("fail", ["tools-changed"])
    assert "trains" in report["findings"][0]["detail"]


@pytest.mark.parametrize("tools", [[], [tool("weather")]], ids=["chat", "tools"])
@pytest.mark.parametrize("reminder", ["joined", "own block", "own message"])
def test_no_thinking_sent_back_is_lost_also_behind_a_reminder(emulator, reminder, tools):
    def view(messages, _):
        strip_thinking(*messages)
        if reminder == "own message":
            return [*messages, {"role": "system", "content": "Mind the format."}]
        stamp(messages[-1], "own block" if reminder == "own block" else "{said}\n\nMind the format.", 0)
        return messages

    converse(Chat(emulator, tools=tools), view)
    report = agreed_report(emulator)
    assert (rules(report), rules(report, "warning")) == ([], ["thinking-lost"])
    assert report["totals"]["blocks_lost"] == report["totals"]["requests"] - 1


def test_an_example_that_equals_another_conversations_reply_has_lost_nothing(emulator):
    chat = Chat(emulator, tools=[])
    chat.turn("Plan a day.")
    strip_thinking(chat.messages[1])
    Chat(emulator, tools=[]).turn("Here are the files.", chat.messages[1], "Go.")
    assert agreed_report(emulator)["findings"] == []


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("tools", [[], [tool("weather")]], ids=["chat", "tools"])
def test_thinking_that_is_resent_as_text_is_lost(emulator, joined, tools):
    def view(messages, _):
        for message in messages[1::2]:
            thought, said, *calls = message["content"]
            words = [f"<thinking>{thought['thinking']}</thinking>", said["text"]]
            message["content"] = [*map(text, ["\n".join(words)] if joined else words), *calls]
        return messages

    converse(Chat(emulator, tools=tools, thinking={"type": "adaptive", "display": "summarized"}), view)
    report = agreed_report(emulator)
    assert [finding["rule"] for finding in report["findings"]] == ["thinking-lost"]
    assert "as text" in report["findings"][0]["detail"]
    assert report["totals"]["blocks_lost"] == report["totals"]["requests"] - 1


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda chat: {"system": "Other."}, "The `system` prompt differs"),
        (lambda chat: {"tools": []}, "The `tools` list differs"),
        (lambda chat: {"messages": [user("Other."), *chat.messages[1:]]}, "first at `messages.0.content.0`"),
    ],
)
def test_where_only_the_400_is_recorded_the_report_quotes_what_differs(emulate, tmp_path, edit, said):
    chat = Chat(emulator := emulate())
    chat.turn("Go.")
    chat.messages.append(user("More."))
    chat.refusal(**edit(chat))
    last = lines(emulator.record)[-1]
    last["response"]["error"]["message"] += " Key sk-PRIVATE was used."
    output = cli("audit", write_lines(tmp_path / "alone.jsonl", [last])).output
    assert said in output and "PRIVATE" not in output


PICTURE = b"the bytes of a picture"
POINTERS = {
    "in place of the data": lambda address: {"type": "base64", "media_type": "image/png", "data": address},
    "as a source of its own": lambda address: {"type": "s3", "media_type": "image/png", "s3Uri": address},
}


@pytest.mark.parametrize("pointer", POINTERS)
@pytest.mark.parametrize(
    ("copies", "system", "expected"),
    [
        ([], "Same.", (3, [])),
        ([], "Other.", (1, ["system-changed"])),
        ([PICTURE, PICTURE], "Same.", (0, [])),
        ([PICTURE, b"another"], "Same.", (1, ["media-changed"])),
    ],
)
def test_an_image_that_a_bedrock_log_keeps_in_s3(emulator, tmp_path, pointer, copies, system, expected):
    source = {"type": "base64", "media_type": "image/png", "data": b64encode(PICTURE).decode()}
    chat = Chat(emulator, tools=[], system="Same.", betas=[])
    chat.turn(user([{"type": "image", "source": source}, text("What is this?")]))
    chat.turn("And now?", system=system)
    records = []
    (tmp_path / "log/data").mkdir(parents=True)
    for number, call in enumerate(lines(emulator.record)):
        name = f"data/request-{number}_input_0.png"
        call["request"]["messages"][0]["content"][0]["source"] = POINTERS[pointer](
            f"s3://logs/AWSLogs/{name}"
        )
        if copies:
            (tmp_path / "log" / name).write_bytes(copies[number])
        bodies = {"input": {"inputBodyJson": call["request"]}, "output": {"outputBodyJson": call["response"]}}
        about = {"requestId": f"request-{number}", "modelId": f"anthropic.{call['request'].pop('model')}"}
        records.append({"schemaType": "ModelInvocationLog", "operation": "InvokeModel"} | about | bodies)
    report = audit(write_lines(tmp_path / "log/calls.json", records))
    assert (report["exit_code"], rules(report)) == expected


def test_a_line_of_state_is_one_finding_however_it_begins(emulate):
    emulator = emulate(keep_going=True)
    chat = Chat(emulator, tools=[])
    for number, cart in enumerate([[], ["fjord-871"], ["fjord-871", "ember-377"], []]):
        state = {"cart": cart, "user": "the first one", "run": number}
        chat.turn("Go.", system=f"Be brief.\n<state>\n{state}\n</state>")
    assert rules(emulator.report()) == ["system-changed"]


def test_retries_without_thinking_stay_one_conversation_and_lose_each_block_once(emulate):
    chat = Chat(emulator := emulate(), tools=[])
    for number in range(6):
        chat.messages.append(user(f"Question {number}"))
        context = user(f"Sender: {number}")  # sent once, and never stored
        if number:
            assert chat.refusal(messages=[*chat.messages, context])["status"] == 400
            strip_thinking(*chat.messages)
        chat.step(messages=[*chat.messages, context])
    report = agreed_report(emulator)
    assert (rules(report), rules(report, "warning")) == (["content-removed"], ["error-hidden"])
    assert (report["totals"]["blocks_lost"], report["findings"][0]["conversations"]) == (5, 1)


def test_answers_without_thinking_are_a_loss_also_behind_a_message_that_moves(emulator):
    def view(messages, _):
        strip_thinking(*(each for each in messages[1::2] if "tool_use" not in str(each["content"])))
        return [*messages, {"role": "system", "content": "Stay polite."}]

    converse(Chat(emulator), view)
    report = agreed_report(emulator)
    assert (rules(report), rules(report, "warning")) == (["system-message-moved"], ["thinking-lost"])


def test_split_turns_behind_a_new_first_message_are_not_foreign(emulator):
    def view(messages, number):
        messages[0]["content"][0]["text"] += f" ({number})"
        return [each | {"content": [block]} for each in messages for block in each["content"]]

    converse(Chat(emulator), view)
    assert rules(agreed_report(emulator)) == ["first-message-changed"]
