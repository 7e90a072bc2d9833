"""The ways in which prefixkeep reaches people: the wheel, the skill and the GitHub Action."""

import html
import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, cli, command
from prerequisites import has_confinement, need, need_program

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
_, INSTALL, EXPLORE = ACTION["runs"]["steps"]
# It needs no SDK, so that it starts quickly. The text is hostile to Markdown, HTML and SARIF.
AGENT = """
import json, os, sys, urllib.request

messages = []
for turn in range(3):
    count = turn if "edit" in sys.argv else 0
    system = "You plan </pre>```{trips}. The secret count of questions is %d." % count
    messages.append({"role": "user", "content": "Go on."})
    body = {"model": "claude-fable-5-1", "max_tokens": 999, "system": system, "messages": messages}
    url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"content-type": "application/json"}
    reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    messages.append({"role": "assistant", "content": json.load(reply)["content"]})
"""


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "my project").mkdir()
    (folder / "agent.py").write_text(AGENT)
    skipped = ["tools", "loop", "context", "counts", "faults", "midnight"]  # other tests cover the passes
    (folder / "prefixkeep.toml").write_text(f"turns = 0\nskip-pass = {skipped}")
    return folder


def test_the_version_is_the_newest_release_of_the_changelog():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.search(r"^## (\d.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == version


def test_the_wheel_holds_the_whole_package_and_installs_the_skill(tmp_path):
    need(importlib.util.find_spec("hatchling"), "hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = [
        path for path in (ROOT / "src/prefixkeep").rglob("*") if path.is_file() and path.suffix != ".pyc"
    ]
    assert packed == {path.relative_to(ROOT / "src").as_posix() for path in files}

    (tmp_path / "site/prefixkeep/cli/SKILL.md").write_text("The wheel's copy.")
    subprocess.run([sys.executable, "-m", "prefixkeep", "skill", tmp_path], cwd=tmp_path / "site", check=True)
    assert (tmp_path / "SKILL.md").read_text() == "The wheel's copy."


@pytest.mark.parametrize(
    ("given", "written"), [(".claude/skills", ".claude/skills/prefixkeep"), ("a/b", "a/b")]
)
def test_the_skill_is_installed_where_an_agent_looks(tmp_path, given, written):
    assert cli("skill", tmp_path / given).exit_code == 0
    head = yaml.safe_load((tmp_path / written / "SKILL.md").read_text().split("---\n")[1])
    assert head["name"] == "prefixkeep" and "bound to a different conversation" in head["description"]


def test_a_changed_skill_is_replaced_only_by_force(tmp_path):
    cli("skill", tmp_path)
    file = tmp_path / "SKILL.md"
    shipped = file.read_bytes()
    file.write_bytes(shipped.replace(b"\n", b"\r\n"))  # as Git checks it out on Windows
    assert cli("skill", tmp_path).exit_code == 0
    file.write_bytes(shipped + b"Caf\xe9")
    refused = cli("skill", tmp_path)
    assert (refused.exit_code, file.read_bytes()) == (2, shipped + b"Caf\xe9") and "--force" in refused.output
    assert (cli("skill", tmp_path, "--force").exit_code, file.read_bytes()) == (0, shipped)


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    result = cli("skill", tmp_path / "file/below")
    assert result.exit_code == 2 and "file/below/SKILL.md: Not a directory" in result.output


def test_the_skills_commands_lead_from_an_edit_to_a_pass(project):
    cli("skill", project)
    text = (project / "SKILL.md").read_text()
    explore, explain, repair, in_ci = re.findall(r"^```sh\nprefixkeep (.*)\n```", text, re.M)

    def follow(line, agent=""):
        words = shlex.split(line.replace("COMMAND", f"{shlex.quote(sys.executable)} {agent}"))
        return command(*words, cwd=project, env=os.environ | {"CI": "1"}, stdin=subprocess.DEVNULL)

    found = follow(explore, "agent.py edit")
    assert found.returncode == 1 and "likely source: agent.py:7" in found.stdout
    assert "Fix:" in follow(explain).stdout
    assert follow(repair, "agent.py edit").returncode == 0
    assert follow(in_ci, "agent.py").returncode == 0
    assert (
        json.loads((project / "prefixkeep.sarif").read_text())["runs"][0]["properties"]["verdict"] == "pass"
    )

    assert set(re.findall(r"`(--[a-z-]+)", text)) <= set(cli("run", "--help").output.split())


def step(which, project, **inputs):
    """Runs a step of action.yml as a runner does. Returns its result and the job summary."""
    values = {name: each.get("default") for name, each in ACTION["inputs"].items()}
    values |= {name.replace("_", "-"): value for name, value in inputs.items()}
    summary = project.parent / "summary.md"
    summary.write_text("")
    environment = os.environ | {
        "CI": "true",
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_STEP_SUMMARY": str(summary),
        "RUNNER_ENVIRONMENT": "self-hosted",
        "RUNNER_TEMP": str(project.parent),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    for name, expression in which.get("env", {}).items():
        environment[name] = values[re.fullmatch(r"\$\{\{ inputs\.(.*) \}\}", expression)[1]]
    shell = ["bash", "-eo", "pipefail", "-c", which["run"]]
    result = subprocess.run(shell, cwd=project, env=environment, capture_output=True, text=True, check=False)
    return result, summary.read_text()


@pytest.fixture
def installed(project):
    """This environment stands in for the one that the Action's install step makes."""
    (python := project.parent / "prefixkeep/bin/python").parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    return project


def test_the_action_fails_on_an_edit_and_quotes_no_prompt(installed):
    result, summary = step(EXPLORE, installed, command="python agent.py edit")
    sarif = (installed / "prefixkeep.sarif").read_text()
    [finding] = json.loads(sarif)["runs"][0]["results"]
    place = finding["locations"][0]["physicalLocation"]
    assert (result.returncode, finding["ruleId"]) == (1, "system-changed")
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("agent.py", 7)
    assert "<pre>FAIL" in summary and "error[system-changed]" in summary
    assert "secret" not in sarif + summary + result.stdout


def test_the_actions_inputs_and_the_prompt_stay_text(installed):
    hostile = {"options": "--repair --skip '$(touch ran); *'", "sarif": "$(touch ran) x.sarif"}
    result, summary = step(EXPLORE, installed, command="python agent.py edit", show_content="true", **hostile)
    assert result.returncode == 0 and (installed / hostile["sarif"]).exists()
    assert "<pre>PASS" in summary and summary.count("</pre>") == 1
    assert "You plan </pre>```{trips}." in html.unescape(summary)
    assert not (installed / "ran").exists()
    assert not any("${{" in each.get("run", "") for each in ACTION["runs"]["steps"])


def test_the_action_does_not_pass_a_command_that_sends_nothing(installed):
    result, summary = step(EXPLORE, installed, command="true")
    assert result.returncode == 3 and "<pre>INCONCLUSIVE" in summary


def test_the_action_leaves_no_earlier_report_behind(installed):
    (installed / "prefixkeep.sarif").write_text("{}")
    result, summary = step(EXPLORE, installed, command="true", options="--no-such-option")
    assert result.returncode == 2 and "There is no report" in summary
    assert not (installed / "prefixkeep.sarif").exists()


@pytest.mark.parametrize("wrong", [{"command": " "}, {"options": "--call 'a"}, {"show_content": "yes"}])
def test_the_action_names_a_wrong_input(installed, wrong):
    result, _ = step(EXPLORE, installed, **{"command": "true"} | wrong)
    assert result.returncode == 2 and f"`{next(iter(wrong)).replace('_', '-')}`" in result.stderr


def test_actionlint_accepts_the_action_and_the_manuals_workflow(tmp_path):
    need_program("actionlint")
    (workflows := tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    (tmp_path / "action.yml").write_text((ROOT / "action.yml").read_text())
    [shown] = re.findall(r"^```yaml\n(.*?)^```", (ROOT / "docs/finding-edits.md").read_text(), re.M | re.S)
    (workflows / "manual.yml").write_text(shown.replace("OWNER/prefixkeep@COMMIT", "./"))
    # actionlint reads only an action's inputs, so its steps are also given as a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    (workflows / "steps.yml").write_text(
        yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}})
    )
    result = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.skipif(
    not os.environ.get("PREFIXKEEP_TEST_INSTALL"), reason="downloads; set PREFIXKEEP_TEST_INSTALL"
)
def test_the_action_installs_what_it_needs(project):
    result, _ = step(INSTALL, project)
    assert result.returncode == 0, result.stderr
    result, summary = step(EXPLORE, project, command="python agent.py edit")
    assert result.returncode == 1 and ("confined: yes" in summary) == has_confinement()
