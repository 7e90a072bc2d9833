"""`prefixkeep audit` on traffic that the emulator made, saved in the ways people save it."""

import base64
import gzip
import json
import re

import pytest
import yaml
from helpers import (
    MODEL,
    ROOT,
    Chat,
    audit,
    behavior,
    cli,
    command,
    failing_requests,
    lines,
    post,
    rules,
    user,
    write_lines,
)

from prefixkeep import Emulator
from prefixkeep.support.compression import zstd


@pytest.fixture(scope="module")
def traffic(tmp_path_factory):
    """Six requests on an old account without the beta. The system prompt changes at the fourth."""
    record = tmp_path_factory.mktemp("traffic") / "capture.jsonl"
    with Emulator(old_account=True, record=record) as emulator:
        chat = Chat(emulator, betas=[])
        chat.turn("Zürich, 2026-01-01? no")
        chat.turn("More.", system="Changed.")
    return record.read_text()


@pytest.fixture
def records(traffic):
    return [json.loads(line) for line in traffic.splitlines()]


def assert_finds_the_edit(*arguments):
    report = audit(*arguments)
    assert (rules(report), failing_requests(report), report["problems"]) == (
        ["system-changed"],
        [4, 5, 6],
        [],
    )
    assert report["totals"]["blocks_checked"] == 15
    return report


def pretty(text):
    return [json.dumps(json.loads(line), indent=2) for line in text.splitlines()]


SAVED = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "pretty array": lambda text: f"[\n{','.join(pretty(text))}\n]".replace("\n", "\r\n").encode("utf-8-sig"),
    "array on one line": lambda text: f"[{','.join(text.splitlines())}]".encode(),
    "array with an item a line": lambda text: ("[\n" + ",\n".join(text.splitlines()) + "\n]").encode(),
    "array of two lines": lambda text: (
        "[" + ",".join(text.splitlines()[:-1]) + ",\n" + text.splitlines()[-1] + "\n]"
    ).encode(),
    "pretty objects": lambda text: "\n".join(pretty(text)).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": lambda text: b"".join(zstd.compress(f"{line}\n".encode()) for line in text.splitlines()),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_saved_form_gives_the_same_result(traffic, tmp_path, form):
    path = tmp_path / "no-ending"
    path.write_bytes(SAVED[form](traffic))
    assert_finds_the_edit(path)


def sse(message):
    events = [{"type": "message_start", "message": message | {"content": []}}, {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    return "".join(f"event: {event['type']}\r\ndata: {json.dumps(event)}   \r\n\r\n" for event in events)


def har(request, response):
    content = {"encoding": "base64", "text": base64.b64encode(sse(response).encode()).decode()}
    return {
        "request": {"url": "REDACTED", "postData": {"text": json.dumps(request)}},
        "response": {"status": 200, "content": content},
    }


def vcr(request, response):
    body = {"string": gzip.compress(json.dumps(response).encode())}
    return {
        "request": {"uri": "x", "body": json.dumps(request)},
        "response": {"status": {"code": 200}, "body": body},
    }


def trace(request, response):
    return {
        "request": {"url": "x", "body": request},
        "response": {"status_code": 200, "body_raw": sse(response)},
    }


def cassetter(request, response):
    sent, received = ({"type": "json", "content": body} for body in (request, response))
    return {"request": {"uri": "x", "body": sent}, "response": {"status": 200, "body": received}}


DIALECTS = {
    har: lambda entries: json.dumps({"log": {"entries": entries}}),
    vcr: lambda entries: yaml.safe_dump({"interactions": entries}),
    trace: lambda entries: "\n".join(map(json.dumps, entries)),
    cassetter: lambda entries: yaml.safe_dump({"interactions": entries}),
}


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.__name__)
def test_dialects_with_other_providers_calls_among_them(records, tmp_path, dialect):
    other = dialect(
        {"model": "gpt-5", "messages": [{"role": "developer", "content": "x"}]},
        {"content": [], "choices": []},
    )
    entries = [other, *(dialect(record["request"], record["response"]) for record in records)]
    (tmp_path / "file").write_text(DIALECTS[dialect](entries))
    assert assert_finds_the_edit(tmp_path / "file")["totals"]["blocks_inferred"] == 0


def test_bedrock_event_frames_with_the_model_in_the_url(emulator, tmp_path):
    path = f"/model/us.anthropic.{MODEL}/invoke-with-response-stream"
    first = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [user("Go.")]}
    frames = post(emulator.url, first, path=path).data
    turn = {"role": "assistant", "content": lines(emulator.record)[0]["response"]["content"]}
    second = first | {"system": "New.", "messages": [user("Go."), turn, user("More.")]}
    entries = [
        {
            "request": {"uri": path, "body": json.dumps(body)},
            "response": {"status": {"code": 200}, "body": {"string": data}},
        }
        for body, data in ((first, frames), (second, b""))
    ]
    (tmp_path / "a.yaml").write_text(yaml.safe_dump({"interactions": entries}))
    [finding] = audit(tmp_path / "a.yaml")["findings"]
    assert (finding["rule"], finding["inferred"]) == ("system-changed", False)


