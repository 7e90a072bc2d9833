"""Calls in a form that is not read keep their folder from passing. A project's ordinary files do not."""

import base64
import bz2
import csv
import gzip
import html
import io
import json
import lzma
import pickle
import random
import shutil
import sqlite3
import time
from urllib.parse import quote

import pytest
import yaml
from helpers import MODEL, audit, rules, text, user, write_lines

from prefixkeep.support.compression import zstd

SIGNATURE = base64.b64encode(random.Random(1).randbytes(90)).decode()
REPLY = {
    "role": "assistant",
    "content": [{"type": "thinking", "thinking": "", "signature": SIGNATURE}, text("Hi.")],
}
FIRST = {"model": MODEL, "max_tokens": 99, "system": "A", "messages": [user("One.")]}
SECOND = FIRST | {"messages": [user("One."), REPLY, user("Two.")]}
EDITED = [FIRST, SECOND | {"system": "B"}]


def wrapped(body=lambda request: request):
    return {"tape": [{"sent": {"payload": body(request)}} for request in EDITED]}


def as_json(value):
    return json.dumps(value).encode()


def as_csv():
    csv.writer(out := io.StringIO()).writerows(
        [number, json.dumps(each)] for number, each in enumerate(EDITED)
    )
    return out.getvalue().encode()


def as_database():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE calls (body)")
    database.executemany("INSERT INTO calls VALUES (?)", [[json.dumps(each)] for each in EDITED])
    return database.serialize()


def as_yaml(value, **options):
    return yaml.safe_dump(value, **options).encode()


OTHER_PROVIDER = {"request": {"method": "POST", "body": {"input": "Hi"}}, "response": {"status": 200}}
HIDING = {
    "a.json": as_json(wrapped()),
    "indented.json": json.dumps(wrapped(), indent=4, sort_keys=True).encode(),
    "escaped.json": as_json(wrapped(json.dumps)),
    "twice.json": as_json(wrapped(lambda each: json.dumps(json.dumps(each, indent=2)))),
    "base64.json": as_json(wrapped(lambda each: base64.b64encode(as_json(each)).decode())),
    "a.jsonl": b"\n".join(map(as_json, wrapped()["tape"])),
    "late.log": b'{"level": "info"}\n' * 60_000 + as_json(wrapped()),
    "a.yaml": as_yaml(wrapped()),
    "folded.yaml": as_yaml(wrapped(json.dumps), default_style='"', width=20),
    "binary.yaml": as_yaml(wrapped(lambda each: gzip.compress(as_json(each)))),
    "empty list.json": as_json({"interactions": []} | wrapped()),
    "like a recorder.json": as_json([{"request": {"method": "POST", "payload": each}} for each in EDITED]),
    "among others.json": as_json([OTHER_PROVIDER, {"request": {"body": {"json": EDITED[1]}}}]),
    "a.json.gz": gzip.compress(as_json(wrapped())),
    "a.zst": zstd.compress(as_yaml(wrapped())),
    "a.xz": lzma.compress(as_json(wrapped())),
    "a.bz2": bz2.compress(as_json(wrapped())),
    "utf16.txt": json.dumps(wrapped()).encode("utf-16"),
    "repr.log": f"INFO sent {EDITED!r}\n".encode(),
    "a.xml": f"<call>{html.escape(json.dumps(EDITED))}</call>".encode(),
    "form.txt": quote(json.dumps(EDITED)).encode(),
    "a.csv": as_csv(),
    "a.db": as_database(),
    "a.pickle": pickle.dumps(EDITED[1], 5),
}
CODE = f"reply = post('/v1/messages', {FIRST!r})\nprint(reply.stop_reason)\n"
ORDINARY = {
    "settings.json": as_json(
        {"llm": {"model": MODEL, "max_tokens": 99, "url": "https://a.invalid/v1/messages"}}
    ),
    "prompts.yaml": as_yaml({"greeting": FIRST}),
    "en.json": as_json({"messages": {"content": "Ask Claude", "role": "Role"}, "signature": "Sign here"}),
    "package.json": as_json({"dependencies": {"@anthropic-ai/sdk": "1"}}),
    "feed.json": as_json({"entries": [{"title": "On claude"}]}),
    "reply.json": as_json({"fixture": REPLY | {"model": MODEL, "stop_reason": "end_turn"}}),
    "other.json": as_json({"tape": [{"sent": FIRST | {"model": "gpt-5"}, "got": {"stop_reason": None}}]}),
    "notes.txt": b"We post messages to /v1/messages with the model claude-fable-5-1, and read stop_reason.",
    "agent.py": CODE.encode(),
    "agent.ipynb": as_json({"cells": [{"source": [CODE]}]}),
    "noise.bin": random.Random(2).randbytes(200_000),
    "BZh.txt": b"BZh is how this note begins.",
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "project").mkdir()
    write_lines(folder / "good.jsonl", [{"request": FIRST, "response": REPLY}, {"request": SECOND}])
    return folder


