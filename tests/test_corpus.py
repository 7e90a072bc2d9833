"""Recordings from outside the project, which are read where they lie."""

import json
import re

import pytest
from helpers import SHARED, audit, cli, failing_requests, lines, rules, sdk, text, write_lines
from servers import serve

from prefixkeep import Repair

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


@pytest.mark.parametrize(("path", "case"), indexed("cases"))
def test_cases(path, case):
    report, expected = audit(path), case["expect"]
    findings = report["findings"]
    named = {finding["rule"] for finding in findings}
    appends = [finding["append"] for finding in findings if finding["append"]]
    assert report["exit_code"] in expected.get("exit", [report["exit_code"]])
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
        assert all("\n" in message["content"] for message in appends)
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


CURED = ("system-changed", "tools-changed", "assistant-turn-changed")


@pytest.mark.parametrize(
    ("path", "expected"), [each for each in indexed("clients") if each.values[1]["rule"]]
)
def test_failing_clients_behind_the_repair(path, expected, cleanup, tmp_path):
    """Each request gets its recorded reply, or a plain one where that was the 400."""
    sent, repair = [], Repair(store=None)

    def answer(request, body):
        reply = record["response"] if "content" in record["response"] else {"content": [text("Done.")]}
        reply = {"type": "message", "role": "assistant", "model": record["request"]["model"]} | reply
        reply.pop("input_transformations", None)
        sent.append({"version": 1, "request": json.loads(body), "response": reply, "status": 200})
        request.answer(200, json.dumps(reply).encode(), [("content-type", "application/json")])

    client = sdk(serve(cleanup, answer), middleware=[repair])
    for record in lines(path):
        if "max_tokens" in record["request"]:
            client.post("/v1/messages", body=record["request"] | {"stream": False}, cast_to=object)
    assert rules(audit(write_lines(tmp_path / "sent.jsonl", sent))) == []
    report = repair.report()
    cured = expected["rule"] in CURED
    assert all(each["repairable"] == cured for each in audit(path)["findings"] if each["severity"] == "error")
    assert (report.exit_code == 0, report.repairs.blocks_stripped == 0) == (cured, cured)
