NAME, PACKAGE = "LangChain", "langchain"
QUIET = {"LANGSMITH_TRACING": "false"}


def test_context_editing_is_cured_by_drafted_rules_and_by_its_own_setting(agent):
    command = ("python", "driver.py")
    report = agent.survey(
        "`ContextEditingMiddleware`", *command, "middleware", options=["--keep-going"], variables=QUIET
    )
    assert agent.errors(report) == {"tool-result-changed"}
    [repaired] = agent.repaired()
    assert (repaired["exit_code"], repaired["repairs"]["blocks_stripped"]) == (0, 0)
    agent.check_cure("tool-result-changed", *command, "api", variables=QUIET)
