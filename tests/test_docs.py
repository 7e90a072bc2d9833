"""The manual's examples run, its links lead somewhere, and its generated pages are current."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
import typing
from pathlib import Path

import anthropic
import pytest
import yaml
from helpers import MODEL, ROOT, audit, cli, command, user, write_lines

from prefixkeep import Emulator, Repair
from prefixkeep.cli import main
from prefixkeep.findings.baseline import read_baseline
from prefixkeep.findings.finding import Action

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]


def examples(language):
    pattern = rf"^```{language}\n(.*?)^```"
    return [(page, code) for page in PAGES for code in re.findall(pattern, page.read_text(), re.M | re.S)]


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


@pytest.mark.parametrize(
    ("index", "folder"), [("README.md", "docs"), ("docs/reference/README.md", "docs/reference")]
)
def test_every_page_is_listed(index, folder):
    index = ROOT / index
    listed = {
        index.parent / target for target in re.findall(r"^\| \[.*?\]\((.*?)\)", index.read_text(), re.M)
    }
    assert set((ROOT / folder).glob("*.md")) - listed - {index} == set()


def test_the_architecture_has_the_groups_of_the_import_contract():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    groups = enumerate(reversed(contract["layers"]), 1)
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert set(rows) == {(str(number), name) for number, names in groups for name in names.split(" | ")}


def test_the_reference_names_every_field_of_a_report():
    result = command("run", "--repair", "--format", "json", "--", sys.executable, ROOT / "examples/agent.py")
    report = json.loads(result.stdout)
    finding = report["findings"][0]
    parts = [report, report["totals"], report["coverage"], report["repairs"], finding, finding["remedies"][0]]
    page = (ROOT / "docs/reference/reports.md").read_text()
    assert [name for part in [*parts, Action] for name in part if f"`{name}`" not in page] == []


def test_the_table_has_every_model_that_the_sdk_names():
    page = (ROOT / "docs/reference/evidence.md").read_text()
    for name in typing.get_args(typing.get_args(anthropic.types.Model)[0]):
        assert f"`{re.sub(r'-[0-9]{8}$', '', name)}`" in page


@pytest.mark.parametrize("page", sorted({page for page, _ in examples("python")}), ids=lambda page: page.name)
def test_python_examples(page, tmp_path):
    blocks = [code for own, code in examples("python") if own == page]
    (tmp_path / "example.py").write_text("\n".join(code for code in blocks if "def test_" not in code))
    result = command("run", "--", sys.executable, "example.py", cwd=tmp_path)
    replays_nothing = page.name in ("emulator.md", "reports.md", "costs.md")  # these bring their own emulator
    assert result.returncode == (3 if replays_nothing else 0), result.stdout + result.stderr
    for code in (code for code in blocks if "def test_" in code):
        (tmp_path / "test_example.py").write_text(code)
        assert (
            subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, check=False).returncode == 0
        )


@pytest.mark.parametrize(
    "page", sorted({page for page, _ in examples("console")}), ids=lambda page: page.name
)
def test_console_examples_print_what_they_show(page, tmp_path):
    """A page's commands run in order, and `...` at the end of a line stands for any text."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    session = "".join(code for own, code in examples("console") if own == page)
    for example in re.split(r"^\$ ", session, flags=re.M)[1:]:
        line, _, shown = example.partition("\n")
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        printed = subprocess.run(line, shell=True, cwd=tmp_path, env=environment, text=True, **streams).stdout
        assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), printed, re.S), printed


def test_command_lines_parse(tmp_path, monkeypatch):
    """Only parsed, since some of them name the real API."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "capture.jsonl").touch()
    (tmp_path / "src").mkdir()
    text = "".join(code for _, code in examples("sh") + examples("yaml"))
    for name, value in re.findall(r"^export (PREFIXKEEP_UPSTREAM)=(.*)", text, re.M):
        monkeypatch.setenv(name, value)
    found = re.findall(r"^(?:  run: )?prefixkeep (.*)", text, re.M)
    assert len(found) > 10
    for name, *arguments in map(shlex.split, found):
        assert main.commands[name].make_context(name, arguments).params


def each(*languages):
    found = [(page, code) for language in languages for page, code in examples(language)]
    return pytest.mark.parametrize("code", [code for _, code in found], ids=[page.name for page, _ in found])


@each("toml")
def test_settings_and_models_examples_are_accepted(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    document = tomllib.loads(code)
    if "version" in document:
        Path("rules.toml").write_text(code)
        Repair(store=None, rules="rules.toml")
        return
    is_models = "aliases" in document or isinstance(document.get("models"), dict)
    name = "models.toml" if is_models else "pyproject.toml" if "tool" in document else "prefixkeep.toml"
    Path(name).write_text(code)
    Path("repair.toml").write_text("version = 1")
    write_lines(tmp_path / "a.jsonl", [{"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}])
    options = ["--models", name] if is_models else ["--baseline", "new.json", "--update-baseline"]
    assert cli("audit", "a.jsonl", *options).exit_code == 3


@each("json", "jsonl")
def test_json_examples_are_accepted(code, tmp_path):
    (path := tmp_path / "example.json").write_text(code)
    first, _ = json.JSONDecoder().raw_decode(code)
    if "request" in first:
        report = audit(path)
        assert sum(report["not_checked"].values(), report["totals"]["requests"]) and not report["problems"]
    elif "accepted" in first:
        assert read_baseline(str(path)).text() == code


@each("yaml")
def test_yaml_examples_are_accepted(code, tmp_path):
    document = yaml.safe_load(code)
    assert isinstance(document, dict | list)
    if "replies" in document:
        (tmp_path / "script.yaml").write_text(code)
        with Emulator(script=tmp_path / "script.yaml") as emulator:
            assert len(emulator.script.steps) == len(document["replies"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_file_names_lead_somewhere(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        if target.startswith("https://"):
            continue
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            ]
    for name in re.findall(r"`((?:\w+/)+\w+\.py)`", text):
        assert (ROOT / "src/prefixkeep" / name).exists() or (ROOT / name).exists()
