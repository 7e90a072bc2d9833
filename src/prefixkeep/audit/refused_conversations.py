"""Conversations that end in requests refused as invalid. What they would have gone on to do was not seen.

A refusal stays open until a request of the same conversation is answered. Two requests are of one
conversation if they share a reply, or failing that their first message.
"""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from prefixkeep.findings.results import Refused
from prefixkeep.history.trace import Evidence, Mark, looks_issued, marks
from prefixkeep.history.tree import Tree
from prefixkeep.rules.prefix import Node

_FOLLOWED = 10_000  # beyond this many, a refusal is taken to be final


class _Refusal(Struct, eq=False):
    marks: set[Mark] = set()
    requests: list[Refused] = []


class RefusedConversations:
    def __init__(self, tree: Tree) -> None:
        self.open: dict[_Refusal, None] = {}
        self._by_mark: dict[Mark, _Refusal] = {}
        self._final: Counter[str] = Counter()
        self._last_final: list[Refused] = []
        self._looked_up: dict[Node, None] = tree.table()  # since the latest refusal

    def counts(self) -> Counter[str]:
        """Returns how many refused requests each source's conversations end in."""
        return self._final + Counter(each.source for refusal in self.open for each in refusal.requests)

    def latest(self) -> list[Refused]:
        """Returns the last request of each conversation that is known to end in a refusal."""
        return list(map(replace, self._last_final + [refusal.requests[-1] for refusal in self.open]))

    def refused(self, nodes: list[Node], request: Refused, more: list[Node] | None = None) -> None:
        """Opens a refusal. `more` are messages behind an unreadable one, whose history is unknown."""
        turns = [node for node in nodes if node.role == "assistant"]
        own = {mark for node in turns + (more or []) for mark in marks(node, Evidence.CALL_ID)}
        own.update((Evidence.SAME_HISTORY, node.digest) for node in turns[-1:] or nodes[:1])
        refusal = next((self._by_mark[mark] for mark in own if mark in self._by_mark), None)
        if refusal is None and (not own or len(self.open) >= _FOLLOWED):
            self._final[request.source] += 1
            self._last_final = [request]
            return
        refusal = refusal or _Refusal()
        refusal.requests.append(request)
        self.open[refusal] = None
        self._looked_up.clear()
        for mark in own - self._by_mark.keys():
            refusal.marks.add(mark)
            self._by_mark[mark] = refusal

    def answered(self, tail: Node) -> None:
        node = tail
        while node.parent is not None and node not in self._looked_up:
            self._looked_up[node] = None
            # A turn that still has its thinking is known by that, since two replies can have the same words.
            is_signed = any(looks_issued(slot.signature) for slot in node.slots)
            for mark in marks(node, Evidence.CALL_ID if is_signed else Evidence.SAME_HISTORY):
                if refusal := self._by_mark.get(mark):
                    del self.open[refusal]
                    for own in refusal.marks:
                        del self._by_mark[own]
            node = node.parent
