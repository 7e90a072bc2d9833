"""How far the traffic went. A pass says nothing about a path that the program never took."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace


class Result(StrEnum):
    """Whether a pass got to its goal."""

    REACHED = "reached"
    DOES_NOT_APPLY = "does not apply"
    NOT_REACHED = "not reached"
    SKIPPED = "skipped"


class Pass(Struct):
    """One path that the program was pushed down."""

    name: str
    result: Result
    reason: str = ""
    completed: bool = False  # it ran, and no goal that applies was missed
    without: list[str] = []  # tools that ended the program, and were no longer called
    max_rounds: int = 0  # the turns were kept to this many tool rounds, since the program caps its steps


class Coverage(Struct):
    user_turns: int = 0  # of the longest conversation
    history_shrank: bool = False
    offered: set[str] = set()
    called: set[str] = set()
    succeeded: set[str] = set()
    erred: set[str] = set()
    avoided: dict[str, str] = {}  # tools that the emulator would not call, and why
    passes: list[Pass] = []
    confined: bool | None = None  # None where we ran no program
    why_unconfined: str = ""
    hosts_refused: set[str] = set()
    resumed: bool = False  # by --again
    emulated: bool = False  # the emulator chose the calls, so its options can reach more
    named: bool = True  # otherwise the tools' names are stand-ins

    @property
    def not_called(self) -> set[str]:
        return self.offered - self.called

    @property
    def failed(self) -> set[str]:
        return self.erred - self.succeeded

    @property
    def left_alone(self) -> dict[str, str]:
        return {name: why for name, why in sorted(self.avoided.items()) if name not in self.called}

    @property
    def unreached(self) -> list[Pass]:
        return [each for each in self.passes if each.result is Result.NOT_REACHED]

    def absorb(self, other: "Coverage") -> None:
        self.user_turns = max(self.user_turns, other.user_turns)
        self.history_shrank |= other.history_shrank
        self.offered |= other.offered
        self.called |= other.called
        self.succeeded |= other.succeeded
        self.erred |= other.erred
        self.avoided |= other.avoided
        self.passes += other.passes
        self.hosts_refused |= other.hosts_refused
        self.emulated |= other.emulated
        self.named &= other.named

    def without_names(self) -> "Coverage":
        names = sorted(self.offered | self.called | self.succeeded | self.erred | self.avoided.keys())
        alias = {name: f"tool {number}" for number, name in enumerate(names, 1)}
        return replace(
            self,
            offered={alias[name] for name in self.offered},
            called={alias[name] for name in self.called},
            succeeded={alias[name] for name in self.succeeded},
            erred={alias[name] for name in self.erred},
            avoided={alias[name]: why for name, why in self.avoided.items()},
            passes=[
                replace(each, without=[alias.get(name, "tool") for name in each.without])
                for each in self.passes
            ],
            hosts_refused={f"host {number}" for number, _ in enumerate(self.hosts_refused, 1)},
            named=False,
        )
