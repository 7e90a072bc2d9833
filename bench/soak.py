"""200 conversations at once through the proxy and the emulator, with disconnects in mid-stream."""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import mean

import aiohttp
import soak_observe
import soak_repair
from latency import counters
from processes import PREFIXKEEP, server
from workloads import HEADERS

from prefixkeep import Emulator
from prefixkeep.config import Settings
from prefixkeep.wire.framing import read_response

CONVERSATIONS = 200
MODES = {"observe": soak_observe, "repair": soak_repair, "rules": soak_repair}
BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}


def emulate(mode, port):
    old_account = mode == "observe"  # which lets mismatches through, where a new one refuses them
    with Emulator(
        port=port, old_account=old_account, script=MODES[mode].answer, settings=Settings(keep=1000)
    ):
        while True:
            time.sleep(3600)


async def ask(session, url, counts, body, rng, **expected):
    """The reply, or None for a refusal. One time in five the client first leaves in mid-stream."""
    data = json.dumps(body | {"stream": True})
    for leaves in [True] * (rng.random() < 0.2) + [False]:
        async with session.post(f"{url}/v1/messages", data=data, headers=HEADERS | BETA) as response:
            counts.update(expected, requests=1, disconnects=leaves, refused=response.status != 200)
            if response.status != 200:
                return None
            if not leaves:
                return read_response(await response.read())
            await response.content.readexactly(rng.randrange(1, 900))
            response.close()
    return None


async def soak(converse, seconds, proxy, emulator):
    counts, memory, end = Counter(), [], time.monotonic() + seconds

    async def client(session, seed):
        rng = random.Random(seed)
        while time.monotonic() < end:
            await converse(partial(ask, session, proxy.url, counts), rng, counts)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        clients = asyncio.gather(*(client(session, seed) for seed in range(CONVERSATIONS)))
        while time.monotonic() < end and not clients.done():
            memory.append([process.memory_info().rss / 1e6 for process in (proxy, emulator)])
            await asyncio.sleep(1)
        await clients
        for _ in range(60):  # the observer may be behind
            await asyncio.sleep(1)
            async with session.get(f"{proxy.url}/_prefixkeep/metrics") as response:
                seen = counters(await response.text())
            if seen["requests"] + seen["observer_faults"] >= counts["requests"]:
                break
        return counts, memory, seen


def main(mode, seconds):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--repair", "--store", f"sqlite:///{folder}/store.db"] if mode != "observe" else []
        converse = MODES[mode].converse
        if mode == "rules":
            Path(folder, "rules.toml").write_text(soak_repair.RULES)
            options += ["--repair-rules", f"{folder}/rules.toml"]
            converse = partial(converse, needs_rule=True)
        with (
            server(sys.executable, __file__, "--mode", mode, "--emulate", "{port}") as emulator,
            server(PREFIXKEEP, "proxy", "--upstream", emulator.url, "--port", "{port}", *options) as proxy,
        ):
            counts, memory, seen = asyncio.run(soak(converse, seconds, proxy, emulator))
    faults = MODES[mode].faults(counts, seen)
    faults |= {"refused": counts["refused"], "not judged": counts["requests"] - seen["requests"]}
    print(f"{mode}\nclients: {dict(+counts)}\nfaults:  {faults}")
    fifth, flat = len(memory) // 5, True
    for index, name in enumerate(("proxy", "emulator") if fifth else ()):
        means = [mean(sample[index] for sample in memory[n * fifth : (n + 1) * fifth]) for n in range(5)]
        print(f"{name} memory in MB, by fifth of the run: {', '.join(f'{value:.0f}' for value in means)}")
        flat &= means[4] <= 1.1 * max(means[2:4])
    verdict = (
        "FAIL"
        if any(faults.values())
        else "PASS"
        if flat
        else "FAIL: memory was still rising; try a longer run"
    )
    print(verdict, flush=True)
    return verdict == "PASS"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=300, help="for each mode")
    parser.add_argument("--mode", choices=MODES, help="only this one")
    parser.add_argument("--emulate", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.emulate:
        emulate(given.mode, given.emulate)
    passed = [main(mode, given.seconds) for mode in ([given.mode] if given.mode else MODES)]
    sys.exit(0 if all(passed) else 1)
