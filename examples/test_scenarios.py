"""Six situations in which agents tend to edit their prefix, each handled without an edit.

Run them with `pytest examples`. The `prefixkeep` fixture supplies the API, and fails a test on any edit.
"""

import anthropic
import pytest

from prefixkeep import Conversation


def tool(name):
    return {"name": name, "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}}}


def start(**options):
    tools = [tool("read_file"), tool("write_file")]
    return Conversation(
        anthropic.Anthropic(),
        model="claude-fable-5-1",
        system="You fix bugs.",
        tools=tools,
        max_tokens=16000,
        **options,
    )


def work(chat, task):
    """Runs the tool loop, and returns the names of the tools that were called."""
    called, reply = [], chat.send(task)
    while calls := [block for block in reply.content if block.type == "tool_use"]:
        called += [call.name for call in calls]
        reply = chat.send(
            [{"type": "tool_result", "tool_use_id": call.id, "content": "Done."} for call in calls]
        )
    return called


def test_first_compaction(prefixkeep):
    chat = start()
    work(chat, "Fix the parser.")
    work(chat, "Fix the printer.")
    chat.compact(keep_turns=3)
    work(chat, "Now the tests.")
    assert chat.messages[0]["content"][0]["type"] == "compaction"
    assert prefixkeep.report().verdict == "pass"


def test_late_tool(prefixkeep):
    chat = start()
    work(chat, "Fix the parser.")
    chat.add_tool(tool("deploy"))
    assert "deploy" in work(chat, "Ship it.") + work(chat, "Go on.")
    assert prefixkeep.report().verdict == "pass"


def test_mode_change(prefixkeep):
    chat = start()
    work(chat, "Fix the parser.")
    chat.instruct("The workspace is now read-only.")
    chat.remove_tool("write_file")
    assert "write_file" not in work(chat, "Review the change.")
    assert prefixkeep.report().verdict == "pass"


@pytest.mark.prefixkeep(tool_rounds=40)
def test_long_tool_loop(prefixkeep):
    chat = start()
    reply = chat.send("Fix every warning.")
    while calls := [block for block in reply.content if block.type == "tool_use"]:
        chat.remind("Read independent files in one turn.")
        reply = chat.send(
            [{"type": "tool_result", "tool_use_id": call.id, "content": "Done."} for call in calls]
        )
    assert (prefixkeep.report().verdict, prefixkeep.report().totals.requests) == ("pass", 41)


def test_model_switch_and_back(prefixkeep):
    chat = start()
    work(chat, "Fix the parser.")
    chat.switch_model("claude-opus-5-5")
    work(chat, "Tidy up.")
    chat.switch_model("claude-fable-5-1")
    assert chat.send("Review it all.").input_transformations == []
    assert prefixkeep.report().verdict == "pass"


def test_resume_on_a_later_date(prefixkeep, tmp_path):
    store = f"sqlite:///{tmp_path}/chats.db"
    chat = start(store=store, id="c1")
    chat.instruct("Today is Monday.")
    work(chat, "Fix the parser.")

    chat = Conversation.resume(anthropic.Anthropic(), store=store, id="c1")
    chat.instruct("Today is Friday.")
    work(chat, "Where were we?")
    assert prefixkeep.report().verdict == "pass"
