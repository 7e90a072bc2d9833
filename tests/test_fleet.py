"""Traffic in any order and of any size gives one report, with one job, several, or a cluster."""

import base64
import gzip
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from copy import deepcopy
from itertools import filterfalse

import boto3
import dask
import psutil
import pytest
from distributed import LocalCluster
from helpers import (
    COMPACT,
    CONTROLS,
    MODEL,
    PREFIXKEEP,
    SHARED,
    Chat,
    as_message,
    audit,
    cli,
    command,
    eventually,
    lines,
    rules,
    strip_thinking,
    text,
    tool,
    user,
    write_lines,
)
from moto.server import ThreadedMotoServer

from prefixkeep.config import Settings
from prefixkeep.history.memory import History
from prefixkeep.logs.files import audit_files
from prefixkeep.logs.inputs import find_inputs
from prefixkeep.logs.storage import Unfinished
from prefixkeep.report.json_view import as_dict
from prefixkeep.support.compression import zstd

FILES = 50
SECRET = "hunter2-secret"
EDITS = {
    "system-changed": lambda request: request.update(system="Today is another day."),
    "tools-changed": lambda request: request.update(tools=[tool("b")]),
    "first-message-changed": lambda request: request["messages"][0].update(content="Something else."),
    "message-changed": lambda request: request["messages"][2].update(content="Something else."),
    "history-trimmed": lambda request: request["messages"].__delitem__(slice(2)),
}


@pytest.fixture
def finely(monkeypatch):
    """Small inputs are cut and bundled as large ones are, so only their keys bring requests together."""
    monkeypatch.setattr("prefixkeep.logs.parts._SMALLEST_BYTES", 1)
    monkeypatch.setattr("prefixkeep.logs.parts._GLANCE_BYTES", 100)
    monkeypatch.setattr("prefixkeep.logs.join._BUNDLE_BYTES", 1)
    monkeypatch.setattr("prefixkeep.logs.first_pass._BUNDLE_CONVERSATIONS", 1)
    monkeypatch.setattr("prefixkeep.logs.files._WORTH_A_POOL_BYTES", 0)


def conversation(name, edit=None, turns=5):
    """An edit is made before the last request, whose record says so."""
    chance, log = random.Random(name), []
    request = {"model": MODEL, "max_tokens": 99, "system": "Be brief.", "tools": [tool("a")], "messages": []}
    for turn in range(turns):
        request["messages"].append(user(f"Question {turn} of {name}."))
        if edited := edit if turn == turns - 1 else None:
            EDITS[edited](request)
        signature = base64.b64encode(chance.randbytes(90)).decode()
        content = [{"type": "thinking", "thinking": "", "signature": signature}, text(f"{name}: {turn}.")]
        log.append(deepcopy({"request": request, "response": {"content": content}, "edit": edited}))
        request["messages"].append({"role": "assistant", "content": content})
    return log


