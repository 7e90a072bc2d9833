"""The AWS SDK for JavaScript, unchanged. It speaks HTTP/2 from its first byte."""

import json
import os
import subprocess

import pytest
from helpers import command, rules, serving
from prerequisites import NODE, need_node_modules

OPERATIONS = ["InvokeModel", "Converse", "ConverseStream"]


def report_on(*arguments):
    need_node_modules()
    result = command("run", "--format", "json", "--", "node", NODE / "bedrock.mjs", *arguments)
    return json.loads(result.stdout)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_agent_that_only_appends_passes(operation):
    report = report_on(operation)
    assert (report["exit_code"], len(report["requests"])) == (0, 3)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_changed_system_prompt_fails(operation):
    report = report_on(operation, "edit")
    assert (report["exit_code"], rules(report)) == (1, ["system-changed"])


def test_the_proxy_serves_it_too(emulator):
    need_node_modules()
    dummy = {name: value for name, value in emulator.environment().items() if value is not None}
    with serving("proxy", "--upstream", emulator.url) as proxy:
        environment = os.environ | dummy | {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": proxy.url}
        agent = ["node", NODE / "bedrock.mjs", "ConverseStream"]
        subprocess.run(agent, env=environment, capture_output=True, timeout=120, check=True)
    report = emulator.report()
    assert (report.exit_code, len(report.requests)) == (0, 3)
