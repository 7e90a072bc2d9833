"""The ledger for recordings, whose signatures may be stand-ins that were used more than once."""

from collections.abc import Iterable

from prefixkeep.history.ledger import Ledger
from prefixkeep.history.trace import (
    Index,
    Mark,
    PlaceMarks,
    looks_issued,
    place_of,
    shares_content,
    turn_marks,
)
from prefixkeep.rules.binding import Binding, Origin, Record, binding_of
from prefixkeep.rules.prefix import Slot, Summary, Transcript


class _Blocks:
    """Blocks by their signature, or None where it is that of several. Marks then tell those apart."""

    def __init__(self) -> None:
        self.issued: dict[str, Record | None] = {}
        self.stand_ins: dict[str, Record | None] = {}
        self._index: Index[Binding] = Index(2)
        self._forgotten: dict[str, list[Mark]] = {}  # the marks of the turns whose content is gone

    def __contains__(self, signature: str) -> bool:
        return signature in self.issued or signature in self.stand_ins

    def add(self, origin: Origin, is_issued: bool) -> bool:
        """Returns whether the signature was known. An issued one needs no marks until it is."""
        signature, blocks = origin.slot.signature, self.issued if is_issued else self.stand_ins
        first = blocks.setdefault(signature, origin)
        if first is not origin or not is_issued:
            self._file(signature, origin)
        if first and first is not origin and binding_of(first) != origin.binding:
            self._file(signature, first)
            blocks[signature] = None
        return first is not origin

    def find(self, signature: str, marks: Iterable[Mark]) -> Binding | None:
        if record := self.issued.get(signature):
            self._file(signature, record)
        return self._index.only((signature, mark) for mark in marks)

    def release(self, origin: Origin) -> None:
        signature = origin.slot.signature
        for blocks in (self.issued, self.stand_ins):
            if blocks.get(signature) is origin:
                self._forgotten[signature], blocks[signature] = turn_marks(origin.node), origin.binding

    def _file(self, signature: str, record: Record) -> None:
        made = binding_of(record)
        of_turn = turn_marks(record.node) if isinstance(record, Origin) else self._forgotten[signature]
        marks = (*place_of(made.messages, made.system, made.tools), *of_turn)
        self._index.add(made, ((signature, mark) for mark in marks))


class RecordedLedger(Ledger):
    """A stand-in means something only in its own file. A real signature does in all that are linked."""

    def __init__(self, several_files: bool) -> None:
        super().__init__()
        self._several_files = several_files
        self.rivals: dict[bytes, list[Binding]] = {}
        self._by_source: dict[str, _Blocks] = {}
        self._linked = _Blocks()
        self._all_summaries: dict[tuple[str, str], Summary] = {}
        self._sources: dict[Origin, str] = {}

    def certain(self, transcript: Transcript, source: str, slots: list[Slot]) -> list[Record | None]:
        """Returns only those that cannot be another block's."""
        own = self._own(source)
        issued = own.issued.get
        return [issued(slot.signature) or self._fitting(own, transcript, slot) for slot in slots]

    def records(self, transcript: Transcript, source: str, slots: list[Slot]) -> list[Record | None]:
        found = self.certain(transcript, source, slots)
        if all(found):
            return found
        own = self._own(source)
        return [each or self._likely(own, transcript, slot) for slot, each in zip(slots, found, strict=True)]

    def revision(self, source: str) -> object:
        return source, self._revision

    def release(self, origin: Origin, is_too_large: bool) -> None:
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
        assert isinstance(record, Origin)
        self._sources[record] = source
        self._revision += self._own(source).add(record, is_issued)
        if is_shared:
            self._revision += self._linked.add(record, is_issued)

    def _own(self, source: str) -> _Blocks:
        return self._by_source.get(source) or self._by_source.setdefault(source, _Blocks())

    def _fitting(self, own: _Blocks, transcript: Transcript, slot: Slot) -> Record | None:
        signature, linked = slot.signature, self._linked.issued.get(slot.signature)
        if isinstance(linked, Origin) and linked.slot is slot and signature not in own:
            return linked  # It stands where another file saw it made, which takes no digest to tell.
        if signature in own and (exact := own.find(signature, [_place(transcript, slot).prefix])):
            return exact
        if signature not in self._linked:
            return None
        if linked is None:
            return self._linked.find(signature, turn_marks(transcript.nodes[slot.message]))
        # Hand-written files can share a signature, so something else about the block has to agree too.
        made = binding_of(linked)
        if made.messages == slot.messages or (made.text and made.text == slot.block.digest):
            return linked
        return linked if self._linked.find(signature, _marks_around(transcript, slot)) else None

    def _likely(self, own: _Blocks, transcript: Transcript, slot: Slot) -> Binding | None:
        """Finds a block with a stand-in whose prefix has changed, by its place or by its turn."""
        if slot.signature not in own:
            return None
        place, node = _place(transcript, slot), transcript.nodes[slot.message]
        if found := own.find(slot.signature, [place.system, *turn_marks(node), place.messages]):
            return found
        only = own.stand_ins.get(slot.signature)
        if isinstance(only, Origin) and (
            only.node.turn_start == node.turn_start or shares_content(only.node.message, node.message)
        ):
            return only.binding
        return None


def _place(transcript: Transcript, slot: Slot) -> PlaceMarks:
    tools = transcript.tools.digest_with(slot.context.references)
    return place_of(slot.messages, transcript.system.digest, tools)


def _marks_around(transcript: Transcript, slot: Slot) -> list[Mark]:
    """Returns the marks of its message and of its whole turn, which a client may have split up."""
    nodes, end = transcript.nodes, slot.message + 1
    while end < len(nodes) and nodes[end].turn == slot.turn:
        end += 1
    return turn_marks(nodes[slot.message]) + turn_marks(*nodes[slot.turn : end])
