"""The soak's clients for `proxy --repair`. All share a key, a first message and most of a prompt.

Each edits its prefix on every turn, and has a tag of its own in what it sends. The emulator's reply says
what reached it: whose tags, how many thinking blocks, and the latest time in its instructions.
"""

import json
import re
from functools import cache

from workloads import MODEL, prose

from prefixkeep import Step

_TAG, _TIME = re.compile(r"tag-[0-9a-f]{16}"), re.compile(r"The time is (\S+)\.")
_OPENING = {"role": "user", "content": "Please help me with my account."}
_shared_prompt = cache(lambda: prose(1500))
RULES = 'version = 1\n[[part]]\nin = "system"\nfrom = "The time is"\n'


def answer(request):
    messages = request["messages"]
    instructions = json.dumps([request["system"], *(each for each in messages if each["role"] == "system")])
    blocks = [block for each in messages if isinstance(each["content"], list) for block in each["content"]]
    reached = {
        "tags": sorted(set(_TAG.findall(json.dumps(request)))),
        "thinking": sum(block["type"] == "thinking" for block in blocks),
        "time": _TIME.findall(instructions)[-1],
    }
    calls = request["metadata"]["user_id"] == "tool loop"
    return Step(text=json.dumps(reached), tool="look" if calls else None, delay=0.02)


async def converse(ask, rng, counts, needs_rule=False):
    tag = f"tag-{rng.getrandbits(64):016x}"
    # Without its tag in the prompt, a first request is the same as many others, byte for byte.
    in_prompt, drops_thinking, changes_tools, loops = (rng.random() < 0.5 for _ in range(4))
    messages = [_OPENING]
    for turn in range(12):
        time = f"09:{turn:02}:00"
        system = f"{_shared_prompt()}\nThe time is {time}." + f"\nThe customer is {tag}." * in_prompt
        system += f"\nMode: {rng.choice(('plan', 'act', 'review'))}" * needs_rule
        tools = [_tool("look", "Looks something up.")]
        tools += [_tool("orders", f"Lists the orders of {tag}.")] if changes_tools and turn % 4 > 1 else []
        body = {"model": MODEL, "max_tokens": 99, "system": system, "tools": tools, "messages": messages}
        reply = await ask(body | {"metadata": {"user_id": "tool loop" if loops else "chat"}}, rng)
        if reply is None:
            return
        by_type = {block["type"]: block for block in reply["content"]}
        reached = json.loads(by_type["text"]["text"])
        counts["cross-talk"] += reached["tags"] != ([tag] if in_prompt or turn else [])
        counts["thinking kept"] += reached["thinking"]
        # With neither a signature nor a call's id, nothing proves whose turn it is, and nothing is put back.
        counts["thinking lost"] += turn - reached["thinking"] if loops or not drops_thinking else 0
        counts["stale instructions"] += reached["time"] != time
        content = [
            block for block in reply["content"] if not (drops_thinking and block["type"] == "thinking")
        ]
        said = f"{tag} {prose(500)}"
        if loops:
            said = [{"type": "tool_result", "tool_use_id": by_type["tool_use"]["id"], "content": said}]
        messages = [*messages, {"role": "assistant", "content": content}, {"role": "user", "content": said}]


def _tool(name, description):
    return {"name": name, "description": description, "input_schema": {"type": "object"}}


def faults(counts, seen):
    """`counts` are the clients', and `seen` the proxy's. It retries after any prefix 400."""
    return {
        **{name: counts[name] for name in ("cross-talk", "thinking lost", "stale instructions")},
        **{name: seen[name] for name in ("repair_retries", "api_prefix_errors", "repair_faults")},
        "stripped": seen["repair_blocks", "stripped"],
    }
