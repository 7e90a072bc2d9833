NAME, PACKAGE = "Mastra", "@mastra/core"
COMMAND = ("node", "driver.mjs")
QUIET = {"MASTRA_TELEMETRY_DISABLED": "1"}


def test_its_window_is_found_and_its_own_setting_cures_it(agent):
    report = agent.survey("`lastMessages: 4`", *COMMAND, "window", options=["--keep-going"], variables=QUIET)
    assert agent.errors(report) == {"history-trimmed"}
    agent.check_cure("history-trimmed", *COMMAND, "whole", variables=QUIET)


def test_working_memory_that_the_program_writes_passes_with_drafted_rules(agent):
    title = "Working memory that the program writes"
    report = agent.survey(title, *COMMAND, "written", options=["--keep-going"], variables=QUIET)
    assert agent.errors(report) == {"system-changed"}
    [repaired] = agent.repaired()
    assert (repaired["exit_code"], repaired["repairs"]["blocks_stripped"]) == (0, 0)


def test_working_memory_that_the_model_writes_passes_with_drafted_rules_or_its_own_setting(agent):
    title = "Working memory that the model writes"
    report = agent.survey(title, *COMMAND, "working", options=["--keep-going"], variables=QUIET)
    # It also takes the calls that wrote the memory out of the history.
    assert agent.errors(report) == {"system-changed", "content-removed"}
    [repaired] = agent.repaired()
    assert (repaired["exit_code"], repaired["repairs"]["blocks_stripped"]) == (0, 0)
    agent.check_cure("system-changed", *COMMAND, "signals", variables=QUIET)
