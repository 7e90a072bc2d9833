"""The SDK's cloud clients against the emulator, with dummy credentials."""

import sys
from copy import deepcopy

import anthropic
import pytest
from helpers import (
    BY_REFERENCE,
    COMPACT,
    CONTROLS,
    INLINE,
    MISMATCH,
    ROOT,
    Chat,
    agreed_report,
    as_message,
    behavior,
    command,
    post,
    rules,
    tool,
    user,
)

AWS = {"aws_access_key": "AKIDTEST", "aws_secret_key": "secret", "aws_region": "us-east-1", "max_retries": 0}
CLIENTS = {
    "bedrock": lambda url: anthropic.AnthropicBedrock(base_url=url, **AWS),
    "mantle": lambda url: anthropic.AnthropicBedrockMantle(base_url=f"{url}/anthropic", **AWS),
    "vertex": lambda url, project="p": anthropic.AnthropicVertex(
        base_url=f"{url}/v1", region="global", project_id=project, access_token="t"
    ),
    "foundry": lambda url: anthropic.AnthropicFoundry(base_url=f"{url}/anthropic/", api_key="k"),
}
PREFIXES = {"bedrock": "global.anthropic.", "mantle": "anthropic.", "vertex": "", "foundry": ""}


def started(emulator, platform, model="claude-fable-5-1"):
    chat = Chat(emulator, CLIENTS[platform](emulator.url), model=PREFIXES[platform] + model)
    chat.turn("Go.")
    chat.messages.append(user("More."))
    return chat


@pytest.mark.parametrize("platform", CLIENTS)
def test_each_route_answers_streams_counts_and_checks(emulator, platform):
    chat = started(emulator, platform)
    with chat.client.beta.messages.stream(**chat.request, thinking=behavior("error")) as stream:
        chat.messages.append(as_message(stream.get_final_message()))
    chat.answer_calls()
    counted = {name: value for name, value in chat.request.items() if name != "max_tokens"}
    assert chat.client.beta.messages.count_tokens(**counted).input_tokens == chat.ask().usage.input_tokens
    assert agreed_report(emulator)["verdict"] == "pass"
    message = chat.refusal(system="X")["message"]
    assert MISMATCH in message
    assert message.startswith("The model returned the following errors: ") == (platform == "bedrock")
    assert chat.dropped(system="X") == [1, 3, 5, 7]
    assert rules(agreed_report(emulator)) == ["system-changed"]


@pytest.mark.parametrize("platform", ["bedrock", "mantle", "vertex"])
def test_feature_gaps_and_the_fix_that_works_there(emulator, platform):
    chat = started(emulator, platform)
    definition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("hotels")}}
    inline = [*chat.messages, {"role": "system", "content": [definition]}]
    assert "not available on" in chat.refusal(messages=inline, betas=[INLINE])["message"]
    assert "not available on" in chat.refusal(extra_body={"thread": {"type": "create"}})["message"]
    if platform == "mantle":
        assert (
            "not available on" in chat.refusal(compaction={"type": "summarize"}, betas=[COMPACT])["message"]
        )

    chat.dropped(tools=[*deepcopy(chat.request["tools"]), tool("hotels")])
    finding = emulator.report().findings[0]
    assert ("defer_loading" in finding.fix, finding.betas) == (True, [BY_REFERENCE])
    chat.request["tools"].append(tool("hotels", defer_loading=True))
    assert chat.turn(finding.append, betas=[CONTROLS, BY_REFERENCE]).input_transformations == []


@pytest.mark.parametrize(
    ("platform", "dropped", "unverifiable"),
    [("bedrock", [], 0), ("vertex", [1, 3, 5], 0), ("foundry", [], 3)],
)
def test_whether_fable_reads_opus_depends_on_the_platform(emulator, platform, dropped, unverifiable):
    chat = started(emulator, platform, "claude-opus-5-5")
    assert chat.dropped(model=f"{PREFIXES[platform]}claude-fable-5-1") == dropped
    assert emulator.report().totals.blocks_unverifiable == unverifiable


def test_model_ids_and_accounts(emulator):
    assert (
        "identifier is invalid" in started(emulator, "bedrock").refusal(model="claude-fable-5-1")["message"]
    )
    assert started(emulator, "foundry", "my-deployment").dropped(system="X") == [1, 3, 5]
    assert started(emulator, "vertex", "claude-haiku-4-5@20251001").ask().model == "claude-haiku-4-5"
    chat = started(emulator, "vertex", "claude-sonnet-5-5")
    chat.client = CLIENTS["vertex"](emulator.url, "another-project")
    assert chat.ask().input_transformations[0].reason == "organization_binding_mismatch"


def test_bedrock_reads_betas_from_the_body_alone(emulator):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [user("Go.")]}
    path = "/model/us.anthropic.claude-fable-5-1/"
    assert "input_transformations" not in post(emulator.url, body, [CONTROLS], path=f"{path}invoke").json()


def test_run_points_every_cloud_client_at_the_emulator_and_at_nothing_else(monkeypatch):
    for name in (
        "AWS_PROFILE",
        "AWS_SESSION_TOKEN",
        "AWS_BEARER_TOKEN_BEDROCK",
        "GOOGLE_APPLICATION_CREDENTIALS",
    ):
        monkeypatch.setenv(name, "REAL-SECRET")
    result = command("run", "--", sys.executable, ROOT / "tests/agents/cloud.py")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "no findings in 12 requests; 6 replayed blocks checked" in result.stdout
