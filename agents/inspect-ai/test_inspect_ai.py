import pytest

NAME, PACKAGE = "Inspect", "inspect-ai"


@pytest.mark.parametrize(("strategy", "rule"), [("trim", "history-trimmed"), ("edit", "tool-result-changed")])
def test_the_compaction_is_found(agent, strategy, rule):
    report = agent.survey(f"`Compaction{strategy.title()}`", "python", "driver.py", strategy)
    assert rule in agent.errors(report)
