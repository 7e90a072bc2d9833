NAME, PACKAGE = "Mastra", "@mastra/core"
COMMAND = ("node", "driver.mjs")
QUIET = {"MASTRA_TELEMETRY_DISABLED": "1"}


def test_its_window_is_found_and_its_own_setting_cures_it(agent):
    report = agent.survey("`lastMessages: 4`", *COMMAND, "window", options=["--keep-going"], variables=QUIET)
    assert agent.errors(report) == {"history-trimmed"}
    agent.check_cure("history-trimmed", *COMMAND, "whole", variables=QUIET)


def test_working_memory_is_cured_by_drafted_rules_and_by_its_own_setting(agent):
    report = agent.survey("Working memory", *COMMAND, "working", options=["--keep-going"], variables=QUIET)
    # It also hides the calls that wrote the memory.
    assert agent.errors(report) == {"system-changed", "content-removed"}
    [repaired] = agent.repaired()
    assert (repaired["exit_code"], repaired["repairs"]["blocks_stripped"]) == (0, 0)
    agent.check_cure("system-changed", *COMMAND, "signals", variables=QUIET)
