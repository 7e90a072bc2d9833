"""The ledger for recordings, whose signatures may be stand-ins that were used more than once."""

from prefixkeep.history.ledger import Ledger
from prefixkeep.history.trace import looks_issued, shares_content, turn_marks
from prefixkeep.rules.binding import Binding, Origin, Record, binding_of
from prefixkeep.rules.prefix import Slot, Summary, Transcript


class _Index:
    """Finds a binding by its signature and something more. A key that two bindings share finds none."""

    def __init__(self) -> None:
        self.genuine: dict[str, Record | None] = {}
        self.entries: dict[tuple[object, ...], Binding | None] = {}
        self.origins: dict[str, Origin] = {}  # the first of each stand-in
        self._marks: dict[str, list[object]] = {}  # of the genuine ones whose content is forgotten

    def add(self, signature: str, record: Record, is_issued: bool) -> bool:
        """Returns whether the signature was known. A real one needs no further key until it is."""
        if is_issued:
            first = self.genuine.setdefault(signature, record)
            if first is record:
                return False
            if first:
                self._file(signature, binding_of(first), self.marks(signature))
            self.genuine[signature] = first if first and binding_of(first) == binding_of(record) else None
        was_known = is_issued or (signature,) in self.entries
        if isinstance(record, Origin):
            self.origins.setdefault(signature, record)
        self._file(
            signature, binding_of(record), turn_marks(record.node) if isinstance(record, Origin) else []
        )
        return was_known

    def marks(self, signature: str) -> list[object]:
        record = self.genuine.get(signature)
        return turn_marks(record.node) if isinstance(record, Origin) else self._marks.get(signature, [])

    def release(self, origin: Origin) -> None:
        signature = origin.slot.signature
        if self.genuine.get(signature) is origin:
            self._marks[signature], self.genuine[signature] = turn_marks(origin.node), origin.binding
        if self.origins.get(signature) is origin:
            del self.origins[signature]

    def _file(self, signature: str, binding: Binding, marks: list[object]) -> None:
        place = (signature, binding.messages)
        keys = [(signature,), place, (*place, binding.system), (*place, binding.system, binding.tools)]
        for key in (*keys, *((signature, "turn", mark) for mark in marks)):
            if self.entries.setdefault(key, binding) != binding:
                self.entries[key] = None


class RecordedLedger(Ledger):
    """A stand-in means something only in its own file. A real signature does in all that are linked."""

    def __init__(self, several_files: bool) -> None:
        super().__init__()
        self._several_files = several_files
        self.rivals: dict[bytes, list[Binding]] = {}
        self._by_source: dict[str, _Index] = {}
        self._linked = _Index()
        self._all_summaries: dict[tuple[str, str], Summary] = {}
        self._sources: dict[Origin, str] = {}

    def certain(self, transcript: Transcript, source: str, slots: list[Slot]) -> list[Record | None]:
        """Returns only those that cannot be another block's."""
        own = self._own(source)
        genuine = own.genuine.get
        return [genuine(slot.signature) or self._fitting(own, transcript, slot) for slot in slots]

    def records(self, transcript: Transcript, source: str, slots: list[Slot]) -> list[Record | None]:
        found = self.certain(transcript, source, slots)
        if all(found):
            return found
        own = self._own(source)
        return [each or self._likely(own, transcript, slot) for slot, each in zip(slots, found, strict=True)]

    def revision(self, source: str) -> object:
        return source, self._revision

    def release(self, origin: Origin) -> None:
        if (source := self._sources.pop(origin, None)) is not None:
            self._own(source).release(origin)
            self._linked.release(origin)

    def summary(self, signature: str, source: str) -> Summary | None:
        return self._all_summaries.get((source, signature)) or self._all_summaries.get(("", signature))

    def add(self, signature: str, source: str, record: Record | Summary) -> None:
        is_issued = looks_issued(signature)
        is_shared = self._several_files and is_issued
        if isinstance(record, Summary):
            self._all_summaries[source, signature] = record
            if is_shared:
                self._all_summaries["", signature] = record
            return
        if isinstance(record, Origin):
            self._sources[record] = source
        self._revision += self._own(source).add(signature, record, is_issued)
        if is_shared:
            self._revision += self._linked.add(signature, record, is_issued)

    def _own(self, source: str) -> _Index:
        return self._by_source.get(source) or self._by_source.setdefault(source, _Index())

    def _fitting(self, own: _Index, transcript: Transcript, slot: Slot) -> Record | None:
        linked = self._linked.genuine.get(slot.signature)
        if isinstance(linked, Origin) and linked.slot is slot and (slot.signature,) not in own.entries:
            return linked  # It stands where another file saw it made, which takes no digest to tell.
        tools = transcript.tools.digest_with(slot.context.references)
        if exact := own.entries.get((slot.signature, slot.messages, transcript.system.digest, tools)):
            return exact
        if slot.signature not in self._linked.genuine:
            return None
        if (only := self._linked.genuine[slot.signature]) is None:
            return _by_turn(self._linked, transcript, slot)
        # Hand-written files can share a signature, so something else about the block has to agree too.
        made = binding_of(only)
        if made.messages == slot.messages or (made.text and made.text == slot.block.digest):
            return only
        marks = self._linked.marks(slot.signature)
        return only if any(mark in marks for mark in _marks_around(transcript, slot)) else None

    def _likely(self, own: _Index, transcript: Transcript, slot: Slot) -> Binding | None:
        """Finds a block with a stand-in whose prefix has changed, by its place or by its turn."""
        if (slot.signature,) not in own.entries:
            return None
        place = (slot.signature, slot.messages)
        found = own.entries.get((*place, transcript.system.digest)) or _by_turn(own, transcript, slot)
        if found or (found := own.entries.get(place)):
            return found
        only = own.entries[slot.signature,]
        origin, node = own.origins.get(slot.signature) if only else None, transcript.nodes[slot.message]
        if origin and (
            origin.node.turn_start == node.turn_start or shares_content(origin.node.message, node.message)
        ):
            return only
        return None


def _marks_around(transcript: Transcript, slot: Slot) -> list[object]:
    """Returns the marks of its message and of its whole turn, which a client may have split up."""
    nodes, end = transcript.nodes, slot.message + 1
    while end < len(nodes) and nodes[end].turn == slot.turn:
        end += 1
    return turn_marks(nodes[slot.message]) + turn_marks(*nodes[slot.turn : end])


def _by_turn(index: _Index, transcript: Transcript, slot: Slot) -> Binding | None:
    marks = turn_marks(transcript.nodes[slot.message])
    return next(filter(None, (index.entries.get((slot.signature, "turn", mark)) for mark in marks)), None)
