"""How far a program has come. `run` reads this to know when to type, and whether a pass reached its goal."""

from collections import deque
from collections.abc import Collection
from copy import copy

from msgspec import Struct, field
from msgspec.structs import astuple

from prefixkeep.emulator.replies.prompt import Question
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.memo import Memo
from prefixkeep.support.regex import lazy_regex

REMEMBERED = 4000
_MARK_LENGTH = 300
_NUMBERED = lazy_regex(r"Emulated (?:step|answer) \d+")


class Progress(Struct):
    requests: int = 0
    # Each request that went on from a reply, as the numbers of the request before it and of itself.
    spans: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=REMEMBERED))
    blocks_followed: bool = False  # one went on from a reply of several blocks
    filled: bool = False  # one was said to fill nearly the whole context window
    faults_left: list[str] = []
    faulted: bool = False  # the latest answer was one of those faults
    usable: set[str] = set()  # the tools that may be called, but for those that finish
    uncalled: set[str] = set()  # of those
    returned: set[str] = set()  # the tools from which a result has come
    left_alone: dict[str, str] = {}  # the tools that may not be called, each with the reason
    # The rest leaves out side requests, such as those for a title or from a sub-agent.
    said: str = ""  # the latest text from the user
    loop_rounds: int = 0  # the most answered tool rounds in one conversation
    longest_turn: int = 0  # the most in one turn
    rounds_in_turn: int = 0  # those before the latest call, in its turn
    open_calls: list[str] = []  # the tools of the latest reply, whose results have not come
    turn_ended: bool = False  # the latest reply called no tool, or one that finishes
    turns_ended: int = 0

    def snapshot(self) -> "Progress":
        return Progress(*map(copy, astuple(self)))


class ProgressKeeper:
    """Keeps a `Progress`. It knows a reply again by its text or a call's id, since thinking may be lost."""

    def __init__(self, progress: Progress, multi_block: bool) -> None:
        self._progress, self._multi_block = progress, multi_block
        self._replies: Memo[str, tuple[int, int]] = Memo(REMEMBERED)  # its request, and the rounds before it
        self._rounds = 0  # in the latest request's conversation
        self._has_tools = self._is_side_request = False

    def note_request(self, prompt: Question) -> None:
        progress, self._rounds = self._progress, prompt.rounds
        for block in reversed(prompt.last_reply):
            if earlier := self._replies.get(_mark(block.data)):
                progress.spans.append((earlier[0], progress.requests))
                progress.blocks_followed |= self._multi_block
                self._rounds = max(earlier[1] + bool(prompt.results), prompt.rounds)
                break
        self._has_tools |= bool(prompt.tools)
        is_errand = self._has_tools and not prompt.last_reply and (not prompt.tools or prompt.forces_a_tool)
        self._is_side_request = is_errand or prompt.asks_for_summary or bool(prompt.callers)
        if not self._is_side_request:
            progress.loop_rounds = max(progress.loop_rounds, self._rounds)
            progress.longest_turn = max(progress.longest_turn, prompt.rounds)
            progress.said = "\n".join(prompt.instructions) or progress.said

    def note_reply(self, prompt: Question, blocks: list[JSON], finishers: Collection[str]) -> None:
        progress, calls = self._progress, []
        reply = (progress.requests, self._rounds)
        for block in blocks:
            if block["type"] in ("text", "tool_use"):
                self._replies.put(_mark(block), reply)
            if block["type"] == "tool_use" and (name := str(block.get("name"))) not in finishers:
                calls.append(name)
        progress.uncalled.difference_update(calls)
        if self._is_side_request:
            return
        if calls:
            progress.rounds_in_turn = prompt.rounds
        elif not (progress.turn_ended and prompt.results):  # a finishing tool has ended this turn already
            progress.turns_ended += 1
        progress.open_calls, progress.turn_ended = calls, not calls


def _mark(block: JSON) -> str:
    """Returns a call's id or a text's numbered words, which stay when a client joins or wraps texts."""
    if "id" in block:
        return str(block["id"])
    opening = str(block.get("text", ""))[:_MARK_LENGTH]
    return numbered[0] if (numbered := _NUMBERED.search(opening)) else opening
