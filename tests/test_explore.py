"""`run --explore`, and the limits and tools of a run."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from helpers import PREFIXKEEP, ROOT, cli, command, rules
from prerequisites import need_program

from prefixkeep.runner.limits import Limits, Meter

AGENT = [sys.executable, str(ROOT / "tests/agents/with_a_late_edit.py")]
QUESTIONS = "Plan a day.\nAnd the day after?\n"
PASSES = ["plain", "tools", "loop", "blocks", "context", "counts", "faults", "midnight"]
ONLY_MIDNIGHT = [f"--skip-pass={name}" for name in PASSES[1:-1]]


needs_faketime = pytest.mark.usefixtures("faketime")


@pytest.fixture
def faketime():
    need_program("faketime")


@pytest.fixture
def run(tmp_path):
    def run(options, program, **more):
        more = more if "stdin" in more else {"input": QUESTIONS} | more
        arguments = ["run", "--format", "json", *shlex.split(options), "--", *program]
        result = command(*arguments, cwd=tmp_path, **more)
        report = json.loads(result.stdout)
        assert report["exit_code"] == result.returncode
        return report | {"stderr": result.stderr}

    return run


def unfinished(report):
    passes = report["coverage"]["passes"]
    return {each["name"]: each["reason"] for each in passes if not each["completed"]}


def finding_of(report, rule):
    [finding] = [finding for finding in report["findings"] if finding["rule"] == rule]
    return finding


@needs_faketime
def test_a_clean_agent_completes_every_pass_on_the_same_piped_input(run):
    report = run("--explore", AGENT)
    assert (report["exit_code"], [each["rule"] for each in report["findings"]]) == (0, ["cache-unused"])
    assert [each["name"] for each in report["coverage"]["passes"]] == PASSES
    assert unfinished(report) == {}
    assert all(f"of 8, {name}: " in report["stderr"] for name in PASSES)
    assert report["stderr"].count("called get_") == 4  # only the plain pass shows its output
    assert {each["result"] for each in report["coverage"]["passes"]} == {"reached"}


@pytest.mark.parametrize(
    ("habit", "rule", "name"),
    [
        ("unlock", "tools-changed", "tools"),
        ("prune", "tool-result-changed", "loop"),
        ("sort", "assistant-turn-changed", "blocks"),
        ("summary", "first-message-changed", "context"),
        ("summary", "first-message-changed", "counts"),
        ("retry-note", "system-changed", "faults"),
    ],
)
def test_each_pass_finds_an_edit_that_a_plain_run_does_not_reach(run, habit, rule, name):
    assert run("", [*AGENT, habit])["exit_code"] == 0
    report = run(f"--pass {name}", [*AGENT, habit])
    assert (report["exit_code"], rule in rules(report)) == (1, True)


def test_a_finding_names_the_command_that_reproduces_it(run, tmp_path):
    (questions := tmp_path / "questions.txt").write_text(QUESTIONS)
    with questions.open() as file:
        report = run("--explore --skip 'get_m*' --tool-rounds 1", [*AGENT, "retry-note"], stdin=file)
    finding = finding_of(report, "system-changed")
    words = shlex.split(finding["reproduce"], comments=True)
    options = ["--pass", "faults", "--skip", "get_m*", "--tool-rounds", "1"]
    assert words == ["prefixkeep", "run", *options, "--", *AGENT, "retry-note"]
    again = finding_of(run(shlex.join(options), [*AGENT, "retry-note"]), "system-changed")
    assert [again[key] for key in ("requests", "after")] == [finding[key] for key in ("requests", "after")]


def test_an_edit_that_every_pass_shows_is_one_finding_and_hides_no_other(run):
    secrets = ["MY_API_KEY=hunter2", "DB=postgres://me:hunter2@db/x"]
    words = ["always", "prune", "--token", "hunter2", "--password=hunter2", "app --api-key hunter2 go"]
    report = run("--explore", ["env", *secrets, *AGENT, *words])
    assert sorted(rules(report)) == ["system-changed", "tool-result-changed"]
    assert "--pass plain" in finding_of(report, "system-changed")["reproduce"]
    assert finding_of(report, "system-changed")["condition"] == "always"
    assert finding_of(report, "tool-result-changed")["condition"].startswith("in long chats")
    assert "hunter2" not in json.dumps(report["findings"])


def test_a_program_that_gives_up_on_a_fault_has_reached_that_pass(run):
    report = run("--pass faults", [*AGENT, "fragile"])
    assert (report["program_exit"], unfinished(report)) == (1, {})


def test_a_pass_that_meets_a_limit_is_inconclusive_until_it_is_skipped(run):
    others = shlex.join(f"--skip-pass={name}" for name in PASSES[1:] if name != "loop")
    report = run(f"--explore --max-requests 6 {others}", AGENT)
    assert (report["exit_code"], "more than 6 requests" in unfinished(report)["loop"]) == (3, True)
    assert "--skip-pass loop" in report["hints"][0]
    report = run(f"--explore --max-requests 6 {others} --skip-pass loop", AGENT)
    assert (report["exit_code"], report["coverage"]["passes"][2]["result"]) == (0, "skipped")


def test_the_report_names_each_skipped_pass_as_it_would_be_typed(run, tmp_path):
    (tmp_path / "prefixkeep.toml").write_text('skip-pass = ["tools"]')
    report = run(shlex.join(["--explore", *(f"--skip-pass={name}" for name in PASSES[2:])]), ["true"])
    assert report["options"] == ["--explore", *(f"--skip-pass {name}" for name in PASSES[1:])]


def test_the_report_names_an_option_that_is_zero(run):
    report = run("--seed 0 --tool-rounds 0 --turns 0 --token-scale 1 --no-strict", ["true"])
    assert report["options"] == ["--seed 0", "--tool-rounds 0", "--turns 0"]


def test_the_plain_pass_decides_what_no_finding_does(run):
    options = shlex.join(["--explore", *ONLY_MIDNIGHT])
    failing = run(options, ["sh", "-c", f"{shlex.join(AGENT)}; exit 9"])
    assert (failing["exit_code"], failing["program_exit"]) == (4, 9)
    assert run(f"{options} --max-requests 3", AGENT)["exit_code"] == 3
    idle = run("--explore", ["true"])
    assert (idle["exit_code"], unfinished(idle)["loop"]) == (3, "left out: the plain pass sent no request")


def test_a_signal_in_a_later_pass_ends_them_all_and_input_that_stays_open_holds_nothing_up(tmp_path):
    script = f"test -e seen && exec sleep 300; touch seen; head -n 2 | {shlex.join(AGENT)}"
    arguments = [
        *PREFIXKEEP,
        "run",
        "--explore",
        "--unconfined",
        "--format",
        "json",
        "--",
        "sh",
        "-c",
        script,
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, cwd=tmp_path, text=True, start_new_session=True, **pipes) as process:
        print(QUESTIONS, end="", file=process.stdin, flush=True)
        next(line for line in process.stderr if "pass 2 of 8" in line)
        process.send_signal(signal.SIGTERM)
        report = json.load(process.stdout)
    assert (process.returncode, report["cut_short"]) == (3, "SIGTERM stopped the run")
    assert list(unfinished(report)) == PASSES[1:]


@needs_faketime
@pytest.mark.parametrize("habit", ["date", "utc-date"])
def test_midnight_passes_in_any_time_zone(run, habit):
    report = run(
        "--pass midnight --tool-rounds 0",
        [*AGENT, habit],
        input="a\nb\nc\n",
        env=os.environ | {"TZ": "JST-9"},
    )
    assert rules(report) == ["system-changed"]


@needs_faketime
def test_midnight_passes_in_a_conversation_that_begins_after_an_aside(run):
    report = run("--pass midnight", [*AGENT, "title", "date"], input="a\n", env=os.environ | {"TZ": "UTC"})
    assert rules(report) == ["system-changed"]


@needs_faketime
def test_midnight_moves_only_the_wall_clock(run):
    code = f"""if True:
        import datetime, runpy, threading, time
        day, began = datetime.date.today(), time.monotonic()
        runpy.run_path({AGENT[1]!r})
        time.sleep(0.01), threading.Event().wait(0.01)
        assert (datetime.date.today() - day).days == 1 and time.monotonic() - began < 100
    """
    assert (
        run(
            "--pass midnight",
            [sys.executable, "-c", code],
            input="One turn.\n",
            env=os.environ | {"TZ": "UTC"},
        )["exit_code"]
        == 0
    )


@needs_faketime
def test_a_program_that_escapes_the_clock_has_not_passed_midnight(run):
    report = run("--pass midnight", ["env", "-u", "LD_PRELOAD", *AGENT, "date"])
    assert (report["exit_code"], "did not load libfaketime" in unfinished(report)["midnight"]) == (3, True)


def test_without_libfaketime_the_pass_is_left_out(run, tmp_path):
    hidden = (
        "from prefixkeep import cli; import prefixkeep.runner.clock as m; m._LIBRARY = 'none'; cli.main()"
    )
    agent = [sys.executable, str(ROOT / "src/prefixkeep/cli/demo_agent.py"), "--fixed"]

    def without(*options):
        arguments = [sys.executable, "-c", hidden, "run", *options, "--", *agent]
        return subprocess.run(arguments, capture_output=True, text=True, check=False, cwd=tmp_path)

    explored, alone = without("--explore", *ONLY_MIDNIGHT), without("--pass", "midnight")
    assert (explored.returncode, "midnight: does not apply (libfaketime" in explored.stdout) == (0, True)
    assert (alone.returncode, "libfaketime" in alone.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--explore --record x.jsonl", "record one with --pass NAME"),
        ("--explore --upstream http://127.0.0.1:1", "--explore needs the emulator"),
        ("--pass loop --upstream http://127.0.0.1:1", "--pass is for the emulator"),
        ("--call x --upstream http://127.0.0.1:1", "--call is for the emulator"),
        ("--explore --pass loop", "choose either"),
        ("--timeout nan", "above 0"),
        ("--timeout 0", "above 0"),
        ("--max-requests 0", "--max-requests"),
        ("--intercept 'a b'", "not a host name"),
        ("--allow localhost", "with a port"),
        ("--allow localhost:70000", "with a port"),
        ("--writable no-such-folder", "does not exist"),
        ("--turns -1", "--turns"),
        ("--turns 2 --upstream http://127.0.0.1:1", "--turns is for the emulator"),
        ("--skip-pass loop", "needs --explore"),
        ("--explore --skip-pass plain", "--skip-pass"),
    ],
)
def test_options_that_cannot_work_are_refused(options, complaint):
    result = cli("run", *shlex.split(options), "--", "true")
    assert (result.exit_code, complaint in result.stderr) == (2, True)


def test_a_limit_ends_the_program_and_only_an_error_is_then_a_verdict(run):
    assert run("--max-requests 6", AGENT)["exit_code"] == 0
    endless = run("--max-requests 10", [*AGENT, "endless"])
    assert (endless["exit_code"], "more than 10 requests" in endless["cut_short"]) == (3, True)
    assert run("--max-requests 10 --keep-going", [*AGENT, "endless", "always"])["exit_code"] == 1
    hung = run("--timeout 0.5", ["sleep", "300"])
    assert (hung["exit_code"], hung["cut_short"]) == (3, "the program ran for more than 0.5 s (--timeout)")


def test_the_limit_holds_for_an_upstream_too(run, emulator):
    report = run(
        f"--max-requests 4 --upstream {emulator.url}",
        [*AGENT, "endless"],
        env=os.environ | {"ANTHROPIC_API_KEY": "test"},
    )
    assert (report["exit_code"], "more than 4 requests" in report["cut_short"]) == (3, True)


def test_an_endless_loop_meets_the_default_limit_and_a_large_suite_does_not(run):
    assert "like an endless loop" in run("", [*AGENT, "endless"])["cut_short"]
    suite = Meter()
    assert not any(suite.excess(Limits(), number, number % 80) for number in range(1, 5001))
    assert suite.excess(Limits(), 5001, 1)


def test_unconfined_run_leaves_a_dangerous_tool_alone_until_it_is_named(run, tmp_path):
    assert "called delete_booking" not in run("--unconfined --tool-rounds 9", AGENT)["stderr"]
    (tmp_path / "prefixkeep.toml").write_text('call = ["delete_*"]\nskip = ["get_w*"]\nmax-requests = 15')
    report = run("--unconfined --tool-rounds 9 --skip get_maps", AGENT)
    assert sorted(report["coverage"]["tools_not_called"]) == ["get_maps", "get_weather"]
    assert "more than 15 requests" in report["cut_short"]


def test_an_edit_that_the_baseline_accepts_does_not_end_the_run_before_a_new_one(run):
    assert run("--baseline known.json --update-baseline", [*AGENT, "always"])["exit_code"] == 0
    report = run("--baseline known.json --tool-rounds 12", [*AGENT, "always", "prune"])
    states = {each["rule"]: each["state"] for each in report["findings"] if each["severity"] == "error"}
    assert (report["exit_code"], states) == (1, {"system-changed": "accepted", "tool-result-changed": "new"})
