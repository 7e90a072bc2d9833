import pytest


@pytest.mark.parametrize(("strategy", "rule"), [("trim", "history-trimmed"), ("edit", "tool-result-changed")])
def test_the_compaction_is_found(agent, strategy, rule):
    report = agent.run("python", "driver.py", strategy, options=["--explore"])
    assert rule in agent.errors(report)
