"""What a report says was reached, and the step that it suggests."""

import json
import sys

import pytest
from helpers import Chat, cli, lines, tool, user, write_lines

from prefixkeep.findings.coverage import Pass, Result
from prefixkeep.report import coverage


def audited(*arguments):
    return json.loads(cli("audit", "--format", "json", *arguments).stdout)["coverage"]


def answer_with(chat, **result):
    call = chat.step().content[-1]
    chat.messages.append(user([{"type": "tool_result", "tool_use_id": call.id} | result]))


def test_the_emulator_and_its_recording_say_the_same(emulate):
    emulator = emulate(tool_rounds=1)
    chat = Chat(emulator, tools=[tool("a"), tool("b"), tool("c")])
    chat.turn("One.")
    chat.messages.append(user("Two."))
    answer_with(chat, content="No.", is_error=True)
    chat.turn()
    expected = {
        "user_turns": 2,
        "tools_called": ["a", "b"],
        "tools_not_called": ["c"],
        "tools_failed": ["b"],
        "history_shrank": False,
    }
    assert coverage.as_dict(emulator.report()).items() >= expected.items()
    assert audited(emulator.record).items() >= expected.items()
    assert coverage.lines(emulator.report())[0] == (
        "reached",
        "2 user turns; 2 of 3 tools called, 1 failed (b), 1 never called (c); the history never shrank",
    )


def test_a_result_is_a_failure_only_where_it_evidently_is_one(emulate):
    failures = ["Error: no such city", "ValueError: x", '{"error": "denied"}', "Agent x not found. Try y."]
    successes = ["No errors found.", "Error rates fell by 3%.", '{"error": null, "rows": 3}', "Sunny."]
    results = failures + successes
    emulator = emulate(tool_rounds=len(results))
    chat = Chat(emulator, tools=[tool(f"t{n}") for n in range(len(results))], messages=[user("Go.")])
    for result in results:
        answer_with(chat, content=result)
    chat.turn()
    assert emulator.report().coverage.failed == {"t0", "t1", "t2", "t3"}


def test_files_merge_so_that_one_success_clears_a_tool(emulate):
    records = []
    for result in ({"content": "No.", "is_error": True}, {"content": "Sunny."}):
        emulator = emulate(tool_rounds=1, seed=len(records))
        chat = Chat(emulator, messages=[user("Go.")])
        answer_with(chat, **result)
        chat.turn()
        records.append(emulator.record)
    assert (audited(records[0])["tools_failed"], audited(*records)["tools_failed"]) == (["weather"], [])


def test_turns_are_counted_past_a_window_and_not_for_retries(emulate, tmp_path):
    emulator = emulate(keep_going=True)
    chat = Chat(emulator, tools=[])
    for number in range(7):
        chat.messages[:-4] = []
        chat.messages.append(user(f"Turn {number}."))
        chat.ask()
        chat.step()
    reached = emulator.report().coverage
    assert (reached.user_turns, reached.history_shrank) == (7, True)
    write_lines(
        bare := tmp_path / "bare.jsonl", [{"request": line["request"]} for line in lines(emulator.record)]
    )
    assert audited(bare)["history_shrank"]


def test_a_history_that_a_summary_replaces_has_shrunk_and_a_new_conversation_has_not(emulator):
    chat = Chat(emulator)
    chat.turn("Go.")
    summary = chat.turn("Summarize the conversation.").content[-1].text
    Chat(emulator).turn("Something else.")
    assert not emulator.report().coverage.history_shrank
    Chat(emulator).turn(f"So far: {summary}")
    assert (emulator.report().coverage.history_shrank, emulator.report().verdict) == (True, "pass")


@pytest.mark.parametrize(
    ("passes", "turns", "words"), [(1, 2, "--explore"), (7, 2, "ten user turns"), (7, 10, "--call send_mail")]
)
def test_the_next_step_is_the_first_that_is_still_open(emulate, passes, turns, words):
    emulator = emulate(cautious=True, tool_rounds=1)
    chat = Chat(emulator, tools=[tool("get_weather"), tool("send_mail")])
    for _ in range(turns):
        chat.turn("Go.")
    report = emulator.report()
    report.coverage.passes = [Pass(str(number), Result.REACHED) for number in range(passes)]
    said = dict(coverage.lines(report))
    assert words in said["next"]
    assert said["left alone"] == "send_mail (its name does not say that it only reads)"


@pytest.mark.parametrize("view", ["text", "json", "html", "junit"])
def test_no_content_withholds_the_names_of_tools(emulator, view):
    Chat(emulator, tools=[tool(f"secret_{name}") for name in "abc"]).turn("Go.")
    assert "secret_" not in cli("audit", "--no-content", "--format", view, emulator.record).stdout


@pytest.mark.parametrize(("program", "blames_the_url"), [("import no_such_module", False), ("pass", True)])
def test_only_a_program_that_ran_well_without_a_request_is_told_of_the_base_url(program, blames_the_url):
    said = cli("run", "--", sys.executable, "-c", program).stdout
    assert ("ANTHROPIC_BASE_URL" in said) == blames_the_url


@pytest.mark.parametrize(
    ("texts", "turns"), [(["And Rome?", "And Oslo?"], 3), (["<reminder>1</reminder>", "[2 left]"], 1)]
)
def test_a_question_that_is_sent_with_tool_results_is_a_user_turn(emulator, texts, turns):
    chat = Chat(emulator, messages=[{"role": "user", "content": "Paris?"}])
    for said in texts:
        emulator.script.add({"content": [{"type": "tool_use", "name": "weather", "input": {"city": "A"}}]})
        chat.step()
        chat.answer_calls()
        chat.messages[-1]["content"].append({"type": "text", "text": said})
    chat.step()
    assert emulator.report().coverage.user_turns == turns
