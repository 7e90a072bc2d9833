"""Installing, starting and measuring the processes that the benchmarks compare. All listen on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent
PEERS = HERE.parent / ".bench"
PREFIXKEEP = str(Path(sys.executable).with_name("prefixkeep"))
# A small parent, because a child's peak memory starts from that of the process that forked it.
_MEASURE = (
    "import os, resource, sys, time; start = time.perf_counter(); code = os.spawnv(os.P_WAIT, "
    "sys.argv[1], sys.argv[1:]);"
    "r = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print([code, time.perf_counter() - start, r.ru_utime + r.ru_stime, r.ru_maxrss / 1024], file=sys.stderr)"
)


class Usage(NamedTuple):
    exit_code: int
    seconds: float
    cpu: float
    megabytes: float


def measure(*command, expect=0):
    arguments = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    result = subprocess.run(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True
    )
    usage = Usage(*json.loads(result.stderr.splitlines()[-1]))
    if usage.exit_code != expect:
        raise RuntimeError(f"{command} exited with {usage.exit_code}: {result.stderr}")
    return usage


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def server(*command):
    """`{port}` in the command stands for a free port. The process gets a `url`."""
    port = free_port()
    process = psutil.Popen(
        [str(part).format(port=port) for part in command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        process.url = f"http://127.0.0.1:{port}"
        yield process
    finally:
        process.kill()
        process.wait()


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def _python_peer(name, requirement, python):
    if not (PEERS / name / "installed").exists():
        subprocess.run([python, "-m", "venv", PEERS / name], check=True)
        subprocess.run([PEERS / name / "bin/pip", "install", "--quiet", requirement], check=True)
        (PEERS / name / "installed").touch()
    return PEERS / name / "bin"


def aimock():
    program = PEERS / "aimock/node_modules/.bin/llmock"
    if not program.exists():
        quiet = ["--silent", "--no-audit", "--no-fund", "--no-package-lock", "--no-update-notifier"]
        subprocess.run(
            ["npm", "install", *quiet, "--prefix", PEERS / "aimock", "@copilotkit/aimock@1.44.0"], check=True
        )
    fixtures = PEERS / "aimock/fixtures.json"
    fixtures.write_text(json.dumps({"fixtures": [{"match": {}, "response": {"content": "Done."}}]}))
    return [
        program,
        "--host",
        "127.0.0.1",
        "--port",
        "{port}",
        "--fixtures",
        fixtures,
        "--log-level",
        "silent",
    ]


def llmock():
    program = _python_peer("llmock", "llmock==0.2.2", sys.executable) / "llmock"
    return [program, "serve", "--host", "127.0.0.1", "--port", "{port}", "--log-level", "error"]


def mitmproxy():
    """Its version, and its command without the mode. On Python 3.11, pip takes version 11."""
    newer = filter(None, (shutil.which(f"python3.{minor}") for minor in (13, 12)))
    python = os.environ.get("MITMPROXY_PYTHON") or next(newer, sys.executable)
    program = _python_peer("mitmproxy", "mitmproxy<12.4", python) / "mitmdump"
    version = subprocess.check_output([program, "--version"], text=True).split()[1]
    settings = ["--set", "stream_large_bodies=1", "--set", f"confdir={PEERS / 'mitmproxy/settings'}"]
    return version, [program, "--quiet", "--listen-host", "127.0.0.1", "--listen-port", "{port}", *settings]
