"""Clients of kinds that public reports describe, each of which must get a fix that it can apply."""

import json

import pytest
from helpers import (
    BY_REFERENCE,
    CLEAR_AT,
    CONTROLS,
    MODEL,
    Chat,
    agreed_report,
    audit,
    cli,
    lines,
    rules,
    sdk,
    text,
    tool,
    user,
    write_lines,
)
from test_true_causes import converse, errors

from prefixkeep import Repair
from prefixkeep.wire.errors import BAD_SIGNATURE


@pytest.fixture
def emulator(emulate):
    return emulate(keep_going=True)


def system(content, **more):
    return {"role": "system", "content": content} | more


ONCE = {
    "state": lambda messages, n: [*messages, system(f"Open tasks: {n}")],
    "reminder": lambda messages, _: [*messages, system("Mind the format.")],
    "user message": lambda messages, _: [*messages, user("Mind the format.")],
    "user block": lambda messages, n: [
        *messages[:-1],
        user([*messages[-1]["content"], text(f"<todo>{n}</todo>")]),
    ],
}


@pytest.mark.parametrize("name", ONCE)
@pytest.mark.parametrize("questions", ["ab", "abcd"])
@pytest.mark.parametrize(("model", "heeds"), [(MODEL, True), ("claude-sonnet-5-5", False)])
def test_what_is_sent_once_gets_clear_at_where_the_model_heeds_it(emulator, name, questions, model, heeds):
    converse(Chat(emulator, tools=[], model=model), ONCE[name], questions)
    [finding] = errors(emulator)
    assert ("clear_at" in finding["fix"], finding["remedies"][0]["action"] == "strip") == (heeds, False)


def test_state_that_is_sent_as_advised_passes(emulate, emulator):
    converse(Chat(emulator, tools=[]), ONCE["state"])
    [finding] = errors(emulator)
    assert finding["betas"] == [CLEAR_AT]
    chat = Chat(fresh := emulate(), tools=[], betas=finding["betas"])
    for number in range(3):
        chat.turn("Go.", system(f"Open tasks: {number}", clear_at="next_user_message"))
    assert agreed_report(fresh)["verdict"] == "pass"


@pytest.mark.parametrize("signature", ["", "3f2b9c1e-8a44-4d0b-9e57-1c6f0a7d2b88"])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_another_vendors_block_is_left_out(emulator, tmp_path, signature, is_recorded):
    theirs = [{"type": "thinking", "thinking": "Hm.", "signature": signature}, text("Hello.")]
    chat = Chat(
        emulator, tools=[], messages=[user("Hi."), {"role": "assistant", "content": theirs}, user("On.")]
    )
    assert BAD_SIGNATURE in chat.refusal()["message"]
    [refused] = lines(emulator.record)
    opening = refused["request"] | {"model": "glm-5", "messages": chat.messages[:1]}
    other = {"request": opening, "response": {"type": "message", "model": "glm-5", "content": theirs}}
    [audited] = audit(write_lines(tmp_path / "a.jsonl", [other] * is_recorded + [refused]))["findings"][:1]
    [own] = emulator.report().findings
    assert (own.remedies[0].action, own.remedies[0].paths) == ("leave-out", ["messages.1.content.0"])
    assert audited["fix"] == own.fix
    assert "without a signature" not in audited["fix"]
    del theirs[0]
    assert chat.ask().content


def test_claudes_own_block_with_a_damaged_signature_is_sent_as_returned(emulator):
    chat = Chat(emulator, tools=[])
    chat.turn("Go.")
    chat.messages[1]["content"][0]["signature"] = chat.messages[1]["content"][0]["signature"][:40]
    chat.messages.append(user("More."))
    chat.refusal()
    assert [each["action"] for each in errors(emulator)[0]["remedies"]] == ["send-as-returned", "leave-out"]


@pytest.mark.parametrize("states", ["10", "01", "1010"])
@pytest.mark.parametrize(
    "switched",
    [{"type": "web_search_20250305", "name": "web_search"}, {"type": "bash_20250124", "name": "bash"}],
)
def test_a_tool_of_the_apis_that_is_switched_gets_no_append(emulator, states, switched):
    chat = Chat(emulator, tool_choice={"type": "none"})
    for state in states:
        chat.turn("Go.", tools=[tool("weather"), *[switched] * int(state)])
    [finding] = errors(emulator)
    assert not any(remedy["append"] or "tool_removal" in remedy["fix"] for remedy in finding["remedies"])
    assert finding["remedies"][0]["action"] == ("by-hand" if len(states) > 2 else "strip")


def test_stripping_is_not_advised_where_the_new_tools_get_a_400_anyway(emulator):
    chat = Chat(emulator, betas=[CONTROLS, BY_REFERENCE])
    chat.turn("Go.", system([{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "trains"}}]))
    chat.messages.append(user("More."))
    chat.refusal(tools=[tool("weather")])
    [finding] = errors(emulator)
    assert [remedy["action"] for remedy in finding["remedies"]] == ["put-back"]
    assert chat.ask().content


@pytest.mark.parametrize(("behavior", "is_400"), [(None, False), ("drop_block", False), ("error", True)])
def test_an_edit_in_a_batch_item_is_a_400_only_if_it_asks_for_one(emulate, behavior, is_400):
    chat = Chat(emulator := emulate(), tools=[])
    chat.turn("Go.")
    params = {
        "model": MODEL,
        "max_tokens": 99,
        "system": "Other.",
        "messages": [*chat.messages, user("More.")],
    }
    if behavior:
        params["thinking"] = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": behavior}}
    batches = chat.client.beta.messages.batches
    batch = batches.create(requests=[{"custom_id": "a", "params": params}], betas=[CONTROLS])
    assert [each.result.type == "errored" for each in batches.results(batch.id)] == [is_400]
    assert (
        ("400" in errors(emulator)[0]["effect"]) == ("400" in emulator.report().findings[0].effect) == is_400
    )