def test_a_recorded_batch_and_its_results(records, tmp_path):
    url = "https://example.invalid/v1/messages/batches"
    entries = []
    for number, record in enumerate(records):
        create = {"url": url, "body": {"requests": [{"custom_id": "a", "params": record["request"]}]}}
        result = json.dumps(
            {"custom_id": "a", "result": {"type": "succeeded", "message": record["response"]}}
        )
        entries.append({"request": create, "response": {"status_code": 200, "body": {"id": f"b{number}"}}})
        entries.append(
            {"request": {"url": f"{url}/b{number}/results"}, "response": {"status_code": 200, "body": result}}
        )
    assert assert_finds_the_edit(write_lines(tmp_path / "a.jsonl", entries))["totals"]["blocks_inferred"] == 0


@pytest.mark.parametrize(
    "keep", [lambda r: r["request"], lambda r: {"request": r["request"]}], ids=["bare", "unanswered"]
)
def test_without_responses_bindings_are_inferred_and_marked(records, tmp_path, keep):
    report = assert_finds_the_edit(write_lines(tmp_path / "a.jsonl", map(keep, records)))
    assert (report["findings"][0]["inferred"], report["totals"]["blocks_inferred"]) == (True, 15)
    assert failing_requests(audit(write_lines(tmp_path / "b.jsonl", map(keep, records[::-1])))) == [1, 2, 3]
    assert audit(write_lines(tmp_path / "c.jsonl", [keep(records[2])]))["verdict"] == "inconclusive"


def test_blocks_from_before_the_capture_are_unverifiable_but_later_edits_show(records, tmp_path):
    late = audit(write_lines(tmp_path / "a.jsonl", records[3:]))
    assert (late["findings"], late["totals"]["blocks_unverifiable"], late["totals"]["blocks_checked"]) == (
        [],
        9,
        3,
    )
    records[2]["response"]["content"].pop(0)
    del records[3]["request"]["messages"][5]["content"][0]
    assert rules(audit(write_lines(tmp_path / "b.jsonl", records[2:4]))) == ["system-changed"]


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_conversation_may_span_files_in_any_order(records, tmp_path, bare, jobs):
    for name, record in zip("fedcba", records, strict=True):
        (tmp_path / f"{name}.json").write_text(json.dumps(record["request"] if bare else record, indent=1))
    report = audit(tmp_path, "--jobs", jobs)
    assert rules(report) == ["system-changed"]
    assert [request["source"][-6] for request in report["requests"] if request["failing"]] == ["a", "b", "c"]


