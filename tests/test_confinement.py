"""A confined program changes nothing outside, and reaches only the emulator."""

import json
import os
import select
import shutil
import socket
import subprocess
import sys

import pytest
from helpers import PREFIXKEEP, ROOT, command, rules
from prerequisites import ONLY_LOOPBACK, need_confinement, need_namespaces

AGENT = [sys.executable, "-S", ROOT / "tests/agents/with_a_late_edit.py"]


@pytest.fixture
def run(tmp_path):
    need_confinement()
    for name in ("home", "project"):
        (tmp_path / name).mkdir()

    def run(*arguments, before=(), **variables):
        result = subprocess.run(
            [*before, *PREFIXKEEP, "run", "--format", "json", *map(str, arguments)],
            cwd=tmp_path / "project",
            env=os.environ | {"HOME": str(tmp_path / "home")} | variables,
            input="Go.\n",
            capture_output=True,
            text=True,
            check=False,
        )
        return json.loads(result.stdout) | {"output": result.stderr}

    return run


@pytest.fixture
def listener(cleanup):
    return cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def python(code):
    return ["--", sys.executable, "-S", "-c", code]


def test_a_tool_that_writes_deletes_and_connects_has_no_effect_outside(run, tmp_path, listener, cleanup):
    (tmp_path / "project/precious.txt").write_text("mine")
    local = cleanup.enter_context(socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX))
    agent = [
        "--",
        sys.executable,
        ROOT / "tests/agents/tidying.py",
        listener.getsockname()[1],
        tmp_path / "s",
    ]
    report = run(*agent)
    assert (report["exit_code"], report["coverage"]["confined"]) == (0, True)
    assert report["output"].split() == ["wrote", "deleted", "saved"]
    assert files(tmp_path) == {"project/precious.txt": "mine"}
    assert (was_reached(listener), was_reached(local)) == (False, False)

    assert run("--unconfined", *agent)["coverage"]["tools_not_called"] == ["tidy_up"]
    run("--call", "tidy_up", *agent, PREFIXKEEP_UNCONFINED="1")
    assert sorted(files(tmp_path)) == ["home/chat.json", "project/new.txt"]
    assert (was_reached(listener), was_reached(local)) == (True, True)


def test_each_way_out_opens_only_what_it_names_and_ends_the_calling_of_every_tool(run, tmp_path, listener):
    port = listener.getsockname()[1]
    agent = ["--", sys.executable, ROOT / "tests/agents/tidying.py", port, tmp_path / "none"]
    ways_out = ["--writable", tmp_path / "home", "--allow", f"localhost:{port}"]
    for way_out in (ways_out[:2], ways_out[2:]):
        assert "tidy_up" in run(*way_out, *agent)["coverage"]["tools_left_alone"]
    run(*ways_out, "--call", "tidy_up", *agent)
    assert (list(files(tmp_path)), was_reached(listener)) == (["home/chat.json"], True)


def test_the_rest_is_read_only_and_other_processes_are_out_of_sight(run):
    ours = f"/proc/{os.getpid()}/fd/0"
    code = f"import os; print(os.access('/usr', os.W_OK), os.path.exists({ours!r}), os.openpty())"
    assert run(*python(code))["output"].startswith("False False (")


def test_the_programs_own_servers_work(run):
    code = (
        "import socket; server = socket.create_server(('127.0.0.1', 0)); "
        "socket.create_connection(('localhost', server.getsockname()[1])); print('connected')"
    )
    assert run(*python(code))["output"] == "connected\n"


def test_refused_hosts_are_reported_with_the_option_that_fits(run, listener):
    need_namespaces()
    code = """if True:
        import contextlib, socket, urllib.request
        with contextlib.suppress(OSError):
            urllib.request.urlopen("https://wiki.example.test")
        socket.create_connection(("db.example.test", 5432))
    """
    report = run(*python(code), before=ONLY_LOOPBACK)
    assert report["coverage"]["hosts_refused"] == ["db.example.test", "wiki.example.test:443"]
    assert "--allow db.example.test:PORT" in report["hints"][1]
    report = run(*python(f"import socket; socket.create_connection({listener.getsockname()})"))
    assert "--allow localhost:PORT" in report["hints"][-1]


def test_an_intercepted_host_answers_a_client_that_knows_no_proxy(run):
    need_namespaces()
    agent = [sys.executable, ROOT / "tests/agents/fixed_url.py", "urllib", "https://api.example.test", "edit"]
    bare = ["env", "-u", "HTTPS_PROXY", "-u", "https_proxy"]
    report = run("--intercept", "api.example.test", "--", *bare, *agent, before=ONLY_LOOPBACK)
    assert rules(report) == ["system-changed"]


def test_a_mount_in_the_project_is_never_hidden(run, tmp_path):
    need_namespaces()
    (tmp_path / "project/volume").mkdir()
    mounting = 'mount -t tmpfs none volume && echo kept > volume/a && "$@"; cat volume/a >&2'
    before = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounting, "sh"]
    report = run("--", "sh", "-c", "cat volume/a && echo lost > volume/a", before=before)
    assert (report["output"].split(), report["coverage"]["confined"]) == (["kept", "kept"], True)


@pytest.mark.parametrize(
    ("script", "why"),
    [(None, "is not installed"), ("echo 'bwrap: Unknown option --overlay-src' >&2; exit 1", "is older than")],
)
def test_without_bubblewrap_a_run_goes_on_and_says_so_but_explore_has_to_be_told(tmp_path, script, why):
    if script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bwrap").chmod(0o755)

    def run(*options, program=AGENT, **variables):
        environment = {"PATH": str(tmp_path)} | variables
        return command("run", *options, "--", *program, env=environment, input="Go.\n", cwd=tmp_path)

    plain, refused = run(), run("--explore")
    assert (plain.returncode, "confined: no (" in plain.stdout, why in plain.stdout) == (0, True, True)
    assert "--call delete_booking" in plain.stdout
    assert (refused.returncode, "add --unconfined" in refused.stderr) == (2, True)
    assert run("--explore", program=[shutil.which("true")], CI="true").returncode == 3
