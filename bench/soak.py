"""200 conversations at once through the proxy and the emulator, with disconnects in mid-stream.

Each client knows which of its blocks must fail, and checks the emulator's answer. At the end the
proxy's metrics must give the same totals. The argument is the duration in seconds.
"""

import asyncio
import json
import random
import sys
import time
from collections import Counter
from statistics import mean

import aiohttp
from processes import PREFIXKEEP, server
from prometheus_client.parser import text_string_to_metric_families
from workloads import HEADERS, MODEL, prose

from prefixkeep import Emulator, Step
from prefixkeep.config import Settings
from prefixkeep.wire.framing import read_response

CONVERSATIONS = 200
BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}


def emulate(port):
    """Echoes the question, slowly enough that a client can leave in the middle."""
    with Emulator(
        port=port,
        old_account=True,
        script=lambda r: Step(text=r["messages"][-1]["content"], delay=0.02),
        settings=Settings(keep=1000),
    ):
        time.sleep(3600)


async def converse(session, url, rng, counts):
    messages, system, stale = [], prose(300), 0
    edit_at = rng.randrange(2, 30)
    for turn in range(12):
        if turn == edit_at:
            system, stale = f"{system} Edited.", turn
        question = f"{rng.getrandbits(64)} {prose(500)}"
        body = {"model": MODEL, "max_tokens": 99, "stream": True, "system": system}
        body["messages"] = [*messages, {"role": "user", "content": question}]
        for leaves in [True] * (rng.random() < 0.2) + [False]:
            async with session.post(
                f"{url}/v1/messages", data=json.dumps(body), headers=HEADERS | BETA
            ) as response:
                counts.update(
                    requests=1, valid=turn - stale, prefix_binding_mismatch=stale, disconnects=leaves
                )
                if leaves:
                    await response.content.readexactly(rng.randrange(1, 900))
                    response.close()
                else:
                    reply = read_response(await response.read())
        named = [entry["path"] for entry in reply["input_transformations"]]
        counts["wrong verdicts"] += named != [f"messages.{2 * n + 1}.content.0" for n in range(stale)]
        counts["cross-talk"] += reply["content"][-1]["text"] != question
        messages = [*body["messages"], {"role": "assistant", "content": reply["content"]}]


async def soak(seconds, proxy, emulator):
    counts, memory, end = Counter(), [], time.monotonic() + seconds

    async def client(session, seed):
        rng = random.Random(seed)
        while time.monotonic() < end:
            await converse(session, proxy.url, rng, counts)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        clients = asyncio.gather(*(client(session, seed) for seed in range(CONVERSATIONS)))
        while time.monotonic() < end and not clients.done():
            memory.append([process.memory_info().rss / 1e6 for process in (proxy, emulator)])
            await asyncio.sleep(1)
        await clients
        await asyncio.sleep(3)
        async with session.get(f"{proxy.url}/_prefixkeep/metrics") as response:
            return counts, memory, await response.text()


def main(seconds):
    with (
        server(sys.executable, __file__, "emulate", "{port}") as emulator,
        server(PREFIXKEEP, "proxy", "--upstream", emulator.url, "--port", "{port}") as proxy,
    ):
        counts, memory, metrics = asyncio.run(soak(seconds, proxy, emulator))
    seen = Counter()
    for sample in (sample for family in text_string_to_metric_families(metrics) for sample in family.samples):
        if (
            sample.name.endswith(("requests_total", "blocks_total", "faults_total"))
            and "affected" not in sample.name
        ):
            seen[sample.labels.get("state") or sample.labels.get("kind") or "requests"] += int(sample.value)
    expected = Counter({name: counts[name] for name in ("requests", "valid", "prefix_binding_mismatch")})
    print(f"clients: {dict(counts)}\nproxy:   {dict(+seen)}")
    fifth, flat = len(memory) // 5, True
    for index, name in enumerate(("proxy", "emulator")):
        means = [mean(sample[index] for sample in memory[n * fifth : (n + 1) * fifth]) for n in range(5)]
        print(f"{name} memory in MB, by fifth of the run: {', '.join(f'{value:.0f}' for value in means)}")
        flat &= means[4] <= 1.1 * max(means[2:4])
    sound = seen == expected and not (counts["wrong verdicts"] or counts["cross-talk"])
    print("PASS" if sound and flat else "FAIL")
    return 0 if sound and flat else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["emulate"]:
        emulate(int(sys.argv[2]))
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 300))
