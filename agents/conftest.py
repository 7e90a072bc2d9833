"""Runs third-party agents under `prefixkeep run`. `make agents` starts this; CI does not.

A folder here is one agent: its pinned version in requirements.txt or package.json, a driver if it
needs one, and its tests. It is installed on first use, into .agents/ or $PREFIXKEEP_AGENTS.
It runs with an empty environment, a throwaway home, and a network that has only loopback. Nothing is
piped in, and each run must leave the project and the home as they were.

The test file gives the agent's NAME, and the PACKAGE whose version counts. What `Agent.survey` sees goes
into build/agents/, from which page.py writes docs/agents.md.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
INSTALLS = Path(os.environ.get("PREFIXKEEP_AGENTS") or ROOT / ".agents").absolute()
SURVEYS = ROOT / "build/agents"
NODE = "nodejs=22.22.3"
ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def pins_of(source):
    [pins] = [path for path in (source / "requirements.txt", source / "package.json") if path.exists()]
    return pins


def version_of(source, package):
    pins = pins_of(source)
    if pins.name == "package.json":
        return json.loads(pins.read_text())["dependencies"][package]
    return dict(line.split("==") for line in pins.read_text().split())[package]


def install(source, target):
    pins, installed = pins_of(source), target / "installed"
    if installed.exists() and installed.read_text() == pins.read_text():
        return
    target.mkdir(parents=True, exist_ok=True)
    if pins.name == "package.json":
        shutil.copy(pins, target)
        subprocess.run(
            ["npm", "install", "--no-audit", "--no-fund", "--no-package-lock", "--engine-strict"],
            cwd=target,
            env=os.environ | {"PATH": f"{node_folder()}{os.pathsep}{os.environ['PATH']}"},
            check=True,
        )
    else:
        subprocess.run([sys.executable, "-m", "venv", target], check=True)
        subprocess.run([target / "bin/python", "-m", "pip", "install", "--quiet", "-r", pins], check=True)
    installed.write_text(pins.read_text())


def node_folder():
    """Some agents need a newer Node than many machines have, so it comes from conda-forge."""
    target = INSTALLS / "node"
    if not target.exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", target, "-c", "conda-forge", NODE], check=True)
    return target / "bin"


def contents(folder):
    return {
        path: (path.lstat().st_mode, path.read_bytes() if path.is_file() else None)
        for path in folder.rglob("*")
    }


def causes(report):
    """Returns the findings that cost thinking."""
    return [
        each for each in report["findings"] if each["severity"] == "error" or each["rule"] == "thinking-lost"
    ]


def pass_of(finding):
    """Returns the pass that showed it, or nothing if the run had no passes."""
    words = shlex.split(finding["reproduce"] or "")
    return words[words.index("--pass") + 1] if words else ""


class Agent:
    def __init__(self, request, folder):
        source, self._request = request.path.parent, request
        self._rules, self._survey = folder / "repair.toml", {}
        self.project, self.home, self._report = folder / "project", folder / "home", folder / "report.json"
        installed = INSTALLS / source.name
        install(source, installed)
        self.home.mkdir()
        shutil.copytree(source, self.project, ignore=shutil.ignore_patterns("test_*", "__pycache__"))
        self._path = [installed / "bin"]
        if (modules := installed / "node_modules").exists():
            (self.project / "node_modules").symlink_to(modules)
            self._path = [modules / ".bin", node_folder()]

    def settings(self, name, value):
        """Writes a JSON file into the home folder."""
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(json.dumps(value))

    def run(self, *command, options=(), variables=None):
        """Returns the JSON report. The text report and the agent's output are shown if the test fails."""
        bubblewrap = shutil.which("bwrap") or pytest.fail("these tests need bubblewrap 0.11 or newer")
        folders = [*self._path, Path(bubblewrap).parent, "/usr/bin", "/bin", "/usr/sbin", "/sbin"]
        environment = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join(map(str, folders)),
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
        } | (variables or {})
        run = [sys.executable, "-m", "prefixkeep", "run", "--format", "json", "--output", self._report]
        self._report.unlink(missing_ok=True)
        before = contents(self.project), contents(self.home)
        subprocess.run(
            [*ONLY_LOOPBACK, *run, *map(str, options), "--", *command],
            cwd=self.project,
            env=environment,
            stdin=subprocess.DEVNULL,
            check=False,
        )
        assert (contents(self.project), contents(self.home)) == before
        report = json.loads(self._report.read_text())
        assert report["coverage"]["confined"]
        return report

    def survey(self, title, *command, options=("--explore",), variables=None):
        """Runs the agent for the page, and again under the repair in each pass that finds something."""
        rules = ["--repair-rules", self._rules]
        report = self.run(*command, options=[*options, *rules, "--update-repair-rules"], variables=variables)
        passes = dict.fromkeys(map(pass_of, causes(report)))
        others = [option for option in options if not str(option).startswith(("--explore", "--skip-pass"))]
        repaired = {
            name: self.run(
                *command,
                options=[*others, *(["--pass", name] if name else []), *rules, "--repair"],
                variables=variables,
            )
            for name in passes
        }
        module = self._request.module
        self._survey = {
            "name": module.NAME,
            "version": version_of(self._request.path.parent, module.PACKAGE),
            "folder": self._request.path.parent.name,
            "line": self._request.function.__code__.co_firstlineno,
            "title": title,
            "command": shlex.join(["prefixkeep", "run", *map(str, options), "--", *command]),
            "report": report,
            "repaired": repaired,
            "cures_tried": [],
        }
        self._save()
        return report

    def repaired(self):
        """Returns the reports of the survey's runs under the repair."""
        return list(self._survey["repaired"].values())

    def check_cure(self, rule, *command, variables=None, leaves_others=False):
        """The survey must have named a cure for `rule`. `command` applies it, and must not show `rule`."""
        findings = self._survey["report"]["findings"]
        finding = next(each for each in findings if each["rule"] == rule and each["framework_fix"])
        options = ["--pass", pass_of(finding)] if pass_of(finding) else []
        report = self.run(*command, options=options, variables=variables)
        assert rule not in {each["rule"] for each in report["findings"]}
        assert report["totals"]["blocks_checked"] and not self.not_reached(report)
        assert leaves_others or (report["exit_code"], causes(report)) == (0, [])
        self._survey["cures_tried"].append(finding["framework_fix"])
        self._save()

    def _save(self):
        SURVEYS.mkdir(parents=True, exist_ok=True)
        name = f"{self._survey['folder']}.{self._request.node.name}.json"
        (SURVEYS / name).write_text(json.dumps(self._survey))

    @staticmethod
    def errors(report):
        return {finding["rule"] for finding in report["findings"] if finding["severity"] == "error"}

    @staticmethod
    def results(report):
        return {each["name"]: each["result"] for each in report["coverage"]["passes"]}

    @classmethod
    def not_reached(cls, report):
        return {name for name, result in cls.results(report).items() if result == "not reached"}


@pytest.fixture
def agent(request, tmp_path):
    return Agent(request, tmp_path)
