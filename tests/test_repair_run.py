"""`prefixkeep run --repair`, on real frameworks and on small programs."""

import json
import sys

import pytest
from helpers import ROOT, audit, cli, command, rules

AGENTS = ROOT / "tests/agents"
# It does without the SDK, which takes longer to import than these runs take.
PROGRAM = """
import json, os, sys, urllib.request
url, messages = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", []
headers = {"x-api-key": "key", "content-type": "application/json", "anthropic-version": "2023-06-01"}
headers |= {"x-prefixkeep-repair": "off"} if "off" in sys.argv else {}
for day in (1, 2, 3, 4):
    messages.append({"role": "user", "content": f"Question {day}."})
    rule = "" if "withdraw" in sys.argv and day > 2 else "You may pay.\\n"
    body = {"model": "claude-fable-5-1", "max_tokens": 99, "system": f"{rule}Today is 2026-12-0{day}."}
    data = json.dumps(body | {"messages": messages}).encode()
    for tries_left in (2, 1, 0):
        try:
            reply = json.load(urllib.request.urlopen(urllib.request.Request(url, data, headers)))
            break
        except urllib.error.HTTPError as error:
            if error.code == 400 or not tries_left:
                raise
    content = [block for block in reply["content"] if block["type"] == "text" or "filter" not in sys.argv]
    messages.append({"role": "assistant", "content": content})
"""


def run(*options, program=("-c", PROGRAM), **more):
    result = command("run", "--format", "json", *options, "--", sys.executable, *program, **more)
    report = json.loads(result.stdout)
    assert result.returncode == report["exit_code"]
    return report


def states(report):
    return [(each["rule"], each["state"]) for each in report["findings"] if each["severity"] == "error"]


@pytest.mark.parametrize(
    ("agent", "mode", "rule"),
    [
        ("with_pydantic_ai.py", "dynamic", "system-changed"),
        ("with_pydantic_ai.py", "prepare-tools", "tools-changed"),
        ("with_langchain.py", "dynamic-prompt", "system-changed"),
        ("with_langchain.py", "tool-selector", "tools-changed"),
        ("with_agno.py", "", "system-changed"),
    ],
)
def test_frameworks_fail_as_they_are_and_pass_under_repair(agent, mode, rule):
    # Without a seed the emulator may give the tool selector the same tool each time, which is no edit.
    plain = run("--seed", "1", "--call", "*", program=(AGENTS / agent, mode))
    assert (plain["exit_code"], set(states(plain))) == (1, {(rule, "new")})
    repaired = run("--seed", "1", "--call", "*", "--repair", program=(AGENTS / agent, mode))
    assert (repaired["exit_code"], set(states(repaired))) == (0, {(rule, "repaired")})
    assert repaired["repairs"]["blocks_kept"] > 0
    assert (repaired["repairs"]["blocks_stripped"], repaired["repairs"]["retries"]) == (0, 0)


def test_a_plain_run_says_in_one_line_that_the_repair_would_cure_it():
    shown = command("run", "--", sys.executable, "-c", PROGRAM).stdout
    [line] = [line for line in shown.splitlines() if "--repair" in line]
    assert "would cure this edit" in line


def test_what_was_sent_instead_is_shown_and_nothing_is_stored(tmp_path):
    report = run("--repair", "--record", "capture.jsonl", cwd=tmp_path)
    [finding] = report["findings"]
    assert (report["verdict"], finding["state"]) == ("pass", "repaired")
    assert json.dumps(finding["append"]) in finding["sent_instead"]
    assert (finding["before"], finding["after"]) == ("Today is 2026-12-01.", "Today is 2026-12-02.")
    assert finding["append"]["content"].endswith(f'"{finding["before"]}"\nnow reads:\n"{finding["after"]}"')
    assert (report["repairs"]["blocks_kept"], report["totals"]["blocks_lost"]) == (3, 0)
    assert [path.name for path in tmp_path.iterdir()] == ["capture.jsonl"]
    assert rules(audit(tmp_path / "capture.jsonl")) == ["system-changed"]


def test_what_it_cannot_cure_stays_new_and_fails_the_run():
    result = command("run", "--repair", "--", sys.executable, "-c", PROGRAM, "withdraw")
    assert result.returncode == 1
    assert "2 stripped" in result.stdout
    assert "not cured: 1 of 2 edits: system-changed" in result.stdout


def test_thinking_that_the_client_filters_out_is_cured_also_under_strict():
    report = run("--repair", "--strict", program=("-c", PROGRAM.replace("0{day}", "01"), "filter"))
    assert (report["exit_code"], report["repairs"]["blocks_kept"]) == (0, 3)
    assert {finding["state"] for finding in report["findings"]} == {"repaired"}


def test_text_that_the_user_names_is_moved_instead():
    report = run("--repair", "--repair-keep", "may pay", program=("-c", PROGRAM, "withdraw"))
    assert (report["exit_code"], report["repairs"]["blocks_stripped"]) == (0, 0)


def test_requests_that_opt_out_are_not_called_repaired():
    report = run("--repair", program=("-c", PROGRAM, "off"))
    assert (report["exit_code"], states(report)) == (1, [("system-changed", "new")])
    assert report["repairs"]["untouched"] == {"`x-prefixkeep-repair: off`": 2}


def test_with_explore():
    report = run("--repair", "--explore")
    assert (report["exit_code"], set(states(report))) == (0, {("system-changed", "repaired")})
    assert len(report["coverage"]["passes"]) > 1


def test_a_run_prints_no_line_for_each_strip():
    result = command("run", "--repair", "--", sys.executable, "-c", PROGRAM, "withdraw")
    assert (result.returncode, "stripped, since" in result.stderr) == (1, False)


def test_with_an_upstream_and_a_store(emulator, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
    report = run("--repair", "--upstream", emulator.url, "--store", f"sqlite:///{tmp_path}/repair.db")
    assert (report["exit_code"], states(report)) == (0, [("system-changed", "repaired")])
    assert (emulator.report().exit_code, emulator.report().totals.blocks_checked) == (0, 6)
    assert (tmp_path / "repair.db").exists()


def test_the_options_need_repair():
    assert "--repair-keep needs --repair" in cli("run", "--repair-keep", "x", "--", "true").output
