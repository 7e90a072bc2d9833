"""A 429, a 529 and a cut stream, placed where a client's recovery could edit the history."""

from prefixkeep.emulator.replies.prompt import Prompt
from prefixkeep.emulator.script import Step

_INTO_THE_TEXT = 7  # stream events: the thinking block is whole, and the next block has begun


class Faults:
    def __init__(self, wanted: bool) -> None:
        # The cut comes last, since many clients do not retry a stream that has begun.
        self.pending = [Step(status=429), Step(status=529), Step(cut_after=_INTO_THE_TEXT)] if wanted else []
        self._awaits_retry = False

    def next(self, prompt: Prompt) -> Step | None:
        """Only for a request that replays thinking, and never twice in a row, so one retry is enough."""
        if not (self.pending and prompt.transcript.slots):
            return None
        self._awaits_retry = not self._awaits_retry
        return self.pending.pop(0) if self._awaits_retry else None
