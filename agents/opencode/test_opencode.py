"""opencode has a tool that waits for a person, and sub-agents."""

import json

NAME, PACKAGE = "opencode", "opencode-ai"
COMMAND = ("opencode", "run", "--model", "anthropic/claude-fable-5-1", "Look around.")
SWITCHED_OFF = ("AUTOUPDATE", "DEFAULT_PLUGINS", "EXTERNAL_SKILLS", "LSP_DOWNLOAD", "MODELS_FETCH")
SETTINGS = {
    "share": "disabled",
    "permission": dict.fromkeys(
        ("webfetch", "websearch", "glob", "grep", "skill"), "deny"
    ),  # the last three fetch ripgrep
    "provider": {"anthropic": {"options": {"baseURL": "{env:ANTHROPIC_BASE_URL}/v1"}}},
}
VARIABLES = {f"OPENCODE_DISABLE_{name}": "true" for name in SWITCHED_OFF} | {
    "OPENCODE_CONFIG_CONTENT": json.dumps(SETTINGS),
    "OPENCODE_ENABLE_QUESTION_TOOL": "true",
    "npm_config_offline": "true",
}


def test_it_ends_by_itself_in_every_pass(agent):
    report = agent.survey("One prompt", *COMMAND, variables=VARIABLES)
    assert (report["cut_short"], report["program_exit"]) == (None, 0)
    assert "task" in report["coverage"]["tools_called"]
    assert agent.not_reached(report) == set()


def test_the_date_in_its_system_prompt_is_found(agent):
    report = agent.run(*COMMAND, options=["--pass", "midnight"], variables=VARIABLES)
    assert agent.errors(report) == {"system-changed"}
