"""Audits a large log with one job, two jobs and a local cluster, and prints what each took.

python bench/fleet.py [--files 50] [--shape 4400 12 200 2000]
"""

import argparse
import hashlib
import random
import re
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from workloads import Fleet

_OPENING = re.compile(rb'("messages":\[\{"role":"user","content":\[\{"type":"text","text":")(?:[^"\\]|\\.)*')


class Scatter:
    """Writes each line to one of many files, as instances behind a load balancer do."""

    def __init__(self, files, options):
        self._files, self._options, self._random = files, options, random.Random(0)

    def write(self, line):
        if self._options.same_opening:
            line = _OPENING.sub(rb"\1Hello.", line, 1)
        if self._options.requests_only:
            line = line[len(b'{"request":') : line.rindex(b',"response":')] + b"\n"
        self._random.choice(self._files).write(line)


def measure(label, logs, scratch, arguments, workers=()):
    """Memory is the highest resident size that any process was seen to have."""
    command = [sys.executable, "-m", "prefixkeep", "audit", "--format", "json", *arguments, str(logs)]
    before = {worker: sum(worker.cpu_times()[:2]) for worker in workers}
    cpu, peak, disk, started = {}, {}, 0, time.monotonic()
    with tempfile.TemporaryFile() as report:
        audit = psutil.Popen(
            command, stdout=report, env=psutil.Process().environ() | {"TMPDIR": str(scratch)}
        )
        while audit.poll() is None:
            with suppress(psutil.Error, OSError):
                for process in (audit, *audit.children(), *workers):
                    cpu[process] = sum(process.cpu_times()[:2]) - before.get(process, 0)
                    peak[process] = max(peak.get(process, 0), process.memory_info().rss)
                disk = max(disk, sum(path.stat().st_size for path in scratch.glob("*/*")))
            time.sleep(0.05)
        report.seek(0)
        digest = hashlib.file_digest(report, "sha256").hexdigest()[:8]
    others = max((size for process, size in peak.items() if process is not audit), default=0)
    print(
        f"{label:8} exit {audit.returncode}, report {digest}, {time.monotonic() - started:.0f} s, "
        f"CPU {sum(cpu.values()):.1f} s (main {cpu[audit]:.1f}), memory: main {peak[audit] / 1e6:.0f} MB, "
        f"others {others / 1e6:.0f} MB" + (f", temporary files {disk / 1e6:.0f} MB" if disk else ""),
        flush=True,
    )


def measure_cluster(logs, scratch, memory_limit):
    from distributed import LocalCluster

    loopback = "127.0.0.1:0"
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=loopback,
        worker_dashboard_address=loopback,
    ) as cluster:
        workers = [psutil.Process(worker.pid) for worker in cluster.workers.values()]
        measure("cluster", logs, scratch, ["--scheduler", cluster.scheduler_address], workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50)
    parser.add_argument("--shape", type=int, nargs=4, default=[4400, 12, 200, 2000], metavar=Fleet._fields)
    parser.add_argument("--same-opening", action="store_true", help="all conversations begin alike")
    parser.add_argument("--requests-only", action="store_true")
    parser.add_argument("--memory-limit", default="500MB", help="of a worker in the cluster")
    parser.add_argument(
        "--ways", nargs="+", default=["1", "2", "cluster"], help="numbers of jobs, or cluster"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        logs, scratch = Path(folder, "logs"), Path(folder, "scratch")
        logs.mkdir()
        scratch.mkdir()
        with ExitStack() as stack:
            files = [stack.enter_context(open(logs / f"{n:02}.jsonl", "wb")) for n in range(options.files)]
            Fleet(*options.shape).write(Scatter(files, options))
        size = sum(path.stat().st_size for path in logs.iterdir())
        print(f"{size / 1e9:.2f} GB, {options.shape[0] * options.shape[1]} requests, {options.files} files")
        for way in options.ways:
            if way == "cluster":
                measure_cluster(logs, scratch, options.memory_limit)
            else:
                measure(f"--jobs {way}", logs, scratch, ["--jobs", way])


if __name__ == "__main__":
    main()