def traffic():
    """60 conversations, every sixth with an edit, in no order."""
    edits = [*EDITS, *EDITS]
    records = [r for n in range(60) for r in conversation(f"c{n}", None if n % 6 else edits[n // 6])]
    random.Random(1).shuffle(records)
    return records


def scatter(records, folder, form=lambda record: record):
    """Writes plain, gzip and zstd files. Returns the rule that each edited request breaks, by its place."""
    folder.mkdir(exist_ok=True)
    edits = {}
    for number in range(min(FILES, len(records))):
        own, path = records[number::FILES], folder / f"{number:02}.jsonl"
        data = "".join(json.dumps(form(record)) + "\n" for record in own).encode()
        path.write_bytes((bytes, gzip.compress, zstd.compress)[number % 3](data))
        edits |= {(path.name, at): each["edit"] for at, each in enumerate(own, 1) if each.get("edit")}
    return edits


def errors(report):
    findings = [each for each in report["findings"] if each["severity"] == "error"]
    return {(os.path.basename(f["source"]), index): f["rule"] for f in findings for index in f["requests"]}


def failing(report):
    return {(os.path.basename(row["source"]), row["index"]) for row in report["requests"] if row["failing"]}


def one_a_file(records, folder):
    """Newest first, and each in a file of its own."""
    scatter(records[::-1], folder)
    return folder


# One machine


def test_conversations_shuffled_across_files_are_judged_whole(tmp_path, finely):
    edits = scatter(traffic(), tmp_path)
    report = audit(tmp_path)
    assert failing(report) == edits.keys()
    assert sorted(rules(report)) == sorted(edits.values())
    assert (report["totals"]["requests"], report["totals"]["requests_not_checked"]) == (300, 0)
    assert report["totals"]["blocks_inferred"] == 0
    assert audit(tmp_path, "--jobs", 2) == report


def test_also_with_split_turns_behind_an_edit(tmp_path):
    records = conversation("split", turns=3)
    last = records[-1]["request"]
    opening, first, question, second, newest = last["messages"]
    split = [{"role": "assistant", "content": [block]} for block in second["content"]]
    last["messages"] = [opening, first, user(question["content"].replace("1", "2")), *split, newest]
    together = audit(write_lines(tmp_path / "a.jsonl", records))
    apart = audit(one_a_file(records, tmp_path / "apart"))
    assert rules(apart) == rules(together) == ["message-changed"]
    assert apart["totals"]["blocks_unverifiable"] == apart["totals"]["blocks_inferred"] == 0


def test_so_are_their_requests_alone(tmp_path, finely):
    records = sorted(traffic(), key=lambda record: len(record["request"]["messages"]) > 1)  # openings first
    edits = scatter(records, tmp_path, lambda record: record["request"])
    report = audit(tmp_path)
    assert failing(report) == edits.keys()
    # After an edit to the messages, nothing leads to the request that made the newest block.
    assert report["totals"]["requests_not_checked"] == 6


@pytest.mark.parametrize(("form", "unchecked"), [(dict, 0), (lambda record: record["request"], 6)])
def test_one_shuffled_file_is_read_in_parts(tmp_path, finely, form, unchecked):
    records = traffic()
    path = write_lines(tmp_path / "a.jsonl", map(form, records))
    report = audit(path)
    assert errors(report) == {("a.jsonl", at): r["edit"] for at, r in enumerate(records, 1) if r["edit"]}
    assert report["totals"]["requests_not_checked"] == unchecked
    assert audit(path, "--jobs", 2) == report


def test_the_page_is_the_same_for_any_number_of_jobs(tmp_path, finely):
    scatter(traffic(), tmp_path)
    one, two = (cli("audit", "--format", "html", "--jobs", jobs, tmp_path).stdout for jobs in (1, 2))
    assert "system-changed" in one
    assert one == two


@pytest.mark.parametrize("jobs", [1, 2])
def test_standard_input_meets_the_files(tmp_path, jobs):
    *earlier, last = conversation("a", "system-changed")
    path = write_lines(tmp_path / "a.jsonl", earlier)
    result = command("audit", "--format", "json", "--jobs", jobs, "-", path, input=json.dumps(last))
    assert errors(json.loads(result.stdout)) == {("-", 1): "system-changed"}


def test_lines_and_requests_are_counted_across_parts(tmp_path, finely):
    records = [json.dumps(record) for n in range(8) for record in conversation(f"c{n}")]
    records[21] = records[21][:50]
    records[30] = records[30].replace('"role": "user"', '"role": "nobody"', 1)
    records += ["", *map(json.dumps, conversation("last", "system-changed"))]
    (path := tmp_path / "a.jsonl").write_text("\n".join(records))
    report = audit(path, "--jobs", 2)
    assert [problem["line"] for problem in report["problems"]] == [22, 31]
    assert errors(report) == {("a.jsonl", 44): "system-changed"}  # the torn line is no request


def test_a_file_whose_later_lines_need_each_other_is_read_whole(tmp_path, finely, monkeypatch):
    monkeypatch.setattr("prefixkeep.logs.parts._SAMPLE_BYTES", 1)
    apart = [
        {side: r[side]} for r in conversation("b", "system-changed", 9) for side in ("request", "response")
    ]
    report = audit(write_lines(tmp_path / "a.jsonl", conversation("a") + apart))
    assert (errors(report), report["problems"]) == ({("a.jsonl", 14): "system-changed"}, [])
    assert (report["totals"]["requests"], report["totals"]["blocks_inferred"]) == (14, 0)


def test_a_block_from_a_conversation_in_another_file(tmp_path, finely):
    own, other = conversation("a"), conversation("b")
    own[-1]["request"]["messages"][7] = other[-1]["request"]["messages"][7]
    assert rules(audit(one_a_file(own + other, tmp_path))) == ["foreign-block"]


def test_a_fork_and_a_token_count_in_other_files(tmp_path, finely):
    log = conversation("a")
    fork = deepcopy(log[2]["request"])
    fork["messages"][-1] = user("Or else?")
    count = {"request": fork | {"system": "Other."}, "response": {"input_tokens": 9}}
    report = audit(one_a_file([*log, {"request": fork}, count], tmp_path))
    assert errors(report) == {("00.jsonl", 1): "system-changed"}


def test_a_turn_that_comes_back_without_its_thinking(tmp_path, finely):
    log = conversation("a", turns=2)
    strip_thinking(*log[1]["request"]["messages"])
    assert rules(audit(write_lines(tmp_path / "a.jsonl", log)), "warning") == ["thinking-lost"]


def test_also_when_its_conversation_was_forgotten_meanwhile(tmp_path):
    first, second = conversation("a", turns=2)
    strip_thinking(*second["request"]["messages"])
    others = [conversation(f"c{number}", turns=1)[0] for number in range(60)]
    for record in others:
        record["request"]["messages"][0]["content"] += " And so on." * 100_000
    report = audit(write_lines(tmp_path / "a.jsonl", [first, *others, second]))
    assert rules(report, "warning") == ["thinking-lost"]


def test_also_in_another_file_if_it_has_a_call(tmp_path, finely):
    log = conversation("a", turns=2)
    call = {"type": "tool_use", "id": "toolu_01XkFq7RmZ2pWc9LbVt4HsJd", "name": "a", "input": {}}
    log[0]["response"]["content"].append(call)
    log[1]["request"]["messages"][1]["content"].append(call)
    strip_thinking(*log[1]["request"]["messages"])
    assert rules(audit(one_a_file(log, tmp_path / "log")), "warning") == ["thinking-lost"]


@pytest.mark.parametrize("start", [5, 70])
def test_an_edit_is_the_same_finding_if_its_conversation_outgrows_the_memory(tmp_path, monkeypatch, start):
    log = conversation("a", turns=80)
    for number, record in enumerate(log[start:], start):
        record["request"]["messages"][0] = user(f"Task, budget {number}")
    path = write_lines(tmp_path / "a.jsonl", log)

    def findings():
        errors = [each for each in audit(path)["findings"] if each["severity"] == "error"]
        return [(each["rule"], each["requests"], each["fingerprint"]) for each in errors]

    with_room = findings()
    assert [each[:2] for each in with_room] == [("first-message-changed", list(range(start + 1, 81)))]
    monkeypatch.setattr(History.__init__, "__defaults__", (150_000, None))
    assert findings() == with_room


def test_a_request_that_is_edited_beyond_tracing_is_no_pass(tmp_path, finely):
    first, second = (record["request"] for record in conversation("a", turns=2))
    second["messages"][0] = user("Something else.")
    write_lines(tmp_path / "a.jsonl", [first])
    write_lines(tmp_path / "b.jsonl", [second, *conversation("b")])
    assert audit(tmp_path)["verdict"] == "inconclusive"


@pytest.mark.parametrize("backwards", [False, True])
def test_a_second_request_that_edits_the_first_message_is_traced_by_its_words(
    tmp_path, monkeypatch, backwards
):
    monkeypatch.setattr("prefixkeep.logs.join._BUNDLE_BYTES", 1)
    first, second = (record["request"] for record in conversation("a", turns=2))
    for request, budget in ((first, 9), (second, 8)):
        request["messages"][0] = user([text("Plan my day."), text(f"Budget left: {budget}.")])
    log = [first, second, *(record["request"] for record in conversation("b"))]
    report = audit(write_lines(tmp_path / "a.jsonl", log[::-1] if backwards else log))
    assert errors(report) == {("a.jsonl", 6 if backwards else 2): "first-message-changed"}


def test_a_batch_finds_its_results_in_another_file(tmp_path, finely):
    first, second = conversation("a", "system-changed", 2)
    batch, path = "msgbatch_01HkcTjaV5uDC8jWR4ZsDV8d", "/v1/messages/batches"
    item = {"custom_id": "1", "params": first["request"]}
    result = {"custom_id": "1", "result": {"type": "succeeded", "message": first["response"]}}
    created = {"path": path, "request": {"requests": [item]}, "response": {"id": batch}, "status": 200}
    fetched = {"path": f"{path}/{batch}/results", "request": {}, "response": [result], "status": 200}
    report = audit(one_a_file([created, fetched, second], tmp_path))
    assert (errors(report), report["totals"]["blocks_inferred"]) == ({("00.jsonl", 1): "system-changed"}, 0)


@pytest.mark.parametrize(("system", "expected"), [("A", []), ("B", ["system-changed"])])
def test_a_compaction_in_another_file(emulate, tmp_path, finely, system, expected):
    chat = Chat(emulator := emulate(keep_going=True), tools=[], system="A", betas=[CONTROLS, COMPACT])
    for question in "wxyz":
        chat.turn(question)
    summary = chat.ask(messages=chat.messages[:4], compaction={"type": "summarize"})
    chat.messages[:4] = [as_message(summary)]
    chat.turn("d", system=system)
    report = audit(one_a_file(lines(emulator.record), tmp_path))
    assert (rules(report), report["totals"]["requests_not_checked"]) == (expected, 0)


def test_a_thread_in_other_files(tmp_path, finely):
    log, name = conversation("a", turns=3), "msg_01HkcTjaV5uDC8jWR4ZsDV8d{}".format
    for number, record in enumerate(log):
        request, record["response"]["id"] = record["request"], name(number)
        request["thread"] = {"type": "create"}
        if number:
            del request["system"], request["tools"], request["messages"][:-1]
            request["thread"] = {"type": "continue", "previous_message_id": name(number - 1)}
    report = audit(one_a_file(log, tmp_path))
    assert (report["verdict"], report["totals"]["blocks_checked"]) == ("pass", 3)


@pytest.mark.parametrize("folder", ["clients", "cases"])
def test_cutting_real_traffic_finely_changes_no_result(folder, request):
    if not (path := SHARED / "corpus" / folder).is_dir():
        pytest.skip("the outside recordings are not here")

    def results():
        report = audit(path)
        findings = {(f["source"], f["rule"]) for f in report["findings"]}
        return report["sources"], report["totals"], report["requests"], report["problems"], findings

    whole = results()
    request.getfixturevalue("finely")
    assert results() == whole


def test_a_killed_job_gives_no_report(tmp_path, finely):
    scatter(traffic(), tmp_path)
    others = set(multiprocessing.active_children())

    def kill_the_jobs(_):
        for job in set(multiprocessing.active_children()) - others:
            job.kill()

    with pytest.raises(Unfinished, match="killed"):
        audit_files(find_inputs([str(tmp_path)]), Settings(), 2, kill_the_jobs)


def test_the_jobs_and_their_files_do_not_outlive_a_killed_audit(tmp_path):
    scatter(traffic(), tmp_path / "logs")
    (temporary := tmp_path / "temporary").mkdir()
    arguments = [*PREFIXKEEP, "audit", "--jobs", "2", tmp_path / "logs", "-"]  # It waits for its input.
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": str(temporary)}
    ) as parent:
        eventually(lambda: list(temporary.glob("*/*")))
        jobs = psutil.Process(parent.pid).children()
        parent.kill()

    def has_ended(job):
        with suppress(psutil.NoSuchProcess):
            return job.status() == psutil.STATUS_ZOMBIE
        return True

    try:
        assert len(jobs) >= 2
        eventually(lambda: all(map(has_ended, jobs)))
    finally:
        for job in filterfalse(has_ended, jobs):
            job.kill()
    assert list(temporary.iterdir()) == []


# A cluster, and S3


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in environment.items():
            patch.setenv(name, value)
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="logs")
        yield client
    server.stop()


def upload(s3, folder, prefix):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        key = f"{prefix}/{path.relative_to(folder)}"
        s3.put_object(Bucket="logs", Key=key, Body=path.read_bytes(), ACL="public-read")
    return f"s3://logs/{prefix}"


def local_cluster(scratch, **options):
    loopback = "127.0.0.1:0"
    addresses = {"host": "127.0.0.1", "dashboard_address": loopback, "worker_dashboard_address": loopback}
    return LocalCluster(threads_per_worker=1, local_directory=str(scratch), **addresses, **options)


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("dask"), n_workers=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def bucket(s3, tmp_path_factory):
    edits = scatter(traffic(), folder := tmp_path_factory.mktemp("logs"))
    return upload(s3, folder, "shuffled"), edits


def test_a_cluster_gives_the_same_report(bucket, cluster, finely):
    url, edits = bucket
    report = audit(url, "--scheduler", cluster.scheduler_address)
    assert failing(report) == edits.keys()
    assert [source["source"] for source in report["sources"]] == [f"{url}/{n:02}.jsonl" for n in range(FILES)]
    assert audit(url) == audit(f"{url}/*.jsonl", "--jobs", 2) == report


def test_the_corpus_gives_the_same_in_order_shuffled_with_two_jobs_and_on_a_cluster(cluster, tmp_path):
    if not (paths := sorted((SHARED / "corpus/clients").glob("*.jsonl"))):
        pytest.skip("the outside recordings are not here")
    orders = {}
    for path in paths:
        records = lines(path)
        order = orders[path.name] = random.Random(path.name).sample(range(len(records)), len(records))
        write_lines(tmp_path / path.name, [records[at] for at in order])

    def outcome(report, index=lambda name, own: own):
        verdicts = {os.path.basename(each["source"]): each["verdict"] for each in report["sources"]}
        rows = [(os.path.basename(each["source"]), each) for each in report["requests"]]
        return verdicts, {(name, index(name, each["index"])): each["failing"] for name, each in rows}

    expected = outcome(audit(*paths, "--jobs", 1))
    for options in (("--jobs", 1), ("--jobs", 2), ("--scheduler", cluster.scheduler_address)):
        assert outcome(audit(tmp_path, *options), lambda name, own: orders[name][own - 1] + 1) == expected


@pytest.mark.parametrize("files_done", [10, FILES], ids=["in the first stage", "before the second"])
def test_also_when_a_worker_is_killed(cluster, tmp_path, monkeypatch, files_done):
    monkeypatch.setattr("prefixkeep.logs.join._BUNDLE_BYTES", 50_000)
    edits = scatter(traffic(), tmp_path)
    cluster.wait_for_workers(2)
    done, killed = [], []

    def kill_a_worker(size):
        done.append(size)
        if len(done) == files_done:
            busiest = max(cluster.scheduler.workers.values(), key=lambda worker: len(worker.has_what))
            killed.append(cluster.workers[busiest.name].pid)
            os.kill(killed[0], signal.SIGKILL)

    inputs = find_inputs([str(tmp_path)])
    report = audit_files(inputs, Settings(), progress=kill_a_worker, scheduler=cluster.scheduler_address)
    assert killed
    assert {
        (os.path.basename(row.source), row.index) for row in report.requests if row.failing
    } == edits.keys()
    assert as_dict(report) == as_dict(audit_files(inputs, Settings()))


def test_a_cluster_cuts_one_large_object(s3, cluster, tmp_path, finely):
    records = traffic()
    for record in records:  # so that a part's share of the work is more than one piece
        record["response"]["padding"] = "x" * 20_000
    write_lines(tmp_path / "a.jsonl", records)
    report = audit(upload(s3, tmp_path, "large") + "/a.jsonl", "--scheduler", cluster.scheduler_address)
    assert errors(report) == {("a.jsonl", at): r["edit"] for at, r in enumerate(records, 1) if r["edit"]}


def test_large_bodies_are_found_beside_a_log_in_s3(s3, cluster, tmp_path):
    (tmp_path / "10" / "data").mkdir(parents=True)
    records = []
    for number, call in enumerate(conversation("a", "tools-changed")):
        key = f"10/data/request-{number}_input.json.gz"
        (tmp_path / key).write_bytes(gzip.compress(json.dumps(call["request"]).encode()))
        record = {
            "schemaType": "ModelInvocationLog",
            "operation": "InvokeModel",
            "modelId": f"anthropic.{MODEL}",
        }
        record |= {"requestId": f"request-{number}", "output": {"outputBodyJson": call["response"]}}
        records.append(record | {"input": {"inputBodyS3Path": f"s3://logs/bedrock/{key}"}})
    write_lines(tmp_path / "10" / "batch.json", records)
    url = upload(s3, tmp_path, "bedrock")
    for arguments in ([url, "--scheduler", cluster.scheduler_address], [f"{url}/10/batch.json"]):
        report = audit(*arguments)
        assert (errors(report), report["totals"]["requests"]) == ({("batch.json", 5): "tools-changed"}, 5)


@pytest.mark.parametrize("url", ["s3://logs/nothing", "s3://logs/shuffled/*.har", "s3://none/a", "other://a"])
def test_a_url_with_nothing_behind_it_is_no_pass(bucket, url):
    report = audit(url, f"{bucket[0]}/00.jsonl")
    assert [problem["source"] for problem in report["problems"]] == [url]


@pytest.mark.parametrize("name", ["00.jsonl", "missing.jsonl"])
@pytest.mark.parametrize("form", ["http://me:{secret}@{place}", "http://{place}?token={secret}"])
def test_no_credential_of_a_url_is_shown(bucket, s3, cluster, form, name):
    place = f"{s3.meta.endpoint_url.removeprefix('http://')}/logs/shuffled/{name}"
    url = form.format(secret=SECRET, place=place)
    result = command("audit", "--format", "json", "--scheduler", cluster.scheduler_address, url)
    assert f'"http://{place}"' in result.stdout
    assert SECRET not in result.stdout + result.stderr + str(cluster.get_logs())


def test_urls_that_differ_only_in_their_query_are_both_read(bucket, s3):
    url = f"{s3.meta.endpoint_url}/logs/shuffled/00.jsonl"
    report = audit(f"{url}?day=1", f"{url}?day=2")
    assert [source["source"] for source in report["sources"]] == [url, f"{url} (2)"]
    assert report["totals"]["requests"] == 12


@pytest.mark.parametrize("inner", ["", "*.jsonl", "day", "day/", "**/*.jsonl"])
def test_a_chain_of_urls(s3, tmp_path, inner):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number, record in enumerate(conversation("a", "tools-changed")):
            archive.writestr(f"{'' if inner == '*.jsonl' else 'day/'}{number}.jsonl", json.dumps(record))
    report = audit(f"zip://{inner}::{upload(s3, tmp_path, f'zipped/{tmp_path.name}')}/a.zip")
    assert (rules(report), report["totals"]["requests"], report["problems"]) == (["tools-changed"], 5, [])


@pytest.mark.parametrize(
    ("module", "arguments"),
    [("distributed", ["--scheduler", "tcp://127.0.0.1:1", __file__]), ("fsspec.core", ["s3://logs/a"])],
)
def test_a_missing_extra_is_named(monkeypatch, module, arguments):
    monkeypatch.setitem(sys.modules, module, None)
    result = cli("audit", *arguments)
    assert result.exit_code == 2
    assert "pip install '.[cluster]'" in result.output


def test_a_worker_whose_memory_stays_full_does_not_hang_the_audit(tmp_path, monkeypatch):
    monkeypatch.setattr("prefixkeep.logs.cluster._STALLED_SECONDS", 2)
    path = write_lines(tmp_path / "a.jsonl", conversation("a"))
    with (
        dask.config.set({"distributed.worker.memory.terminate": False}),
        local_cluster(tmp_path, n_workers=1, memory_limit="10MB") as full,
    ):
        eventually(lambda: [each.status.name for each in full.scheduler.workers.values()] == ["paused"])
        result = cli("audit", "--scheduler", full.scheduler_address, path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "raise the workers' --memory-limit" in result.stderr


def test_a_scheduler_that_is_not_there(free_port):
    environment = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
    result = command("audit", "--scheduler", f"tcp://127.0.0.1:{free_port()}", __file__, env=environment)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("Error: cannot reach a Dask scheduler at tcp://127.0.0.1:")
