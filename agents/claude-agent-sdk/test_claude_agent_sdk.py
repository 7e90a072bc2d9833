"""The Claude Agent SDK keeps its history append-only, also across a resume and a changed rules file."""

COMMAND = ("node", "driver.mjs")
SWITCHED_OFF = ("AUTOUPDATER", "ERROR_REPORTING", "TELEMETRY")
QUIET = {f"DISABLE_{name}": "1" for name in SWITCHED_OFF} | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def test_it_passes_and_reaches_its_summary(agent):
    report = agent.run(*COMMAND, options=["--explore"], variables=QUIET)
    assert (report["exit_code"], report["coverage"]["history_shrank"]) == (0, True)
    assert agent.stopped_passes(report) == []
