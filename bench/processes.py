"""Installing, starting and measuring the processes that the benchmarks compare. All listen on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent
PEERS = HERE.parent / ".bench"
PREFIXKEEP = os.environ.get("BENCH_PROGRAM") or str(Path(sys.executable).with_name("prefixkeep"))
EMULATOR = [PREFIXKEEP, "serve", "--port", "{port}", "--tool-rounds", "99999", "--call", "*"]
_START_SECONDS = 60
_ADDRESS = ["--host", "127.0.0.1", "--port", "{port}"]
# A small parent, because a child's peak memory starts from that of the process that forked it.
_MEASURE = (
    "import os, resource, sys, time; start = time.perf_counter(); code = os.spawnv(os.P_WAIT, "
    "sys.argv[1], sys.argv[1:]);"
    "r = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print([code, time.perf_counter() - start, r.ru_utime + r.ru_stime, r.ru_maxrss / 1024], file=sys.stderr)"
)


class Unavailable(Exception):
    """A tool to compare with cannot be installed or started here."""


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
        deadline = time.monotonic() + _START_SECONDS
        while not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"{command[0]} did not start")
            time.sleep(0.05)
        process.url = f"http://127.0.0.1:{port}"
        yield process
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cpu_seconds(process):
    """Linux has an exact clock for each process, where `times()` goes by ticks. This is its number."""
    return time.clock_gettime(~process.pid << 3 | 2)


def _output(*command):
    """A name on the path may be a version manager's shim that does not run, so only running it tells."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except OSError as error:
        raise Unavailable(f"{command[0]} does not run: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        reason = next(iter(error.stderr.strip().splitlines()), f"exit code {error.returncode}")
        raise Unavailable(f"{command[0]} failed: {reason}") from None


def _python_peer(name, requirement, program, option, pythons):
    """Installs it with the first of `pythons` that can, unless it is there and still runs."""
    folder = PEERS / name
    with suppress(Unavailable):
        _output(folder / "bin" / program, option)
        return folder / "bin" / program
    for python in pythons:
        try:
            _output(python, "-m", "venv", "--clear", folder)
            _output(folder / "bin/pip", "install", "--quiet", requirement)
            _output(folder / "bin" / program, option)
            return folder / "bin" / program
        except Unavailable as error:
            reason = error
    raise reason


def aimock():
    folder = PEERS / "aimock"
    program = folder / "node_modules/.bin/llmock"
    if not program.exists():
        quiet = ["--no-audit", "--no-fund", "--no-package-lock", "--no-update-notifier"]
        _output("npm", "install", *quiet, "--prefix", folder, "@copilotkit/aimock@1.44.0")
    fixtures = folder / "fixtures.json"
    fixtures.write_text(json.dumps({"fixtures": [{"match": {}, "response": {"content": "Done."}}]}))
    return [program, *_ADDRESS, "--fixtures", fixtures, "--log-level", "silent"]


def llmock():
    program = _python_peer("llmock", "llmock==0.2.2", "llmock", "--help", [sys.executable])
    return [program, "serve", *_ADDRESS, "--log-level", "error"]


def earlier_release():
    """The last commit of 0.2.0, which ran the passes of `--explore` one after the other."""
    source = f"git+{HERE.parent.resolve().as_uri()}@0302184"
    return _python_peer("prefixkeep-0.2.0", source, "prefixkeep", "--version", [sys.executable])


def mitmproxy():
    """Its version, and its command without the mode. On Python 3.11, pip takes version 11."""
    chosen = os.environ.get("MITMPROXY_PYTHON")
    pythons = [chosen] if chosen else ["python3.13", "python3.12", sys.executable]
    program = _python_peer("mitmproxy", "mitmproxy<12.4", "mitmdump", "--version", pythons)
    version = _output(program, "--version").split()[1]
    settings = ["--set", "stream_large_bodies=1", "--set", f"confdir={PEERS / 'mitmproxy/settings'}"]
    return version, [program, "--quiet", "--listen-host", "127.0.0.1", "--listen-port", "{port}", *settings]
