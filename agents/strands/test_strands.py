NAME, PACKAGE = "Strands", "strands-agents"


def test_its_window_is_found_and_its_own_setting_cures_it(agent):
    report = agent.survey("Ten turns, with the default window", "python", "driver.py")
    assert "history-trimmed" in agent.errors(report)
    agent.check_cure("history-trimmed", "python", "driver.py", "1000")
