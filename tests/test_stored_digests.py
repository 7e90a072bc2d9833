"""Signatures and the shared ledger store digests, so the same request must give the same ones for ever."""

import json
from pathlib import Path

from judging import History, assistant, call, result, stored, system, thinking, tool, tool_addition, user

RELEASED = Path(__file__).with_name("released_digests.json")  # what commit 3078e2c made of `records()`


def records():
    picture = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    history = History(
        user("Go.", picture),
        system("Be brief.", clear_at="next_user_message"),
        system(tool_addition("weather"), tool_addition("hotels", tool("hotels")), clear_at="never"),
        assistant(call(caller={"type": "direct"})),
        user(result()),
        tools=[
            tool(defer_loading=True),
            tool("trains", defer_loading=True),
            {"type": "mcp_toolset", "mcp_server_name": "maps"},
        ],
    )
    history.add(system(tool_addition("trains"))).reply(thinking("a"), thinking("b"), "Done.")
    history.compact("s", 7).add(user("More."))
    history.reply({"type": "compaction", "content": "So far."}, thinking("c"), "Done.")
    return json.loads(json.dumps({signature: stored(made) for signature, made in history.known.items()}))


def test_bindings_and_summaries_have_the_digests_that_the_first_release_stored():
    assert records() == json.loads(RELEASED.read_text())