@pytest.mark.parametrize("conversations", [1, 2])
def test_the_diff_the_fix_and_what_was_sent_instead_describe_one_request(emulate, conversations):
    emulator, repair = emulate(), Repair(store=None)
    for number in range(conversations):
        chat = Chat(emulator, sdk(emulator, middleware=[repair]), tools=[])
        for left in (71, 72, 73, 74):
            chat.turn(f"Go {number}.", system=f"Be brief.\nSeats left: {left + 10 * number}")
    [finding] = repair.report().findings
    assert (finding.before, finding.after) == ("Seats left: 71", "Seats left: 72")
    assert json.dumps(finding.append) in finding.fix and json.dumps(finding.append) in finding.sent_instead
    assert '71"\nnow reads:\n"Seats left: 72' in finding.append["content"]


def test_thinking_text_that_the_api_refused_is_one_finding(emulate, tmp_path):
    chat = Chat(emulator := emulate(multi_block=True), thinking={"type": "adaptive", "display": "summarized"})
    chat.turn("Go.")
    *earlier, last = lines(emulator.record)
    for block in (block for message in last["request"]["messages"][1::2] for block in message["content"]):
        block |= {"thinking": "Edited."} if block["type"] == "thinking" else {}
    said = "messages.1.content.0: `thinking` blocks in the latest assistant message cannot be modified."
    last |= {"status": 400, "response": {"error": {"message": said}}}
    report = audit(write_lines(tmp_path / "a.jsonl", [*earlier, last]))
    assert (rules(report), rules(report, "warning")) == (["assistant-turn-changed"], [])


def test_explain_has_the_fixes_that_the_text_report_leaves_out(emulator):
    converse(Chat(emulator, tools=[]), lambda messages, _: messages[-3:], "abc")
    [finding] = errors(emulator)
    shown, explained = (
        cli("audit", emulator.record).output,
        " ".join(cli("explain", finding["rule"]).output.split()),
    )
    assert [remedy["fix"] in shown for remedy in finding["remedies"]] == [True, True, False, False, False]
    assert all(remedy["fix"] in explained for remedy in finding["remedies"][2:])


@pytest.mark.parametrize(
    ("sent", "kept", "first"),
    [
        ("[10:05] Plan a day", "Plan a day", "by-hand"),
        ("Plan a day (sent 2020-01-05 10:05)", "Plan a day", "by-hand"),
        ("My pin is 4711. Plan a day", "Plan a day", "strip"),
        ("Meet at 10:05", "Meet at [redacted]", "strip"),
    ],
)
def test_a_stamp_is_stored_and_a_withdrawal_stays_out_from_their_first_400(emulator, sent, kept, first):
    chat = Chat(emulator, tools=[])
    chat.turn(sent)
    chat.messages[0] = user(kept)
    chat.turn("More.")
    assert errors(emulator)[0]["remedies"][0]["action"] == first


@pytest.mark.parametrize(
    ("edit", "first"), [({"units": "metric"}, "send-as-returned"), ({"city": "[redacted]"}, "by-hand")]
)
def test_only_a_call_that_lost_something_is_taken_for_filtered(emulator, edit, first):
    chat = Chat(emulator, messages=[user("Go.")])
    chat.step()
    chat.messages[1]["content"][-1]["input"] |= edit
    chat.answer_calls()
    chat.step()
    assert agreed_report(emulator)["findings"][0]["remedies"][0]["action"] == first


def test_a_reply_that_a_filter_redacted_is_not_to_be_sent_back_as_it_came(emulate):
    emulator = emulate(keep_going=True, script=[{"text": "Your card is 4111-1111."}])
    chat = Chat(emulator, tools=[])
    chat.turn("Go.")
    chat.turn("More.")
    chat.messages[1]["content"][-1]["text"] = "Your card is [redacted]."
    chat.turn("And?")
    actions = [remedy["action"] for remedy in errors(emulator)[0]["remedies"]]
    assert "strip" in actions[:2] and "send-as-returned" not in actions


def test_a_diff_that_is_not_the_first_requests_says_so(emulator):
    chat = Chat(emulator, tools=[])
    for mode in ("Refunds: 1", "Refunds: 2", "Refunds: none"):
        chat.turn("Go.", system=f"Be brief.\n{mode}")
    [finding] = errors(emulator)
    assert (finding["requests"], finding["after"], finding["append"]) == ([2, 3], "Refunds: none", None)
    assert "a later request" in finding["detail"]


def test_a_lone_400_gets_the_fix_for_the_part_that_it_names(emulate, tmp_path):
    chat = Chat(emulator := emulate(), tools=[])
    chat.turn("Go.")
    chat.refusal(system="Other.", messages=[*chat.messages, user("More.")])
    [finding] = audit(write_lines(tmp_path / "a.jsonl", lines(emulator.record)[-1:]))["findings"]
    assert finding["fix"].startswith("keep `system` as first sent")
    assert finding["remedies"][1]["paths"] == ["messages.1.content.0"]


def test_a_reminder_inside_the_newest_result_gets_clear_at(emulator):
    def view(messages, _):
        if (block := messages[-1]["content"][-1])["type"] == "tool_result":
            block["content"] += "\n\n<reminder>Mind the format.</reminder>"
        return messages

    converse(Chat(emulator), view)
    [finding] = errors(emulator)
    assert "clear_at" in finding["fix"] and "shorten" not in finding["fix"]
