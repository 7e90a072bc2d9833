"""`run --turns` and `--again` play the user, and a pass counts only if it reached its goal."""

import json
import shlex
import subprocess
import sys

import pytest
from helpers import ROOT, command, rules
from prerequisites import need_confinement, need_program

CHAT = [sys.executable, "-S", str(ROOT / "tests/agents/chat.py")]
LATER_PASSES = ["tools", "loop", "blocks", "context", "counts", "faults", "midnight"]


@pytest.fixture
def run(tmp_path):
    def run(options, habits="", **more):
        arguments = ["run", "--format", "json", *shlex.split(options), "--", *CHAT, *habits.split()]
        result = command(*arguments, cwd=tmp_path, **(more or {"stdin": subprocess.DEVNULL}))
        report = json.loads(result.stdout)
        passes = {each["name"]: each for each in report["coverage"]["passes"]}
        return report | {"output": result.stderr, "passes": passes, "turns": report["coverage"]["user_turns"]}

    return run


def exploring(*names):
    return shlex.join(["--explore", *(f"--skip-pass={name}" for name in LATER_PASSES if name not in names)])


def again(habits):
    return shlex.join(["--again", shlex.join([*CHAT, *habits.split()])])


@pytest.mark.parametrize(
    ("options", "habits"), [("", ""), ("--unconfined", ""), ("", "greeting"), ("", "full-screen")]
)
def test_a_program_gets_its_turns_and_its_end_is_no_failure(run, options, habits):
    report = run(f"--turns 3 {options}", habits)
    assert (report["exit_code"], report["turns"]) == (0, 3)
    assert ("asked Please look into topic 3" in report["output"], "\x1b" in report["output"]) == (True, False)


def test_explore_plays_ten_turns_unless_some_are_piped_in(run):
    assert run(exploring(), input="")["turns"] == 10
    assert run(exploring(), input="One.\nTwo.\n")["turns"] == 2


def test_a_question_about_a_tool_gets_a_yes_only_in_confinement(run):
    need_confinement()
    confined, free = (run(f"--turns 2 {options}", "confirm") for options in ("", "--unconfined"))
    assert (confined["turns"], confined["output"].count("ran get_")) == (2, 4)
    assert (free["turns"], free["output"].count("ran get_")) == (2, 0)


@pytest.mark.parametrize("habit", ["once", "whole-input"])
def test_a_program_that_takes_no_turns_is_not_held_up_and_is_told_of_resuming(run, habit):
    report = run("--turns 3", habit)
    assert (report["exit_code"], report["turns"], "--again" in report["coverage"]["next_step"]) == (
        0,
        1,
        True,
    )


def test_a_program_that_stops_answering_has_not_passed(run):
    report = run("--turns 3", "deaf")
    assert (report["exit_code"], "sent no request for it" in report["cut_short"]) == (3, True)


def test_again_resumes_on_the_same_files(run):
    report = run(f"--turns 3 {again('once resume')}", "once")
    assert (report["exit_code"], report["turns"]) == (0, 3)


@pytest.mark.parametrize("habit", ["listing", "date"])
def test_again_comes_with_a_new_file_and_a_day_later(run, habit, tmp_path):
    need_confinement()
    need_program("faketime")
    (tmp_path / "session.json").write_text("[]")
    assert rules(run(f"--turns 2 {again(f'once resume {habit}')}", f"once {habit}")) == ["system-changed"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"session.json": "[]"}


def test_a_command_that_resumes_nothing_has_not_passed(run):
    report = run(f"--turns 2 {again('once')}", "once")
    assert (report["exit_code"], "no earlier conversation" in report["cut_short"]) == (3, True)


def test_a_program_that_caps_its_steps_gets_its_loop_in_short_turns(run):
    report = run("--pass loop", "cap")
    loop = report["passes"]["loop"]
    assert (report["exit_code"], loop["result"], loop["without"]) == (0, "reached", [])
    assert 0 < loop["max_rounds"] < 5 and report["output"].split("trying again")[-1].count("ran get_") >= 30


def test_a_program_that_asks_again_at_its_cap_gets_its_turns(run):
    report = run("--pass loop --turns 7", "soft-cap")
    assert (report["exit_code"], report["passes"]["loop"]["result"]) == (0, "reached")


def test_the_cap_of_a_program_without_turns_is_all_that_the_loop_needs(run):
    loop = run("--pass loop", "cap once")["passes"]["loop"]
    assert (loop["result"], "own cap" in loop["reason"]) == ("reached", True)


def test_a_program_with_too_few_requests_for_all_faults_gets_them_over_several_tries(run):
    assert run("--pass faults", "short-cap once")["passes"]["faults"]["result"] == "reached"


def test_a_pass_is_tried_again_without_the_tool_that_ends_the_program(run):
    report = run(exploring("blocks") + " --turns 2", "exit")
    assert (report["exit_code"], report["turns"]) == (0, 2)
    assert [report["passes"][name]["without"] for name in ("plain", "blocks")] == [["get_out"]] * 2


def test_a_window_that_cuts_between_a_call_and_its_result_is_a_finding(run):
    report = run(exploring("loop"), "window once")
    assert (report["exit_code"], rules(report)) == (1, ["history-trimmed"])


def test_work_that_one_pass_saved_keeps_the_next_from_its_goal_only_if_unconfined(run):
    need_confinement()
    assert run(exploring("loop"), "cache once")["exit_code"] == 0
    report = run(exploring("loop") + " --unconfined", "cache once")
    assert (report["exit_code"], report["passes"]["loop"]["result"]) == (3, "not reached")


def test_planted_files_make_results_large(run):
    need_confinement()
    report = run(exploring("loop"), "read once")
    assert [(each["rule"], each["source"]) for each in report["findings"] if each["severity"] == "error"] == [
        ("tool-result-changed", "loop pass")
    ]


def test_passes_for_tools_do_not_apply_to_a_program_without_any(run):
    report = run(exploring("tools", "loop") + " --turns 2", "no-tools")
    results = [report["passes"][name]["result"] for name in ("plain", "tools", "loop", "blocks")]
    assert (report["exit_code"], results) == (0, ["reached", "does not apply", "does not apply", "skipped"])
