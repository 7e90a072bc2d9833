"""qwen-code clears old tool results once they are large, and rebuilds its opening when it resumes."""

import shlex

import pytest

NAME, PACKAGE = "Qwen Code", "@qwen-code/qwen-code"
COMMAND = ("qwen", "--auth-type", "anthropic", "--model", "claude-fable-5-1", "--approval-mode", "yolo")
SETTINGS = {
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


@pytest.fixture(autouse=True)
def quiet(agent):
    agent.settings(".qwen/settings.json", SETTINGS)


def test_its_clearing_of_large_results_is_found_and_its_own_setting_cures_it(agent):
    report = agent.survey("One prompt", *COMMAND, "--prompt", "Look around.")
    assert "tool-result-changed" in agent.errors(report)
    never = dict.fromkeys(("toolResultsTotalCharsThreshold", "toolResultsThresholdMinutes"), -1)
    agent.settings(".qwen/settings.json", SETTINGS | {"context": {"clearContextOnIdle": never}})
    agent.check_cure("tool-result-changed", *COMMAND, "--prompt", "Look around.", leaves_others=True)


def test_its_edits_on_resuming_are_found(agent):
    again = shlex.join([*COMMAND, "--continue", "--prompt", "More."])
    report = agent.survey(
        "A resumed session", *COMMAND, "--prompt", "Look around.", options=["--again", again, "--turns", 3]
    )
    assert agent.errors(report) >= {"first-message-changed", "content-removed"}
