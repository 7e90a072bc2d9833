"""A pass accounts for all of the traffic."""

import json
from copy import deepcopy
from pathlib import Path

import anthropic
import pytest
from helpers import (
    COMPACT,
    CONTROLS,
    HTTP,
    INLINE,
    MODEL,
    Chat,
    as_message,
    audit,
    cli,
    eventually,
    lines,
    post,
    rules,
    sdk,
    serving,
    strip_thinking,
    text,
    user,
    write_lines,
)

SIGNATURE_400 = "messages.1.content.0: Invalid `signature` in `thinking` block"
MODIFIED_400 = (
    "messages.1.content.0: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot "
    "be modified. These blocks must remain as they were in the original response."
)


def verdicts(emulator):
    return {emulator.report().verdict, audit(emulator.record)["verdict"]}


def bodies(emulator, path):
    return write_lines(path, [record["request"] for record in lines(emulator.record)])


@pytest.fixture
def chat(emulator):
    chat = Chat(emulator, tools=[])
    for question in "abc":
        chat.turn(question)
    return chat


REFUSED = {
    "null content": lambda request: request | {"messages": [*request["messages"], user(None)]},
    "a wrong type": lambda request: request | {"max_tokens": "many"},
    "a wrong value": lambda request: request | {"max_tokens": -1},
    "no messages": lambda request: {"model": MODEL},
    "not JSON": lambda request: json.dumps(request).encode()[:-9],
    "too large": lambda request: b" " * 33 * 2**20,
}


@pytest.mark.parametrize("kind", REFUSED)
def test_good_turns_and_then_a_refusal_are_inconclusive(emulator, chat, kind):
    assert verdicts(emulator) == {"pass"}
    chat.messages.append(user("More."))
    assert post(emulator.url, REFUSED[kind](chat.request)).status in (400, 413)
    assert verdicts(emulator) == {"inconclusive"}


@pytest.mark.parametrize("kind", ["null content", "a wrong type", "a wrong value"])
def test_only_the_refused_conversation_can_make_up_for_it(emulator, chat, kind):
    chat.messages.append(user("More."))
    post(emulator.url, REFUSED[kind](chat.request))
    other = Chat(emulator, tools=[])
    for question in "abcd":
        other.turn(question)
    assert verdicts(emulator) == {"inconclusive"}
    chat.turn()
    assert verdicts(emulator) == {"pass"}


@pytest.mark.parametrize("step", [{"status": 429}, {"status": 529}, {"stop_reason": "refusal"}])
def test_a_conversation_may_end_in_a_fault_that_is_not_its_own(emulator, chat, step):
    emulator.script.add(step)
    post(emulator.url, chat.request | {"messages": [*chat.messages, user("More.")]})
    assert verdicts(emulator) == {"pass"}


def test_a_conversation_on_a_model_that_is_not_found_was_not_seen(emulator, chat):
    request = {"model": "my-gateway-alias", "max_tokens": 9, "messages": [user("Hi")]}
    assert post(emulator.url, request).status == 404
    assert verdicts(emulator) == {"inconclusive"}
    assert sum(emulator.report().refusals.values()) == 1
    assert "add it with --models" in cli("audit", emulator.record).stdout
    post(emulator.url, request | {"model": MODEL})
    assert verdicts(emulator) == {"pass"}


@pytest.mark.parametrize(
    ("message", "verdict"),
    [
        ("Provider returned error", "fail"),
        ("Upstream request failed", "fail"),
        ("error: the upstream refused", "fail"),
        ("messages.1.content.0: Invalid request", "fail"),
        ("", "fail"),
        ("prompt is too long: 1000001 tokens > 1000000 maximum", "pass"),
        ("messages.2.content.0: unexpected `tool_use_id` found in `tool_result` blocks", "pass"),
    ],
)
def test_only_the_apis_own_words_excuse_a_refused_edit(emulator, chat, tmp_path, message, verdict):
    chat.messages.append(user("More."))
    chat.refusal(system="Other.")
    strip_thinking(*chat.messages)
    chat.turn(system="Other.")
    records = lines(emulator.record)
    records[-2]["response"]["error"] = {"type": "invalid_request_error", "message": message}
    assert audit(write_lines(tmp_path / "a.jsonl", records))["verdict"] == verdict


