"""Where an edit is written: in the project, in what the program depends on, or nowhere that we can name."""

import json
import sys
from pathlib import Path

import pytest
from helpers import ROOT, Chat, audit, cli, command

from prefixkeep.diagnosis import sources
from prefixkeep.diagnosis.source_files import Program
from prefixkeep.diagnosis.sources import locate
from prefixkeep.findings.catalog import Rule, Severity
from prefixkeep.findings.finding import Finding

NEEDLE = "The current time is"
WRITES = f'\nprompt = "{NEEDLE} " + now\n'
SITE = "env/lib/python3.12/site-packages"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        Path(name).chmod(0o755)


def found(*programs, needles=(NEEDLE,)):
    finding = Finding(Rule.SYSTEM_CHANGED, Severity.ERROR, "", [1], "system", needles=list(needles))
    locate([finding], [] if programs else ["."], programs)
    return [f"{each.file}:{each.line}" for each in finding.likely_sources]


def test_audit_searches_only_when_asked_and_never_names_its_own_files(emulate):
    emulator = emulate(keep_going=True, record="capture.json")
    chat = Chat(emulator)
    for hour in (10, 11):
        chat.turn("Go.", system=f"Be brief.\n{NEEDLE} {hour}:00.")
    for name, suffix in {
        "text": "txt",
        "json": "json",
        "junit": "xml",
        "html": "html",
        "sarif": "sarif",
    }.items():
        cli("audit", "capture.json", "--format", name, "--output", f"report.{suffix}")
    assert audit("capture.json", "--source", ".")["findings"][0]["likely_sources"] == []
    write({"cmd/main.go": WRITES})
    finding = audit("capture.json", "--source", ".")["findings"][0]
    assert finding["likely_sources"] == [{"file": "cmd/main.go", "line": 2}]
    assert "needles" not in finding
    assert audit("capture.json")["findings"][0]["likely_sources"] == []


def test_code_comes_before_templates_and_tests_and_prose_never_counts():
    write(
        {
            "README.md": WRITES,
            "docs/guide.md": WRITES,
            "notes.py": f"# we say {NEEDLE} x",
            ".old/a.py": WRITES,
        }
    )
    assert found() == []
    for name in ("tests/test_prompt.py", "prompts/system.md", "src/prompt.rs"):
        write({name: WRITES})
        assert found() == [f"{name}:2"]


def test_many_places_are_no_answer_unless_one_is_the_script():
    write({f"agent{number}.py": WRITES for number in range(4)})
    assert found() == []
    assert found(Program(["python", "agent2.py"])) == ["agent2.py:2"]


def test_a_short_text_or_part_of_a_word_is_no_answer():
    write({"a.py": 'x = "It is"\ny = "The current time isolates"'})
    assert found(needles=["It is", NEEDLE]) == []


@pytest.mark.parametrize(
    "written", ["'The user\\'s café is'", '"The user\'s caf\\u00e9 is"', '"\\nThe user\'s café is"']
)
def test_escapes_in_a_literal(written):
    write({"a.js": f"say({written})"})
    assert found(needles=["The user's café is"]) == ["a.js:1"]


def test_a_search_that_runs_out_of_time_says_nothing(monkeypatch):
    write({"a.py": WRITES})
    monkeypatch.setattr(sources, "_SECONDS_FOR_PROJECT", -1)
    assert found() == []


def test_python_packages_count_only_if_the_program_imports_them():
    write({"env/pyvenv.cfg": "", "env/bin/python": b"\0", "agent.py": "import os, framework as f\n"})
    write({f"{SITE}/unused/prompt.py": WRITES, f"{SITE}/framework/__init__.py": ""})
    assert found(Program(["env/bin/python", "agent.py"])) == []
    write({f"{SITE}/framework/__init__.py": "from core.text import x\n", f"{SITE}/core/text.py": WRITES})
    expected = [f"{SITE}/core/text.py:2"]
    assert found(Program(["env/bin/python", "agent.py"])) == expected

    Path("agent.py").unlink()
    write({"env/bin/tool": f"#!{Path.cwd()}/env/bin/python\nfrom framework import main\n"})
    assert found(Program(["env/bin/tool"])) == expected
    assert found(Program(["env/bin/python", "-m", "framework"])) == expected
    assert found(Program(["env/bin/python"], loaded=[f"{Path.cwd()}/{SITE}/core/fast.so"])) == expected


def test_a_sample_of_a_packages_output_is_not_its_source():
    write({"env/pyvenv.cfg": "", "env/bin/python": b"\0", "agent.py": "import framework\n"})
    write(
        {
            f"{SITE}/framework/api.py": f'example = "- {NEEDLE} 2025-09-05"',
            f"{SITE}/framework/text.py": WRITES,
        }
    )
    places = found(Program(["env/bin/python", "agent.py"]), needles=[f"- {NEEDLE}"])
    assert places == [f"{SITE}/framework/text.py:2"]


def test_node_packages_count_only_if_the_program_depends_on_them():
    write({"agent.mjs": 'import { run } from "@acme/agent/run";', "node_modules/unused/index.js": WRITES})
    write({"node_modules/@acme/agent/package.json": json.dumps({"dependencies": {"core": "1"}})})
    assert found(Program(["node", "agent.mjs"])) == []
    write({"node_modules/core/dist/index.js": WRITES, "node_modules/core/dist/index.js.map": WRITES})
    assert found(Program(["node", "agent.mjs"])) == ["node_modules/core/dist/index.js:2"]


def test_a_bundled_executable(tmp_path):
    write({tmp_path / "bin/agent": b"\x7fELF\0\0" + WRITES.encode()})
    assert found(Program([str(tmp_path / "bin/agent")])) == [f"{tmp_path}/bin/agent:2"]


def test_run_finds_the_line_in_a_program_on_a_framework():
    script = ROOT / "tests/agents/with_pydantic_ai.py"
    report = json.loads(command("run", "--format", "json", "--", sys.executable, script, "dynamic").stdout)
    [place] = report["findings"][0]["likely_sources"]
    assert "Today is" in Path(place["file"]).read_text().splitlines()[place["line"] - 1]


@pytest.mark.parametrize(
    "slot",
    [
        lambda n: f"{n}",
        lambda n: ["Likes tea.", "Prefers the night train."][n],
        lambda n: ["", "Likes tea."][n],
        lambda n: f"# Traveller\n- Name: Ann\n- City: {['Oslo', 'Rome'][n]}\n- Diet: none",
        lambda n: json.dumps({"name": "Ann", "trips": n}),
        lambda n: f"- [x] pack\n- [{' x'[n]}] book",
    ],
)
@pytest.mark.parametrize(
    "template",
    ["<working_memory_data>\n{slot}\n</working_memory_data>", "What you know of the user so far:\n{slot}"],
)
def test_a_slot_on_a_line_of_its_own_in_a_dependencys_template(emulate, template, slot):
    write({"env/pyvenv.cfg": "", "env/bin/python": b"\0", "agent.py": 'import memory\nP = "You plan trips."'})
    write({f"{SITE}/memory/__init__.py": f'TEMPLATE = """{template}"""'})
    chat = Chat(emulator := emulate(keep_going=True), tools=[])
    for number in (0, 1):
        chat.turn("Go.", system=f"You plan trips.\n\n{template.format(slot=slot(number))}")
    [finding] = emulator.report().findings
    locate([finding], [], [Program(["env/bin/python", "agent.py"])])
    assert [place.file for place in finding.likely_sources] == [f"{SITE}/memory/__init__.py"]
