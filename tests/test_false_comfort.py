"""Cases where a wrong answer would look like success."""

import anthropic
import pytest
from helpers import MODEL, Chat, agreed_report, lines, rules, sdk, strip_thinking

from prefixkeep import Conversation


def test_a_retry_without_thinking_hides_the_error(emulator):
    chat = Chat(emulator, tools=[])
    chat.turn("Go.")
    chat.messages.append({"role": "user", "content": "More."})
    chat.request["system"] = "You sell insurance."
    assert chat.refusal()["status"] == 400
    strip_thinking(*chat.messages)
    chat.ask()
    report = agreed_report(emulator)
    assert (rules(report), rules(report, "warning")) == (["system-changed"], ["error-hidden"])


def test_the_fix_for_a_removed_instruction_does_not_give_it_again(emulator):
    withdrawn = "You may issue refunds."
    chat = Chat(emulator, tools=[], system=f"You are a travel assistant.\n{withdrawn}")
    chat.turn("Go.")
    chat.messages.append({"role": "user", "content": "More."})
    chat.refusal(system="You are a travel assistant.")
    [finding] = agreed_report(emulator)["findings"]
    assert finding["remedies"][0]["action"] == "strip"
    assert not [
        remedy for remedy in finding["remedies"] if remedy.get("append") or withdrawn in remedy["fix"]
    ]


def test_an_unrelated_400_is_raised_and_does_not_turn_on_drop_block(emulator):
    chat = Conversation(sdk(emulator), model=MODEL, max_tokens=999)
    chat.send("Go.")
    emulator.script.add({"status": 400})
    with pytest.raises(anthropic.BadRequestError):
        chat.send("More.")
    chat.send("More.")
    sent = [
        (line["request"]["thinking"]["block_binding"]["prefix_mismatch_behavior"], line["status"])
        for line in lines(emulator.record)
    ]
    assert sent == [("error", 200), ("error", 400), ("error", 200)]
