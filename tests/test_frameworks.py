"""A finding names the cure of the framework that made the request, and of no other."""

import json
import sys
import venv

import pytest
from helpers import HTTP, MODEL, audit, cli, command, user, write_lines

from prefixkeep.findings.catalog import RULES

NAMES = ("agno", "pydantic", "langchain", "llama", "mastra", "strands", "qwen", "litellm")
PROGRAM = """
import json, os, urllib.request
messages = []
for hour in (9, 10):
    messages.append({"role": "user", "content": "Go."})
    body = {"model": "claude-fable-5-1", "max_tokens": 999, "messages": messages, "system": PROMPT % hour}
    url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"x-api-key": "any"}
    headers |= {"anthropic-version": "2023-06-01", "content-type": "application/json"}
    reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    messages.append({"role": "assistant", "content": json.load(reply)["content"]})
"""


def named_in(text):
    return {name for name in NAMES if name in text.lower().replace("diagno", "")}


def change_the_prompt(emulator, user_agent):
    headers = {"x-api-key": "any", "anthropic-version": "2023-06-01", "User-Agent": user_agent}
    messages = []
    for city in ("Bern", "Basel"):
        messages.append(user("Go."))
        body = {"model": MODEL, "max_tokens": 999, "system": f"You are in {city}.", "messages": messages}
        reply = HTTP.request("POST", f"{emulator.url}/v1/messages", json=body, headers=headers).json()
        messages.append({"role": "assistant", "content": reply.get("content")})


@pytest.mark.parametrize(
    ("user_agent", "framework", "has_cure"),
    [
        ("pydantic-ai/2.85.0 (desk 7)", "pydantic-ai", True),
        ("langchain-anthropic/1.9.3", "LangChain", False),
        ("Anthropic/Python 2.25.0", None, False),
        ("not-pydantic-ai/1", None, False),
    ],
)
def test_the_header_chooses_the_framework_live_and_in_a_capture(emulator, user_agent, framework, has_cure):
    change_the_prompt(emulator, user_agent)
    [live], [recorded] = emulator.report().findings, audit(emulator.record)["findings"]
    assert (live.framework, recorded["framework"]) == (framework, framework)
    assert ("on_change" in (recorded["framework_fix"] or "")) is has_cure
    assert named_in(cli("audit", emulator.record).output) == ({"pydantic"} if has_cure else set())
    assert "desk" not in emulator.record.read_text()


def test_another_recorders_header_counts_too(emulator, tmp_path):
    change_the_prompt(emulator, "any")
    headers = {"User-Agent": ["pydantic-ai/2.85.0"]}
    calls = [
        {
            "request": {"method": "POST", "uri": line["path"], "headers": headers, "body": line["request"]},
            "response": {"status": line["status"], "body": line["response"]},
        }
        for line in map(json.loads, emulator.record.read_text().splitlines())
    ]
    write_lines(tmp_path / "calls.jsonl", calls)
    assert [each["framework"] for each in audit(tmp_path / "calls.jsonl")["findings"]] == ["pydantic-ai"]


@pytest.mark.parametrize(
    ("imports", "prompt", "named"),
    [
        ("agno", "The current time is %d.", {"agno"}),
        ("own_module", "The current time is %d.", {"agno"}),
        ("agno", "You are on floor %d.", set()),  # not the framework's doing
        ("agno, pydantic_ai", "The current time is %d.", set()),
        ("json", "The current time is %d.", set()),  # they are merely installed
    ],
)
def test_the_programs_imports_choose_the_framework(tmp_path, imports, prompt, named):
    venv.create(tmp_path / "env", symlinks=True)
    for package in ("agno", "pydantic_ai"):
        (tmp_path / "env/lib/python{}.{}/site-packages".format(*sys.version_info) / package).mkdir()
    (tmp_path / "own_module.py").write_text("import agno\n")
    (tmp_path / "main.py").write_text(f"import {imports}\nPROMPT = {prompt!r}\n{PROGRAM}")
    result = command("run", "--keep-going", "--", "env/bin/python", "main.py", cwd=tmp_path)
    assert "system-changed" in result.stdout
    assert named_in(result.stdout) == named


@pytest.mark.parametrize("rule", RULES)
def test_the_general_texts_name_no_framework(rule):
    assert named_in(cli("explain", rule).output) == set()
