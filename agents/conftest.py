"""Runs third-party agents under `prefixkeep run`. `make agents` starts this; CI does not.

A folder here is one agent: its pinned version in requirements.txt or package.json, a driver if it
needs one, and its tests. It is installed on first use, into .agents/ or $PREFIXKEEP_AGENTS.
It runs with an empty environment, a throwaway home, and a network that has only loopback. Nothing is
piped in, and each run must leave the project and the home as they were.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

INSTALLS = Path(os.environ.get("PREFIXKEEP_AGENTS") or Path(__file__).parent.parent / ".agents").absolute()
NODE = "nodejs=22.22.3"
ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def install(source, target):
    [pins] = [path for path in (source / "requirements.txt", source / "package.json") if path.exists()]
    installed = target / "installed"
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


class Agent:
    def __init__(self, source, folder):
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
    return Agent(request.path.parent, tmp_path)
