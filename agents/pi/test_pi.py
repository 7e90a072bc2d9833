"""pi takes no base URL from the environment."""

import pytest

NAME, PACKAGE = "pi", "@earendil-works/pi-coding-agent"
COMMAND = ("pi", "--print", "--no-session", "--model", "anthropic/claude-fable-5-1", "Look around.", "Go on.")
QUIET = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}
OPTIONS = ("--intercept", "api.example.test", "--timeout", 120)


@pytest.fixture(autouse=True)
def reserved_host(agent):
    providers = {"anthropic": {"baseUrl": "https://api.example.test"}}
    agent.settings(".pi/agent/models.json", {"providers": providers})


def test_it_is_checked_through_the_interceptor(agent):
    report = agent.run(*COMMAND, options=OPTIONS, variables=QUIET)
    assert (report["exit_code"], report["coverage"]["user_turns"]) == (0, 2)


def test_its_compaction_is_found(agent):
    report = agent.survey("Two prompts", *COMMAND, options=["--explore", *OPTIONS], variables=QUIET)
    assert "history-summarized" in agent.errors(report)


def test_its_full_screen_takes_typed_questions(agent):
    command = ("pi", "--model", "anthropic/claude-fable-5-1")
    report = agent.run(*command, options=["--turns", 4, *OPTIONS], variables=QUIET)
    assert (report["exit_code"], report["coverage"]["user_turns"]) == (0, 4)
