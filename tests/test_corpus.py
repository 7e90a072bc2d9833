"""Recordings from outside the project, which are read where they lie."""

import json
import re

import pytest
from helpers import SHARED, audit, cli, failing_requests, lines, rules, write_lines

CORPUS = SHARED / "corpus"
pytestmark = pytest.mark.skipif(not CORPUS.exists(), reason="the outside recordings are not here")


def indexed(folder):
    index = CORPUS / folder / "index.json"
    entries = json.loads(index.read_text()) if index.exists() else []
    return [pytest.param(CORPUS / folder / entry["file"], entry, id=entry["file"][-70:]) for entry in entries]


@pytest.mark.parametrize(("path", "expected"), indexed("clients"))
def test_client_traffic(path, expected, tmp_path):
    report = audit(path)
    assert failing_requests(report) == expected["failing_requests"]
    assert rules(report) == ([expected["rule"]] if expected["rule"] else [])
    assert report["disagreements"] == []
    assert (report["verdict"] == "inconclusive") == (expected["thinking_replayed"] == "none")

    records = lines(path)
    backwards = audit(write_lines(tmp_path / "backwards.jsonl", records[::-1]))
    assert [len(records) + 1 - index for index in failing_requests(backwards)][::-1] == expected[
        "failing_requests"
    ]
    assert rules(backwards) == rules(report)


@pytest.mark.parametrize(("path", "expected"), indexed("clients"))
def test_client_traffic_without_its_responses(path, expected, tmp_path):
    report = audit(write_lines(tmp_path / "bare.jsonl", [record["request"] for record in lines(path)]))
    # A turn that the client rebuilds the same way each time shows only beside the response.
    visible = expected["rule"] and expected["rule"] != "assistant-turn-changed"
    assert rules(report) == ([expected["rule"]] if visible else [])
    assert all(finding["inferred"] for finding in report["findings"] if finding["severity"] == "error")


@pytest.mark.parametrize(("path", "expected"), indexed("recordings"))
def test_recordings(path, expected):
    report = audit(path)
    assert (report["problems"], report["disagreements"]) == ([], [])
    requests = expected["exchanges"] if is_converse(path) else expected["messages_requests"]
    assert report["totals"]["requests"] == (requests or 0)
    if not expected["transcribed"]:
        assert report["verdict"] != "fail"
        return
    for request, verdict in zip(report["requests"], expected["real_verdicts"], strict=True):
        if verdict["error"]:
            assert request["failing"][:1] == re.findall(r"^[\w.]+", verdict["error"])
        elif verdict["input_transformations"] is not None:
            assert request["failing"] == [entry["path"] for entry in verdict["input_transformations"]]


LANDED = ("verdict", "cause-and-fix")


@pytest.mark.parametrize(
    ("path", "case"), [each for each in indexed("cases") if each.values[1]["topic"] in LANDED]
)
def test_cases(path, case):
    report, expected = audit(path), case["expect"]
    findings = report["findings"]
    named = {finding["rule"] for finding in findings}
    appends = [finding["append"] for finding in findings if finding["append"]]
    assert report["exit_code"] in expected["exit"]
    assert rules(report) == expected.get("errors", rules(report))
    assert named >= set(expected.get("rules", ()))
    assert named.isdisjoint(expected.get("absent", ()))
    for words in expected.get("mentions", ()):
        assert words in cli("audit", path).output
    if expected.get("appends_nothing"):
        assert appends == []
    if expected.get("no_system_append"):
        assert all(message["role"] != "system" for message in appends)
    if expected.get("append_keeps_lines"):
        assert "\n" in appends[0]["content"]
    if pattern := expected.get("fix_matches"):
        assert re.search(pattern, findings[0]["fix"])


def test_the_stale_block_that_an_old_account_got_through():
    [path] = CORPUS.glob("recordings/*/transcribed/*legacy_account*")
    assert rules(audit(path)) == ["system-changed"]


@pytest.mark.parametrize("path", sorted(CORPUS.glob("formats/*")), ids=lambda path: path.name)
def test_recorders_that_lose_signatures_or_bodies(path):
    report = audit(path)
    assert (report["verdict"], report["findings"], report["totals"]["blocks_checked"]) == ("pass", [], 3)


def is_converse(path):
    return b"/converse" in path.read_bytes()


@pytest.mark.parametrize("path", list(filter(is_converse, CORPUS.glob("recordings/*/*bedrock*"))))
def test_converse_recordings_replay_their_thinking_intact(path):
    report = audit(path, "--as-model", "claude-fable-5-1")
    assert (report["verdict"], report["findings"], report["totals"]["requests"]) == ("pass", [], 2)
    assert report["totals"]["blocks_checked"] > 0


def test_converse_with_a_system_message_hoisted_into_system():
    report = audit(CORPUS / "cases/converse-hoisted-system-message.jsonl")
    assert (report["exit_code"], rules(report)) == (1, ["system-changed"])


def test_a_folder_gives_the_sum_of_its_files():
    expected = [entry.values[1]["rule"] for entry in indexed("clients")]
    assert sorted(rules(audit(CORPUS / "clients", "--jobs", 2))) == sorted(filter(None, expected))
