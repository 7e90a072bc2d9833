"""Continue's CLI has an `Exit` tool that ends the process. It takes no base URL from the environment."""

NAME, PACKAGE = "Continue CLI", "@continuedev/cli"
COMMAND = ("cn", "--config", "./config.yaml", "--auto", "--print", "Look around.")
OPTIONS = ("--intercept", "api.example.test")
QUIET = {
    "CONTINUE_CLI_ENABLE_TELEMETRY": "0",
    "CONTINUE_METRICS_ENABLED": "0",
    "NODE_OPTIONS": "--require ./no_version_check.cjs",
}


def test_it_is_inconclusive_since_it_drops_all_thinking(agent):
    report = agent.survey("One prompt", *COMMAND, options=["--explore", *OPTIONS], variables=QUIET)
    assert report["verdict"] == "inconclusive"
    assert "thinking-lost" in {finding["rule"] for finding in report["findings"]}


def test_it_completes_its_loop_and_reads_a_file(agent):
    report = agent.run(*COMMAND, options=["--pass", "loop", *OPTIONS], variables=QUIET)
    assert agent.results(report) == {"loop": "reached"}
    assert "Read" in {*report["coverage"]["tools_called"]} - {*report["coverage"]["tools_failed"]}


def test_its_other_tools_are_called_although_one_exits(agent):
    report = agent.run(*COMMAND, options=["--pass", "tools", *OPTIONS], variables=QUIET)
    assert agent.results(report) == {"tools": "reached"}
    assert report["coverage"]["tools_not_called"] in ([], ["Exit"])
