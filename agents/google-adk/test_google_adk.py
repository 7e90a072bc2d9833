"""`adk run` reads questions line by line, and saves its session in the project."""


def test_it_gets_ten_turns_and_passes_with_every_pass_reached(agent):
    agent.settings(".adk/config.json", {"telemetry": False})
    report = agent.run("adk", "run", "trips", options=["--explore"])
    assert (report["exit_code"], report["coverage"]["user_turns"]) == (0, 10)
    assert {*agent.results(report).values()} == {"reached"}
