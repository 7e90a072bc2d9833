"""`prefixkeep run` on real frameworks, and as a process."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
from helpers import PREFIXKEEP, ROOT, Chat, audit, cli, command, rules


@pytest.fixture
def run(tmp_path):
    def run(agent, *arguments, options=()):
        output = tmp_path / "report.json"
        program = [sys.executable, ROOT / f"tests/agents/with_{agent}.py", *arguments]
        result = command("run", "--format", "json", "--output", output, *options, "--", *program)
        return result, json.loads(output.read_text())

    return run


@pytest.mark.parametrize(
    ("agent", "mode"),
    [("sdk", mode) for mode in ("plain", "stream", "dump", "runner")]
    + [("pydantic_ai", "static"), ("pydantic_ai", "typed"), ("langchain", "plain")],
)
def test_sound_agents_run_their_tools_and_pass(run, agent, mode):
    result, report = run(agent, mode)
    assert (result.returncode, report["findings"]) == (0, []), result.stderr
    assert result.stdout.count("tool ran") == 4


def test_dynamic_instructions_fail_although_the_agent_exits_0(run):
    result, report = run("pydantic_ai", "dynamic")
    assert (result.returncode, report["program_exit"]) == (1, 0)
    assert (rules(report), rules(report, "warning")) == (["system-changed"], ["error-hidden"])


@pytest.mark.parametrize(("options", "program_exit"), [((), 1), (("--keep-going",), 0)])
def test_summarization_middleware(run, tmp_path, options, program_exit):
    capture = tmp_path / "capture.jsonl.zst"
    result, report = run("langchain", "summarize", options=[*options, "--record", capture])
    assert (result.returncode, report["program_exit"], rules(report)) == (
        1,
        program_exit,
        ["history-summarized"],
    )
    assert rules(audit(capture)) == ["history-summarized"]


def test_skipping_empty_thinking_is_inconclusive_and_fails_when_strict(run):
    result, report = run("sdk", "skip-empty")
    assert (result.returncode, report["verdict"], rules(report, "warning")) == (
        3,
        "inconclusive",
        ["thinking-lost"],
    )
    assert "no thinking block was sent back" in result.stdout
    assert run("sdk", "skip-empty", options=["--strict"])[0].returncode == 1


def test_a_conversation_saved_in_one_run_is_checked_in_the_next(run, tmp_path):
    saved = tmp_path / "saved.json"
    assert [
        run("sdk", "resume", saved, "2020-01-01", options=["--seed", 1, "--writable", tmp_path])[0].returncode
        for _ in range(2)
    ] == [0, 0]
    result, report = run("sdk", "resume", saved, "2020-01-02")
    assert (result.returncode, rules(report)) == (1, ["system-changed"])


def python(code, *options, **more):
    return command("run", *options, "--", sys.executable, "-c", code, **more)


def test_exit_codes_without_traffic():
    idle = python("pass")
    assert idle.returncode == 3
    assert "try: no request arrived" in idle.stdout
    assert python("raise SystemExit(7)").returncode == 4
    missing = command("run", "--", "no-such-program")
    assert (missing.returncode, missing.stderr) == (2, "Error: no-such-program: No such file or directory\n")
    assert command("run").returncode == 2


def test_input_and_output_pass_through_and_keys_do_not():
    code = (
        "import os, sys; print(input(), [v for v in os.environ.values() if 'REAL' in v]); print('aside', "
        "file=sys.stderr)"
    )
    secrets = {"ANTHROPIC_API_KEY": "REAL", "ANTHROPIC_AUTH_TOKEN": "REAL", "ANTHROPIC_API_BASE": "REAL"}
    result = python(code, input="typed\n", env=os.environ | secrets)
    assert (result.stdout.splitlines()[0], result.stderr) == ("typed []", "aside\n")
    assert json.loads(python("print('noise')", "--format", "json").stdout)["verdict"] == "inconclusive"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_reach_the_program_and_the_report_still_comes(number):
    code = (
        f"import signal, sys, time; signal.signal({int(number)}, lambda *_: sys.exit(42)); "
        "print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen(
        [*PREFIXKEEP, "run", sys.executable, "-c", code],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert "exited with status 42" in process.stdout.read()
    assert process.returncode == 3


def test_no_credential_of_any_client_reaches_the_program():
    names = """ANTHROPIC_IDENTITY_TOKEN ANTHROPIC_IDENTITY_TOKEN_FILE ANTHROPIC_CONFIG_DIR
        ANTHROPIC_WORK_SECRET ANTHROPIC_API_KEY_2
        ANTHROPIC_ENVIRONMENT_KEY ANTHROPIC_WEBHOOK_SIGNING_KEY ANTHROPIC_FOUNDRY_AUTH_TOKEN
        CLAUDE_CODE_OAUTH_TOKEN AWS_CONTAINER_AUTHORIZATION_TOKEN AWS_CREDENTIAL_FILE BOTO_CONFIG"""
    given = dict.fromkeys(names.split(), "REAL") | {
        "ANTHROPIC_CUSTOM_HEADERS": "X-Api-Key: REAL\nAnthropic-Beta: some-beta\nx-team-pass: REAL",
        "ANTHROPIC_MAX_TOKENS": "9",
    }
    result = python("import json, os; print(json.dumps(dict(os.environ)))", env=os.environ | given)
    seen = json.loads(result.stdout.splitlines()[0])
    assert [name for name, value in seen.items() if "REAL" in value] == []
    assert seen["ANTHROPIC_CUSTOM_HEADERS"] == "Anthropic-Beta: some-beta"
    assert seen["ANTHROPIC_MAX_TOKENS"] == "9"


def test_no_aws_setting_undoes_the_redirection():
    switches = ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT")
    given = dict.fromkeys(switches, "true") | {"AWS_REGION": "", "AWS_DEFAULT_REGION": "eu-west-1"}
    code = (  # sends nothing, so that a failure here cannot reach AWS
        "import boto3, os; client = boto3.client('bedrock-runtime'); "
        "print(client.meta.endpoint_url == os.environ['ANTHROPIC_BASE_URL'], os.environ['AWS_REGION'], "
        f"set(os.environ) & set({switches}))"
    )
    assert python(code, env=os.environ | given).stdout.splitlines()[0] == "True eu-west-1 set()"


@pytest.mark.parametrize("value", ["nan", "-1", "100.5", "inf", "some"])
@pytest.mark.parametrize("name", ["run", "audit", "proxy"])
def test_allow_unchecked_is_a_percentage(name, value):
    result = cli(name, f"--allow-unchecked={value}")
    assert (result.exit_code, "Invalid value for '--allow-unchecked'" in result.stderr) == (2, True)


def test_colour_only_on_a_terminal():
    assert "\x1b[" not in python("pass").stdout
    primary, secondary = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    subprocess.run(
        [*PREFIXKEEP, "run", sys.executable, "-c", "pass"], stdout=secondary, env=environment, check=False
    )
    assert b"\x1b[" in os.read(primary, 9999)


def test_explain():
    assert len(cli("explain").stdout.splitlines()) == 26
    assert "compact-2026-09-04" in cli("explain", "history-summarized").stdout
    wrong = cli("explain", "system-change")
    assert (wrong.exit_code, "Did you mean 'system-changed'?" in wrong.stderr) == (2, True)


def test_the_demo_works_from_a_wheel_and_from_git_without_the_sdk(tmp_path):
    def check(*arguments):
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    pip = [sys.executable, "-m", "pip"]
    check(*pip, "wheel", "--no-deps", ROOT)
    check(sys.executable, "-m", "venv", "--without-pip", "env")
    from_git = [["--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}"]] * (ROOT / ".git").exists()
    for target in [list(tmp_path.glob("*.whl")), *from_git]:
        check(
            *pip,
            "--python",
            "env/bin/python",
            "install",
            "--no-compile",
            "-c",
            ROOT / "constraints.txt",
            *target,
        )
        assert not list(tmp_path.glob("env/lib/*/site-packages/anthropic"))
        output = check("env/bin/prefixkeep", "demo")
        assert output.index("error[system-changed]") < output.index("FAIL") < output.index("PASS")


def test_a_long_audit_shows_its_progress_on_a_terminal(emulator, tmp_path):
    Chat(emulator, system="Long. " * 50_000).turn("Plan a day.")
    (capture := tmp_path / "long.jsonl").write_bytes(emulator.record.read_bytes() * 7)
    primary, secondary = pty.openpty()
    subprocess.run([*PREFIXKEEP, "audit", capture], stderr=secondary, stdout=subprocess.DEVNULL, check=True)
    assert b"Auditing" in os.read(primary, 9999)
    assert command("audit", capture).stderr == ""
