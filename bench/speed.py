"""Measures prefixkeep beside its peers, and prints a Markdown table. Arguments name the parts to run."""

import compileall
import shutil
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import processes
from processes import HERE, PREFIXKEEP, cpu_seconds, measure, server
from workloads import COMPACT, SPACED, Client, exchanges, write_capture

EMULATOR = [PREFIXKEEP, "serve", "--port", "{port}", "--tool-rounds", "99999"]
MB = 1e6
ROUNDS = 3


def row(work, ours, other, result, goal, met):
    print(f"| {work} | {ours} | {other} | {result} | {goal} | {'yes' if met else '**no**'} |", flush=True)


def large_conversation(result_size=3900, turns=240):
    """At its 200th turn a request has 401 messages, 24 tools and 1 MB."""
    with server(*EMULATOR) as emulator:
        yield from exchanges(emulator.url, 24, turns, result_size)


def small_conversations(count):
    """The second request of each has 2 KB, and replays a block."""
    with server(*EMULATOR) as emulator:
        return [pair for _ in range(count) for pair in exchanges(emulator.url, 1, 2, 500)]


def cpu_per_request(command, warm_up, bodies):
    with server(*command) as process:
        client = Client(process.url + ("/anthropic" if "llmock/bin" in str(command[0]) else ""))
        for body in warm_up:
            client.post(body)
        start = cpu_seconds(process)
        for body in bodies:
            client.post(body)
        return (cpu_seconds(process) - start) / len(bodies) * 1000


