"""Real clients of Bedrock Converse, unmodified, under `prefixkeep run`."""

import json
import os
import sys
from importlib.util import find_spec

import pytest
from helpers import ROOT, audit, command, lines, rules


@pytest.mark.parametrize("history", ["append", "edit"])
@pytest.mark.parametrize("form", ["whole", "stream"])
@pytest.mark.parametrize("client", ["boto3", "langchain_aws", "strands"])
def test_it_passes_when_it_appends_and_fails_on_a_changed_system_prompt(client, form, history, tmp_path):
    if not find_spec(client):
        pytest.skip(f"{client} is not installed")
    kept = ("PATH", "PYTHONPATH", "LANGSMITH_TRACING", "OTEL_SDK_DISABLED")
    environment = {name: os.environ[name] for name in kept if name in os.environ} | {"HOME": str(tmp_path)}
    capture, output = tmp_path / "capture.jsonl", tmp_path / "report.json"
    program = [sys.executable, ROOT / "tests/agents/with_converse.py", client, form, history]
    options = ["--record", capture, "--format", "json", "--output", output]
    result = command("run", *options, "--", *program, env=environment, cwd=tmp_path)

    expected = (1, ["system-changed"]) if history == "edit" else (0, [])
    report = json.loads(output.read_text())
    assert (result.returncode, rules(report)) == expected, result.stdout + result.stderr
    hides_the_error = client == "strands" and history == "edit"  # it retries without thinking
    assert rules(report, "warning") == (["error-hidden"] if hides_the_error else [])
    assert "tool ran" in result.stdout + result.stderr
    assert {line["path"].rpartition("/")[2] for line in lines(capture)} == {
        "converse-stream" if form == "stream" else "converse"
    }
    reread = audit(capture)
    assert (reread["exit_code"], rules(reread)) == expected
