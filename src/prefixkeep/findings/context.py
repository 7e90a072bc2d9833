"""How a report was made, as far as its reader needs to know."""

from msgspec import Struct

from prefixkeep.findings.baseline import Review
from prefixkeep.findings.finding import Finding


class UpstreamError(Struct):
    status: int
    count: int
    last_seen: str | None


class Window(Struct):
    """The latest stretch of traffic that has no end. The verdict speaks of it alone."""

    seconds: int
    capacity: int  # in calls
    since: str | None  # the time of its first call
    until: str
    errors: list[UpstreamError]  # newest first
    earlier: list[Finding]  # those that have not occurred in it, newest first


class RunContext(Struct):
    options: list[str] = []  # those that shaped the verdict, as they would be typed
    withheld: str = ""  # if conversation text is left out, how to get it
    baseline: Review | None = None
    program_file: str = ""  # stands for the place of a finding whose source was not found
    window: Window | None = None