def scrubbed(text, stand_in):
    numbers = {}
    return re.sub(
        r"prefixkeepEmulator[\w+/=]+", lambda m: stand_in.format(numbers.setdefault(m[0], len(numbers))), text
    )


@pytest.mark.parametrize(
    "stand_in", ["REDACTED", "signature_{}", "c2NydWJiZWQtc2lnbmF0dXJlLVhZWjAxMjM0NTY3ODk{}"]
)
def test_stand_in_signatures_raise_no_alarm(emulate, tmp_path, stand_in):
    for number, start in enumerate([0, 0, 1, 2]):
        emulator = emulate(seed=number)
        Chat(emulator, system=f"Prompt {number}.").turn("Hello.")
        kept = "".join(emulator.record.read_text().splitlines(keepends=True)[start:])
        (tmp_path / f"{number}.jsonl").write_text(scrubbed(kept, stand_in))
    assert audit(tmp_path)["findings"] == []


@pytest.mark.parametrize("stand_in", ["REDACTED", "signature_{}"])
def test_stand_in_signatures_still_show_an_edit_within_their_file(traffic, tmp_path, stand_in):
    (tmp_path / "a.jsonl").write_text(scrubbed(traffic, stand_in))
    assert_finds_the_edit(tmp_path / "a.jsonl")


def test_the_apis_verdict_is_compared_with_ours(records, tmp_path):
    entry = {"type": "thinking_dropped", "path": "messages.1.content.0", "reason": "prefix_binding_mismatch"}
    records[1]["response"]["input_transformations"] = [
        entry | {"reason": "new_reason"},
        entry | {"type": "new_type"},
    ]
    records[2]["response"]["input_transformations"] = [entry]
    records[3]["response"]["input_transformations"] = []
    report = audit(write_lines(tmp_path / "a.jsonl", records[:4]))
    assert [(item["index"], len(item["api"]), len(item["ours"])) for item in report["disagreements"]] == [
        (3, 1, 0),
        (4, 0, 3),
    ]
    assert rules(report) == ["unexplained-mismatch", "system-changed"]


def test_what_breaks_on_an_upgrade(traffic, tmp_path):
    path = tmp_path / "old.jsonl"
    path.write_text(traffic.replace(MODEL, "claude-sonnet-4-5-20250929"))
    result = cli("audit", path)
    assert (result.exit_code, "--as-model" in result.stdout) == (3, True)
    assert_finds_the_edit(path, "--as-model", "claude-opus-5-6")
    assert cli("audit", path, "--as-model", "claude-fable-51").exit_code == 2


def test_an_unknown_model_is_unverifiable_until_a_file_adds_it(traffic, tmp_path):
    (tmp_path / "a.jsonl").write_text(traffic.replace(MODEL, "claude-fable-9"))
    assert audit(tmp_path / "a.jsonl")["verdict"] == "inconclusive"
    (tmp_path / "models.toml").write_text('[models.claude-fable-9]\nlike = "claude-fable-5-2"\n')
    assert_finds_the_edit(tmp_path / "a.jsonl", "--models", tmp_path / "models.toml")


def test_loss_is_counted_in_distinct_blocks(records, emulator, tmp_path):
    once = audit(write_lines(tmp_path / "a.jsonl", records))["loss"]
    assert (once["blocks"], once["when"], "+2.5, 3.9, 4.5 and 20.1%" in once["estimate"]) == (3, "once", True)
    chat = Chat(emulator, tools=[], thinking=behavior("drop_block"))
    for number in range(5):
        chat.turn("Go.", system=f"Turn {number}.")
    always = audit(emulator.record)["loss"]
    assert (always["blocks"], always["when"], "+4.6, 9.7, 10.3 and 67.1%" in always["estimate"]) == (
        4,
        "every turn",
        True,
    )


