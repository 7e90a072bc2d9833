"""The soak's clients for a proxy that only observes. About a third edit their system prompt once.

Each knows which of its blocks must fail, and checks the emulator's answer. At the end the proxy's metrics
must give the same totals.
"""

from workloads import MODEL, prose

from prefixkeep import Step


def answer(request):
    """Echoes the question, slowly enough that a client can leave in the middle."""
    return Step(text=request["messages"][-1]["content"], delay=0.02)


async def converse(ask, rng, counts):
    messages, system, stale = [], prose(300), 0
    edit_at = rng.randrange(2, 30)
    for turn in range(12):
        if turn == edit_at:
            system, stale = f"{system} Edited.", turn
        question = f"{rng.getrandbits(64)} {prose(500)}"
        messages = [*messages, {"role": "user", "content": question}]
        body = {"model": MODEL, "max_tokens": 99, "system": system, "messages": messages}
        reply = await ask(body, rng, valid=turn - stale, invalid=stale)
        if reply is None:
            return
        named = [entry["path"] for entry in reply["input_transformations"]]
        counts["wrong verdicts"] += named != [f"messages.{2 * n + 1}.content.0" for n in range(stale)]
        counts["cross-talk"] += reply["content"][-1]["text"] != question
        messages = [*messages, {"role": "assistant", "content": reply["content"]}]


def faults(counts, seen):
    """`counts` are the clients', and `seen` the proxy's."""
    return {
        **{name: counts[name] for name in ("wrong verdicts", "cross-talk")},
        "valid blocks miscounted": seen["blocks", "valid"] - counts["valid"],
        "invalid blocks miscounted": seen["blocks", "prefix_binding_mismatch"] - counts["invalid"],
        "observer_faults": seen["observer_faults"],
    }