@pytest.mark.parametrize("name", HIDING)
def test_calls_that_are_not_read_leave_no_room_for_a_pass(folder, name):
    (folder / name).write_bytes(HIDING[name])
    report = audit(folder)
    assert report["verdict"] == "inconclusive"
    assert {problem["source"] for problem in report["problems"]} == {str(folder / name)}


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(("name", "verdict"), [("repr.log", "inconclusive"), ("agent.py", "pass")])
def test_so_it_is_inside_an_archive(folder, tmp_path, kind, name, verdict):
    (packed := tmp_path / "packed").mkdir()
    (packed / name).write_bytes((HIDING | ORDINARY)[name])
    shutil.make_archive(str(folder / "artifact"), kind, packed)
    assert audit(folder)["verdict"] == verdict


def test_the_ordinary_files_of_a_project_do_not_stand_in_the_way(folder):
    for name, content in ORDINARY.items():
        (folder / name).write_bytes(content)
    report = audit(folder)
    assert (report["problems"], report["verdict"]) == ([], "pass")


@pytest.mark.parametrize(
    "stored",
    [
        lambda body: {"kind": "json", "value": body},
        lambda body: {"kind": "text", "value": json.dumps(body)},
        lambda body: {"kind": "base64", "value": base64.b64encode(as_json(body)).decode()},
    ],
)
def test_a_cassette_of_braintrust(tmp_path, stored):
    target = {"method": "POST", "url": "https://example.invalid/v1/messages"}
    entries = [
        {"request": target | {"body": stored(each)}, "response": {"status": 200, "body": stored(reply)}}
        for each, reply in zip(EDITED, [REPLY, REPLY | {"content": [text("Done.")]}], strict=True)
    ]
    (tmp_path / "a.json").write_bytes(as_json({"entries": entries}))
    report = audit(tmp_path)
    assert (rules(report), report["totals"]["blocks_inferred"]) == (["system-changed"], 0)


DEBUG_LINE = "Request options: {'method': 'post', 'url': '/v1/messages', 'json_data': "


@pytest.mark.parametrize("start", ["", "{", DEBUG_LINE, DEBUG_LINE + "'", DEBUG_LINE + '"'])
def test_no_text_makes_the_work_grow_with_the_square_of_its_length(tmp_path, start):
    pieces = [
        "a",
        " ",
        "\\",
        "\\'",
        '\\"',
        "<",
        "[",
        "eyJ",
        "H4sI ",
        "model ",
        "messages ",
        "HTTP Response: A ",
    ]
    for number, piece in enumerate(pieces):
        (tmp_path / f"{number}.log").write_text(start + piece * (100_000 // len(piece)) + "\n")
    before = time.process_time()
    audit(tmp_path)
    assert (
        time.process_time() - before < 5
    )  # It takes a twentieth of that, and one square would take minutes.
