"""Without a person, gptme goes on until its `complete` tool is called.

It does not recognise a streamed call without arguments, such as that one. Hence `--no-stream`.
"""

NAME, PACKAGE = "gptme", "gptme"
COMMAND = (
    "gptme",
    "--non-interactive",
    "--no-stream",
    "--model",
    "anthropic/claude-fable-5-1",
    "--tool-format",
    "tool",
)
QUIET = {"GPTME_TELEMETRY_ENABLED": "false", "GPTME_TIKTOKEN_TIMEOUT": "0"}


def test_it_ends_by_itself(agent):
    report = agent.survey(
        "One prompt",
        *COMMAND,
        "--tools",
        "read,shell",
        "Look around.",
        options=["--explore", "--skip-pass=context"],  # it takes minutes over each huge reply
        variables=QUIET,
    )
    assert (report["cut_short"], report["program_exit"]) == (None, 0)
    assert agent.not_reached(report) == set()
