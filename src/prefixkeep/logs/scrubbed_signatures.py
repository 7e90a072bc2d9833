"""The ledger for recordings, whose signatures may be stand-ins that were used more than once."""

from prefixkeep.history.ledger import Ledger
from prefixkeep.history.replies import Replies
from prefixkeep.history.trace import looks_issued, shares_content, turn_marks
from prefixkeep.rules.binding import Binding
from prefixkeep.rules.prefix import Slot, Summary, Transcript


class _Index:
    """Finds a binding by its signature and something more. A key that two bindings share finds none."""

    def __init__(self) -> None:
        self.genuine: dict[str, Binding | None] = {}
        self.entries: dict[tuple[object, ...], Binding | None] = {}
        self.marks: dict[str, list[object]] = {}  # of the genuine ones

    def add(self, signature: str, binding: Binding, marks: list[object]) -> None:
        """A real signature needs no further key, unless a second block turns out to have it."""
        if looks_issued(signature):
            first = self.genuine.setdefault(signature, binding)
            if first is binding:
                self.marks[signature] = marks
                return
            if first:
                self._file(signature, first, self.marks[signature])
            self.genuine[signature] = first if first == binding else None
        self._file(signature, binding, marks)

    def _file(self, signature: str, binding: Binding, marks: list[object]) -> None:
        place = (signature, binding.messages)
        keys = [(signature,), place, (*place, binding.system), (*place, binding.system, binding.tools)]
        for key in (*keys, *((signature, "turn", mark) for mark in marks)):
            if self.entries.setdefault(key, binding) != binding:
                self.entries[key] = None


class RecordedLedger(Ledger):
    """A stand-in means something only in its own file. A real signature does in all that are linked."""

    def __init__(self, originals: Replies, several_files: bool) -> None:
        self._originals, self._several_files = originals, several_files
        self.rivals: dict[bytes, list[Binding]] = {}
        self._latest: tuple[Transcript, list[Binding | None]] | None = None  # each is asked for in turn
        self._by_source: dict[str, _Index] = {}
        self._linked = _Index()
        self._all_summaries: dict[tuple[str, str], Summary] = {}

    def certain(self, transcript: Transcript, source: str) -> list[Binding | None]:
        """Only those that cannot be another block's."""
        if self._latest is None or self._latest[0] is not transcript:
            own = self._own(source)
            genuine = own.genuine.get
            found = [
                genuine(slot.signature) or self._fitting(own, transcript, slot) for slot in transcript.slots
            ]
            self._latest = (transcript, found)
        return self._latest[1]

    def bindings(self, transcript: Transcript, source: str) -> list[Binding | None]:
        own, found = self._own(source), self.certain(transcript, source)
        if all(found):
            return found
        return [b or self._likely(own, transcript, s) for s, b in zip(transcript.slots, found, strict=True)]

    def summary(self, signature: str, source: str) -> Summary | None:
        return self._all_summaries.get((source, signature)) or self._all_summaries.get(("", signature))

    def add(self, signature: str, source: str, record: Binding | Summary) -> None:
        self._latest, links = None, self._several_files and looks_issued(signature)
        if isinstance(record, Summary):
            self._all_summaries[source, signature] = record
            if links:
                self._all_summaries["", signature] = record
            return
        origin = self._originals.origin(record.id)
        marks = turn_marks(origin.node) if origin else []
        self._own(source).add(signature, record, marks)
        if links:
            self._linked.add(signature, record, marks)

    def _own(self, source: str) -> _Index:
        return self._by_source.get(source) or self._by_source.setdefault(source, _Index())

    def _fitting(self, own: _Index, transcript: Transcript, slot: Slot) -> Binding | None:
        tools = transcript.tools.digest_with(slot.context.references)
        if exact := own.entries.get((slot.signature, slot.messages, transcript.system.digest, tools)):
            return exact
        if slot.signature not in self._linked.genuine:
            return None
        if (only := self._linked.genuine[slot.signature]) is None:
            return _by_turn(self._linked, transcript, slot)
        # Hand-written files can share a signature, so something else about the block has to agree too.
        if only.messages == slot.messages or (only.text and only.text == slot.block.digest):
            return only
        marks = self._linked.marks[slot.signature]
        return only if any(mark in marks for mark in _marks_around(transcript, slot)) else None

    def _likely(self, own: _Index, transcript: Transcript, slot: Slot) -> Binding | None:
        """A stand-in whose prefix has changed is known by its place or by its turn."""
        if (slot.signature,) not in own.entries:
            return None
        place = (slot.signature, slot.messages)
        found = own.entries.get((*place, transcript.system.digest)) or _by_turn(own, transcript, slot)
        if found or (found := own.entries.get(place)):
            return found
        only = own.entries[slot.signature,]
        origin, link = self._originals.origin(only.id) if only else None, transcript.nodes[slot.message]
        if origin and (
            origin.node.turn_start == link.turn_start or shares_content(origin.node.message, link.message)
        ):
            return only
        return None


def _marks_around(transcript: Transcript, slot: Slot) -> list[object]:
    """Those of its message, and of its whole turn, since a client may split that into several."""
    links, end = transcript.nodes, slot.message + 1
    while end < len(links) and links[end].turn == slot.turn:
        end += 1
    return turn_marks(links[slot.message]) + turn_marks(*links[slot.turn : end])


def _by_turn(index: _Index, transcript: Transcript, slot: Slot) -> Binding | None:
    marks = turn_marks(transcript.nodes[slot.message])
    return next(filter(None, (index.entries.get((slot.signature, "turn", mark)) for mark in marks)), None)
