"""The four report formats. The HTML is tested in headless Chromium."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from helpers import MODEL, Chat, behavior, cli, strip_thinking, text, tool, user, write_lines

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
    lossy.turn("Again.", system="Let through.")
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
        "   = effect: 3 thinking blocks invalid; a 400 on new accounts, stale reasoning on old ones\n"
        '   = fix: keep `system` as first sent, and append {"role": "system", "content": "Today is '
        '2020-12-31."}\n'
    )
    assert output.endswith("\nFAIL  1 error in 6 requests; 15 replayed blocks checked, 0 unverifiable\n")


@pytest.mark.parametrize("format_name", ["text", "json", "junit", "html"])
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
    assert counts(write_lines(tmp_path / "a.jsonl", [{"model": MODEL, "messages": [user("Go.")]}])) == (0, 1)


@pytest.fixture
def open_report(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        trouble = []

        def open_report(capture):
            cli("audit", capture, "--format", "html", "--output", tmp_path / "report.html")
            page = browser.new_page()
            page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
            for event in ("dialog", "pageerror", "console"):
                page.on(event, lambda what: trouble.append(what))
            page.goto((tmp_path / "report.html").as_uri())
            return page

        yield open_report
        browser.close()
    assert trouble == []


def test_the_page_shows_each_state_and_a_click_shows_the_fix(open_report, capture):
    page = open_report(capture)
    assert page.inner_text("h1").startswith("FAIL")
    symbols = {
        page.locator(f"button.{state}").first.inner_text()
        for state in ("valid", "invalid", "dropped", "lost")
    }
    assert len(symbols) == 4
    page.locator("button.dropped").first.click()
    assert "<img src=x onerror=alert(1)>" in page.inner_text("#detail")
    assert "keep `system` as first sent" in page.inner_text("#detail")
    assert page.locator("img").count() == 0
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_the_page_stays_small_at_a_thousand_requests(open_report, tmp_path):
    messages = []
    with (tmp_path / "long.jsonl").open("w") as file:
        for number in range(1000):
            messages.append(user("Go."))
            content = [{"type": "thinking", "thinking": "", "signature": f"s{number}"}, text(str(number))]
            request = {"model": MODEL, "system": "A." if number < 990 else "B.", "messages": messages}
            print(json.dumps({"request": request, "response": {"content": content}}), file=file)
            messages.append({"role": "assistant", "content": content})
    page = open_report(tmp_path / "long.jsonl")
    page.get_by_label("request 991, block 1: invalid").click()
    assert "system-changed" in page.inner_text("#detail")
    assert page.locator("button.cell").count() < 2000
    assert (tmp_path / "report.html").stat().st_size < 300_000
