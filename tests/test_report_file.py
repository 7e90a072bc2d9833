"""`--output` destroys nothing that the user has, and lays no conversation open."""

import json
import os
import resource
import shutil
import stat
import subprocess

import pytest
from helpers import PREFIXKEEP, Chat, cli, command

from prefixkeep.report import FORMATS


@pytest.fixture
def capture(emulator, tmp_path, monkeypatch):
    chat = Chat(emulator)
    chat.turn("Plan a day.")
    chat.messages.append({"role": "user", "content": "More."})
    chat.refusal(system="A private prompt.")
    monkeypatch.chdir(tmp_path)
    os.mkdir("logs")
    shutil.copy(emulator.record, "logs/a.jsonl")
    return tmp_path / "logs/a.jsonl"


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(
    "arguments",
    [
        "audit logs/a.jsonl -o logs/a.jsonl",
        "audit logs -o logs/a.jsonl",
        "audit logs -o link",
        "audit logs -o hard-link",
        "audit logs -o logs/damaged.jsonl",
        "audit logs --models models.toml -o models.toml",
        "run --record logs/a.jsonl -o hard-link true",
        "run --record new.jsonl -o logs/../new.jsonl true",
        "run --script script.json -o script.json true",
        "run --script script.json --record script.json true",
        "probe --url http://127.0.0.1:{port} --replay link -o hard-link",
    ],
)
def test_no_input_or_recording_is_overwritten(capture, tmp_path, free_port, arguments):
    os.symlink(capture, "link")
    os.link(capture, "hard-link")
    (tmp_path / "logs/damaged.jsonl").write_bytes(capture.read_bytes()[:200])
    (tmp_path / "script.json").write_text("[]")
    (tmp_path / "models.toml").write_text("[models]")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    result = cli(*arguments.format(port=free_port()).split())
    assert (result.exit_code, "would overwrite" in result.stderr) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_nor_is_a_capture_on_standard_input(capture):
    before = capture.read_text()
    with capture.open() as file:
        assert command("audit", "-", "-o", capture, stdin=file).returncode == 2
    assert command("audit", "-", "-o", capture, input=before).returncode == 2
    assert capture.read_text() == before


@pytest.mark.parametrize("name", FORMATS)
def test_an_earlier_report_in_the_audited_folder_is_replaced(capture, name):
    first, second = (cli("audit", "logs", "--format", name, "-o", f"logs/report.{name}") for _ in range(2))
    assert (first.exit_code, second.exit_code, second.stdout) == (1, 1, first.stdout)


def test_a_report_that_quotes_the_conversation_is_private(capture, tmp_path):
    (tmp_path / "old").write_text("An earlier report.")
    os.chmod("old", 0o644)
    os.symlink("old", "link")
    cli("audit", capture, "--no-content", "-o", "old")
    assert mode("old") == 0o644
    for name in ("new", "link"):
        cli("audit", capture, "-o", name)
        assert (mode(name), "A private prompt." in (tmp_path / name).read_text()) == (0o600, True)
    assert os.path.islink("link")


@pytest.mark.parametrize("folder_mode", [0o700, 0o500], ids=["replaced", "written in place"])
def test_a_failed_write_keeps_the_old_report_and_prints_the_new(capture, tmp_path, folder_mode):
    old = tmp_path / "out/report"
    old.parent.mkdir()
    old.write_text("An earlier report.")
    old.parent.chmod(folder_mode)
    result = command(
        "audit", capture, "-o", old, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
    )
    assert (result.returncode, result.stderr) == (2, f"Error: {old}: File too large\n")
    assert "error[system-changed]" in result.stdout
    assert (old.read_text(), os.listdir(old.parent)) == ("An earlier report.", ["report"])
    assert cli("audit", capture, "-o", old).stdout == old.read_text()


def test_pipes_and_descriptors_are_written_to_and_not_replaced(capture, tmp_path):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        cli("audit", capture, "--format", "json", "-o", "pipe")
        assert json.load(pipe)["verdict"] == "fail"
    with open("log", "w") as log:
        print("Earlier.", file=log, flush=True)
        subprocess.call([*PREFIXKEEP, "audit", capture, "--format", "junit", "-o", "/dev/stdout"], stdout=log)
    text = (tmp_path / "log").read_text()
    assert (text.startswith("Earlier.\n<?xml"), "</testsuites>\nerror[" in text) == (True, True)


@pytest.mark.parametrize("option", ["--output", "--record"])
@pytest.mark.parametrize("words", [["python", "{}"], ["sh", "-c", "python {} -v"], ["agent", "--plan={}"]])
def test_the_program_is_not_overwritten(tmp_path, option, words):
    (program := tmp_path / "agent.py").write_text("print()")
    result = cli("run", option, program, "--", *(word.format(program) for word in words))
    assert (result.exit_code, program.read_text()) == (2, "print()")
    assert "the file of the program" in result.stderr
