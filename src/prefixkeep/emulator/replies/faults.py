"""A 429, a 529 and a cut stream, placed where a client's recovery could edit the history."""

from collections.abc import Sequence

from prefixkeep.emulator.replies.progress import Progress
from prefixkeep.emulator.replies.prompt import Question
from prefixkeep.emulator.script import UNSCRIPTED, Step

_INTO_THE_TEXT = 7  # stream events: the thinking block is whole, and the next block has begun
# The cut comes last, since many clients do not retry a stream that has begun.
STEPS = {"429": Step(status=429), "529": Step(status=529), "cut": Step(cut_after=_INTO_THE_TEXT)}


def chosen_faults(wanted: bool | Sequence[str]) -> tuple[str, ...]:
    names = tuple(wanted if isinstance(wanted, Sequence) else STEPS if wanted else ())
    if not STEPS.keys() >= set(names):
        raise ValueError(f"`faults` takes True, or a list of some of {list(STEPS)}")
    return names


def unscripted_step(prompt: Question, progress: Progress) -> Step:
    """Gives a fault to a request that replays thinking, but never to the retry that follows."""
    progress.faulted = bool(progress.faults_left and prompt.transcript.slots) and not progress.faulted
    return STEPS[progress.faults_left.pop(0)] if progress.faulted else UNSCRIPTED
