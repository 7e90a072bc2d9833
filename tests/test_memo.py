"""The bounded map behind the ledger and the other memories."""

from judging import Memo


def test_it_holds_at_least_half_of_its_capacity_and_never_more_than_all():
    memo = Memo(10)
    for key in range(40):
        memo.put(key, str(key))
        assert {str(recent) for recent in range(max(0, key - 4), key + 1)} <= set(memo.remembered())
        assert len(memo.remembered()) <= 10
    assert (memo.get(0), memo.get(30), memo.get(39)) == (None, "30", "39")


def test_an_entry_that_is_used_is_kept():
    memo = Memo(10)
    memo.put("used", "kept")
    for key in range(40):
        memo.put(key, key)
        assert memo.get("used") == "kept"


def test_a_heavy_entry_takes_more_room():
    memo = Memo(10)
    for key in "abc":
        memo.put(key, key, weight=5)
    assert memo.get("b") == "b"
    memo.put("d", "d", weight=5)
    assert sorted(memo.remembered()) == ["b", "d"]
