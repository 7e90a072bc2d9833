"""Conversations that end in requests refused as invalid. What they would have gone on to do was not seen."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from prefixkeep.history.trace import UNIQUE_ID_LENGTH, looks_issued
from prefixkeep.rules.canonical import Malformed
from prefixkeep.rules.content import read_message
from prefixkeep.rules.prefix import ROOT, Node, extend

_FOLLOWED = 10_000  # beyond this many, a refusal is taken to be final

Mark = bytes | str


class _Ending(Struct, eq=False):
    marks: set[Mark] = set()
    sources: list[str] = []  # one for each refused request


class Endings:
    """Requests are of one conversation if they share a reply, or failing that their first message."""

    def __init__(self) -> None:
        self._by_mark: dict[Mark, _Ending] = {}
        self._open: dict[_Ending, None] = {}
        self._final: Counter[str] = Counter()

    def counts(self) -> Counter[str]:
        """How many refused requests each source's conversations end in."""
        return self._final + Counter(source for ending in self._open for source in ending.sources)

    def refused(self, nodes: list[Node], source: str) -> None:
        turns = [node.digest for node in nodes if node.role == "assistant"]
        anchor = turns[-1:] or [node.digest for node in nodes[:1]]
        self._add({*anchor, *_unique_marks(node.message.data for node in nodes)}, source)

    def refused_unread(self, body: Any, source: str) -> None:
        messages = body.get("messages") if isinstance(body, dict) else None
        messages = messages if isinstance(messages, list) else []
        nodes = [ROOT]
        with suppress(Malformed):
            for message in messages:
                nodes.append(extend(nodes[-1], read_message(message)))
        anchor = [node.digest for node in nodes if node.role == "assistant"][-1:]
        marks = {*anchor, *_unique_marks(messages)}
        self._add(marks or {node.digest for node in nodes[1:2]}, source)

    def answered(self, nodes: list[Node]) -> None:
        if not self._open:
            return
        # A turn that still has its thinking is known by that, since two replies can have the same words.
        unsigned = [node for node in nodes if not any(looks_issued(slot.signature) for slot in node.slots)]
        marks = [*(node.digest for node in unsigned), *_unique_marks(node.message.data for node in nodes)]
        for mark in marks:
            if ending := self._by_mark.get(mark):
                del self._open[ending]
                for own in ending.marks:
                    del self._by_mark[own]

    def _add(self, marks: set[Mark], source: str) -> None:
        ending = next((self._by_mark[mark] for mark in marks if mark in self._by_mark), None)
        if ending is None and (not marks or len(self._open) >= _FOLLOWED):
            self._final[source] += 1
            return
        ending = ending or _Ending()
        ending.sources.append(source)
        self._open[ending] = None
        for mark in marks - self._by_mark.keys():
            ending.marks.add(mark)
            self._by_mark[mark] = ending


def _unique_marks(messages: Iterable[Any]) -> Iterator[Mark]:
    """The signatures and the ids of calls, in messages of any shape."""
    for message in messages:
        content = message.get("content") if isinstance(message, dict) else None
        for block in content if isinstance(content, list) else ():
            if not isinstance(block, dict):
                continue
            signature, call = block.get("signature") or block.get("data"), block.get("id")
            if isinstance(signature, str) and looks_issued(signature):
                yield signature[-64:]
            if isinstance(call, str) and len(call) >= UNIQUE_ID_LENGTH:
                yield call
