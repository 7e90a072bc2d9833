"""The report formats. test_page.py has the HTML in a browser, and test_baseline.py more of SARIF."""

import json
from xml.etree import ElementTree

import pytest
from helpers import MODEL, Chat, audit, behavior, cli, strip_thinking, text, tool, user, write_lines

from prefixkeep.findings.catalog import Rule, Severity
from prefixkeep.findings.finding import Action, Excerpt, Finding, Remedy, State
from prefixkeep.findings.results import Report
from prefixkeep.report import FORMATS, render
from prefixkeep.report.redact import without_content

HOSTILE = "PRIVATE</script><img src=x onerror=alert(1)>]]>&\x1b[2J\x9b\x00\x7f\u202e\nPASS"


@pytest.fixture
def capture(emulate):
    emulator = emulate(old_account=True)
    chat = Chat(emulator, system="Before.")
    chat.turn("Go.")
    chat.turn("More.", system=HOSTILE, tools=[tool("PRIVATE_tool")], thinking=behavior("drop_block"))
    lossy = Chat(emulator, tools=[])
    lossy.turn("PRIVATE")
    strip_thinking(*lossy.messages)
    lossy.turn("More.")
    lossy.turn("Again.", system="You are a travel assistant. Be brief.")
    return emulator.record


def test_the_text_form(emulate):
    emulator = emulate(keep_going=True)
    chat = Chat(emulator)
    for day in (30, 31):
        chat.turn("Go.", system=f"You are a travel assistant. Today is 2020-12-{day}.")
    output = cli("audit", emulator.record).stdout.replace(f"{emulator.record}, ", "")
    assert output.startswith(
        "error[system-changed]: the system prompt changed mid-conversation\n"
        "  --> request 4 (and 2 later), system\n"
        "   | - You are a travel assistant. Today is 2020-12-30.\n"
        "   | + You are a travel assistant. Today is 2020-12-31.\n"
        "   = effect: 3 thinking blocks invalid; a 400, or reasoning about content that has changed\n"
        '   = fix: keep `system` as first sent, and append {"role": "system", "content": "In the system '
        'prompt, this line:\\n\\"You are a travel assistant. Today is 2020-12-30.\\"\\nnow reads:'
    )
    assert (output.count("   = fix: "), output.count("   = or: ")) == (1, 1)
    assert "more fixes: `prefixkeep explain system-changed`" in output
    assert output.endswith(
        "\nFAIL  1 error in 6 requests; 15 replayed blocks checked, 0 unverifiable\n"
        "cache: 0% of the input was read from the cache, and the findings cost $0.00 (estimated)\n"
    )


@pytest.mark.parametrize("format_name", ["text", "json", "junit", "html", "sarif"])
def test_conversation_text_stays_text_or_stays_out(capture, format_name):
    output = cli("audit", capture, "--format", format_name).stdout
    assert "PRIVATE" in output
    assert not set(output) & set("\x1b\x9b\x00\x7f\u202e")
    assert "\nPASS" not in output
    assert "PRIVATE" not in cli("audit", capture, "--format", format_name, "--no-content").stdout


def test_json_keeps_the_users_text_whole(capture):
    finding = json.loads(cli("audit", capture, "--format", "json").stdout)["findings"][0]
    assert (finding["before"], finding["after"], finding["source"]) == ("Before.", HOSTILE, str(capture))


def test_junit_counts_failures_and_never_shows_inconclusive_as_green(capture, tmp_path):
    def counts(*arguments):
        suite = ElementTree.fromstring(cli("audit", "--format", "junit", *arguments).stdout_bytes)[0]
        return int(suite.get("failures")), int(suite.get("errors"))

    assert counts(capture) == (3, 0)
    assert counts(capture, "--strict") == (5, 0)
    assert counts(
        write_lines(tmp_path / "a.jsonl", [{"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}])
    ) == (0, 1)


def test_a_diff_keeps_its_lines_and_a_fix_stays_json(emulate):
    emulator = emulate(keep_going=True)
    chat = Chat(emulator)
    added = "\n## Rules\n- Be brief\x9b.\n- " + "Say please. " * 60
    for system in ("You plan trips.", f"You plan trips.{added}"):
        chat.turn("Go.", system=system)
    output = cli("audit", emulator.record).stdout
    assert "\n   | + ## Rules\n   | + - Be brief" in output
    [fix] = [line for line in output.splitlines() if line.startswith("   = fix:")]
    message, _ = json.JSONDecoder().raw_decode(fix[fix.index("{") :])
    assert added.strip() in message["content"]


def test_every_field_that_can_quote_a_conversation_is_shown_or_withheld():
    message = {"role": "system", "content": "PRIVATE append"}
    finding = Finding(
        *(Rule.SYSTEM_CHANGED, Severity.ERROR, "", [2], "system"),
        changes=[Excerpt("system", "PRIVATE one", None), Excerpt("messages.0", None, "PRIVATE two")],
        remedies=[
            Remedy(Action.STRIP, "strip once"),
            Remedy(Action.APPEND, f"append {json.dumps(message)}", message, declare=[tool("PRIVATE_tool")]),
        ],
        needles=["PRIVATE needle"],
        sent_instead="PRIVATE repair",
        reproduce="agent -p 'PRIVATE prompt'",
        state=State.REPAIRED,
    )
    for name in FORMATS:
        shown = render(Report(findings=[finding]), name)
        for part in ("one", "two", "append", "repair", "prompt"):
            assert f"PRIVATE {part}" in shown
        assert "repaired" in shown and "strip once" in shown and "needle" not in shown
        assert "PRIVATE" not in render(without_content(Report(findings=[finding])), name)


def test_the_cost_of_lost_thinking_is_left_to_explain(capture):
    report = cli("audit", capture).stdout
    assert "distinct thinking blocks invalid or left out" in report and "20.1%" not in report
    assert "+2.5, 3.9, 4.5 and 20.1%" in cli("explain", "system-changed").stdout


def long_conversation(path, length, edit_at, window=None):
    messages = []
    with path.open("w") as file:
        for number in range(length):
            messages.append(user(f"Go {number}."))
            content = [{"type": "thinking", "thinking": "", "signature": f"s{number}"}, text(str(number))]
            sent = messages[-2 * window - 1 :] if window else messages
            request = {"model": MODEL, "system": "A." if number < edit_at else "B.", "messages": sent}
            print(json.dumps({"request": request, "response": {"content": content}}), file=file)
            messages.append({"role": "assistant", "content": content})
    return path


def test_failing_is_bounded_and_counted(tmp_path):
    report = audit(long_conversation(tmp_path / "a.jsonl", 151, edit_at=150))
    last = report["requests"][-1]
    assert (report["failing_limit"], last["failing_count"]) == (100, 150)
    assert last["failing"] == [f"messages.{2 * turn + 1}.content.0" for turn in range(100)]


def test_the_page_grows_in_step_with_a_sliding_window(tmp_path):
    def size(length):
        capture = long_conversation(tmp_path / "a.jsonl", length, edit_at=length, window=length // 2)
        page = cli("audit", capture, "--format", "html").stdout
        return len(page.partition('id="data">')[2].partition("</script>")[0])

    assert size(200) < 2.5 * size(100)
