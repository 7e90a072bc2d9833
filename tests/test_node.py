"""The AWS SDK for JavaScript, unchanged. It speaks HTTP/2 from its first byte."""

import json

import pytest
from helpers import command, rules
from prerequisites import NODE, need_node_modules

OPERATIONS = ["InvokeModel", "Converse", "ConverseStream"]


def report_on(*arguments, options=()):
    need_node_modules()
    result = command("run", "--format", "json", *options, "--", "node", NODE / "bedrock.mjs", *arguments)
    return json.loads(result.stdout)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_agent_that_only_appends_passes(operation):
    report = report_on(operation)
    assert (report["exit_code"], len(report["requests"])) == (0, 3)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_changed_system_prompt_fails(operation):
    report = report_on(operation, "edit")
    assert (report["exit_code"], rules(report)) == (1, ["system-changed"])
