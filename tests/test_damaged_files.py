"""What is cut, encoded, tagged or out of reach is audited as far as it goes, and never passes in silence."""

import base64
import copy
import gzip
import io
import json
import lzma
import os
import random
import shutil
import tracemalloc
import zlib

import brotli
import pytest
import yaml
from helpers import Chat, audit, cli, failing_requests, lines, rules

from prefixkeep import Emulator
from prefixkeep.captures.reader import read_capture
from prefixkeep.findings.results import Problem
from prefixkeep.history.parse import Parser
from prefixkeep.support.compression import zstd
from prefixkeep.wire.dialects.messages import to_sse
from prefixkeep.wire.stream import to_events

URL = "https://example.invalid/v1/messages"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("traffic") / "capture.jsonl"
    with Emulator(old_account=True, record=path) as emulator:
        chat = Chat(emulator, betas=[], tools=[])
        for system in ("First.", "First.", "First.", "Changed."):
            chat.turn("Zürich?", system=system)
    return lines(path)


@pytest.fixture
def records(recorded):
    """Four requests. The first three pass, and the last changes the system prompt."""
    return copy.deepcopy(recorded)


def saved(folder, data, name="capture"):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder / name


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def sse(message):
    return b"".join(map(to_sse, to_events(message, {}))).decode()


def vcr(record, body=None, encoding=None):
    return {
        "request": {"body": json.dumps(record["request"]), "headers": {}, "method": "POST", "uri": URL},
        "response": {
            "body": {"string": body or json.dumps(record["response"])},
            "headers": {"Content-Encoding": [encoding]} if encoding else {"a": ["b"]},
            "status": {"code": 200, "message": "OK"},
        },
    }


def parsed(record):
    return {
        "request": {"method": "POST", "uri": URL, "parsed_body": record["request"]},
        "response": {"status": {"code": 200}, "parsed_body": record["response"]},
    }


def har(record, method="POST"):
    sent = {"postData": {"text": json.dumps(record["request"])}} if method == "POST" else {}
    return {
        "request": {"method": method, "url": "https://anthropic.invalid/v1/messages", "httpVersion": "2"}
        | sent,
        "response": {"status": 200, "content": {"text": json.dumps(record["response"])}},
    }


def httpmock(record):
    head = {"when": {"path": "/v1/messages", "body": json.dumps(record["request"])}, "then": {"status": 200}}
    body = "".join(f"    {line}\n" for line in sse(record["response"]).strip().splitlines())
    return f"---\n{yaml.safe_dump(head, sort_keys=False)}  body: |\n{body}"


def cassette(entries):
    return yaml.safe_dump({"interactions": entries, "version": 1})


def langchain(records):
    entries = [vcr(record, json.dumps(record["response"]).encode()) for record in records]
    return yaml.safe_dump(
        {f"{side}s": [entry[side] for entry in entries] for side in ("request", "response")}
    )


def items(entries):
    return [yaml.safe_dump([entry], sort_keys=False) for entry in entries]


# Each gives the file in pieces. Only a cut between two of them leaves a file that is whole.
PIECES = {
    "JSON Lines": lambda records: [part for record in records for part in (json.dumps(record), "\n")],
    "HAR": lambda records: [json.dumps({"log": {"entries": [har(record) for record in records]}}, indent=1)],
    "vcrpy": lambda records: ["interactions:\n", *items(map(vcr, records))],
    "parsed bodies": lambda records: ["interactions:\n", *items(map(parsed, records))],
    "LangChain": lambda records: [langchain(records)],
    "httpmock": lambda records: [part for one in map(httpmock, records) for part in (*one[:4], one[4:])],
}


def read(data):
    return list(read_capture(io.BufferedReader(io.BytesIO(data)), "a", Parser()))


@pytest.mark.parametrize("form", PIECES)
def test_a_file_cut_inside_a_record_is_never_whole(records, tmp_path, form):
    pieces = [piece.encode() for piece in PIECES[form](records)]
    data = b"".join(pieces)
    whole = audit(saved(tmp_path, data))
    assert (failing_requests(whole), whole["problems"]) == ([4], [])

    between = {len(b"".join(pieces[:count])) for count in range(len(pieces))}
    start = len(data) // 4
    line_ends = [place + 1 for place in range(start, len(data) - 1) if data[place] == ord("\n")]
    for size in sorted({*line_ends, *random.Random(1).sample(range(start, len(data)), 60)} - between):
        assert any(isinstance(item, Problem) for item in read(data[:size])), data[:size][-200:]


@pytest.mark.parametrize("form", PIECES)
@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)], ids=["plain", "gzip"])
def test_what_precedes_the_cut_is_audited(records, tmp_path, form, pack):
    data = pack("".join(PIECES[form]([*records, records[0]])).encode())
    report = audit(saved(tmp_path, data[:-30]))
    assert (failing_requests(report), report["exit_code"], bool(report["problems"])) == ([4], 1, True)


