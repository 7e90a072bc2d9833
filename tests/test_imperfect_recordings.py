"""Recordings that lack responses or signatures, in which conversations look alike."""

import base64
import random
from copy import deepcopy
from itertools import count

import pytest
from helpers import MODEL, audit, failing_requests, rules, text, tool, user, write_lines

SERIAL = count()
RANDOM = random.Random(1)


def issued():
    return base64.b64encode(RANDOM.randbytes(90)).decode()


def numbered():
    numbers = count(1)
    return lambda: f"sig{next(numbers)}"


class Made:
    """A conversation made up by hand, which logs its exchanges."""

    def __init__(self, log, sign=issued, system="Today is Monday. Mode: plan."):
        self.log, self.sign, self.messages = log, sign, []
        self.request = {"model": MODEL, "system": system, "tools": [tool("a")], "messages": self.messages}

    def say(self, *questions, answer=None):
        for question in questions:
            self.messages.append(user(question))
            thinking = {"type": "thinking", "thinking": "", "signature": self.sign()}
            content = [thinking, text(answer or f"Answer {next(SERIAL)}.")]
            self.log.append(deepcopy({"request": self.request, "response": {"content": content}}))
            self.messages.append({"role": "assistant", "content": content})
        return self


def unsigned(log):
    log = deepcopy(log)
    for record in log:
        record["response"]["content"][0]["signature"] = ""
    return log


FORMS = {"whole": list, "bare": lambda log: [record["request"] for record in log], "unsigned": unsigned}


@pytest.fixture(params=FORMS)
def audited(request, tmp_path):
    def audited(*logs):
        for number, log in enumerate(logs):
            write_lines(tmp_path / f"{number}.jsonl", FORMS[request.param](log))
        return audit(tmp_path)

    return audited


EDITS = {
    "system-changed": lambda made: made.request.update(system="Today is Tuesday. Mode: plan."),
    "first-message-changed": lambda made: made.messages[0].update(content="Other."),
    "history-trimmed": lambda made: made.messages.__delitem__(slice(2)),
}


@pytest.mark.parametrize("rule", EDITS)
def test_an_edit_between_two_files_even_beside_a_backup(audited, rule):
    made = Made(log := []).say("a", "b", "c")
    EDITS[rule](made)
    made.say("d", "e")
    assert rules(audited(log[:3], log[3:], log[:3])) == [rule]


def test_a_later_conversation_with_the_same_opening_hides_no_edit(audited):
    made = Made(log := [], system="Monday.").say("hi")
    made.request["system"] = "Tuesday."
    made.say("a", "b")
    Made(log, system="Tuesday.").say("hi", "c")
    assert failing_requests(audited(log)) == [2, 3]


def test_many_conversations_with_the_same_opening_raise_no_alarm(audited):
    log = []
    for made in [Made(log, system=f"User {number}.").say("hi") for number in range(300)]:
        made.say("more")
    report = audited(log)
    assert (report["findings"], report["totals"]["blocks_checked"]) == ([], 300)


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_conversations_that_each_count_their_stand_ins_from_one(audited, step):
    log = []
    for number in range(3):
        Made(log, numbered(), system=f"User {number % 2}.").say(
            f"hi {number // 2}", "more", "again", answer="OK."
        )
    assert audited(log[::step])["findings"] == []


def test_a_constant_stand_in_hides_no_edit_to_the_history(audited):
    made = Made(log := [], lambda: "REDACTED").say("a", "b", "c")
    made.messages[2]["content"] = "Other."
    assert rules(audited(made.say("d").log)) == ["message-changed"]
    assert audited(log[:3])["verdict"] == "pass"


@pytest.mark.parametrize(
    "joined", ["{}\n\n<reminder>Be brief.</reminder>", "Context: the docs.\n\nQuestion: {}"]
)
def test_context_that_is_joined_to_the_newest_message_only(audited, joined):
    made = Made([])
    for question in "abcd":
        made.say(joined.format(question))
        made.messages[-2]["content"] = question
    assert rules(audited(made.log)) == ["content-removed"]


def test_independent_edits_under_one_rule_are_two_findings_and_repeats_are_none(audited):
    made = Made([]).say("a")
    for day, mode, tools in (("Tuesday", "plan", "ab"), ("Friday", "plan", "abc"), ("Friday", "act", "abc")):
        made.request |= {"system": f"Today is {day}. Mode: {mode}.", "tools": [tool(name) for name in tools]}
        made.say(day + mode)
    made.request["tools"][0]["description"] = "New."
    assert sorted(rules(audited(made.say("z").log))) == ["system-changed"] * 2 + ["tools-changed"] * 2


def test_a_garbled_signature_is_the_clients_and_a_blanked_file_is_the_recorders(tmp_path):
    made = Made([]).say("a")
    block = made.messages[1]["content"][0]
    block["signature"] = block["signature"][:40] + "--" + block["signature"][42:]
    assert rules(audit(write_lines(tmp_path / "a.jsonl", made.say("b").log))) == ["bad-signature"]
    log = Made([], lambda: "").say("a", "b").log
    log.append({"request": log[1]["request"], "status": 529})
    assert audit(write_lines(tmp_path / "b.jsonl", log))["verdict"] == "inconclusive"


def test_a_call_without_its_body_is_counted(tmp_path):
    response = {"status_code": 200, "body": {"type": "message", "content": []}}
    path = write_lines(tmp_path / "a.jsonl", [{"request": {"url": "/v1/messages"}, "response": response}])
    assert audit(path)["not_checked"] == {"their body was not recorded": 1}


def test_an_edit_that_cannot_be_judged_is_still_mentioned(tmp_path):
    made = Made([]).say("a")
    made.request |= {"model": "claude-opus-5-6", "system": "Other."}
    report = audit(write_lines(tmp_path / "a.jsonl", made.say("b").log))
    assert (report["verdict"], "the prefix has changed" in report["findings"][0]["detail"]) == (
        "inconclusive",
        True,
    )
