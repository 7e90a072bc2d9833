import pytest

NAME, PACKAGE = "agno", "agno"


@pytest.mark.parametrize(
    ("title", "setting", "rule"),
    [
        ("`add_history_to_context`", "window", "history-trimmed"),
        ("`add_datetime_to_context`", "time", "system-changed"),
    ],
)
def test_the_edit_is_found_and_its_own_setting_cures_it(agent, title, setting, rule):
    report = agent.survey(title, "python", "driver.py", setting, options=["--keep-going"])
    assert agent.errors(report) == {rule}
    agent.check_cure(rule, "python", "driver.py", "whole")
