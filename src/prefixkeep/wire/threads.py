"""Message threads: the server holds the history, and a request carries only what is new."""

from msgspec import Struct

from prefixkeep.rules.content import System, Tools
from prefixkeep.rules.prefix import Node, Transcript
from prefixkeep.support.memo import Memo

_THREAD_BYTES = 64 * 2**20


class Thread(Struct):
    system: System
    tools: Tools
    tail: Node
    account: str = ""
    frozen: dict[str, object] = {}
    continued: bool = False

    def transcript(self) -> Transcript:
        return Transcript(self.system, self.tools, self.tail)


def thread_store() -> Memo[str, Thread]:
    """Threads by the id of their latest reply, weighed in bytes."""
    return Memo(_THREAD_BYTES)