def test_an_optional_key_that_the_last_exchange_lacks_is_no_cut(records, tmp_path):
    entries = [vcr(record) for record in records[:3]]
    entries[1]["response"]["proto"] = "HTTP/2.0"
    assert audit(saved(tmp_path, yaml.safe_dump({"interactions": entries})))["exit_code"] == 0


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_cassette_may_have_any_line_ends(records, tmp_path, newline):
    text = "---\n" + "".join(PIECES["vcrpy"](records))
    report = audit(saved(tmp_path, text.replace("\n", newline).encode("utf-8-sig")))
    assert (failing_requests(report), report["problems"]) == ([4], [])


def test_half_of_one_request_is_not_judged(records, tmp_path):
    bodies = "\n".join(json.dumps(record["request"], indent=1) for record in records[:3])
    report = audit(saved(tmp_path, bodies[: bodies.rindex('"role"')]))
    assert (report["totals"]["requests"], report["findings"], report["exit_code"]) == (2, [], 2)


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress], ids=["gzip", "zstd"])
def test_compressed_data_that_is_cut_or_has_a_tail_is_never_whole(records, tmp_path, pack):
    data = pack(jsonl(records))
    for size in range(4, len(data), 7):
        assert any(isinstance(item, Problem) for item in read(data[:size])), size
    report = audit(saved(tmp_path, pack(jsonl(records[:3])) + jsonl(records[3:])))
    assert (report["totals"]["requests"], report["exit_code"]) == (3, 2)


def test_a_frame_that_a_killed_writer_left_open_is_whole_unless_it_is_cut(records, tmp_path):
    compressor = zstd.ZstdCompressor()
    blocks = [compressor.compress(jsonl([record]), compressor.FLUSH_BLOCK) for record in records]
    report = audit(saved(tmp_path, b"".join(blocks)))
    assert (failing_requests(report), report["problems"]) == ([4], [])
    for size in range(1, len(blocks[3])):
        *exchanges, problem = read(b"".join(blocks[:3]) + blocks[3][:size])
        assert (len(exchanges), "cut short" in problem.message) == (3, True)


ENCODINGS = {"br": brotli.compress, "deflate": zlib.compress, "gzip": gzip.compress, "zstd": zstd.compress}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("stored", ["encoded", "decoded bytes", "text", "HAR"])
def test_a_response_is_decoded_by_its_header(records, tmp_path, encoding, stored):
    entries = []
    for record in records:
        text = sse(record["response"])
        body = {"text": text, "decoded bytes": text.encode()}.get(stored) or ENCODINGS[encoding](
            text.encode()
        )
        entries.append(har(record) if stored == "HAR" else vcr(record, body, encoding.upper()))
        if stored == "HAR":
            entries[-1]["response"] |= {
                "headers": [{"name": "content-encoding", "value": encoding}],
                "content": {"encoding": "base64", "text": base64.b64encode(body).decode()},
            }
    report = audit(saved(tmp_path, json.dumps(entries) if stored == "HAR" else cassette(entries)))
    assert (failing_requests(report), report["totals"]["blocks_inferred"], report["problems"]) == ([4], 0, [])


@pytest.mark.parametrize("encoding", ["br", "gzip", "compress", None])
def test_a_response_that_cannot_be_decoded_is_named_if_it_is_claudes(records, tmp_path, encoding):
    entries = [vcr(record) for record in records[:3]]
    download = vcr(records[0], b"\x89PNG\xff", encoding)
    download["request"] = {"method": "GET", "uri": "https://example.invalid/a.png", "body": None}
    assert audit(saved(tmp_path, cassette([download, *entries])))["exit_code"] == 0
    report = audit(saved(tmp_path, cassette([*entries[:2], vcr(records[2], b"\x89\xff", encoding)])))
    assert (report["exit_code"], report["totals"]["requests"]) == (2, 3)
    assert [problem["message"] for problem in report["problems"]] == [
        "entry 3: the response cannot be decoded"
    ]


@pytest.mark.parametrize("method", ["OPTIONS", "GET", "head"])
def test_only_a_post_is_a_request(records, tmp_path, method):
    entries = [har(record, how) for record in records for how in (method, "POST")]
    report = audit(saved(tmp_path, json.dumps({"log": {"entries": entries}})))
    assert (failing_requests(report), report["totals"]["requests"], report["not_checked"]) == ([4], 4, {})


@pytest.mark.parametrize(("path", "exit_code", "unread"), [("/v1/files", 0, 0), ("/v1/messages", 3, 1)])
def test_a_python_tag_costs_only_its_exchange_and_builds_nothing(records, tmp_path, path, exit_code, unread):
    upload = vcr({"request": {}, "response": {"id": "file_1"}})
    upload["request"] |= {"uri": f"https://example.invalid{path}", "body": "TAG"}
    text = cassette([upload, *map(vcr, records[:3])])
    report = audit(
        saved(tmp_path, text.replace("TAG", f"!!python/object/apply:os.mkdir ['{tmp_path}/made']"))
    )
    assert (report["exit_code"], report["totals"]["requests_not_checked"]) == (exit_code, unread)
    assert (report["totals"]["blocks_checked"], (tmp_path / "made").exists()) == (3, False)


