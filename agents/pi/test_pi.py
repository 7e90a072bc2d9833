"""pi takes no base URL from the environment. It needs Node 22.19 or newer."""

import json

import pytest

COMMAND = ("pi", "--print", "--no-session", "--model", "anthropic/claude-fable-5-1", "Look around.", "Go on.")
QUIET = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}
OPTIONS = ("--intercept", "api.example.test", "--timeout", 120)


@pytest.fixture(autouse=True)
def reserved_host(agent):
    (folder := agent.home / ".pi/agent").mkdir(parents=True)
    providers = {"anthropic": {"baseUrl": "https://api.example.test"}}
    (folder / "models.json").write_text(json.dumps({"providers": providers}))


def test_it_is_checked_through_the_interceptor(agent):
    report = agent.run(*COMMAND, options=OPTIONS, variables=QUIET)
    assert (report["exit_code"], report["coverage"]["user_turns"]) == (0, 2)


def test_its_compaction_is_found(agent):
    report = agent.run(*COMMAND, options=["--explore", *OPTIONS], variables=QUIET)
    assert "history-summarized" in agent.errors(report)
