"""Without a person, gptme goes on until its `complete` tool is called."""

COMMAND = ("gptme", "--non-interactive", "--model", "anthropic/claude-fable-5-1", "--tool-format", "tool")
QUIET = {"GPTME_TELEMETRY_ENABLED": "false", "GPTME_TIKTOKEN_TIMEOUT": "0"}


def test_it_ends_by_itself_in_every_pass(agent):
    report = agent.run(
        *COMMAND, "--tools", "read,shell", "Look around.", options=["--explore"], variables=QUIET
    )
    assert (report["cut_short"], report["program_exit"]) == (None, 0)
    assert agent.stopped_passes(report) == []
