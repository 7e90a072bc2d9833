"""What some tests need beside Python. Without it they are skipped, except in CI, where they fail."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

from prefixkeep.runner.confinement import Confinement, Unavailable

NODE = Path(__file__).parent / "node"
# Put before a command, this runs it in a new network namespace that has only loopback.
ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("PREFIXKEEP_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")


def need_program(name):
    need(shutil.which(name), name)


def need_node_modules():
    need_program("node")
    need((NODE / "node_modules").is_dir(), "`npm install --no-package-lock` in tests/node")


def need_namespaces():
    need(_has_namespaces(), "network namespaces, with `unshare` and `ip`")


def need_confinement():
    need(has_confinement(), "bubblewrap 0.11 or newer, and the right to use it")


@cache
def has_confinement():
    try:
        return bool(Confinement())
    except Unavailable:
        return False


@cache
def _has_namespaces():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*ONLY_LOOPBACK, "true"], capture_output=True, check=False).returncode == 0
