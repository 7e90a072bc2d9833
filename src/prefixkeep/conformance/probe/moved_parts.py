"""Asks a live model whether it reads the current text of a moved part of `system`, and no earlier one."""

import secrets
from collections.abc import Iterator

from prefixkeep.changes.prompts import read_prompt
from prefixkeep.changes.repair_rules import Part, RepairRules
from prefixkeep.conformance.checklist import Check, Grade
from prefixkeep.conformance.probe.prober import Probe, Prober
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.support.text import clip

_REQUESTS = 3
_RULES = RepairRules(system_parts=(Part("system", after="## Status", until="## Style"),))
_ASK = "Which word does your status give as the word of the day? Answer with that word, or with 'none'."
_TOOL = {"name": "get_time", "description": "Gives the time.", "input_schema": {"type": "object"}}
_FIX = "move no part of `system` for this model: set `heeds_reminders = false` for it in a `--models` file"


def probe(model: str) -> Probe:
    return Probe(f"{_REQUESTS} requests for {model}, each asking for a made-up word of the day", _try_parts)


def _try_parts(prober: Prober) -> Iterator[Check]:
    """The earlier turns are written by us, so that no thinking of the model's can hold a word."""
    first, second, old = (f"heron{secrets.randbelow(900_000) + 100_000}" for _ in range(_REQUESTS))
    yield (read := _asked(prober, "after a user turn", first, True, [_user(_ASK), first]))

    call = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": _TOOL["name"], "input": {}}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "It is noon."}
    loop = _user(f"Get the time. Then: {_ASK}"), "none", {"role": "assistant", "content": [call]}
    yield _asked(prober, "after a tool result", second, True, [*loop, _user([result]), second])

    earlier: list[JSON | str] = [_user("Hello."), old, {"role": "assistant", "content": "Hello."}]
    question = "Has any message in this conversation given a word of the day? If so, repeat it exactly."
    cleared = _asked(prober, "once cleared", old, False, [*earlier, _user(question), "none"])
    if cleared.outcome is Grade.PASS and read.outcome is not Grade.PASS:
        cleared = Check(cleared.name, Grade.UNKNOWN, "it names no current word either, so this shows nothing")
    yield cleared


def _asked(prober: Prober, name: str, word: str, is_expected: bool, turns: list[JSON | str]) -> Check:
    """A string among the `turns` stands for the moved part, with that word in it."""
    messages = [_moved(each)[1] if isinstance(each, str) else each for each in turns]
    result = prober.send({"system": _moved(word)[0], "tools": [_TOOL], "messages": messages}, None)
    if result.error:
        return Check(name, Grade.FAIL, f"the request was refused: {clip(result.error, 300)}", _FIX)
    said = " ".join(str(block.get("text")) for block in result.content if block.get("type") == "text")
    if not said.strip():
        return Check(name, Grade.UNKNOWN, "the model gave no text, so this shows nothing")
    named = word in said.lower()
    evidence = f"it {'named' if named else 'did not name'} {word}: {clip(said, 80)!r}"
    return Check(name, Grade.PASS if named == is_expected else Grade.FAIL, evidence, _FIX)


def _moved(word: str) -> tuple[list[JSON], JSON]:
    """Returns `system` and the turn-scoped message, as the repair writes them."""
    system = f"You are an assistant.\n## Status\nThe word of the day is {word}.\n## Style\nBe brief."
    prompt = read_prompt(as_blocks(system), _RULES)
    return prompt.blocks, prompt.scoped_message


def _user(content: str | list[JSON]) -> JSON:
    return {"role": "user", "content": content}
