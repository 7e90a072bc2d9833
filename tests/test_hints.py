"""What an inconclusive report tells its reader to try is true of the traffic, and works."""

import re

import pytest
from helpers import (
    HTTP,
    MODEL,
    Chat,
    audit,
    cli,
    eventually,
    post,
    serving,
    strip_thinking,
    text,
    user,
    write_lines,
)

from prefixkeep.config import Settings
from prefixkeep.report import render
from prefixkeep.report.hints import hints
from prefixkeep.wire import errors

BODY = {"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}


def ignoring(rule):
    return Settings(ignore=frozenset([rule]))


def only_hint(emulator):
    """The emulator's own report and the audit of its capture give the same."""
    [hint] = hints(emulator.report())
    assert [each.replace(f"{emulator.record}, ", "") for each in audit(emulator.record)["hints"]] == [hint]
    return hint


def test_only_a_single_request_is_told_to_go_on(emulator):
    Chat(emulator, tools=[]).turn("Go.")
    assert "second turn" in only_hint(emulator)


@pytest.mark.parametrize(
    ("forget", "options", "said"),
    [
        (lambda messages: strip_thinking(*messages), {}, "`thinking-lost`"),
        (list.clear, {}, "send each reply's whole `content`"),
        (len, {"model": "claude-haiku-5-5", "thinking": {"type": "disabled"}}, "turn thinking on"),
    ],
)
def test_ten_turns_that_send_no_thinking_back_are_told_why(emulator, forget, options, said):
    chat = Chat(emulator, tools=[], **options)
    for number in range(10):
        forget(chat.messages)
        chat.turn(f"Question {number}.")
    hint = only_hint(emulator)
    assert said in hint and "second turn" not in hint


def test_a_refused_request_is_named_with_the_option_that_accepts_it(emulator):
    chat = Chat(emulator)
    chat.turn("Go.")
    Chat(emulator, messages=[user("Classify this.")]).refusal(tool_choice={"type": "any"})
    chat.turn("More.")
    hint = only_hint(emulator)
    assert hint.startswith("request 4 was refused")
    assert audit(emulator.record, *re.findall(r"--allow-unchecked \S+", hint)[0].split())["verdict"] == "pass"


def test_no_option_is_offered_that_would_not_help(emulator):
    Chat(emulator, messages=[user("Go.")]).refusal(tool_choice={"type": "any"})
    hint = only_hint(emulator)
    assert hint.startswith("request 1 was refused") and "--" not in hint


@pytest.mark.parametrize(
    ("keep_going", "rule", "advised"),
    [(False, "system-changed", True), (False, "bad-signature", False), (True, "bad-signature", False)],
)
def test_keep_going_is_advised_only_where_it_lets_the_request_through(emulate, keep_going, rule, advised):
    chat = Chat(emulator := emulate(keep_going=keep_going, settings=ignoring(rule)), tools=[])
    chat.turn("Go.")
    chat.messages.append(user("More."))
    if rule == "bad-signature":
        chat.messages[1]["content"][0]["signature"] = "damaged"
    chat.refusal(**{"system": "Other."} if rule == "system-changed" else {})
    [hint] = hints(emulator.report())
    assert (hint.startswith("request 2 "), "--keep-going" in hint) == (True, advised)
    assert "--keep-going" not in cli("audit", emulator.record, "--ignore", rule).output


@pytest.mark.parametrize(("status", "said"), [(529, "upstream"), (401, "API key")])
def test_calls_that_all_failed_are_not_told_to_go_on(tmp_path, status, said):
    [hint] = audit(write_lines(tmp_path / "a.jsonl", [{"request": BODY, "status": status}] * 3))["hints"]
    assert hint.startswith("3 of 3 calls got an error") and said in hint


def test_a_proxy_whose_upstream_is_down_says_so(free_port):
    def page():
        html = HTTP.request("GET", f"{proxy.url}/_prefixkeep/report").data.decode()
        return "1 of 1 call got an error, such as status 502" in html and html

    with serving("proxy", "--upstream", f"http://127.0.0.1:{free_port()}") as proxy:
        assert post(proxy.url, BODY).status == 502
        assert "wait" not in eventually(page).partition("got an error")[2][:200]


@pytest.mark.parametrize("before", [0, 1])
def test_a_call_in_another_format_takes_no_requests_number(tmp_path, before):
    refusal = {"error": {"message": f"messages.1.content.0: {errors.PREFIX_MISMATCH}"}}
    call = {"request": BODY, "path": "/v1/chat/completions", "status": 400, "response": refusal}
    answered = {"request": BODY, "response": {"content": [text("Hi.")]}}
    capture = write_lines(tmp_path / "a.jsonl", [answered] * before + [call])
    assert "a call in another API's format, messages.1.content.0" in cli("audit", capture).output
    assert audit(capture)["findings"][0]["requests"] == []


def test_an_accepted_finding_takes_one_line(emulate):
    chat = Chat(emulator := emulate(keep_going=True, settings=ignoring("system-changed")), tools=[])
    for system in ("One.", "Two."):
        chat.turn("Go.", system=system)
    assert render(emulator.report(), "text").partition("\n\n")[0] == (
        "error[system-changed]: the system prompt changed mid-conversation (accepted): request 2, system"
    )