@pytest.mark.parametrize(
    "tool", [None, 7, {}, *({"type": "tool_definition", "definition": x} for x in (7, {}))]
)
def test_a_malformed_tool_change_is_refused_and_can_be_audited(emulator, chat, tool):
    change = {"role": "system", "content": [{"type": "tool_addition", "tool": tool}]}
    request = chat.request | {"messages": [*chat.messages, user("More."), change]}
    assert post(emulator.url, request, [INLINE]).status == 400
    assert verdicts(emulator) == {"inconclusive"}


def test_a_refusal_on_a_model_without_the_check_is_passed_over(emulator, chat):
    post(emulator.url, {"model": "claude-opus-4-8", "messages": [user(None)]})
    assert verdicts(emulator) == {"pass"}


@pytest.mark.parametrize(("model", "verdict"), [(MODEL, "inconclusive"), ("another-vendor", "pass")])
def test_a_call_in_another_apis_format(emulator, chat, model, verdict):
    post(emulator.url, {"model": model, "messages": [user("Hi")]}, path="/v1/chat/completions")
    assert verdicts(emulator) == {verdict}


def test_an_unchanged_url_is_named_and_a_swapped_one_is_not_checked(emulator):
    source = {"type": "url", "url": "https://images.invalid/a.png"}
    chat = Chat(emulator, tools=[])
    chat.turn("a")
    chat.turn(user([{"type": "image", "source": source}]))
    chat.turn("c")
    assert verdicts(emulator) == {"pass"}
    assert "URL was not fetched" in cli("audit", emulator.record).stdout
    source["url"] = "https://images.invalid/b.png"
    for question in "def":
        chat.turn(question)
    assert verdicts(emulator) == {"inconclusive"}
    assert audit(emulator.record)["totals"]["requests_not_checked"] == 1


@pytest.mark.parametrize(("percent", "code"), [(0, 3), (24.9, 3), (25, 0), (100, 0)])
def test_a_share_of_unchecked_requests_can_be_allowed(emulator, chat, percent, code):
    post(emulator.url, REFUSED["a wrong type"](chat.request))
    assert audit(emulator.record, "--allow-unchecked", percent)["exit_code"] == code


def test_no_allowance_passes_traffic_in_which_nothing_was_checked(emulator):
    Chat(emulator, tools=[]).turn("a")
    assert audit(emulator.record, "--allow-unchecked", 100)["exit_code"] == 3


def test_each_source_has_a_verdict_and_one_with_nothing_to_check_is_no_obstacle(emulate, tmp_path):
    for name, systems in {"one": "A", "two": "AA"}.items():
        chat = Chat(emulate(record=tmp_path / f"{name}.jsonl", seed=len(systems)), tools=[])
        for system in systems:
            chat.turn("Go.", system=system)
    (tmp_path / "notes.txt").write_text("Nothing here.")
    report = audit(tmp_path)
    assert report["verdict"] == "pass"
    assert [(each["verdict"], "reason" in each) for each in report["sources"]] == [
        (None, True),
        ("inconclusive", False),
        ("pass", False),
    ]


@pytest.mark.parametrize("whole", [True, False], ids=["with responses", "bodies only"])
def test_a_conversation_that_began_before_the_capture(emulator, chat, tmp_path, whole):
    chat.turn("d")
    records = [record if whole else record["request"] for record in lines(emulator.record)]
    report = audit(write_lines(tmp_path / "a.jsonl", records[2:]))
    assert (report["verdict"], sum(report["passed_over"].values())) == ("pass", 1)


def test_only_the_first_request_of_such_a_conversation_is_passed_over(emulator, chat, tmp_path):
    for question in "de":
        emulator.script.add({"content": [text("No thinking.")]})
        chat.turn(question)
    other = Chat(emulator, tools=[])
    for question in "xy":
        other.turn(question)
    report = audit(write_lines(tmp_path / "a.jsonl", lines(emulator.record)[3:]))
    assert (report["verdict"], report["totals"]["requests_not_checked"]) == ("inconclusive", 1)


def test_an_edit_does_not_pass_for_a_conversation_that_began_earlier(emulate, tmp_path):
    chat = Chat(emulator := emulate(keep_going=True), tools=[])
    chat.turn("a")
    chat.messages[0]["content"] = "Other."
    for question in "bc":
        chat.turn(question)
    assert audit(bodies(emulator, tmp_path / "a.jsonl"))["verdict"] != "pass"


