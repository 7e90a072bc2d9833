"""What confinement costs, and what running the passes side by side gains."""

import sys
from statistics import median

import processes
from processes import HERE, PREFIXKEEP, Unavailable, measure
from table import compared, medians, row

from prefixkeep.runner import confinement

AGENT = HERE.parent / "tests/agents/with_a_late_edit.py"
# It computes, as an agent does that loads its libraries. One that sleeps would flatter the passes.
SLOW_START = f"import runpy, time\nwhile time.process_time() < 3: pass\nrunpy.run_path({str(AGENT)!r})"
TEN_QUESTIONS = ["/bin/sh", "-c", 'seq 10 | "$@"', "sh"]


def _need_confinement():
    try:
        confinement.Confinement()
    except confinement.Unavailable as error:
        raise Unavailable(str(error)) from None


def run_confined(_):
    _need_confinement()
    runs = [
        [
            measure(*TEN_QUESTIONS, PREFIXKEEP, "run", *options, "--", sys.executable, AGENT).seconds
            for options in ([], ["--unconfined"])
        ]
        for _ in range(9)
    ]
    confined, free = map(median, zip(*runs, strict=True))
    row(
        "`run`, ten turns, confined",
        f"{confined:.2f} s",
        f"unconfined {free:.2f} s",
        f"{confined - free:+.2f} s",
    )


def run_explore(_):
    _need_confinement()
    programs = (PREFIXKEEP, processes.earlier_release())
    exploring = ["run", "--explore", "--", sys.executable, "-c", SLOW_START]
    ours, theirs = medians(lambda: [measure(*TEN_QUESTIONS, each, *exploring).seconds for each in programs])
    compared("`run --explore`, an agent that computes for 3 s to start", ours, "0.2.0", theirs, "s")
