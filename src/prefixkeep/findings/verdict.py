"""The one verdict. A pass claims that the traffic held no edit, so all of it has to be accounted for."""

from enum import StrEnum

from msgspec import Struct


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Standing(Struct, frozen=True):
    """What is known of some traffic: that of one source, or all of it."""

    calls: int
    checked: int
    unchecked: int  # calls that could hide an edit
    failed: bool
    incomplete: bool  # an unknown amount of it was not seen


def decide(standing: Standing, allow_unchecked: float) -> Verdict:
    """`allow_unchecked` is a percentage of the calls."""
    if standing.failed:
        return Verdict.FAIL
    if could_hide_an_edit(standing, allow_unchecked) or not standing.checked:
        return Verdict.INCONCLUSIVE
    return Verdict.PASS


def could_hide_an_edit(standing: Standing, allow_unchecked: float) -> bool:
    return standing.incomplete or 100 * standing.unchecked > allow_unchecked * standing.calls
