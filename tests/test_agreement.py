"""The same traffic gets the same verdict, whoever looks at it and however it was saved."""

import gzip
import json
import os
import random
import sys

import anthropic
import pytest
from agents.at_random import SCRIPT, Client
from helpers import BY_REFERENCE, ROOT, Chat, audit, command, lines, sdk, tool, write_lines

from prefixkeep import Guard, PrefixEditError
from prefixkeep.captures.writer import CaptureWriter
from prefixkeep.config import Settings
from prefixkeep.proxy.observer import Observer
from prefixkeep.proxy.server import Proxy
from prefixkeep.support.compression import zstd

SEEDS = range(int(os.environ.get("AGREEMENT_SEEDS", 60)))


def traffic(emulate, seed, through=None):
    emulator = emulate(seed=seed, script=SCRIPT, old_account=seed % 3 == 0)
    proxy = Proxy(emulator.url, through) if through else None
    Client((proxy or emulator).url, seed).run()
    if proxy:
        proxy.close(grace=5)
    emulator.close()
    return emulator


@pytest.mark.parametrize("seed", SEEDS)
def test_the_emulator_the_proxy_and_both_recordings_agree(emulate, tmp_path, seed):
    observer = Observer(Settings(), CaptureWriter(tmp_path / "proxy.jsonl", append=False))
    emulator = traffic(emulate, seed, through=observer)
    own = emulator.report()
    assert observer.report().verdict == own.verdict
    for report in (audit(emulator.record), audit(tmp_path / "proxy.jsonl")):
        assert (report["verdict"], report["disagreements"]) == (own.verdict, [])
        assert [row["failing"] for row in report["requests"]] == [row.failing for row in own.requests]
    if not Client("", seed).edits:
        assert own.verdict != "fail"


@pytest.mark.parametrize("seed", range(100, 104))
def test_the_commands_agree(emulate, tmp_path, seed):
    script, record = write_lines(tmp_path / "script.json", [SCRIPT]), tmp_path / "run.jsonl"
    agent = ["--", sys.executable, ROOT / "tests/agents/at_random.py", seed]
    emulated = command("run", "--script", script, "--record", record, *agent)
    proxied = command("run", "--upstream", emulate(script=SCRIPT).url, *agent)
    assert emulated.returncode == proxied.returncode == audit(record)["exit_code"] != 4


@pytest.mark.parametrize("seed", SEEDS)
def test_request_bodies_alone_neither_miss_an_edit_nor_invent_one(emulate, tmp_path, seed):
    emulator = traffic(emulate, seed)
    answered = [record["request"] for record in lines(emulator.record) if record["status"] in (200, 429, 529)]
    whole = audit(
        write_lines(tmp_path / "whole.jsonl", [r for r in lines(emulator.record) if r["status"] != 400])
    )
    bare = audit(write_lines(tmp_path / "bare.jsonl", answered))
    assert {whole["verdict"], bare["verdict"]} != {"pass", "fail"}


@pytest.mark.parametrize("seed", SEEDS)
def test_no_failing_capture_passes_once_compressed_reordered_or_cut(emulate, tmp_path, seed):
    emulator, rng = traffic(emulate, seed), random.Random(seed)
    if emulator.report().verdict != "fail":
        return
    records = [json.dumps(record).encode() + b"\n" for record in lines(emulator.record)]
    whole = b"".join(records)
    cut = rng.choice([at for at in range(1, len(whole)) if b"\n" not in whole[at - 1 : at + 1]])
    forms = {
        "a.jsonl.gz": (gzip.compress(whole), [1]),
        "a.jsonl.zst": (zstd.compress(whole), [1]),
        "backwards.jsonl": (b"".join(records[::-1]), [1]),
        "shuffled.jsonl": (b"".join(rng.sample(records, len(records))), [1]),
        "cut.jsonl": (whole[:cut], [1, 2]),
        "cut.jsonl.gz": (gzip.compress(whole)[: -rng.randint(1, 400)], [1, 2]),
        "cut.jsonl.zst": (zstd.compress(whole)[: -rng.randint(1, 400)], [1, 2]),
    }
    for name, (data, right) in forms.items():
        (tmp_path / name).write_bytes(data)
        assert audit(tmp_path / name)["exit_code"] in right, name


def test_a_model_switch_on_the_path_that_two_clouds_share(emulator):
    chat = Chat(emulator, sdk(emulator, base_url=f"{emulator.url}/anthropic"), tools=[])
    for model in ("claude-opus-5-5", "claude-opus-5-5", "claude-fable-5-1"):
        chat.turn("Go.", model=model)
    assert emulator.report().verdict == audit(emulator.record)["verdict"] == "inconclusive"


def vertex(url, **options):
    return anthropic.AnthropicVertex(region="global", project_id="p", base_url=f"{url}/v1", **options)


def test_a_renewed_vertex_token_is_the_same_account(emulator, tmp_path):
    observer, guard = Observer(Settings(), CaptureWriter(tmp_path / "a.jsonl", append=False)), Guard()
    proxy, chat = Proxy(emulator.url, observer), Chat(emulator, tools=[], model="claude-sonnet-5-5")
    for token in ("first-token", "second-token"):
        chat.client = vertex(proxy.url, access_token=token, middleware=[guard])
        chat.turn("Go.")
    proxy.close(grace=5)
    assert [each.report().findings for each in (emulator, observer, guard)] == [[], [], []]
    assert audit(tmp_path / "a.jsonl")["findings"] == []


def test_the_guard_advises_what_vertex_takes(emulator):
    client = vertex(emulator.url, access_token="token", middleware=[Guard(raise_on_edit=True)])
    chat = Chat(emulator, client, tools=[tool("weather")])
    chat.turn("Go.")
    with pytest.raises(PrefixEditError) as caught:
        chat.turn("More.", tools=[tool("weather"), tool("trains")])
    assert caught.value.findings[0].betas == [BY_REFERENCE]
