"""The one alignment of lines and blocks."""

import random

import pytest

from prefixkeep.changes.lines import align


@pytest.mark.parametrize("seed", range(20))
def test_the_hunks_turn_the_old_sequence_into_the_new(seed):
    rng = random.Random(seed)
    for _ in range(50):
        kinds = rng.choice([2, 10, 1000])
        old = [rng.randrange(kinds) for _ in range(rng.randrange(120))]
        new = list(old)
        for _ in range(rng.randrange(5)):
            at = rng.randrange(len(new) + 1)
            new[at : at + rng.randrange(4)] = [rng.randrange(kinds) for _ in range(rng.randrange(4))]
        patched = list(old)
        for hunk in reversed(align(old, new)):
            assert hunk.old or hunk.new
            patched[hunk.old.start : hunk.old.stop] = new[hunk.new.start : hunk.new.stop]
        assert patched == new


def test_changes_that_lie_apart_stay_apart():
    old = [f"Rule {number}." for number in range(10_000)]
    new = [*old[:5], "New.", *old[5:9000], *old[9001:]]
    assert align(old, new) == [(range(5, 5), range(5, 6)), (range(9000, 9001), range(9001, 9001))]
