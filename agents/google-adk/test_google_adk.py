"""`adk run` reads questions line by line, and saves its session in the project."""

NAME, PACKAGE = "Google ADK", "google-adk"


def test_it_gets_ten_turns_and_passes_with_every_pass_reached(agent):
    agent.settings(".adk/config.json", {"telemetry": False})
    report = agent.survey("A chat", "adk", "run", "trips")
    assert (report["exit_code"], report["coverage"]["user_turns"]) == (0, 10)
    assert {*agent.results(report).values()} == {"reached"}
