"""Measures prefixkeep beside its peers, and prints a Markdown table. Arguments name the parts to run."""

import compileall
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import library
import processes
import recordings
import reporting
import running
from latency import proxy, repair
from processes import EMULATOR, HERE, PREFIXKEEP, Unavailable, cpu_seconds, measure, server
from table import MB, compared, heading, medians, row
from workloads import COMPACT, FLEETS, SPACED, Client, large_conversation, small_conversations, write_capture

LONG = {"turns": 345, "result_size": 3900}


def cpu_per_request(command, warm_up, bodies):
    with server(*command) as process:
        client = Client(process.url + ("/anthropic" if "llmock/bin" in str(command[0]) else ""))
        for body in warm_up:
            client.post(body)
        start = cpu_seconds(process)
        for body in bodies:
            client.post(body)
        return (cpu_seconds(process) - start) / len(bodies) * 1000


def beside_mock(work, name, peer, warm_up, bodies):
    ours, theirs = medians(lambda: [cpu_per_request(each, warm_up, bodies) for each in (EMULATOR, peer)])
    compared(f"Emulator, {work}, CPU", ours, name, theirs, "ms")


def emulator_large(_):
    peer, bodies = processes.aimock(), [body for body, _ in large_conversation()]
    beside_mock("next request of a 1 MB conversation", "aimock", peer, bodies[:160], bodies[160:])


def emulator_small(_):
    peer, bodies = processes.llmock(), [body for body, _ in small_conversations(2500)][1::2]
    beside_mock("2 KB request", "llmock", peer, bodies[:500], bodies[500:])


def capture(path, write=write_capture, **shape):
    with path.open("wb") as file:
        write(file, **shape)
    return path


def beside_baseline(work, path):
    commands = ([PREFIXKEEP, "audit", path], [sys.executable, HERE / "baseline.py", path])
    ours, theirs = medians(lambda: [measure(*command).cpu for command in commands])
    work = f"`audit`, {work}, {path.stat().st_size / MB:.0f} MB, CPU"
    row(work, f"{ours:.2f} s", f"standard library {theirs:.2f} s", f"{theirs / ours:.1f} times as fast")


def audit_fleets(folder):
    for fleet in FLEETS:
        work = f"{fleet.conversations:,} conversations of {fleet.turns} turns"
        beside_baseline(work, capture(folder / "a.jsonl", fleet.write))


def audit_long(folder):
    for name, separators in (("compact", COMPACT), ("spaced", SPACED)):
        path = capture(folder / "a.jsonl", separators=separators, **LONG)
        beside_baseline(f"one long conversation in {name} JSON", path)


def audit_large(folder):
    (many := folder / "many").mkdir()
    parts = [capture(many / f"{number}.jsonl", **LONG) for number in range(8)]
    one, two = (measure(PREFIXKEEP, "audit", many, "--jobs", jobs).seconds for jobs in (1, 2))
    row(
        "`audit --jobs 2`, 8 long conversations",
        f"{two:.1f} s",
        f"one job {one:.1f} s",
        f"{one / two:.1f} times as fast",
    )
    with (whole := folder / "all.jsonl").open("wb") as joined:
        for part in parts:
            with part.open("rb") as file:
                shutil.copyfileobj(file, joined)
            part.unlink()
    peak = measure(PREFIXKEEP, "audit", whole).megabytes
    row(f"`audit`, {whole.stat().st_size / 1e9:.1f} GB in one file, peak memory", f"{peak:.0f} MB")


def start(_):
    for arguments, expect in ((["run", "--", "true"], 3), (["--help"], 0)):
        seconds = median(measure(PREFIXKEEP, *arguments, expect=expect).seconds for _ in range(9))
        row(f"`{' '.join(arguments)}`", f"{seconds:.2f} s")


def scale_emulator(_):
    usual, tenfold = (
        cpu_per_request(EMULATOR, bodies[:1], bodies[1:]) / (len(bodies[len(bodies) // 2]) / MB)
        for bodies in (
            [body for body, _ in large_conversation(*shape)] for shape in ((3900, 240, 81), (44_000, 220, 41))
        )
    )
    compared("Emulator, 10 MB against 1 MB requests, CPU a MB", tenfold, "usual size", usual, "ms")


def scale_audit(folder):
    for work, shared, large, usual in (
        ("10 MB against 1 MB requests", {"turns": 200}, {"result_size": 44_000}, {"result_size": 3900}),
        ("5,000 against 500 turns", {"result_size": 9}, {"turns": 5000}, {"turns": 500}),
        (
            "an edit on every request, 650 against 200 turns",
            {"result_size": 3900, "edited": True},
            {"turns": 650},
            {"turns": 200},
        ),
    ):
        paths = [
            capture(folder / name, **shared, **shape)
            for name, shape in (("a.jsonl", large), ("b.jsonl", usual))
        ]
        cpu, memory, usual_cpu, usual_memory = medians(partial(audit_costs, paths, int("edited" in shared)))
        compared(f"`audit`, {work}, CPU a MB", cpu, "usual size", usual_cpu, "ms")
        compared("the same, peak memory", memory, "usual size", usual_memory, "MB")


def audit_costs(paths, expect):
    """For each file, the milliseconds of CPU a MB, and the peak memory."""
    costs = []
    for path in paths:
        usage = measure(PREFIXKEEP, "audit", path, expect=expect)
        costs += [usage.cpu / (path.stat().st_size / MB) * 1000, usage.megabytes]
    return costs


def _by_name(*parts):
    return {part.__name__: part for part in parts}


PARTS = {
    **_by_name(emulator_large, emulator_small, audit_fleets, audit_long, audit_large),
    **recordings.PARTS,
    **library.PARTS,
    **_by_name(reporting.reports, reporting.fixture),
    **_by_name(running.run_confined, running.run_explore),
    **_by_name(proxy, repair, start, scale_emulator, scale_audit),
}


def main(names):
    """A name selects the parts that begin with it. One that cannot be measured does not stop the others."""
    if unknown := [name for name in names if not any(part.startswith(name) for part in PARTS)]:
        return f"no part is named {unknown[0]}; there are {', '.join(PARTS)}"
    compileall.compile_dir(HERE.parent / "src", quiet=1)  # as an installation would have
    heading()
    skipped = []
    for name, part in PARTS.items():
        if name.startswith(tuple(names) or ""):
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    part(Path(scratch))
            except Unavailable as error:
                skipped.append(f"not measured: {name}, since {error}")
    return "\n".join(skipped) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
