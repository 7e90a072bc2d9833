"""How `prefixkeep run` ends: always with a report, with nothing left running, and with the terminal whole."""

import json
import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import PREFIXKEEP, ROOT, command, eventually

SOUND_AGENT = shlex.join([sys.executable, str(ROOT / "src/prefixkeep/cli/demo_agent.py"), "--fixed"]) + " >&2"
EDITING_AGENT = SOUND_AGENT.replace(" --fixed", "")
# Each prints its process id.
OFFSPRING = """
sleep 300 & echo $!
(sleep 300 & echo $!)
(env -i setsid sh -c 'trap "" TERM; echo $$; exec sleep 300' &)
"""


@pytest.fixture
def start(cleanup):
    def start(script, *options, before=""):
        arguments = shlex.join([*PREFIXKEEP, "run", *options, "--", "sh", "-c", script])
        process = subprocess.Popen(
            ["sh", "-c", f"{before}\nexec {arguments}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start


@pytest.fixture
def announced(cleanup):
    def kill(process):
        with suppress(psutil.Error):
            process.kill()

    def read(process):
        # A confined process has other ids, so the one that it prints is looked up among our own offspring.
        number, offspring = process.stdout.readline().strip(), psutil.Process(process.pid).children(True)
        [found] = [each for each in offspring if own_id(each) == number]
        cleanup.callback(kill, found)
        return found

    return read


def own_id(process):
    if sys.platform != "linux":
        return str(process.pid)
    with suppress(OSError):
        return Path(f"/proc/{process.pid}/status").read_text().split("NSpid:")[1].split("\n")[0].split()[-1]


def running(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT])
def test_a_program_that_is_stopped_and_exits_cleanly_does_not_pass(start, number):
    process = start(f"trap 'exit 0' TERM INT QUIT; {SOUND_AGENT}; echo; read line")
    process.stdout.readline()
    process.send_signal(number)
    assert f"{number.name} stopped the run" in process.stdout.read()
    assert process.wait() == 3


def test_a_hail_of_signals_loses_no_report_although_the_program_ignores_them(start, tmp_path):
    process = start("trap '' TERM; echo; read line", "--format", "json", "-o", str(tmp_path / "report.json"))
    process.stdout.readline()
    eventually(lambda: process.terminate() or process.poll() is not None)
    assert (process.returncode, "INCONCLUSIVE" in process.stdout.read()) == (3, True)
    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == "inconclusive"


@pytest.mark.parametrize("options", [[], ["--unconfined"]])
def test_one_signal_ends_all_that_the_program_started(start, announced, options):
    process = start(f"{OFFSPRING}\ntrap '' TERM; echo $$; read line", *options)
    started = [announced(process) for _ in range(4)]
    process.terminate()
    assert (process.wait(60), list(filter(running, started))) == (3, [])


def test_what_is_left_after_a_normal_exit_is_ended_and_the_run_passes(start, announced):
    process = start(f"{OFFSPRING}\nread line; {SOUND_AGENT}")
    started = [announced(process) for _ in range(3)]
    process.stdin.close()
    assert (process.wait(60), list(filter(running, started))) == (0, [])


def test_the_callers_own_processes_are_left_alone(start, announced):
    process = start("(setsid sleep 300 & echo $!); read line", "--unconfined", before="sleep 300 & echo $!")
    callers, programs = announced(process), announced(process)
    process.terminate()
    assert (process.wait(60), running(callers), running(programs)) == (3, True, False)


def test_an_agent_that_is_left_at_work_in_the_background_does_not_pass():
    code = (
        "import os, socket, subprocess; port = os.environ['ANTHROPIC_BASE_URL'].split(':')[2]; "
        "subprocess.Popen(['sleep', '300'], stdin=socket.create_connection(('127.0.0.1', port)))"
    )
    result = command("run", "--", "sh", "-c", f"{SOUND_AGENT}; {shlex.join([sys.executable, '-c', code])}")
    assert (result.returncode, "the program ended while sleep" in result.stdout) == (3, True)
    assert "ended what the program left running: sleep" in result.stderr


def test_an_agent_in_the_background_is_waited_for_while_it_loads_and_talks():
    loading = "import time\nwhile time.process_time() < 1.5: pass"
    late = f"{shlex.join([sys.executable, '-c', loading])}; {SOUND_AGENT}; sleep 1.5; {EDITING_AGENT}"
    assert command("run", "--", "sh", "-c", f"{SOUND_AGENT}; ({late}) &").returncode == 1


def test_an_agent_that_rests_in_the_background_without_a_connection_does_not_pass(tmp_path):
    script = f"mkfifo done; ({SOUND_AGENT}; echo > done; sleep 300; {EDITING_AGENT}) & read line < done"
    result = command("run", "--", "sh", "-c", script, cwd=tmp_path)
    assert (result.returncode, "which it started, was at work" in result.stdout) == (3, True)


def test_an_orphan_that_has_ended_is_gone_for_the_program_too():
    script = "orphan=$(sleep 0.1 >/dev/null & echo $!); while kill -0 $orphan; do sleep 0.05; done; exit 7"
    for options in ([], ["--unconfined"]):
        assert command("run", *options, "--", "sh", "-c", script).returncode == 4


def test_nohup_still_shields_the_run(start):
    process = start(f"echo; read line; {SOUND_AGENT}", before="trap '' HUP")
    process.stdout.readline()
    process.send_signal(signal.SIGHUP)
    process.stdin.close()
    assert process.wait(60) == 0


class Console:
    """`run` in the foreground of a terminal of its own."""

    def __init__(self, cleanup, code):
        self.keyboard, self.line = pty.openpty()
        login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
        arguments = [sys.executable, "-c", login, *PREFIXKEEP, "run", "--", sys.executable, "-c", code]
        self.process = subprocess.Popen(arguments, stdin=self.line)
        self.screen = ""
        for descriptor in (self.keyboard, self.line):
            cleanup.callback(os.close, descriptor)
        cleanup.callback(self.process.kill)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def wait_for(self, text):
        while text not in self.screen:
            assert select.select([self.keyboard], [], [], 60)[0], self.screen
            self.screen += os.read(self.keyboard, 9999).decode()


def test_the_program_reads_the_terminal_and_gets_one_ctrl_c(cleanup):
    code = """if True:
        import signal, time
        count = []
        signal.signal(signal.SIGINT, lambda *_: count.append(1))
        print("read", input("Name? ").upper(), open("/dev/tty").readline().upper())
        while not count:
            time.sleep(0.01)
        time.sleep(0.2)
        print("interrupts:", len(count))
    """
    console = Console(cleanup, code)
    console.wait_for("Name? ")
    console.type("one\ntwo\n")
    console.wait_for("read ONE TWO")
    console.type("\x03")
    console.wait_for("SIGINT stopped the run")
    assert ("interrupts: 1" in console.screen, console.process.wait(60)) == (True, 3)


def test_the_terminal_is_restored_after_a_program_that_took_it_over(cleanup):
    code = (
        "import os, signal, time, tty; signal.signal(signal.SIGTTOU, signal.SIG_IGN); os.setpgid(0, 0); "
        "os.tcsetpgrp(0, os.getpid()); tty.setraw(0); print('raw', flush=True); time.sleep(300)"
    )
    console = Console(cleanup, code)
    console.wait_for("raw")
    console.process.terminate()
    console.wait_for("SIGTERM stopped the run")
    assert termios.tcgetattr(console.line)[3] & termios.ECHO
