"""Input past the limits gets a quick, clear refusal."""

import gzip
import json
import resource

import pytest
from helpers import MODEL, command, post, user

from prefixkeep.support.compression import zstd

VALID = {"model": MODEL, "max_tokens": 9, "messages": [user("MARK")], "unknown": "OTHER"}
DEEP = b"[" * 100_000 + b"]" * 100_000


def with_bytes(mark, data):
    return json.dumps(VALID).encode().replace(mark, data)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"", 400, "The request body is not valid JSON:"),
        (json.dumps(VALID).encode()[:-9], 400, "The request body is not valid JSON:"),
        *(
            (with_bytes(mark, bad), 400, "The request body is not valid JSON:")
            for mark in (b"MARK", b"OTHER", b"claude")
            for bad in (b"\xff", rb"\ud800")
        ),
        *((with_bytes(mark, DEEP), 400, "nested more than 128 levels") for mark in (b'"MARK"', b'"OTHER"')),
        (
            with_bytes(b'"MARK"', b'[{"type": "x", "y": %s}]' % (b"[" * 200 + b"]" * 200)),
            400,
            "messages.0.content.0: Input is nested",
        ),
        (with_bytes(b"MARK", b"x" * 32 * 2**20), 413, "32 MB"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_request_gets_the_apis_error_and_the_next_one_works(emulator, body, status, message):
    response = post(emulator.url, body)
    kind = "request_too_large" if status == 413 else "invalid_request_error"
    assert (response.status, response.json()["type"], response.json()["error"]["type"]) == (
        status,
        "error",
        kind,
    )
    assert message in response.json()["error"]["message"]
    assert post(emulator.url, VALID).status == 200


def bomb(start, filler, megabytes=2000):
    compressor = zstd.ZstdCompressor()
    chunk = filler * (2**20 // len(filler))
    return b"".join(
        [
            compressor.compress(start),
            *(compressor.compress(chunk) for _ in range(megabytes)),
            compressor.flush(),
        ]
    )


LINE = json.dumps(VALID).encode() + b"\n"
LAUGHS = b"interactions:\n- &a0 [x, x]\n" + b"".join(
    b"- &a%d [*a%d, *a%d]\n" % (n + 1, n, n) for n in range(60)
)
FILES = {
    "long line": (lambda: bomb(LINE + b'{"messages": "', b"x"), "line of more than 64 MB"),
    "large document": (lambda: bomb(b'[{"messages": [', b"1,\n"), "more than 256 MB in one document"),
    "long YAML list": (lambda: bomb(b"interactions:\n- request:\n", b"  - x\n"), "more than 256 MB of YAML"),
    "long YAML text": (lambda: bomb(b"interactions:\n- request:\n   ", b"x"), "more than 256 MB of YAML"),
    "blank lines": (lambda: bomb(LINE, b"\n"), "blank space"),
    "endless garbage": (lambda: bomb(LINE, b"x\n"), "stopped after 1000 unreadable records"),
    "YAML aliases": (lambda: LAUGHS, "aliases expand to more than 64 MB"),
    "YAML cycle": (lambda: b"interactions: &a [*a]\n", "refers to itself"),
    "deep YAML": (lambda: b"interactions: " + DEEP, "nest"),
    "deep JSON": (lambda: gzip.compress(LINE + with_bytes(b'"MARK"', DEEP)), "nested more than"),
}


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, name):
    make, message = FILES[name]
    (tmp_path / "file").write_bytes(make())
    result = command("audit", tmp_path / "file", preexec_fn=capped)
    assert (result.returncode, result.stderr, message in result.stdout) == (2, "", True), result.stdout[-500:]
