"""How a report was made, as far as its reader needs to know."""

from msgspec import Struct

from prefixkeep.findings.baseline import Review


class Context(Struct):
    options: list[str] = []  # those that shaped the verdict, as they would be typed
    withheld: str = ""  # if conversation text is left out, how to get it
    baseline: Review | None = None
    program_file: str = ""  # stands for the place of a finding whose source was not found
