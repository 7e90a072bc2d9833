"""The `prefixkeep` pytest fixture, in a project of its own."""

import subprocess
import sys

import pytest

TESTS = """
import json, os, urllib.error, urllib.request
import pytest

def talk(*systems, swallow=True):
    messages = []
    for system in systems:
        messages.append({"role": "user", "content": "Go."})
        body = {"model": "claude-fable-5-1", "max_tokens": 9, "system": system, "messages": messages}
        try:
            url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
            reply = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
        except urllib.error.HTTPError:
            if swallow:
                return None
            raise
        messages.append({"role": "assistant", "content": reply["content"]})
    return reply["content"][-1]["text"]

def test_swallowed(prefixkeep):
    talk("A.", "B.")

def test_raised(prefixkeep):
    talk("A.", "B.", swallow=False)

def test_sound(prefixkeep):
    prefixkeep.script.add({}, {"text": "Scripted."})
    assert talk("A.", "A.") == "Scripted."
    assert os.environ["ANTHROPIC_BASE_URL"] == prefixkeep.url
    assert (prefixkeep.report().verdict, len(prefixkeep.record.read_text().splitlines())) == ("pass", 2)

@pytest.mark.prefixkeep(expect="system-changed", old_account=True)
def test_expected(prefixkeep):
    assert talk("A.", "B.")

@pytest.mark.prefixkeep(expect="system-changed")
def test_expected_but_absent(prefixkeep):
    talk("A.", "A.")

@pytest.mark.prefixkeep(expect="system-changed")
def test_expected_without_the_fixture():
    pass

@pytest.fixture
def careless(prefixkeep):
    yield
    talk("A.", "B.")

def test_edit_in_a_teardown(careless):
    talk("A.", "A.")

def test_inconclusive(prefixkeep):
    talk("A.")

def test_ends_in_a_refusal(prefixkeep):
    talk("A.", "A.", 7)

@pytest.mark.prefixkeep(allow_unchecked=100)
def test_ends_in_a_refusal_on_purpose(prefixkeep):
    talk("A.", "A.", 7)

def test_skipped_after_an_edit(prefixkeep):
    talk("A.", "B.") or pytest.skip("The API is down.")

def test_skipped(prefixkeep):
    pytest.skip("Not today.")

def test_no_request(prefixkeep):
    pass

@pytest.mark.prefixkeep(expect_requests=False)
def test_no_request_on_purpose(prefixkeep):
    pass

def test_without_the_fixture():
    assert "ANTHROPIC_BASE_URL" not in os.environ
"""


@pytest.mark.parametrize("options", [(), ("-n", "2")], ids=["serial", "xdist"])
def test_an_edit_is_a_failure_with_its_diagnostic(pytester, options):
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_subprocess("--strict-markers", "-p", "no:langsmith_plugin", *options)
    result.assert_outcomes(passed=7, failed=7, skipped=1, errors=1, warnings=1)
    result.stdout.fnmatch_lines(
        ["*_ test_ends_in_a_refusal _*", "*not checked: 1 request*", "*allow_unchecked*"]
    )
    for name in ("test_swallowed", "test_raised", "test_skipped_after_an_edit"):
        result.stdout.fnmatch_lines([f"*_ {name} _*", "*error[[]system-changed]*", "*| + B."])
    result.stdout.fnmatch_lines(["*expected system-changed, which did not occur*", "*InconclusiveWarning*"])
    result.stdout.fnmatch_lines(["*InconclusiveWarning*", "*no thinking block was sent back*"])
    result.stdout.fnmatch_lines(["*_ test_no_request _*", "*no request reached*", "*at import time*"])


def test_the_setting_as_model_is_left_to_audit(pytester):
    pytester.makepyprojecttoml('[tool.prefixkeep]\nas-model = "no-such-model"')
    pytester.makepyfile(TESTS + "\ndef test_sound(prefixkeep):\n    talk('A.', 'A.')")
    pytester.runpytest_subprocess("-p", "no:langsmith_plugin", "-k", "test_sound").assert_outcomes(passed=1)


def test_loading_the_plugin_imports_nothing_else():
    code = (
        "import sys, pytest; old = set(sys.modules); import prefixkeep.pytest_plugin; "
        "print(*sorted(set(sys.modules) - old))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "prefixkeep",
        "prefixkeep.pytest_plugin",
        "prefixkeep.pytest_plugin.baselines",
    ]
