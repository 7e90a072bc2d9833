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
    allow_unchecked: float  # a percentage of the calls

    def verdict(self) -> Verdict:
        if self.failed:
            return Verdict.FAIL
        return Verdict.PASS if self.checked and not self.could_hide_an_edit() else Verdict.INCONCLUSIVE

    def could_hide_an_edit(self) -> bool:
        return self.incomplete or 100 * self.unchecked > self.allow_unchecked * self.calls
