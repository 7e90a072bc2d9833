"""The HTML report in headless Chromium."""

import json
import shutil

import pytest
from helpers import (
    HTTP,
    MODEL,
    Chat,
    behavior,
    cli,
    eventually,
    lines,
    post,
    serving,
    strip_thinking,
    tool,
    user,
    write_lines,
)
from test_reports import HOSTILE, long_conversation


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page, trouble = browser.new_page(), []
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda what: trouble.append(what))
    yield page
    page.close()
    assert trouble == []


@pytest.fixture
def show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def show(*arguments):
        cli("audit", *arguments, "--format", "html", "--output", "report.html")
        page.goto((tmp_path / "report.html").as_uri())

    return show


def visible(page, selector):
    return page.locator(f"{selector}:visible").all_inner_texts()


def focused(page):
    """The focused element's label, if it is in sight and nothing covers it."""
    return page.evaluate("""() => {
        const element = document.activeElement, box = element.getBoundingClientRect();
        const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
        return element.contains(top) ? element.ariaLabel ?? element.textContent : null;
    }""")


def test_each_state_has_its_symbol_and_users_text_stays_text(page, show, emulate):
    emulator = emulate(old_account=True)
    chat = Chat(emulator, system="Before.")
    chat.turn("Go.")
    chat.turn("More.", system=HOSTILE, thinking=behavior("drop_block"))
    lossy = Chat(emulator, tools=[])
    lossy.turn("Go.")
    strip_thinking(*lossy.messages)
    lossy.turn("More.")
    lossy.turn("Again.", system="Let through.")
    show(emulator.record)
    assert page.inner_text("h1").startswith("FAIL")
    states = ("valid", "invalid", "dropped", "lost")
    assert len({page.locator(f"button.{state}").first.inner_text() for state in states}) == 4
    page.locator("button.dropped").first.click()
    assert "<img src=x onerror=alert(1)>" in page.inner_text("#detail")
    assert page.locator("img").count() == 0
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_a_cell_gives_its_own_finding_and_place(page, show, emulate):
    emulator = emulate(keep_going=True)
    chat = Chat(emulator, tools=[], system="Today is 2020-12-30.")
    chat.turn("One.")
    chat.turn("Two.")
    strip_thinking(chat.messages[1])
    chat.turn("Three.", system="Today is 2020-12-31.")
    show(emulator.record)
    page.get_by_label("request 3, block 2: invalid").click()
    assert "messages.3.content.0" in page.inner_text("#detail > p")
    assert visible(page, "#detail .rule") == ["error[system-changed]"]
    page.keyboard.press("ArrowLeft")
    assert visible(page, "#detail .rule") == ["warning[thinking-lost]"]

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("#findings .copy").first.click()
    page.get_by_text("Copied").wait_for()
    copied = json.loads(page.evaluate("navigator.clipboard.readText()"))
    assert copied["role"] == "system" and "2020-12-31" in copied["content"]


def test_a_block_is_named_by_its_place_in_each_request(page, show, tmp_path):
    show(long_conversation(tmp_path / "a.jsonl", 8, edit_at=8, window=3))
    for request, message in ((6, 5), (7, 3), (8, 1)):
        page.get_by_label(f"request {request}, block 5:").click()
        assert f"messages.{message}.content.0" in page.inner_text("#detail > p")


def test_a_grid_that_scrolls_keeps_its_place(page, show, tmp_path):
    show(long_conversation(tmp_path / "long.jsonl", 1000, edit_at=990))
    assert (tmp_path / "report.html").stat().st_size < 300_000
    page.get_by_label("request 991, block 1: invalid").click()
    assert "system-changed" in page.inner_text("#detail")
    for keys, expected in [
        ([], "request 991, block 1: invalid"),
        (["ArrowRight"] * 45, "request 991, block 46: invalid"),
        (["ArrowUp"] * 25, "request 966, block 46: valid"),
        (["End"], "request 966, block 965: valid"),
        (["Tab"], "Close"),
        (["Shift+Tab"], "request 966, block 965: valid"),
        (["Tab", "Enter"], "request 966, block 965: valid"),
        (["Control+Home"], "request 2, block 1: valid"),
        (["Control+End", "Enter"], "request 1000, block 1: invalid"),
    ]:
        for key in keys:
            page.keyboard.press(key)
        assert focused(page) == expected
    page.evaluate("document.querySelector('.grid').scrollTop = 5000")
    page.get_by_label("request 200, block 1: valid").wait_for()
    page.keyboard.press("ArrowUp")
    assert focused(page) == "request 999, block 1: invalid"
    assert page.locator("button.cell").count() < 2000