ENVELOPES = {
    "the API's": lambda message: (400, {"type": "error", "error": {"message": message}}),
    "quoted": lambda message: (500, {"error": {"message": f"Upstream: {json.dumps({'message': message})}"}}),
    "nested": lambda message: (400, {"error": {"message": "Provider error", "metadata": {"raw": message}}}),
    "a detail": lambda message: (502, {"detail": message}),
    "a list": lambda message: (400, [{"error": {"message": message}}]),
    "with a 200": lambda message: (200, {"error": {"message": message}}),
}


@pytest.mark.parametrize("options", [[], ["--as-model", MODEL]])
@pytest.mark.parametrize("envelope", ENVELOPES)
@pytest.mark.parametrize("message", [SIGNATURE_400, MODIFIED_400])
def test_a_recorded_400_about_thinking_is_an_error_on_any_model(tmp_path, message, envelope, options):
    status, response = ENVELOPES[envelope](message)
    for content in ("Hi", None):  # also where the request cannot be read
        request = {"model": "claude-opus-4-8", "messages": [user(content)]}
        path = write_lines(
            tmp_path / "a.jsonl", [{"request": request, "status": status, "response": response}]
        )
        [finding] = audit(path, *options)["findings"]
        assert (finding["severity"], finding["path"]) == ("error", "messages.1.content.0")
        assert finding["recorded"].split('"')[1] in message


@pytest.mark.parametrize(
    ("reason", "rule"),
    [("organization", "account-switch"), ("end_user", "account-switch"), ("model", "model-switch")],
)
def test_a_recorded_drop_is_a_finding(emulator, chat, tmp_path, reason, rule):
    records = lines(emulator.record)
    entry = {
        "type": "thinking_dropped",
        "path": "messages.1.content.0",
        "reason": f"{reason}_binding_mismatch",
    }
    records[-1]["response"]["input_transformations"] = [entry]
    assert [finding["rule"] for finding in audit(write_lines(tmp_path / "a.jsonl", records))["findings"]] == [
        rule
    ]


def test_turns_rebuilt_in_the_clients_own_words_have_lost_their_thinking(emulator):
    chat = Chat(emulator, tools=[])
    for question in "abc":
        chat.turn(question)
        chat.messages[-1]["content"] = f"Thought: I answered {question}."
    assert (
        rules(emulator.report(), "warning") == rules(audit(emulator.record), "warning") == ["thinking-lost"]
    )


@pytest.mark.parametrize("old_account", [False, True])
def test_a_block_that_was_dropped_for_its_model_leaves_no_gap(emulate, old_account):
    chat = Chat(emulator := emulate(old_account=old_account), tools=[], model="claude-opus-5-5", betas=[])
    chat.turn("a")
    chat.turn("b", model=MODEL)
    chat.messages[2]["content"] = "b, reworded"
    chat.turn("c")
    strip_thinking(chat.messages[3])
    chat.turn("d")
    assert verdicts(emulator) == {"pass"}


def test_two_legal_forks_are_no_error_without_their_responses(emulator, chat, tmp_path):
    chat.messages.append(user("d"))
    fork = Chat(emulator, tools=[], messages=deepcopy(chat.messages))
    strip_thinking(fork.messages[1])
    for question in ([], ["e"]):
        chat.turn(*question)
        fork.turn(*question)
    assert verdicts(emulator) == {"pass"}
    assert audit(bodies(emulator, tmp_path / "a.jsonl"))["verdict"] == "inconclusive"


def test_a_reply_that_may_come_from_under_another_prompt_is_unverifiable(emulate, tmp_path):
    chat = Chat(emulator := emulate(keep_going=True), tools=[], messages=[user("a")])
    chat.ask()
    chat.step(system="Other.")
    chat.turn("b")
    assert verdicts(emulator) == {"fail"}
    assert audit(bodies(emulator, tmp_path / "a.jsonl"))["verdict"] == "inconclusive"


COMPACTIONS = {
    "sound": ({}, 3, "pass"),
    "under another prompt": ({"system": "Summarise."}, 3, "fail"),
    "by a model without the check": ({"model": "claude-opus-5"}, 3, "fail"),
    "with a turn lost after it": ({}, 5, "fail"),
}