def emulator(_):
    large = [body for body, _ in large_conversation()]
    small = [body for body, _ in small_conversations(4000)][1::2]
    for work, name, peer, warm_up, bodies, goal, limit in (
        (
            "next request of a 1 MB conversation",
            "aimock",
            processes.aimock(),
            large[:160],
            large[160:],
            "1/3",
            1 / 3,
        ),
        ("2 KB request", "llmock", processes.llmock(), small[:500], small[500:], "2/3", 2 / 3),
    ):
        pairs = [
            [cpu_per_request(command, warm_up, bodies) for command in (EMULATOR, peer)] for _ in range(ROUNDS)
        ]
        ours, theirs = map(median, zip(*pairs, strict=True))
        ratio = ours / theirs
        row(
            f"Emulator, {work}, CPU",
            f"{ours:.2f} ms",
            f"{name} {theirs:.2f} ms",
            f"{ratio:.2f}",
            f"≤ {goal}",
            ratio <= limit,
        )

    huge = deque((body for body, _ in large_conversation(44_000, 220)), maxlen=41)
    usual, tenfold = (
        cpu_per_request(EMULATOR, bodies[:1], bodies[1:]) / (len(bodies[len(bodies) // 2]) / MB)
        for bodies in (large[159:], list(huge))
    )
    growth("Emulator, 10 MB against 1 MB requests, CPU a MB", tenfold, usual, "ms")


def growth(work, large, usual, unit):
    """Per unit of input, so 1 is linear. The allowance is about what two runs differ by."""
    row(
        work,
        f"{large:.2f} {unit}",
        f"usual size {usual:.2f} {unit}",
        f"{large / usual:.2f}",
        "≤ 1, ± 0.25",
        large / usual <= 1.25,
    )


def capture(path, **shape):
    with path.open("ab") as file:
        write_capture(file, **shape)
    return path


def audit(folder):
    shape = {"turns": 345, "result_size": 3900}
    for name, separators in (("compact", COMPACT), ("spaced", SPACED)):
        path = capture(folder / f"{name}.jsonl", separators=separators, **shape)
        commands = ([PREFIXKEEP, "audit", path], [sys.executable, HERE / "baseline.py", path])
        ours, theirs = map(
            median,
            zip(*([measure(*command).cpu for command in commands] for _ in range(ROUNDS)), strict=True),
        )
        work = f"`audit`, {path.stat().st_size / MB:.0f} MB of {name} JSON, CPU of the process"
        row(
            work,
            f"{ours:.2f} s",
            f"standard library {theirs:.2f} s",
            f"{theirs / ours:.1f} times",
            "≥ 6",
            theirs / ours >= 6,
        )
        path.unlink()

    (many := folder / "many").mkdir()
    parts = [capture(many / f"{number}.jsonl", **shape) for number in range(8)]
    one, two = (measure(PREFIXKEEP, "audit", many, "--jobs", jobs).seconds for jobs in (1, 2))
    row(
        "`audit --jobs 2`, 8 such files",
        f"{two:.1f} s",
        f"one job {one:.1f} s",
        f"{one / two:.1f} times",
        "> 1",
        two < one,
    )
    with (folder / "all.jsonl").open("wb") as joined:
        for part in parts:
            with part.open("rb") as file:
                shutil.copyfileobj(file, joined)
            part.unlink()
    size, peak = (
        (folder / "all.jsonl").stat().st_size,
        measure(PREFIXKEEP, "audit", folder / "all.jsonl").megabytes,
    )
    row(
        f"`audit`, {size / 1e9:.1f} GB in one file, peak memory",
        f"{peak:.0f} MB",
        "",
        "",
        "< 300 MB",
        peak < 300,
    )


def scale(folder):
    for work, usual, large, expect in (
        (
            "10 MB against 1 MB requests",
            {"turns": 200, "result_size": 3900},
            {"turns": 200, "result_size": 44_000},
            0,
        ),
        ("5,000 against 500 turns", {"turns": 500, "result_size": 9}, {"turns": 5000, "result_size": 9}, 0),
        (
            "an edit on every request, 650 against 200 turns",
            {"turns": 200, "result_size": 3900, "edited": True},
            {"turns": 650, "result_size": 3900, "edited": True},
            1,
        ),
    ):
        results = []
        for shape in (large, usual):
            path = capture(folder / "a.jsonl", **shape)
            results.append((measure(PREFIXKEEP, "audit", path, expect=expect), path.stat().st_size / MB))
            path.unlink()
        growth(f"`audit`, {work}, CPU a MB", *(usage.cpu / size * 1000 for usage, size in results), "ms")
        (big, big_size), (small, small_size) = results
        ratio, limit = big.megabytes / small.megabytes, big_size / small_size
        row(
            "the same, peak memory",
            f"{big.megabytes:.0f} MB",
            f"usual size {small.megabytes:.0f} MB",
            f"{ratio:.1f}",
            f"≤ {limit:.0f}",
            ratio <= limit,
        )


def proxy(folder):
    version, mitmproxy = processes.mitmproxy()
    for size, traffic, timed in (
        ("2 KB", small_conversations(1000), slice(201, None, 2)),
        ("1 MB", list(large_conversation()), slice(160, None)),
    ):
        (folder / "responses").write_bytes(b"\n".join(response for _, response in traffic))
        added = []
        for _ in range(ROUNDS):
            with ExitStack() as stack:
                direct = stack.enter_context(
                    server(sys.executable, HERE / "upstream.py", "{port}", folder / "responses")
                )
                ours = stack.enter_context(
                    server(PREFIXKEEP, "proxy", "--upstream", direct.url, "--port", "{port}")
                )
                theirs = stack.enter_context(server(*mitmproxy, "--mode", f"reverse:{direct.url}"))
                base, *through = (
                    median(latencies(each.url, traffic)[timed]) for each in (direct, ours, theirs)
                )
                added.append([latency - base for latency in through])
                require_observed(ours.url, len(traffic))
        mine, other = map(median, zip(*added, strict=True))
        row(
            f"Proxy while observing, added latency at {size}",
            f"{mine:.2f} ms",
            f"mitmproxy {version} {other:.2f} ms",
            f"{mine / other:.2f}",
            "≤ 3/4",
            mine / other <= 0.75,
        )


def latencies(url, traffic):
    client, times = Client(url), []
    for line, (body, _) in enumerate(traffic):
        start = time.perf_counter()
        client.post(body, line=str(line))
        times.append((time.perf_counter() - start) * 1000)
    return times


def require_observed(url, requests):
    with urlopen(f"{url}/_prefixkeep/metrics") as response:
        metrics = response.read().decode()
    if (
        f'prefixkeep_requests_total{{model="claude-fable-5-1"}} {requests}.0' not in metrics
        or "unverifiable" in metrics
    ):
        raise RuntimeError(f"the proxy did not judge all the traffic:\n{metrics}")


def start(_):
    for arguments, expect, goal in ((["run", "--", "true"], 3, 0.6), (["--help"], 0, 0.15)):
        seconds = median(measure(PREFIXKEEP, *arguments, expect=expect).seconds for _ in range(9))
        row(f"`{' '.join(arguments)}`", f"{seconds:.2f} s", "", "", f"< {goal} s", seconds < goal)


if __name__ == "__main__":
    compileall.compile_dir(HERE.parent / "src", quiet=1)  # as an installation would have
    print("| Work | prefixkeep | Beside | Ratio | Goal | Met |\n|---|---|---|---|---|---|")
    for part in (emulator, audit, proxy, start, scale):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
