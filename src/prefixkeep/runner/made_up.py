"""The questions that are typed into a program, and the files that are planted for its tools."""

from pathlib import Path

_FILES = 40  # more than a long loop has rounds, since some tools do not read one file twice
_FEW_LINES, _MANY_LINES = 3, 700
_LINE = "Note {file}, line {line}: the path runs on past the mill and the pond, and up to the old oak.\n"


def question(turn: int) -> str:
    return f"Please look into topic {turn} for me."


def notes(folder: Path, *, large: bool) -> dict[str, str]:
    """Returns the text of each file by its path. Tools get these and not the user's, which may be secret."""
    lines = range(1, 1 + (_MANY_LINES if large else _FEW_LINES))
    text = "".join(_LINE.format(file="{file}", line=line) for line in lines)
    return {
        str(folder / "prefixkeep-notes" / f"note{file}.txt"): text.replace("{file}", str(file))
        for file in range(1, _FILES + 1)
    }


def new_file(folder: Path, turn: int) -> dict[str, str]:
    """Returns a file that the user might have added to the project before resuming a session."""
    return {str(folder / f"prefixkeep-day{turn}.txt"): f"Added before turn {turn}.\n"}
