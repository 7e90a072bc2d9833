"""The request examples of Anthropic's two pages on preserved thinking, read where they lie."""

import json
import re
from textwrap import dedent

import anthropic
import pytest
from helpers import CLEAR_AT, CONTROLS, EFFORT, INLINE, SHARED, Chat, behavior, tool, user

REFERENCE = SHARED / "reference"
pytestmark = pytest.mark.skipif(not REFERENCE.exists(), reason="the outside pages are not here")


def blocks(language):
    page = (REFERENCE / "preserved-thinking.de.md").read_text()
    return [dedent(code) for code in re.findall(rf"^ *```{language}[^\n]*\n(.*?)^ *```", page, re.M | re.S)]


@pytest.fixture
def printed(prefixkeep, capsys):
    def run(code, **names):
        exec(code, {"anthropic": anthropic} | names)
        return capsys.readouterr().out.splitlines()

    return run


@pytest.mark.filterwarnings("ignore:prefixkeep")
def test_a_first_turn_has_no_transformations(printed):
    short = (REFERENCE / "prefix-checks.de.txt").read_text()
    request = re.search(r"client = anthropic.*?\n\)\n", short, re.S)[0]  # the page has lost its indentation
    assert printed(request + "print(response.input_transformations)") == ["[]"]
    assert printed(blocks("python")[0])[-1] == "Input transformations: 0"


def test_an_append_only_session_drops_nothing(printed):
    assert printed(blocks("python")[1]) == ["thinking blocks: 1, dropped: 0"] * 2


@pytest.mark.prefixkeep(expect="system-changed", old_account=True)
def test_an_old_account_flags_both_earlier_blocks(printed):
    assert printed(blocks("python")[2]) == [f"thinking blocks: 1, flagged: {count}" for count in (0, 0, 2)]


@pytest.mark.prefixkeep(expect="history-summarized")
def test_keep_tail_compaction_drops_the_kept_thinking(prefixkeep, printed):
    chat = Chat(prefixkeep, tools=[], system=anthropic.omit)
    for number in range(4):
        chat.turn(f"Turn {number}.")
    [entries] = printed(
        blocks("python")[3], compacted_messages=[user("Summary."), *chat.messages[4:], user("Next.")]
    )
    assert re.findall(r"path='(.*?)'", entries) == ["messages.2.content.0", "messages.4.content.0"]


def test_each_replacement_message_keeps_every_block(emulator):
    snippets = list(map(json.loads, blocks("json")))
    messages = [snippet for snippet in snippets if "role" in snippet]
    tools = [tool("delete_branch"), tool("deploy", defer_loading=True)]
    chat = Chat(emulator, tools=tools, betas=[CONTROLS, CLEAR_AT, EFFORT, INLINE], thinking=behavior("error"))
    chat.turn("Go.")
    assert len(messages) == 6
    for message in messages:
        assert chat.turn("More.", message).input_transformations == []

    reminders, simple_compaction = (snippet for snippet in snippets if isinstance(snippet, list))
    assert chat.ask(messages=simple_compaction).input_transformations == []
    replayed = Chat(emulator, **chat.request | {"messages": []})
    for message in reminders:
        if message["role"] == "assistant":
            emulator.script.add({"content": message["content"]})
            replayed.step()
        else:
            replayed.messages.append(message)
    assert replayed.ask().input_transformations == []
