"""The Markdown table that the benchmarks print."""

from statistics import median

MB = 1e6
ROUNDS = 3


def heading():
    print("| Work | prefixkeep | Beside | Ratio |\n|---|---|---|---|")


def row(work, ours, other="", ratio=""):
    print(f"| {work} | {ours} | {other} | {ratio} |", flush=True)


def compared(work, ours, name, theirs, unit):
    digits = 0 if unit == "MB" else 2
    row(work, f"{ours:.{digits}f} {unit}", f"{name} {theirs:.{digits}f} {unit}", f"{ours / theirs:.2f}")


def medians(measure_all):
    """Of each figure that `measure_all` returns, over several rounds."""
    return [median(figures) for figures in zip(*(measure_all() for _ in range(ROUNDS)), strict=True)]
