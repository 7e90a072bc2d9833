"""How long a program may run, and how many requests it may send."""

import math
from typing import NamedTuple

from prefixkeep.support.text import plural

# A test suite sends many short histories. An endless loop sends one that grows, so that each request
# costs more than the last, and it would take hours to reach a limit that suits the suite.
DEFAULT_REQUESTS = 5000
DEFAULT_ROUNDS = 500
BOUND = "the bound of this pass"  # a limit of our own, not the user's


class Limits(NamedTuple):
    seconds: float = math.inf
    requests: int = DEFAULT_REQUESTS
    rounds: float = DEFAULT_ROUNDS  # how often the longest history may grow
    seconds_set_by: str = "--timeout"
    requests_set_by: str = "--max-requests"

    @classmethod
    def chosen(cls, timeout: float | None, max_requests: int | None) -> "Limits":
        limits = cls(timeout or math.inf)
        return limits._replace(requests=max_requests, rounds=math.inf) if max_requests else limits

    def within(self, seconds: float, requests: int) -> "Limits":
        """Adds the bounds of a pass."""
        limits = self._replace(seconds=seconds, seconds_set_by=BOUND) if seconds < self.seconds else self
        return (
            limits._replace(requests=requests, requests_set_by=BOUND) if requests < self.requests else limits
        )

    @property
    def overtime(self) -> str:
        return f"the program ran for more than {self.seconds:g} s ({self.seconds_set_by})"


class Meter:
    def __init__(self) -> None:
        self._longest = self._rounds = 0

    def excess(self, limits: Limits, number: int, messages: int) -> str:
        """Counts a request. Returns why it is one too many, if it is."""
        if messages > self._longest:
            self._longest = messages
            self._rounds += 1
        if number > limits.requests:
            return (
                f"the program sent more than {plural(limits.requests, 'request')} ({limits.requests_set_by})"
            )
        if self._rounds > limits.rounds:
            return (
                f"one conversation went on for more than {limits.rounds} requests, like an endless loop "
                "(--max-requests allows more)"
            )
        return ""
