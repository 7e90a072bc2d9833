"""The Claude Agent SDK, with three turns, a resume and a changed rules file."""

NAME, PACKAGE = "Claude Agent SDK", "@anthropic-ai/claude-agent-sdk"
COMMAND = ("node", "driver.mjs")
SWITCHED_OFF = ("AUTOUPDATER", "ERROR_REPORTING", "TELEMETRY")
QUIET = {f"DISABLE_{name}": "1" for name in SWITCHED_OFF} | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def test_a_plain_run_passes(agent):
    report = agent.run(*COMMAND, options=["--timeout", 300], variables=QUIET)
    # The driver changes the effort level, which restarts the cache.
    assert (report["exit_code"], [each["rule"] for each in report["findings"]]) == (0, ["cache-broken"])


def test_it_completes_every_pass_and_reaches_its_summary(agent):
    report = agent.survey("Three turns, and two resumed sessions", *COMMAND, variables=QUIET)
    assert agent.not_reached(report) == set()
    # Its summary keeps the newest turns with their thinking, and it moves thinking that follows a tool call.
    assert agent.errors(report) >= {"history-summarized", "assistant-turn-changed"}
