"""Continue's CLI has an `Exit` tool that ends the process. It takes no base URL from the environment."""

COMMAND = ("cn", "--config", "./config.yaml", "--auto", "--print", "Look around.")
QUIET = {
    "CONTINUE_CLI_ENABLE_TELEMETRY": "0",
    "CONTINUE_METRICS_ENABLED": "0",
    "NODE_OPTIONS": "--require ./no_version_check.cjs",
}


def test_it_completes_its_loop_although_a_tool_exits(agent):
    report = agent.run(*COMMAND, options=["--explore", "--intercept", "api.example.test"], variables=QUIET)
    assert agent.results(report)["loop"] == "reached"
    assert "Read" in {*report["coverage"]["tools_called"]} - {*report["coverage"]["tools_failed"]}