@pytest.fixture
def folder(emulate, tmp_path):
    def record(**changes):
        emulator = emulate(keep_going=True, seed=None)
        chat = Chat(emulator)
        chat.turn("Go.")
        chat.turn("More.", **changes)
        return lines(emulator.record)

    (logs := tmp_path / "logs").mkdir()
    write_lines(logs / "clean.jsonl", record())
    write_lines(logs / "tools.jsonl", record(tools=[tool("hotels")]))
    split = record(system="You are a pirate.")
    write_lines(logs / "monday.jsonl", split[:3])
    write_lines(logs / "tuesday.jsonl", split[3:])
    for number in range(60):
        write_lines(
            logs / f"short-{number}.jsonl", [{"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}]
        )
    return "logs"


def test_a_folder_lists_its_files_and_filters_them(page, show, folder):
    show(folder)
    assert page.evaluate("document.body.scrollHeight") < 2100
    assert visible(page, "#files .badge") == ["fail"] * 2 + ["inconclusive"] * 60 + ["pass"] * 2
    page.get_by_label("Verdict").select_option("pass")
    assert visible(page, "#files .link") == ["logs/clean.jsonl", "logs/monday.jsonl"]
    assert visible(page, "#findings .rule") == []
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Rule").select_option("tools-changed")
    assert (visible(page, "#files .link"), visible(page, "#findings .rule")) == (
        ["logs/tools.jsonl"],
        ["error[tools-changed]"],
    )
    page.get_by_label("Rule").select_option("")
    page.get_by_role("button", name="logs/tuesday.jsonl", exact=True).click()
    assert (visible(page, "#findings .rule"), len(visible(page, ".conversation"))) == (
        ["error[system-changed]"],
        1,
    )


def test_a_finding_and_its_grid_link_to_each_other_across_files(page, show, folder):
    show(folder)
    page.locator(".finding", has_text="system-changed").get_by_text("Show in the grid").click()
    assert focused(page) == "logs/tuesday.jsonl, request 1, block 1: invalid"
    assert "Request 1 of logs/tuesday.jsonl" in page.inner_text("#detail")
    page.keyboard.press("ArrowUp")
    assert "Request 3 of logs/monday.jsonl" in page.inner_text("#detail")
    page.keyboard.press("ArrowDown")
    page.get_by_text("Go to this finding").click()
    assert "system-changed" in focused(page)


def test_totals_for_a_folder_say_that_they_are_not_one_files(page, show, folder):
    show(folder)
    page.get_by_role("button", name="logs/tools.jsonl").click()
    assert page.inner_text("h2:has(+ .notes)") == "All 64 files together"


def test_the_filters_still_apply_after_back(page, show, folder):
    show(folder)
    page.get_by_label("Rule").select_option("tools-changed")
    page.get_by_label("File").fill("tools")
    page.goto("about:blank")
    page.go_back()
    page.locator("#file-count", has_text="1 of 64").wait_for(timeout=10_000)
    assert page.get_by_label("Rule").input_value() == "tools-changed"
    assert visible(page, "#findings .rule") == ["error[tools-changed]"]


def test_on_a_phone_names_and_code_get_most_of_the_width(page, show, folder):
    page.set_viewport_size({"width": 390, "height": 800})
    show(folder)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert max(each.bounding_box()["height"] for each in page.locator("#files .link").all()[:5]) < 25
    widths = [each.bounding_box()["width"] for each in page.locator("#findings :is(dd, .code pre)").all()]
    assert widths and min(widths) > 300


def test_the_panel_shows_each_cell_from_its_top(page, show, tmp_path):
    page.set_viewport_size({"width": 600, "height": 400})
    show(long_conversation(tmp_path / "a.jsonl", 4, edit_at=2))
    page.get_by_label("request 3, block 1: invalid").click()
    assert page.evaluate("detail.scrollTop = 60, detail.scrollTop") == 60
    page.keyboard.press("ArrowRight")
    assert "block 2" in page.inner_text("#detail > p") and page.evaluate("detail.scrollTop") == 0


def test_a_lost_cell_leads_to_the_edit_that_it_follows(page, show, emulate):
    emulator = emulate(keep_going=True)
    chat = Chat(emulator, tools=[])
    chat.turn("One.")
    chat.turn("Two.", system="You are a pirate.")
    strip_thinking(chat.messages[1])
    chat.turn("Three.", system="You are a pirate.")
    gap = Chat(emulator, tools=[])
    for question in ("A.", "B.", "C."):
        gap.turn(question)
    strip_thinking(gap.messages[3])
    gap.turn("D.")
    show(emulator.record)
    for label, rule in (("request 3, block 1", "system-changed"), ("request 7, block 2", "thinking-gap")):
        page.get_by_label(f"{label}: lost").click()
        assert visible(page, "#detail .rule") == [f"error[{rule}]"]


def test_the_page_names_what_shaped_it(page, show, tmp_path):
    capture = long_conversation(tmp_path / "a.jsonl", 3, edit_at=2)
    show(capture, "--as-model", MODEL, "--ignore", "system-changed", "--no-content")
    assert visible(page, "#options code") == [f"--as-model {MODEL}", "--ignore system-changed"]
    assert "--no-content" in page.inner_text("#withheld")
    assert "accepted" in page.inner_text("#meaning")
    assert visible(page, ".conversation .badge") == ["1 accepted"]


def edit(proxy, **changes):
    chat = Chat(proxy)
    chat.turn("Go.")
    chat.turn("More.", **changes)


def report_of(proxy):
    return HTTP.request("GET", f"{proxy.url}/_prefixkeep/report").data.decode()


def test_the_proxys_page_has_times_and_the_newest_finding_first(page, emulate):
    with serving("proxy", "--upstream", emulate(keep_going=True).url) as proxy:
        edit(proxy, system="You are a pirate.")
        edit(proxy, tools=[tool("hotels")])
        eventually(lambda: "12 calls" in report_of(proxy))
        page.goto(f"{proxy.url}/_prefixkeep/report")
    assert visible(page, "#findings .rule") == ["error[tools-changed]", "error[system-changed]"]
    assert "last hour" in page.inner_text("#window") and "--show-content" in page.inner_text("#withheld")
    assert page.locator("dd", has_text="UTC, last 20").count() == 2
    assert "pirate" not in page.content()


def test_repaired_requests_are_not_shown_as_failing(page, emulator, tmp_path):
    options = ["--upstream", emulator.url, "--repair", "--store", f"sqlite:///{tmp_path}/repair.db"]
    with serving("proxy", *options) as proxy:
        edit(proxy, system="You are a travel assistant.\nToday is 2020-12-31.")
        eventually(lambda: "6 calls" in report_of(proxy))
        page.goto(f"{proxy.url}/_prefixkeep/report")
    assert page.inner_text("h1").startswith("PASS")
    assert visible(page, ".conversation .badge") == ["3 repaired"]
    assert page.locator("button.invalid, button.dropped").count() == 0
    page.get_by_label("request 4, block 1: repaired").click()
    assert visible(page, "#detail .rule") == ["error[system-changed]"]


def test_a_failure_leaves_the_proxys_window_with_time(emulate):
    def passes():
        edit(proxy)
        return "<title>prefixkeep: PASS" in (text := report_of(proxy)) and text

    with serving("proxy", "--upstream", emulate(keep_going=True).url, "--window", "2") as proxy:
        edit(proxy, system="You are a pirate.")
        eventually(lambda: "system-changed" in report_of(proxy))
        assert "system-changed" in eventually(passes, 60).partition("Before the window")[2]


def test_the_proxys_page_shows_an_upstream_that_is_down(page, free_port):
    with serving("proxy", "--upstream", f"http://127.0.0.1:{free_port()}") as proxy:
        assert post(proxy.url, {"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}).status == 502
        eventually(lambda: "Upstream errors" in report_of(proxy))
        page.goto(f"{proxy.url}/_prefixkeep/report")
    assert visible(page, "#errors .badge") == ["502"]
    assert page.inner_text("h1").startswith("INCONCLUSIVE") and "--record" not in page.inner_text("main")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1100), ("dark", 1100), ("dark", 390)])
def test_the_plot_and_the_table_of_apps(page, show, tmp_path, scheme, width):
    from test_costs import by_hand, rotate

    def rotate_late(request, step):
        return rotate(request, 1) or (0 if step == 20 else None) if step >= 20 else None

    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    records = [each | {"app": HOSTILE} for each in by_hand(rotate_late, steps=31)]
    show(write_lines(tmp_path / "a.jsonl", records))
    assert "<img src=x" in page.inner_text("#apps td")
    assert visible(page, "#apps td")[1:] == ["31", "0", "$0.17"]
    bars = page.locator(".plot .bar")
    assert (bars.count(), page.locator(".bar .mark").count(), bars.nth(20).locator(".mark").count()) == (
        31,
        1,
        1,
    )
    assert "request 21: 0 read, 30,000 written, 0 uncached; 29,000 wasted" in bars.nth(20).text_content()
    written, read = (bars.nth(at).locator(share) for at, share in ((20, ".written"), (21, ".read")))
    assert written.bounding_box()["height"] == pytest.approx(read.bounding_box()["height"], abs=0.5)
    assert written.bounding_box()["width"] > 5
    colours = [each.evaluate("shape => getComputedStyle(shape).fill") for each in (written, read)]
    assert len({*colours, page.evaluate("getComputedStyle(document.body).backgroundColor")}) == 3
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    bars.nth(20).click()
    assert "cache-broken" in page.evaluate("document.activeElement.textContent")
