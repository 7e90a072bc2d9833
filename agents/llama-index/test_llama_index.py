NAME, PACKAGE = "LlamaIndex", "llama-index-core"
COMMAND = ("python", "driver.py")


def test_the_loss_of_empty_thinking_is_found_and_its_own_setting_cures_it(agent):
    report = agent.survey("Thinking whose text is empty", *COMMAND, "default-display", options=[])
    assert report["verdict"] == "inconclusive"
    agent.check_cure("thinking-lost", *COMMAND, "memory")


def test_the_handoff_is_found(agent):
    report = agent.survey("A handoff", *COMMAND, "handoff", options=["--keep-going"])
    assert {"system-changed", "tools-changed"} <= agent.errors(report)


def test_the_memory_flush_is_found_and_its_own_setting_cures_it(agent):
    report = agent.survey("`Memory` with its default limit", *COMMAND, "memory")
    assert "history-trimmed" in agent.errors(report)
    agent.check_cure("history-trimmed", *COMMAND, "large-memory")
