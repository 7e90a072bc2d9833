NAME, PACKAGE = "Deep Agents", "deepagents"


def test_it_passes_with_its_tools_a_sub_agent_and_its_summary_reached(agent):
    report = agent.survey(
        "Three turns, with a sub-agent", "python", "driver.py", variables={"LANGSMITH_TRACING": "false"}
    )
    coverage = report["coverage"]
    assert report["verdict"] == "pass"
    assert {"get_weather", "task", "find_trains"} <= {
        *coverage["tools_called"]
    }  # the last is the sub-agent's
    assert coverage["history_shrank"]
    assert coverage["tools_not_called"] == []