def test_ignoring_a_rule_by_option_and_by_pyproject(records, tmp_path, monkeypatch):
    path = write_lines(tmp_path / "a.jsonl", records)
    assert audit(path, "--ignore", "system-changed")["totals"]["findings_ignored"] == 1
    assert cli("audit", path, "--ignore", "nope").exit_code == 2
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.prefixkeep]\r\nignore = ["system-changed"]\r\n', "utf-8-sig"
    )
    assert audit(path)["exit_code"] == 0
    (tmp_path / "pyproject.toml").write_text('[tool.prefixkeep]\nignore = "system-changed"\n')
    result = cli("audit", path)
    assert (result.exit_code, "pyproject.toml: tool.prefixkeep.ignore" in result.stderr) == (2, True)


@pytest.mark.parametrize(("count", "exit_code"), [(3, 2), (6, 1)])
@pytest.mark.parametrize("position", [0, 2, -1])
def test_a_torn_line_is_reported_and_the_rest_audited(traffic, tmp_path, count, exit_code, position):
    kept = traffic.splitlines()[:count]
    number = position % (count + 1) + 1
    kept.insert(number - 1, kept[0][:150])
    (tmp_path / "a.jsonl").write_text("\n".join(kept))
    result = cli("audit", tmp_path / "a.jsonl")
    assert (result.exit_code, f"a.jsonl:{number}: not valid JSON" in result.stdout) == (exit_code, True)
    assert f"in {count} requests" in result.stdout
    assert "PASS" not in result.stdout


def test_a_cut_gzip_file_gives_its_complete_lines(traffic, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(traffic.encode())[:-40])
    report = audit(tmp_path / "a.gz")
    assert (rules(report), "cannot be read to its end" in report["problems"][0]["message"]) == (
        ["system-changed"],
        True,
    )


@pytest.mark.parametrize(
    "content",
    [b"# Notes\n", b'{"name": "x"}', b"[1, 2]", b"a: 1\n", bytes(range(256)), "text".encode("utf-16")],
)
def test_what_is_no_capture(traffic, tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    result = cli("audit", tmp_path / "other")
    assert (result.exit_code, "HAR" in result.stdout and "vcrpy" in result.stdout) == (2, True)
    (tmp_path / "a.jsonl").write_text(traffic)
    assert assert_finds_the_edit(tmp_path)["totals"]["files_skipped"] == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda text: text.encode("utf-16"), "save it as UTF-8"),
        (lambda text: text.encode("cp1252"), "UTF-8"),
        (lambda text: text.replace('"version":1', '"version":2').encode(), "needs a newer prefixkeep"),
        (lambda text: b'{"request": {"messages": [{"role": "user"}]}}', "messages.0.content: Field required"),
        (lambda text: b'{"request": {"model": "claude-fable-5-1"}}', "not a"),
        (lambda text: b"interactions:\n- !!python/object/apply:os.getcwd []\n", "holds a YAML tag"),
    ],
)
def test_unreadable_input_says_why(traffic, tmp_path, content, message):
    (tmp_path / "a").write_bytes(content(traffic))
    result = cli("audit", tmp_path / "a")
    assert (result.exit_code, message in result.stdout) == (2, True), result.stdout


def test_standard_input_and_missing_files(traffic, tmp_path):
    assert command("audit", "-", input=traffic).returncode == 1
    first, *rest = traffic.splitlines(keepends=True)
    (tmp_path / "a.jsonl").write_text(first)
    assert (
        "15 replayed blocks checked"
        in command("audit", "-", tmp_path / "a.jsonl", input="".join(rest)).stdout
    )
    assert "No such file" in cli("audit", tmp_path / "absent").stdout
    assert cli("audit", tmp_path / "a.jsonl", "--output", tmp_path / "a.jsonl").exit_code == 2


def test_captures_of_format_1_still_open():
    report = audit(ROOT / "tests/formats/capture-1.jsonl")
    assert (rules(report), failing_requests(report), report["totals"]["blocks_unverifiable"]) == (
        ["system-changed"],
        [5],
        0,
    )
