"""`llm chat` reads questions line by line, and allows five steps a turn."""

NAME, PACKAGE = "llm", "llm"
COMMAND = ("llm", "chat", "--model", "claude-fable-5.1", "--tool", "llm_time", "--tool", "llm_version")


def test_it_gets_ten_turns_and_passes_with_every_pass_reached(agent):
    report = agent.survey("A chat", *COMMAND)
    assert (report["exit_code"], report["coverage"]["user_turns"]) == (0, 10)
    assert {*agent.results(report).values()} == {"reached"}
