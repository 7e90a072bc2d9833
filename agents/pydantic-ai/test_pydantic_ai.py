NAME, PACKAGE = "pydantic-ai", "pydantic-ai-slim"


def test_changing_instructions_are_found_and_its_own_setting_cures_them(agent):
    report = agent.survey("Instructions that change", "python", "driver.py", options=["--keep-going"])
    assert agent.errors(report) == {"system-changed"}
    agent.check_cure("system-changed", "python", "driver.py", "append")
