"""Runs third-party agents under `prefixkeep run`. `make agents` starts this; CI does not.

A folder here is one agent: its pinned version in requirements.txt or package.json, a driver if it
needs one, and its tests. It is installed on first use, into .agents/ or $PREFIXKEEP_AGENTS.
It runs with an empty environment, a throwaway home, and a network that has only loopback.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

INSTALLS = Path(os.environ.get("PREFIXKEEP_AGENTS") or Path(__file__).parent.parent / ".agents").absolute()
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
            check=True,
        )
    else:
        subprocess.run([sys.executable, "-m", "venv", target], check=True)
        subprocess.run([target / "bin/python", "-m", "pip", "install", "--quiet", "-r", pins], check=True)
    installed.write_text(pins.read_text())


class Agent:
    def __init__(self, source, home):
        self.home, self.installed = home / "home", INSTALLS / source.name
        self._report = home / "report.json"
        install(source, self.installed)
        # The driver runs from the home folder, where Node finds the packages beside it.
        shutil.copytree(source, self.home, ignore=shutil.ignore_patterns("test_*", "__pycache__"))
        if (modules := self.installed / "node_modules").exists():
            (self.home / "node_modules").symlink_to(modules)

    def run(self, *command, options=(), variables=None, stdin=""):
        """Returns the JSON report. The text report and the agent's output are shown if the test fails."""
        folders = [self.installed / "bin", self.installed / "node_modules/.bin"]
        folders += [Path(node).parent] if (node := shutil.which("node")) else []
        environment = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([*map(str, folders), "/usr/bin", "/bin", "/usr/sbin", "/sbin"]),
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
        } | (variables or {})
        run = [sys.executable, "-m", "prefixkeep", "run", "--format", "json", "--output", self._report]
        self._report.unlink(missing_ok=True)
        subprocess.run(
            [*ONLY_LOOPBACK, *run, *map(str, options), "--", *command],
            cwd=self.home,
            env=environment,
            input=stdin,
            text=True,
            check=False,
        )
        return json.loads(self._report.read_text())

    @staticmethod
    def errors(report):
        return {finding["rule"] for finding in report["findings"] if finding["severity"] == "error"}

    @staticmethod
    def stopped_passes(report):
        """Those in which the agent met a bound."""
        return [
            each["name"] for each in report["coverage"]["passes"] if "more than" in (each["reason"] or "")
        ]


@pytest.fixture
def agent(request, tmp_path):
    return Agent(request.path.parent, tmp_path)
