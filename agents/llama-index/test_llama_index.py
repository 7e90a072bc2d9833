NAME, PACKAGE = "LlamaIndex", "llama-index-core"


def test_the_handoff_is_found(agent):
    report = agent.run("python", "driver.py", "handoff", options=["--explore"])
    assert {"system-changed", "tools-changed"} <= agent.errors(report)


def test_the_memory_flush_is_found(agent):
    report = agent.run("python", "driver.py", "memory", options=["--explore"])
    assert "history-trimmed" in agent.errors(report)
