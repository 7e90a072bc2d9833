"""Interception. Whatever opens a connection is in `isolated_intercept.py`, and runs with only loopback."""

import subprocess
import sys

import pytest
from helpers import ROOT
from prerequisites import ONLY_LOOPBACK, need_namespaces, need_node_modules, need_program

from prefixkeep.runner.intercept import Interceptor, host_name

HOST = "api.example.test"
NOWHERE = "http://127.0.0.1:9"


@pytest.mark.parametrize("selection", ["node", "not node"])
def test_with_only_loopback(selection):
    need_namespaces()
    need_program("curl")
    if selection == "node":
        need_node_modules()
    pytest_there = [*ONLY_LOOPBACK, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    result = subprocess.run(
        [*pytest_there, "tests/isolated_intercept.py", "-k", selection],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("text", [HOST, "API.Example.Test.", f"{HOST}:8443", f" https://{HOST}/v1 "])
def test_a_host_may_be_given_as_it_stands_in_the_program(text):
    assert host_name(text) == HOST


@pytest.mark.parametrize("text", ["", "two words", "*.example.test", f"http://{HOST}", "127.0.0.1"])
def test_what_cannot_be_intercepted_is_refused(text):
    with pytest.raises(ValueError, match=r"not a host name|cannot be intercepted"):
        host_name(text)


@pytest.mark.parametrize(
    "entry",
    ["*", HOST, ".example.test", "*.example.test", "EXAMPLE.test:443", "ample.test", f"https://{HOST}"],
)
def test_no_proxy_keeps_other_hosts_and_never_an_intercepted_one(entry):
    with Interceptor([HOST], NOWHERE, {"No_Proxy": "", "NO_PROXY": f"wiki.test, {entry}"}) as interceptor:
        variables = interceptor.variables
    assert {variables[name] for name in ("no_proxy", "NO_PROXY", "No_Proxy")} == {"wiki.test,127.0.0.1"}