def test_aliases_and_merges_reach_across_exchanges(records, tmp_path):
    entries = [parsed(record) for record in records]
    for entry in entries:
        entry["response"]["status"] = entries[0]["response"]["status"]
    text = cassette(entries)
    assert "status: *id001" in text
    report = audit(saved(tmp_path, text.replace("status: *id001", "status: {<<: *id001}", 1)))
    assert (failing_requests(report), report["problems"]) == ([4], [])


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"interactions:\n- request: {value}\n  response: {{}}\nversion: 1\n"
            for value in (
                "*SECRET",
                "!SECRET a",
                "!!int SECRET",
                "!!binary SECRETS",
                "SECRET: a: b",
                '"\\SECRET"',
            )
        ),
        '{"version": "SECRET", "request": {"messages": []}}',
        '{"request": {"messages": [{"role": "SECRET", "content": "a"}]}}',
        '{"messages": SECRET}',
    ],
)
def test_no_problem_quotes_the_file(tmp_path, text):
    result = cli("audit", saved(tmp_path, text), "--no-content")
    assert (result.exit_code, "SECRET" in result.output) == (2, False), result.output


def test_a_cassette_is_not_held_in_memory(records, tmp_path):
    entry = vcr(records[0], "x" * 50_000)
    entry["request"] = {"method": "GET", "uri": "https://example.invalid/"}
    path = saved(tmp_path, "interactions:\n" + items([entry])[0] * 400)
    tracemalloc.start()
    with path.open("rb") as file:
        assert list(read_capture(file, "a", Parser())) == []
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4


@pytest.fixture
def folder(records, tmp_path):
    (tmp_path / "cassettes").mkdir()
    saved(tmp_path / "cassettes", jsonl(records[:3]), "good.jsonl")
    return tmp_path / "cassettes"


def test_linked_folders_are_searched_once(records, folder, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    saved(tmp_path / "elsewhere", jsonl(records), "bad.jsonl")
    for name in ("one", "two"):
        (folder / name).symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(folder)
    report = audit(folder)
    assert (rules(report), report["totals"]["requests"]) == (["system-changed"], 7)


def test_all_that_is_not_read_is_named_with_its_reason(folder):
    for name in (".git", "node_modules"):
        (folder / name).mkdir()
    (folder / "gone").symlink_to("nowhere")
    (folder / "up").symlink_to("..")
    os.mkfifo(folder / "pipe")
    saved(folder, b"\x89PNG\xff", "a.png")
    saved(folder, "when:\n  branch: main\nsteps: []", "ci.yaml")
    saved(folder, "", "empty.jsonl")
    report = audit(folder)
    said = {os.path.basename(source["source"]): json.dumps(source) for source in report["sources"]}
    reasons = {".git": "hidden", "node_modules": "installed", "gone": "broken link", "up": "above it"}
    reasons |= {
        "pipe": "socket",
        "a.png": "format",
        "ci.yaml": "format",
        "empty.jsonl": "",
        "good.jsonl": "pass",
    }
    assert {name: reasons[name] for name in said if reasons[name] in said[name]} == reasons
    assert report["exit_code"] == 0


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.jsonl.xz", lzma.compress, "unpack it"),
        ("a.jsonl", lambda data: data.decode().encode("utf-16"), "save it as UTF-8"),
        ("a.jsonl", lambda data: data[:12], "truncated"),
        ("a.jsonl.zst", lambda data: zstd.compress(data)[:3], "unpack it"),
        ("a.yaml.gz", lambda data: b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "git lfs pull"),
        ("a.har", None, "broken link"),
    ],
)
def test_what_looks_like_a_capture_is_unreadable_not_skipped(records, folder, name, content, reason):
    if content:
        saved(folder, content(jsonl(records)), name)
    else:
        (folder / name).symlink_to("nowhere")
    report = audit(folder)
    [problem] = report["problems"]
    assert (report["exit_code"], problem["source"], reason in problem["message"]) == (
        2,
        str(folder / name),
        True,
    )


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize(("member", "code"), [("a.jsonl", 2), ("notes.txt", 0)])
def test_an_archive_that_holds_a_capture_is_unreadable(records, folder, tmp_path_factory, kind, member, code):
    packed = tmp_path_factory.mktemp("packed")
    (packed / member).write_bytes(jsonl(records) if code else b"Nothing here.")
    shutil.make_archive(str(folder / "artifact"), kind, packed)
    assert audit(folder)["exit_code"] == code
