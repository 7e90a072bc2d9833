"""How far the traffic went. A pass says nothing about a path that the program never took."""

from msgspec import Struct
from msgspec.structs import replace


class Pass(Struct):
    """One run of the program, out of several."""

    name: str
    completed: bool = True
    reason: str = ""  # why it was not


class Coverage(Struct):
    user_turns: int = 0  # of the longest conversation
    history_shrank: bool = False
    offered: set[str] = set()
    called: set[str] = set()
    succeeded: set[str] = set()
    erred: set[str] = set()
    avoided: dict[str, str] = {}  # tools that the emulator would not call, and why
    passes: list[Pass] = []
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

    def absorb(self, other: "Coverage") -> None:
        self.user_turns = max(self.user_turns, other.user_turns)
        self.history_shrank |= other.history_shrank
        self.offered |= other.offered
        self.called |= other.called
        self.succeeded |= other.succeeded
        self.erred |= other.erred
        self.avoided |= other.avoided
        self.passes += other.passes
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
            named=False,
        )
