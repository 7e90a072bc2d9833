"""A pseudo-terminal for the program, with pyte behind it to draw the output and answer its queries."""

import os
import select
import termios
import threading
from contextlib import suppress

import pyte

from prefixkeep.support.regex import lazy_regex

_ROWS, _COLUMNS = 50, 160
_LOCAL_MODES = 3  # in the list that `tcgetattr` gives
_BULK, _TAIL = 1024, 200  # bytes
_BEFORE_ESCAPE = lazy_regex(rb"(?=\x1b)")
_KEYBOARD_MODES = lazy_regex(rb"^\x1b\[[<=>][\d;]*[mu]")  # pyte would draw a part of these


class Screen(pyte.Screen):
    """Writes each finished line to `output` as plain text, so that no program redraws the user's terminal."""

    def __init__(self, output: int, *, whole: bool) -> None:
        """Unless `whole` is set, only the end of a long burst of text is kept. Drawing is slow."""
        super().__init__(_COLUMNS, _ROWS)
        self._output, self._whole = output, whole
        self._written: dict[int, str] = {}  # by row, counted from the first that scrolled away
        self._scrolled = 0
        self._keyboard, self.line = os.openpty()
        termios.tcsetwinsize(self.line, (_ROWS, _COLUMNS))
        modes = termios.tcgetattr(self.line)
        modes[_LOCAL_MODES] &= ~termios.ECHO  # or a question would show that the program never reads
        termios.tcsetattr(self.line, termios.TCSANOW, modes)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def has_unread_input(self) -> bool:
        return bool(select.select([self.line], [], [], 0)[0])

    @property
    def reads_keys(self) -> bool:
        """Whether the program takes each key as it comes, and not a line at a time."""
        with suppress(termios.error):
            return not termios.tcgetattr(self.line)[_LOCAL_MODES] & termios.ICANON
        return False

    def write_process_input(self, data: str) -> None:
        with suppress(OSError):
            os.write(self._keyboard, data.encode())

    def take_back_input(self) -> None:
        with suppress(termios.error):
            termios.tcflush(self.line, termios.TCIFLUSH)

    def show(self, text: str) -> None:
        with suppress(OSError):
            os.write(self._output, f"{text}\n".encode())

    def linefeed(self) -> None:
        self._write_row(self.cursor.y)
        self._scrolled += self.cursor.y == _ROWS - 1
        super().linefeed()

    def close(self) -> None:
        os.close(self.line)
        self._reader.join(1)  # a process that could not be ended may still hold the terminal
        if not self._reader.is_alive():
            os.close(self._keyboard)

    def _read(self) -> None:
        stream = pyte.ByteStream(self)
        with suppress(OSError):
            while data := os.read(self._keyboard, 2**16):
                kept = data if self._whole or len(data) < _BULK else data[-_TAIL:]
                for piece in _BEFORE_ESCAPE.split(kept):
                    with suppress(Exception):  # pyte raises on sequences that it does not know
                        stream.feed(_KEYBOARD_MODES.sub(b"", piece))
        for row in range(_ROWS):
            self._write_row(row)

    def _write_row(self, row: int) -> None:
        cells = self.buffer[row]
        text = "".join(cells[column].data for column in range(max(cells, default=-1) + 1)).rstrip()
        if text and self._written.get(self._scrolled + row) != text:
            self._written[self._scrolled + row] = text
            self.show(text)
