"""What the proxy adds to a request, observing and repairing, beside mitmproxy."""

import sqlite3
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from statistics import median
from urllib.request import urlopen

import processes
from processes import HERE, PREFIXKEEP, cpu_seconds, server
from prometheus_client.parser import text_string_to_metric_families
from table import compared, medians
from workloads import Client, large_conversation, small_conversations, with_clock

# Back to back, a request meets the judging of the one before it, or just misses it, by the machine's luck.
_PAUSE_SECONDS = 0.005
_RULES = 'version = 1\n[[part]]\nin = "system"\nfrom = "The time is"\nthrough = "The time is"\n'
_SMALL, _LARGE = slice(61, None, 2), slice(160, None)


def proxy(folder):
    version, mitmproxy = processes.mitmproxy()
    for size, traffic, timed in (
        ("2 KB", small_conversations(150), _SMALL),
        ("1 MB", large_conversation(), _LARGE),
    ):
        ours, theirs, our_cpu, their_cpu = medians(partial(_observed, folder, mitmproxy, traffic, timed))
        compared(
            f"Proxy while observing, added latency at {size}", ours, f"mitmproxy {version}", theirs, "ms"
        )
        compared("the same, CPU", our_cpu, "mitmproxy", their_cpu, "ms")


def repair(folder):
    version, mitmproxy = processes.mitmproxy()
    (folder / "rules.toml").write_text(_RULES)
    for size, traffic, timed, conversations in (
        ("2 KB", small_conversations(150), _SMALL, 150),
        ("1 MB", large_conversation(), _LARGE, 1),
    ):
        edited = [(with_clock(body, second), response) for second, (body, response) in enumerate(traffic)]
        # A rule changes a conversation's first request too.
        for how, changed, options in (
            (" by a rule", len(edited), ["--repair-rules", folder / "rules.toml"]),
            ("", len(edited) - conversations, []),
        ):
            ours, theirs, our_cpu, their_cpu = medians(
                partial(_repaired, folder, mitmproxy, edited, timed, changed, *options)
            )
            work = f"Proxy while repairing{how}, added latency at {size}"
            compared(work, ours, f"mitmproxy {version}", theirs, "ms")
            compared("the same, CPU", our_cpu, "mitmproxy", their_cpu, "ms")
    whole = _stored_bytes(folder) / len(edited)
    _repaired(folder, mitmproxy, edited[:120], slice(None), 119)
    half = _stored_bytes(folder) / 120
    compared("The repair's store after 240 turns, size a turn", whole / 1000, "after 120", half / 1000, "KB")


def _observed(folder, mitmproxy, traffic, timed):
    return _race(
        folder, [], mitmproxy, traffic, timed, {"requests": len(traffic), ("blocks", "unverifiable"): 0}
    )


def _repaired(folder, mitmproxy, traffic, timed, edits, *more_options):
    for file in folder.glob("store.db*"):
        file.unlink()
    options = ["--repair", "--store", f"sqlite:///{folder}/store.db", *more_options]
    expected = {
        "requests": len(traffic),
        "repaired_requests": edits,
        ("repair_blocks", "stripped"): 0,
        "repair_faults": 0,
    }
    return _race(folder, options, mitmproxy, traffic, timed, expected)


def _stored_bytes(folder):
    with closing(sqlite3.connect(folder / "store.db")) as store:
        return store.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


def _race(folder, options, mitmproxy, traffic, timed, expected):
    """Milliseconds a request: the latency that we add and that mitmproxy adds, then the CPU of each.

    Each request goes all three ways in turn, so that a slow moment of the machine falls on all alike.
    """
    (folder / "responses").write_bytes(b"\n".join(response for _, response in traffic))
    with ExitStack() as stack:
        direct = stack.enter_context(
            server(sys.executable, HERE / "upstream.py", "{port}", folder / "responses")
        )
        ours = stack.enter_context(
            server(PREFIXKEEP, "proxy", "--upstream", direct.url, "--port", "{port}", *options)
        )
        theirs = stack.enter_context(server(*mitmproxy, "--mode", f"reverse:{direct.url}"))
        ways = [(each, Client(each.url), []) for each in (direct, ours, theirs)]
        for line, (body, _) in enumerate(traffic):
            for process, client, samples in ways[line % 3 :] + ways[: line % 3]:
                cpu, start = cpu_seconds(process), time.perf_counter()
                client.post(body, line=str(line))
                latency = time.perf_counter() - start
                time.sleep(_PAUSE_SECONDS)
                samples.append((latency, cpu))
        _require(ours.url, expected)
    base, *through = (median(latency for latency, _ in samples[timed]) for *_, samples in ways)
    spent = [median(_steps([cpu for _, cpu in samples])[timed]) for *_, samples in ways[1:]]
    return [1000 * seconds for seconds in (*(latency - base for latency in through), *spent)]


def _steps(totals):
    return [after - before for before, after in pairwise(totals)]


def counters(metrics):
    """The proxy's counters, added up by name, and by name and the value of a label."""
    counts = Counter()
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            if sample.name.endswith("_total"):
                name = family.name.removeprefix("prefixkeep_")
                for key in (name, *((name, label) for label in sample.labels.values())):
                    counts[key] += int(sample.value)
    return counts


def _require(url, expected):
    for _ in range(100):  # the last request may still be waiting to be judged
        with urlopen(f"{url}/_prefixkeep/metrics") as response:
            counts = counters(response.read().decode())
        if (found := {name: counts[name] for name in expected}) == expected:
            return
        time.sleep(0.1)
    raise RuntimeError(f"the proxy did not do all of its work: {found} in place of {expected}")
