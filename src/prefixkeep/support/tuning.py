"""Interpreter settings for our own processes, which take in large requests. Never for a user's."""

import gc


def tune_process() -> None:
    # Requests become many lasting objects and few cycles. Looking at those costs little while they are in
    # the processor's cache, and much afterwards.
    gc.freeze()
    gc.set_threshold(700, 300, 50)
    # glibc maps fresh pages for each block larger than any it has freed, and every request is a
    # little larger than the last. Freeing one large block makes it reuse its heap; 32 MB is too large.
    bytes(31 * 2**20)


def tune_for_files() -> None:
    """Makes garbage collections rare and long, which suits work that no client waits for."""
    tune_process()
    gc.set_threshold(2_000_000, 10, 50)  # more objects than a full history has, so only garbage gets there


def free_later(value: object) -> None:
    """Leaves a large value to the collector, so that a process which is about to end need not free it."""
    cycle = [value]
    cycle.append(cycle)
