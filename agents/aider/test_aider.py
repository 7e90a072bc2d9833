"""aider asks whether to create a repository before it takes a question. It sends no thinking back."""

NAME, PACKAGE = "aider", "aider-chat"
MODEL = "anthropic/claude-fable-5-1"
COMMAND = ("aider", "--model", MODEL, "--no-analytics", "--no-check-update")
QUIET = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def test_it_gets_past_its_start_up_prompt(agent):
    # Without this, aider looks the model up on the web.
    facts = {"max_input_tokens": 1_000_000, "litellm_provider": "anthropic", "mode": "chat"}
    agent.settings(".aider.model.metadata.json", {MODEL: facts})
    report = agent.survey("A chat", *COMMAND, variables=QUIET)
    assert (report["verdict"], report["totals"]["requests"]) == ("inconclusive", 10)
