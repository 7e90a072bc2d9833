"""Exit codes 0 and 1 are verdicts. Whatever else goes wrong gets one line, and another code."""

import os
import shlex
import signal
import socket
import subprocess

import psutil
import pytest
from helpers import PREFIXKEEP, Chat, cli, command, eventually


@pytest.fixture
def capture(emulator):
    Chat(emulator).turn("Plan a day.")
    return emulator.record


@pytest.mark.parametrize(
    ("error", "words"), [(MemoryError(), "out of memory"), (KeyError("private"), "itself (KeyError)")]
)
def test_a_fault_of_our_own(monkeypatch, capture, error, words):
    def fail(*_):
        raise error

    monkeypatch.setattr("prefixkeep.cli.conclusion.show", fail)
    result = cli("audit", capture)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, words in line, "private" in line) == (2, True, False)


@pytest.mark.parametrize("output", [">/dev/full", ">&-", ""], ids=["full", "closed", "no reader"])
@pytest.mark.parametrize("arguments", ["audit {}", "audit --format json {}", "run true", "explain"])
def test_a_standard_output_that_takes_nothing(capture, arguments, output):
    reader, writer = os.pipe()
    os.close(reader)
    line = f"{shlex.join(PREFIXKEEP)} {arguments.format(capture)} {output}"
    result = subprocess.run(["sh", "-c", line], stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    [message] = result.stderr.splitlines()
    assert (result.returncode, message.startswith("Error: standard output")) == (2, True)


def test_when_not_even_the_message_can_be_shown(capture):
    with open("/dev/full", "w") as full:
        assert subprocess.call([*PREFIXKEEP, "audit", capture], stdout=full, stderr=full) == 2


@pytest.fixture
def start_audit(cleanup):
    def start(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*PREFIXKEEP, "audit", *arguments], start_new_session=True, **pipes)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_audit(start_audit, capture, number):
    process = start_audit("-")
    process.stdin.write(capture.read_bytes() * 100)  # more than a pipe holds, so the audit has begun
    process.stdin.flush()
    process.send_signal(number)
    message = f"Error: {number.name} stopped the work, so there is no verdict\n"
    assert (*process.communicate(timeout=60), process.returncode) == (b"", message.encode(), 3)


@pytest.fixture
def busy_audit(start_audit, capture, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_bytes(capture.read_bytes() * 2000)
    process = start_audit("--jobs", "2", tmp_path)

    def workers():
        children = psutil.Process(process.pid).children()
        found = [child for child in children if "--multiprocessing-fork" in child.cmdline()]
        return len(found) == 2 and all(child.cpu_times().user > 0.05 for child in found) and found

    return process, eventually(workers)


def test_a_killed_worker(busy_audit):
    process, workers = busy_audit
    workers[0].kill()
    [line] = process.communicate(timeout=60)[1].splitlines()
    assert (process.returncode, b"a job was killed" in line) == (2, True)


def test_ctrl_c_reaches_the_workers_too(busy_audit):
    process, workers = busy_audit
    os.killpg(process.pid, signal.SIGINT)
    [line] = process.communicate(timeout=60)[1].splitlines()
    assert (process.returncode, b"SIGINT stopped" in line) == (3, True)
    assert not any(worker.is_running() for worker in workers)


def test_a_recording_that_was_left_alone_is_named(capture, tmp_path):
    older = tmp_path / "older.jsonl"
    older.write_bytes(capture.read_bytes())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        upstream = ("--upstream", f"http://127.0.0.1:{port}")
        for name, *rest in (("run", "typo"), ("run", *upstream, "typo"), ("serve", "--port", port)):
            result = command(name, "--record", older, *rest)
            assert (result.returncode, "prefixkeep: nothing was recorded" in result.stderr) == (2, True)
        assert command("proxy", *upstream, "--port", port, "--record", tmp_path / "new.jsonl").returncode == 2
    assert (older.read_bytes(), os.listdir(tmp_path)) == (capture.read_bytes(), ["older.jsonl"])
