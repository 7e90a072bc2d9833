import pytest

QUIET = {"MASTRA_TELEMETRY_DISABLED": "1"}


@pytest.mark.parametrize(
    ("memory", "rules"),
    [
        ("whole", set()),
        ("window", {"history-trimmed"}),
        ("working", {"system-changed", "content-removed"}),  # it also hides the calls that wrote the memory
    ],
)
def test_each_memory_gets_its_verdict(agent, memory, rules):
    report = agent.run("node", "driver.mjs", memory, options=["--keep-going"], variables=QUIET)
    assert (agent.errors(report), report["exit_code"]) == (rules, 1 if rules else 0)
