"""Plays the program's user, without reading its prompts.

The traffic shows when a turn has ended, the processes show when the program rests, and the terminal shows
whether it has read what was typed. What is still unread when a request comes is taken back, so typing at the
wrong moment does no harm, and a program that never reads is never held up.
"""

import re
import threading
import time
from collections.abc import Callable

from prefixkeep.emulator.replies.progress import Progress
from prefixkeep.runner.made_up import question
from prefixkeep.runner.screen import Screen

_ENTER, _END_OF_INPUT = "\r", "\x04"
_TRIES = 6  # lines in a row that bring no request
# Seconds of rest before typing. A program that takes single keys reads them at any time, so it needs more.
_AFTER_A_TURN, _IN_DOUBT = 0.03, 0.5
_KEYS_AFTER_A_TURN, _KEYS_IN_DOUBT = 0.15, 1.5
_NEVER_RESTS, _NEVER_RESTS_AT_FIRST = 3, 10  # seconds, after which even a busy program is typed at
_SECONDS_TO_LEAVE = 5


class User:
    """`act` is called again and again while one command runs. Another thread calls `note_request`."""

    def __init__(
        self, screen: Screen, turns: range, progress: Callable[[], Progress], *, approves: bool
    ) -> None:
        """`approves`: a program that stops in the middle of a turn, as to ask about a tool, gets a yes."""
        self._screen, self._turns, self._progress = screen, turns, progress
        self._answer = "y" if approves else "n"
        self._lock = threading.Lock()
        self._rests_since = self._acted_at = time.monotonic()
        self.played = 0
        self._has_requested = False
        self._turns_ended = 0  # by the emulator, when the latest question was taken
        self._tries = self._closings = 0  # these and the next two are since the last request
        self._has_asked = self._has_answered = False
        self._owes_enter = False
        self._may_have_played = False  # the last answer may have been taken as a question
        self._stops_mid_turn = False  # the program has come back for a question with a call still open
        self._asks_mid_turn = False

    @property
    def has_left(self) -> bool:
        """Whether the program has read the end of its input after a turn. How it exits then is no matter."""
        return bool(self.played and self._closings > self._screen.has_unread_input)

    @property
    def is_stuck(self) -> bool:
        return self._tries >= _TRIES

    def note_request(self) -> None:
        with self._lock:
            if self._screen.has_unread_input and not self._owes_enter:
                self._screen.take_back_input()
                self._has_asked &= self._tries > 1
                self._has_answered = False
            if self._has_asked and not self._owes_enter:
                self._screen.show(self._question)
                self.played += 1
                self._has_asked, self._turns_ended = False, self._progress().turns_ended
            self._may_have_played |= self._has_answered
            self._has_requested, self._has_answered = True, False
            self._tries = self._closings = 0
            self._rests_since = self._acted_at = time.monotonic()

    def act(self, is_computing: Callable[[bool], bool]) -> bool:
        """Types if it is time. Returns whether the program is to be ended.

        `is_computing` takes whether to look for new processes, which costs more.
        """
        with self._lock:
            now, progress = time.monotonic(), self._progress()
            if is_computing(False):
                self._rests_since = now
            mid_turn = self._has_requested and not (
                progress.turn_ended and progress.turns_ended > self._turns_ended
            )
            if self._screen.has_unread_input:
                self._acted_at = now
                is_over = self.played >= len(self._turns) and not mid_turn
                return is_over and now > self._rests_since + _SECONDS_TO_LEAVE
            patience = self._patience(mid_turn)
            waited = now - self._acted_at - patience
            is_overdue = waited > (_NEVER_RESTS if self._has_requested else _NEVER_RESTS_AT_FIRST)
            if not is_overdue and (waited < 0 or now < self._rests_since + patience or is_computing(True)):
                return False
            self._rests_since = self._acted_at = now
            return self._type_next(progress, mid_turn)

    @property
    def _question(self) -> str:
        return question(self._turns.start + self.played)

    def _patience(self, mid_turn: bool) -> float:
        doubt = self._tries or self._closings or (mid_turn and not self._asks_mid_turn)
        if self._owes_enter:
            return _KEYS_AFTER_A_TURN
        if self._screen.reads_keys:
            return _KEYS_IN_DOUBT ** max(self._tries, 1) if doubt else _KEYS_AFTER_A_TURN
        return _IN_DOUBT if doubt else _AFTER_A_TURN

    def _type_next(self, progress: Progress, mid_turn: bool) -> bool:
        if self._owes_enter:
            self._owes_enter = False
            self._screen.write_process_input(_ENTER)
            return False
        if self._may_have_played:
            self._may_have_played = False
            self._stops_mid_turn = bool(re.search(rf"(?<!\S){self._answer}(?!\S)", progress.said))
            self._asks_mid_turn = not self._stops_mid_turn
            self.played += self._stops_mid_turn
        wants_answer = mid_turn and not self._stops_mid_turn
        if self.is_stuck or (self.played >= len(self._turns) and not wants_answer):
            self._closings += 1
            self._screen.write_process_input(_END_OF_INPUT)
            return self._closings > 2
        # A question that brought no request has met another prompt, so its default is taken, and then a yes.
        step = (self._tries + 3 * wants_answer) % 4
        self._tries += 1
        self._has_asked |= step in (0, 2)
        self._has_answered = step == 3
        self._type((self._question, "", self._question, self._answer)[step])
        return False

    def _type(self, line: str) -> None:
        # A full-screen program takes an Enter that comes together with text as part of something pasted.
        self._owes_enter = bool(line) and self._screen.reads_keys
        self._screen.write_process_input(line if self._owes_enter else line + _ENTER)