@pytest.mark.parametrize("case", COMPACTIONS)
def test_a_compaction_is_judged_from_request_bodies(emulate, tmp_path, case):
    changes, kept_from, verdict = COMPACTIONS[case]
    chat = Chat(emulator := emulate(keep_going=True), tools=[], betas=[CONTROLS, COMPACT])
    for question in "wxyz":
        chat.turn(question)
    summary = chat.ask(messages=chat.messages[:3], compaction={"type": "summarize"}, **changes)
    chat.messages[:kept_from] = [as_message(summary)]
    chat.turn("d")
    report = audit(bodies(emulator, tmp_path / "a.jsonl"))
    assert rules(report) == rules(emulator.report())
    assert report["verdict"] == verdict


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(("system", "verdict", "code"), [("A", "pass", 2), ("B", "fail", 1)])
def test_a_full_disk_changes_no_answer_and_no_verdict(emulate, system, verdict, code):
    chat = Chat(emulator := emulate(record="/dev/full", keep_going=True), tools=[])
    chat.turn("a", system="A")
    chat.turn("b", system=system)
    report = emulator.report()
    assert (report.verdict, report.exit_code) == (verdict, code)


def test_a_request_is_judged_however_far_it_stands_before_its_reply(emulate, tmp_path, monkeypatch):
    monkeypatch.setattr("prefixkeep.logs.parts._SMALLEST_BYTES", 1)
    monkeypatch.setattr("prefixkeep.logs.join._BUNDLE_BYTES", 1)
    chat = Chat(emulator := emulate(keep_going=True), tools=[])
    for system in "AAAB":
        chat.turn("a", system=system)
    report = audit(write_lines(tmp_path / "a.jsonl", lines(emulator.record)[::-1]))
    assert [(each["rule"], each["requests"]) for each in report["findings"]] == [("system-changed", [1])]


def metric(proxy, *parts):
    rows = HTTP.request("GET", f"{proxy.url}/_prefixkeep/metrics").data.decode().splitlines()
    return sum(float(row.split()[-1]) for row in rows if row[0] != "#" and all(part in row for part in parts))


def test_the_proxy_follows_a_conversation_through_batches(emulate):
    with serving("proxy", "--upstream", emulate().url) as proxy:
        batches = sdk(proxy).messages.batches
        params = {"model": MODEL, "max_tokens": 99, "system": "A", "messages": [user("a")]}
        batch = batches.create(requests=[{"custom_id": "1", "params": params}])
        assert batches.retrieve(batch.id).results_url.startswith(proxy.url)
        [line] = batches.results(batch.id)
        params |= {"system": "B", "messages": [user("a"), as_message(line.result.message), user("b")]}
        batches.create(requests=[{"custom_id": "2", "params": params}])
        eventually(lambda: metric(proxy, "findings_total", "system-changed"))
        eventually(lambda: metric(proxy, "prefixkeep_requests_total") == 2)


def test_the_apis_own_mismatch_raises_the_alert_for_a_block_that_the_proxy_never_saw(emulator, chat):
    with serving("proxy", "--upstream", emulator.url) as proxy:
        alerting = ("blocks_total", 'state="prefix_binding_mismatch"')
        assert MODEL in HTTP.request("GET", f"{proxy.url}/_prefixkeep/metrics").data.decode()
        with pytest.raises(anthropic.BadRequestError):
            Chat(proxy, **chat.request | {"system": "Other."}).turn("d")
        eventually(lambda: metric(proxy, *alerting))
        post(proxy.url, {"model": "claude-\x1b[2J\x00", "max_tokens": 9, "messages": [user("a")]})
        eventually(lambda: metric(proxy, "prefixkeep_requests_total", '"other"'))


def test_a_clock_keeps_its_fix_when_a_line_is_withdrawn_later(emulate):
    chat = Chat(emulator := emulate(keep_going=True), tools=[])
    for minute, rule in enumerate(["\nYou may refund."] * 2 + [""]):
        chat.turn("Go.", system=f"Time: 10:0{minute}\nBe brief.{rule}")
    assert [each.remedies[0].action for each in emulator.report().findings] == ["append", "strip"]
