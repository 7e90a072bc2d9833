"""What a changed line of the prompt is known by: a baseline accepts that line, and no other."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import MODEL, ROOT, audit, cli, post, user


@pytest.fixture
def capture(emulate):
    def capture(prompts):
        emulator, messages = emulate(keep_going=True), []
        for system in prompts:
            messages.append(user("Go."))
            body = {"model": MODEL, "max_tokens": 99, "system": system, "messages": messages}
            messages.append({"role": "assistant", "content": post(emulator.url, body).json()["content"]})
        return emulator.record

    return capture


def versions(frame, *values):
    return [frame.format(*[value] if isinstance(value, str) else value) for value in values]


def in_prompt(*lines):
    return versions("You help.\n{}\nBe brief.", *lines)


RULES = "You help.\n- {}\n- {}\n- Be brief."
TASKS = "You code.\nTasks:\n- [{}] read\n- [{}] test\n- [{}] fix\nRights:\n- [{}] deploy"
ONE_LINE = "You help. Today is 2020-12-{}. The refund limit is {}. Be brief."
SAME_PLACE = {
    "daylight saving": (
        in_prompt("It is 10:00 CET.", "It is 10:01 CET."),
        in_prompt("It is 01:59 CET.", "It is 03:00 CEST."),
    ),
    "an offset": (
        in_prompt("Now 10:00+01:00", "Now 10:01+01:00"),
        in_prompt("Now 01:59+01:00", "Now 03:00+02:00"),
    ),
    "am to pm": (in_prompt("It is 9:00 am", "It is 9:01 am"), in_prompt("It is 11:59 am", "It is 12:00 pm")),
    "p.m. and a zone": (
        in_prompt("It is 9:00 a.m. EST.", "It is 9:01 a.m. EST."),
        in_prompt("It is 11:59 a.m. EST.", "It is 1:00 p.m. EDT."),
    ),
    "a month in Spanish": (
        in_prompt("Hoy es 29 de enero de 2020.", "Hoy es 30 de enero de 2020."),
        in_prompt("Hoy es 31 de enero de 2020.", "Hoy es 1 de febrero de 2020."),
    ),
    "a weekday in Spanish": (
        in_prompt("Fecha: lunes 3, 10:00", "Fecha: lunes 3, 10:01"),
        in_prompt("Fecha: martes 4, 23:59", "Fecha: miércoles 5, 00:00"),
    ),
    "a month in German": (
        in_prompt("Heute ist der 29. Januar 2020.", "Heute ist der 30. Januar 2020."),
        in_prompt("Heute ist der 31. Januar 2020.", "Heute ist der 1. Februar 2020."),
    ),
    "a weekday in English": (
        in_prompt("Today is Monday, May 4, 10:00.", "Today is Monday, May 4, 10:01."),
        in_prompt("Today is Sunday, May 31, 23:59.", "Today is Monday, June 1, 00:00."),
    ),
    "Chinese": (
        in_prompt("今天是2020年1月1日。", "今天是2020年1月2日。"),
        in_prompt("今天是2020年1月31日。", "今天是2020年2月1日。"),
    ),
    "a line that opens with its value": (
        in_prompt("3 turns left.", "2 turns left."),
        in_prompt("2 turns left.", "1 turn left."),
    ),
    "a bare clock": (in_prompt("10:00 am CET", "10:01 am CET"), in_prompt("11:59 am CET", "1:00 pm CEST")),
    "an id": (in_prompt("Session ab3f", "Session ab7c"), in_prompt("Session 9c11", "Session fe20")),
    "a sign": (in_prompt("Balance is -5", "Balance is -6"), in_prompt("Balance is 1", "Balance is -1")),
    "more ticks": (
        versions(TASKS, (*"    ",), (*"x   ",)),
        versions(TASKS, (*"    ",), (*" x  ",), (*"xxx ",)),
    ),
    "other memories": (
        in_prompt("Known:", "Known:\n- likes tea", "Known:\n- likes tea\n- has a cat"),
        in_prompt("Known:\n- is tall", "Known:\n- is tall\n- lives in Bern"),
    ),
}
ANOTHER_PLACE = {
    "the next line": (
        versions(RULES, ("Cats purr", "Never refund"), ("Dogs bark", "Never refund")),
        versions(RULES, ("Cats purr", "Never refund"), ("Dogs bark", "Always refund")),
    ),
    "the next line alone": (
        versions(RULES, ("Always ask", "Never refund"), ("Never ask", "Never refund")),
        versions(RULES, ("Always ask", "Always refund"), ("Always ask", "Never refund")),
    ),
    "the line before": (
        versions(RULES, ("Never refund", "Cats purr"), ("Never refund", "Dogs bark")),
        versions(RULES, ("Never refund", "Cats purr"), ("Always refund", "Dogs bark")),
    ),
    "the line after a clock": (
        versions(RULES, ("It is 10:00", "Never refund"), ("It is 10:01", "Never refund")),
        versions(RULES, ("It is 10:00", "Never refund"), ("It is 10:01", "Always refund")),
    ),
    "a new line beside it": (
        in_prompt("Cats purr.", "Dogs bark."),
        in_prompt("Cats purr.", "Dogs bark.\nYou may refund."),
    ),
    "a limit in the place of a Chinese date": (
        in_prompt("今天是2020年1月1日。", "今天是2020年1月2日。"),
        in_prompt("退款上限是50元。", "退款上限是5000元。"),
    ),
    "the same without digits": (
        in_prompt("今天是星期一。", "今天是星期二。"),
        in_prompt("退款上限是五十元。", "退款上限是五千元。"),
    ),
    "a limit in the place of a bare date": (
        in_prompt("2020年1月1日", "2020年1月2日"),
        in_prompt("退款上限50元", "退款上限5000元"),
    ),
    "the next sentence": (versions(ONE_LINE, (30, 50), (31, 50)), versions(ONE_LINE, (30, 50), (31, 500))),
    "the next Japanese sentence": (
        in_prompt("今日は1日です。上限は50円です。", "今日は2日です。上限は50円です。"),
        in_prompt("今日は1日です。上限は50円です。", "今日は2日です。上限は500円です。"),
    ),
    "a line that begins alike": (
        versions("Note: {} left.\nHi.\nNote: {}.", (3, "pay"), (2, "pay")),
        versions("Note: {} left.\nHi.\nNote: {}.", (3, "pay"), (3, "ask first")),
    ),
    "a line that goes too": (
        ["Hi.\nBe fair.\nCats purr.", "Hi.\nBe fair.\nDogs bark."],
        ["Hi.\nBe fair.\nCats purr.", "Hi.\nFish swim."],
    ),
    "a tick in another list": (
        versions(TASKS, (*"    ",), (*"x   ",)),
        versions(TASKS, (*"    ",), (*"x  x",)),
    ),
}


@pytest.mark.parametrize("name", [*SAME_PLACE, *ANOTHER_PLACE])
def test_a_baseline_accepts_the_same_place_and_no_other(capture, tmp_path, name):
    known, later = (SAME_PLACE | ANOTHER_PLACE)[name]
    baseline = ("--baseline", tmp_path / "baseline.json")
    assert audit(capture(known), *baseline, "--update-baseline")["exit_code"] == 0
    report = audit(capture(later), *baseline)
    assert (report["exit_code"], report["baseline"]["outdated"]) == (int(name in ANOTHER_PLACE), [])


LIST = "You code.\n- read: {}\n- test: {}\n- fix: {}\nBe brief."
ONE_PLACE = {
    "ticks": versions(TASKS, (*"    ",), (*"x   ",), (*"x x ",), (*"xxx ",)),
    "states": versions(
        LIST, ("open",) * 3, ("done", "open", "open"), ("done", "open", "done"), ("done",) * 3
    ),
    "states in brackets": in_prompt(
        "1. [open] Read\n2. [open] Test", "1. [busy] Read\n2. [open] Test", "1. [done] Read\n2. [busy] Test"
    ),
    "tasks that come and are ticked": in_prompt(
        "- [ ] read", "- [ ] read\n- [ ] test", "- [x] read\n- [ ] test", "- [ ] test"
    ),
    "a memory that fills": in_prompt(
        "Known:\n(none)", "Known:\n- likes tea", "Known:\n- likes tea\n- has a cat"
    ),
    "a memory without bullets": in_prompt(
        "", "Likes tea.", "Likes tea.\nHas a cat.", "Has a cat.\nLives in Bern."
    ),
    "a memory in tags": in_prompt(
        *versions("<memory>\n{}\n</memory>", "", "Likes tea.", "Has a cat.\nLikes tea.", "Is tall.")
    ),
    "retrieved pages": in_prompt(
        "The sea is wet.\n---\nA fox ran.", "The sky is up.\n---\nOwls hoot.\n---\nIce is cold.", "Owls hoot."
    ),
}


@pytest.mark.parametrize("name", ONE_PLACE)
def test_one_changing_place_is_one_finding(capture, name):
    assert [each["rule"] for each in audit(capture(ONE_PLACE[name]))["findings"]] == ["system-changed"]


def test_neighbours_that_begin_to_change_at_different_times_are_two_findings(capture):
    prompts = versions(RULES, ("Turn 1", "Limit 50"), ("Turn 2", "Limit 50"), ("Turn 3", "Limit 500"))
    assert [each["after"] for each in audit(capture(prompts))["findings"]] == ["- Turn 2", "- Limit 500"]


def test_a_released_baseline_needs_one_update_for_its_lines_and_keeps_its_notes(tmp_path):
    def notes():
        return {each["rule"]: each["note"] for each in json.loads(path.read_text())["accepted"]}

    capture = ROOT / "tests/formats/baseline-1-capture.jsonl"
    shutil.copy(ROOT / "tests/formats/baseline-1.json", path := tmp_path / "baseline.json")
    before = notes()
    states = {each["rule"]: each["state"] for each in audit(capture, "--baseline", path)["findings"]}
    assert states == {
        "system-changed": "new",
        "tools-changed": "accepted",
        "first-message-changed": "accepted",
    }
    assert "run once with `--update-baseline`" in cli("audit", capture, "--baseline", path).output
    assert cli("audit", capture, "--baseline", path, "--update-baseline").exit_code == 0
    result = cli("audit", capture, "--baseline", path)
    assert (result.exit_code, notes(), "--update-baseline" in result.output) == (0, before, False)


def test_sentences_are_the_same_on_the_systems_own_python():
    """It is often an earlier patch release, whose `re` has faults that ours has not."""
    python, path = "/usr/bin/python{}.{}".format(*sys.version_info), os.pathsep.join(sys.path)
    if not os.path.exists(python):
        pytest.skip("the system has no Python of this version")
    program = (
        "from prefixkeep.diagnosis.text_places import places_in\n"
        "[place] = places_in('You plan trips. There are 3 left.', 'You plan trips. There are 2 left.')"
    )
    subprocess.run([python, "-c", program], env={"PYTHONPATH": path}, timeout=20, check=True)
